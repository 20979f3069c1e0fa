// Writes `source`, in order, to the elements of `out` that the layout `destination` picks.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i < params.count {
        out_set(destination_at(i), source_get(i));
    }
}
