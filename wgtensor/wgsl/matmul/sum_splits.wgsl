// Adds up the partial results of a product that was split along k, always in the same order.
@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 128u + lane;
    if i < params.count {
        var total = parts_get(i);
        for (var split = 1u; split < params.splits; split++) {
            total += parts_get(split * params.count + i);
        }
        out_set(i, total);
    }
}
