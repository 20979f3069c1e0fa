// Runs fused elementwise steps on their own. Buffers are padded, so the last vector may pass the end.
@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * {{ lanes }}u + lane;
    if i <= params.fused_last / {{ width }}u {
        run_steps(i);
    }
}
