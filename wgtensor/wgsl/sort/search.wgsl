// For each query, counts the sorted values of its row that lie below it, or with `params.right` not above it.

// Pairs that order all types exactly: the key of the value truncated to a float, and the key of what that cut off.
fn pair_f32(x: f32) -> vec2u {
    return vec2u(sort_key_f32(x), sort_key_i32(0));
}

fn pair_u32(x: u32) -> vec2u {
    let rest = x & (0xffu >> min(countLeadingZeros(x), 8u));
    return pair_f32(f32(x - rest)) + vec2u(0u, rest);
}

fn pair_i32(x: i32) -> vec2u {
    let pair = pair_u32(select(bitcast<u32>(x), 0u - bitcast<u32>(x), x < 0));
    return select(pair, vec2u() - pair, x < 0);
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i >= params.count {
        return;
    }
    let key = pair_{{ query_type }}(queries_get(i));
    let first = i / params.per_row * params.length;
    var low = 0u;
    var high = params.length;
    while low < high {
        let middle = (low + high) / 2u;
        let other = pair_{{ sorted_type }}(sorted_get(first + middle));
        if other.x < key.x || (other.x == key.x && other.y < key.y + params.right) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    out_set(i, i32(low));
}
