// Reports a negative element of `x`.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i < params.count && x_get(i) < 0 {
        report_fault(x_get(i), 0u);
    }
}
