// One step of forward substitution. It solves up to 32 rows of `work` against the diagonal block of `lower`, stores
// them in `out`, and takes their multiples off the rows below. A workgroup has a tile of 64 x 64 of those, and solves
// its 64 columns for itself.
{% from "core/unrolled.wgsl" import unrolled %}
{% from "linalg/places.wgsl" import places %}
{{ places("work", "lower", "out") }}
{% if is_ordered %}
{{ places("order") }}
{% endif %}
{% include "linalg/trailing.wgsl" %}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = group_index(id) % (params.tiles_down * params.tiles_across);
    let matrix = group_index(id) / (params.tiles_down * params.tiles_across);
    let top = params.first + params.width + tile / params.tiles_across * 64u;
    let left = params.first_column + tile % params.tiles_across * 64u;
    load_multipliers(matrix, params.first, lane);
    for (var j = lane / 64u; j < params.width; j += 4u) {
        let column = min(left + lane % 64u, params.columns - 1u);
        solved[j * 64u + lane % 64u] = work_get(work_place(matrix, row_at(matrix, params.first + j), column));
    }
    workgroupBarrier();
    if lane < 64u && left + lane < params.columns {
        // The column moves up by one place each step, so that every index is a constant.
        var values: array<f32, 32>;
{% call unrolled(r=32) %}
            values[r] = solved[r * 64u + lane];
{% endcall %}
        for (var j = 0u; j < params.width; j++) {
            let pivot = multipliers[j * 65u];
            let value = float_divide(values[0], pivot);
            solved[j * 64u + lane] = value;
            if tile < params.tiles_across {
                out_set(out_place(matrix, params.first + j, left + lane), value);
                if exponent_field(pivot) == 0u {
                    report_fault(0, matrix);
                }
            }
{% call unrolled(r=31) %}
                values[r] = values[r + 1u] - value * multipliers[j * 65u + r + 1u];
{% endcall %}
        }
    }
    if top >= params.size {
        return;
    }
    workgroupBarrier();
    update_tile(matrix, top, left, lane);
}
