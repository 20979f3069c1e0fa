// Takes a finished panel's share off a tile of 64 x 64 of `work`, with 256 lanes.
{% from "core/unrolled.wgsl" import unrolled %}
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

// The caller has filled `solved` for the tile's columns.
fn update_tile(matrix: u32, top: u32, left: u32, lane: u32) {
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
