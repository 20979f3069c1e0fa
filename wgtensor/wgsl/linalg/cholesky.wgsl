// One step of a Cholesky factorisation, after the panel of `width` columns from `first`. A matrix's first `chunks`
// workgroups factor the next 32 columns. Meanwhile the others take the finished panel's share off the columns beyond.
{% from "core/unrolled.wgsl" import unrolled %}
{% from "linalg/places.wgsl" import places %}
{{ places("work", "lower") }}
{% if has_panels %}
{% set is_ordered = false %}
{% include "linalg/trailing.wgsl" %}

// Fills `solved` for 64 columns. In a symmetric matrix, those rows mirror `lower`.
fn mirror(matrix: u32, left: u32, lane: u32) {
    let row = min(left + lane % 64u, params.size - 1u);
    for (var j = lane / 64u; j < params.width; j += {{ lanes // 64 }}u) {
        solved[j * 64u + lane % 64u] = lower_get(lower_place(matrix, row, params.first + j));
    }
}
{% else %}
var<workgroup> multipliers: array<f32, 128>;
{% endif %}

// Each lane holds a row. The first 32 lanes of every workgroup hold the diagonal block, so that no workgroup waits for
// another. That block's current column lies in `multipliers`, twice over so that one barrier a step is enough.

fn factor_panel(matrix: u32, chunk: u32, lane: u32) {
    let start = params.first + params.width;
    let width = min(32u, params.size - start);
    let row = start + lane + select(0u, chunk * {{ lanes - 32 }}u, lane >= 32u);
    let inside = min(row, params.size - 1u);
    let is_owner = row < params.size && (lane >= 32u || chunk == 0u);

    var values: array<f32, 32>;
{% call unrolled(c=32) %}
        values[c] = work_get(work_place(matrix, inside, start + min(c, width - 1u)));
{% endcall %}
{% if has_panels %}
    mirror(matrix, start, lane);
    workgroupBarrier();
    for (var j = 0u; j < params.width; j += 4u) {
        let own = vec4f({% for i in range(4) %}lower_get(lower_place(matrix, inside, params.first + j + {{ i }}u)), {% endfor %});
{% call unrolled(c=32) %}
            values[c] -= dot(own, vec4f({% for i in range(4) %}solved[(j + {{ i }}u) * 64u + c], {% endfor %}));
{% endcall %}
    }
{% endif %}
    // The row moves left by one place each step, so that every index is a constant.
    for (var j = 0u; j < width; j++) {
        let half = (j & 1u) * 64u;
        if lane < 32u {
            multipliers[half + lane] = values[0];
        }
        workgroupBarrier();
        let pivot = multipliers[half + j];
        let is_bad = sign_bit(pivot) || !is_normal(pivot);
        if is_bad && lane == 0u {
            report_fault(i32(start + j + 1u), matrix);
        }
        if is_owner {
            let root = nan_if(float_sqrt(pivot), is_bad);
            lower_set(lower_place(matrix, row, start + j), select(float_divide(values[0], root), root, lane == j));
        }
        let factor = float_divide(values[0], pivot);
{% call unrolled(c=31) %}
            values[c] = values[c + 1u] - factor * multipliers[half + j + c + 1u];
{% endcall %}
    }
}

@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let groups = params.chunks + params.tiles * params.tiles;
    let matrix = group_index(id) / groups;
    let group = group_index(id) % groups;
    if group < params.chunks {
        factor_panel(matrix, group, lane);
        return;
    }
{% if lanes == 256 %}
    let tile = group - params.chunks;
    let corner = params.first + 64u + vec2u(tile / params.tiles, tile % params.tiles) * 64u;
    if corner.y <= corner.x {
        mirror(matrix, corner.y, lane);
        update_tile(matrix, corner.x, corner.y, lane);
    }
{% endif %}
}
