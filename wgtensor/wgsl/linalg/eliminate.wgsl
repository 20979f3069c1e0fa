// One step of forward substitution. It solves up to 32 rows of `work` against the diagonal block of `lower`, stores
// them in `out`, and takes their multiples off the rows below. A workgroup has a tile of 64 x 64 of those, and solves
// its 64 columns for itself. In a symmetric factorisation the solved rows are known: they mirror `lower`.
{% from "core/unrolled.wgsl" import unrolled %}
{% from "linalg/places.wgsl" import places %}
{{ places("work", "lower") }}
{% if not is_symmetric %}
{{ places("out") }}
{% endif %}
{% if is_ordered %}
{{ places("order") }}
{% endif %}
// Each holds 32 lines of 64: columns of `lower`, and solved rows.
var<workgroup> multipliers: array<f32, 2048>;
var<workgroup> solved: array<f32, 2048>;

fn row_at(matrix: u32, position: u32) -> u32 {
    return {{ "order_get(order_place(matrix, position, 0u))" if is_ordered else "position" }};
}

fn load_multipliers(matrix: u32, top: u32, lane: u32) {
    let row = row_at(matrix, min(top + lane % 64u, params.size - 1u));
    for (var j = lane / 64u; j < params.width; j += 4u) {
        multipliers[j * 64u + lane % 64u] = lower_get(lower_place(matrix, row, params.first + j));
    }
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = group_index(id) % (params.tiles_down * params.tiles_across);
    let matrix = group_index(id) / (params.tiles_down * params.tiles_across);
    let top = params.first + params.width + tile / params.tiles_across * 64u;
    let left = params.first_column + tile % params.tiles_across * 64u;
{% if is_symmetric %}
    if left > top {
        return;
    }
    for (var j = lane / 64u; j < params.width; j += 4u) {
        let row = min(left + lane % 64u, params.size - 1u);
        solved[j * 64u + lane % 64u] = lower_get(lower_place(matrix, row, params.first + j));
    }
{% else %}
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
{% endif %}
    load_multipliers(matrix, top, lane);
    workgroupBarrier();

    let down = lane / 16u * 4u;
    let across = lane % 16u;
    var sums = mat4x4f();
    for (var j = 0u; j < params.width; j++) {
        let at = j * 64u + across;
        let line = vec4f(solved[at], solved[at + 16u], solved[at + 32u], solved[at + 48u]);
{% call unrolled(r=4) %}
            sums[r] += multipliers[j * 64u + down + r] * line;
{% endcall %}
    }
    // All loads come before any store, so that they overlap.
    var rows: vec4u;
{% call unrolled(r=4) %}
        rows[r] = row_at(matrix, min(top + down + r, params.size - 1u));
{% endcall %}
{% call unrolled(r=4, c=4) %}
        if top + down + r < params.size && left + across + 16u * c < params.columns {
            sums[r][c] = work_get(work_place(matrix, rows[r], left + across + 16u * c)) - sums[r][c];
        }
{% endcall %}
{% call unrolled(r=4, c=4) %}
        if top + down + r < params.size && left + across + 16u * c < params.columns {
            work_set(work_place(matrix, rows[r], left + across + 16u * c), sums[r][c]);
        }
{% endcall %}
}
