// Quantises a piece of a weight into `words`, one block for each lane. See `dtypes.Packing`.
{% set vectors = packing.block // 4 %}

// Four elements of the piece, with zeros past its end.
fn source_four(i: u32) -> vec4f {
    let exists = 4u * i + vec4u(0, 1, 2, 3) < vec4u(params.count);
    return select(vec4f(), source_get(min(i, (params.count - 1u) / 4u)), exists);
}

// The codes of four values from -1 to 1, in the order that they take in a word.
fn encode(values: vec4f) -> u32 {
{% if packing.bits == 8 %}
    let codes = (bitcast<vec4u>(vec4i(round(values * 127.0))) & vec4u(255)) << vec4u(0, 8, 16, 24);
{% else %}
    var codes = vec4u();
{% for boundary in boundaries %}
    codes += vec4u(values > vec4f({{ boundary }}));
{% endfor %}
    codes <<= vec4u(4, 0, 12, 8);
{% endif %}
    return codes.x | codes.y | codes.z | codes.w;
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let first = (group_index(id) * 64u + lane) * {{ vectors }}u;
    if 4u * first >= params.count {
        return;
    }
    // Compared as bits, a NaN is the largest, and so reaches the scale.
    var highest = vec4u();
    for (var i = 0u; i < {{ vectors }}u; i++) {
        highest = max(highest, bitcast<vec4u>(source_four(first + i)) & vec4u(0x7fffffffu));
    }
    let largest = bitcast<f32>(max(max(highest.x, highest.y), max(highest.z, highest.w)));
    let inverse = float_divide(1.0, max(largest, 0x1p-126f));

    let element = params.start + 4u * first;
    let group = {{ packing.table_words }}u + element / {{ packing.GROUP }}u * {{ packing.group_words }}u;
    let within = element % {{ packing.GROUP }}u;
{% if packing.is_nested %}
    scales_set(element / {{ packing.block }}u, largest);
{% else %}
    words_set(group + within / {{ packing.block }}u, bitcast<u32>({{ "float_divide(largest, 127.0)" if packing.bits == 8 else "largest" }}));
{% endif %}
    let codes = group + {{ packing.scale_words }}u + within / {{ 32 // packing.bits }}u;
    for (var word = 0u; word < {{ packing.block * packing.bits // 32 }}u; word++) {
{% if packing.bits == 8 %}
        words_set(codes + word, encode(source_four(first + word) * inverse));
{% else %}
        let i = first + 2u * word;
        words_set(codes + word, encode(source_four(i) * inverse) | (encode(source_four(i + 1u) * inverse) << 16u));
{% endif %}
    }
}
