// Makes a panel of two blocks of rows triangular with Householder reflections, and stores their normals.
{% from "core/unrolled.wgsl" import unrolled %}
{% include "linalg/column.wgsl" %}

var<workgroup> current: array<vec4f, QUADS>;

fn normal(i: u32) -> vec4f {
    return current[i];
}

fn indices(i: u32) -> vec4u {
    return vec4u(0u, 1u, 2u, 3u) + 4u * i;
}

// Clears this lane's column below element j, and leaves the normal of the reflection that does so in `current`.
fn clear_below(j: u32) {
    var heads = vec4f();
    var peaks = vec4u();
{% call unrolled(i=quads) %}
        heads = select(heads, values[i], indices(i) == vec4u(j));
        peaks = max(peaks, select(vec4u(), bitcast<vec4u>(values[i]) & vec4u(0x7fffffffu), indices(i) > vec4u(j)));
{% endcall %}
    let given = heads[j % 4u];
    let peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
    let is_clear = peak < 0x800000u;

    // A power of two keeps the squares in range.
    let exponent = clamp(i32(max(peak, magnitude_bits(given)) >> 23u) - 127, -126, 126);
    let scale = opaque(two_to_the(-exponent));
    var squares = vec4f();
{% call unrolled(i=quads) %}
        let part = select(vec4f(), values[i] * scale, indices(i) >= vec4u(j));
        squares += part * part;
{% endcall %}
    let norm = float_sqrt((squares.x + squares.y) + (squares.z + squares.w));
    let head = with_sign(norm + abs(given * scale), given);
    let weight = select(float_divide(1.0, float_sqrt(norm * abs(head))), 0.0, is_clear);
    let diagonal = select(-with_sign(norm, given) * two_to_the(exponent), given, is_clear);
{% call unrolled(i=quads) %}
        let is_head = indices(i) == vec4u(j);
        let is_above = indices(i) < vec4u(j);
        current[i] = select(select(values[i] * scale, vec4f(head), is_head) * weight, vec4f(), is_above);
        values[i] = select(select(vec4f(), vec4f(diagonal), is_head), values[i], is_above);
{% endcall %}
}

@compute @workgroup_size(32)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let matrix = group_index(id) / params.pairs;
    let pair = group_index(id) % params.pairs;
    if lane < params.width {
        load_column(matrix, pair, params.first + lane);
    }
    for (var j = 0u; j < params.width; j++) {
        if lane == j {
            clear_below(j);
        }
        workgroupBarrier();
        if lane < QUADS {
            normals_set((group_index(id) * params.width + j) * QUADS + lane, current[lane]);
        }
        if lane > j {
            reflect_column(0u);
        }
        workgroupBarrier();
    }
    if lane < params.width {
        store_column(matrix, pair, params.first + lane);
    }
}
