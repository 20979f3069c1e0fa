// A lane's column of two blocks of rows, which lie `params.gap` apart. Rows past the matrix's end are zeros.
{% from "core/unrolled.wgsl" import unrolled %}
{% from "linalg/places.wgsl" import places %}
{{ places("work") }}
const QUADS = {{ quads }}u;
var<private> values: array<vec4f, QUADS>;

fn row_of(pair: u32, index: u32) -> u32 {
    return params.first + (2u * pair + index / 32u) * params.gap + index % 32u;
}

fn load_column(matrix: u32, pair: u32, column: u32) {
{% call unrolled(i=quads, e=4) %}
        let row = row_of(pair, 4u * i + e);
        values[i][e] = select(0.0, work_get(work_place(matrix, min(row, params.size - 1u), column)), row < params.size);
{% endcall %}
}

fn store_column(matrix: u32, pair: u32, column: u32) {
{% call unrolled(i=quads, e=4) %}
        let row = row_of(pair, 4u * i + e);
        if row < params.size {
            work_set(work_place(matrix, row, column), values[i][e]);
        }
{% endcall %}
}

// Multiplies the column by I - u u', where `normal(start + i)` gives the parts of u.
fn reflect_column(start: u32) {
    var sums = vec4f();
{% call unrolled(i=quads) %}
        sums += normal(start + i) * values[i];
{% endcall %}
    let along = (sums.x + sums.y) + (sums.z + sums.w);
{% call unrolled(i=quads) %}
        values[i] -= along * normal(start + i);
{% endcall %}
}
