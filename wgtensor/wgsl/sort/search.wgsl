// For each query, counts the sorted values that lie below it, or with `params.right` not above it.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i >= params.count {
        return;
    }
    let key = sort_key_{{ scalar }}(queries_get(i));
    var low = 0u;
    var high = params.length;
    while low < high {
        let middle = (low + high) / 2u;
        let other = sort_key_{{ scalar }}(sorted_get(middle));
        if other < key || (other == key && params.right != 0u) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    out_set(i, i32(low));
}
