// Quantises the blocks' scales to bytes, one group for each lane. `words` has its tables. See `dtypes.Packing`.
{% set blocks = packing.GROUP // packing.block %}

fn scale_level(code: u32) -> f32 {
    return bitcast<f32>(words_get(16u + code));
}

fn nearest_code(value: f32) -> u32 {
    var code = 0u;
    for (var step = 128u; step > 0u; step /= 2u) {
        let boundary = 0.5 * (scale_level(code + step - 1u) + scale_level(code + step));
        code += select(0u, step, value > boundary);
    }
    return code;
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let number = group_index(id) * 64u + lane;
    let first = number * {{ blocks }}u;
    if first >= params.count {
        return;
    }
    let last = min(first + {{ blocks }}u, params.count) - 1u;
    let offset = mean_get(0u);
    var spread = 0.0;
    for (var block = first; block <= last; block++) {
        spread = max(spread, abs(scales_get(block) - offset));
    }
    let inverse = float_divide(1.0, max(spread, 0x1p-126f));

    let group = {{ packing.table_words }}u + number * {{ packing.group_words }}u;
    for (var word = 0u; word < {{ blocks // 4 }}u; word++) {
        var codes = 0u;
        for (var byte = 0u; byte < 4u; byte++) {
            let deviation = opaque(scales_get(min(first + 4u * word + byte, last)) - offset);
            codes |= nearest_code(deviation * inverse) << (8u * byte);
        }
        words_set(group + word, codes);
    }
    words_set(group + {{ blocks // 4 }}u, bitcast<u32>(spread));
    words_set(group + {{ blocks // 4 + 1 }}u, bitcast<u32>(offset));
}
