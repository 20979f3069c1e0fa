// Reports that some element of `wrapped` is true.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i < params.count && wrapped_get(i) != 0u {
        report_wraparound();
    }
}
