// A few rows times a matrix whose columns lie along k, as a linear layer's weight does. Each column gets
// {{ team }} lanes, which read it once, side by side.
{% import "matmul/operands.wgsl" as operands %}
{% set width = 4 if a_mode == "k4" else 1 %}
{% set columns = 256 // team %}
{{ operands.strided("a", a_mode, width) }}
{{ operands.strided("b", a_mode, width) }}
{{ operands.tiles(rows, columns) }}

var<workgroup> partial: array<f32, {{ 256 * rows }}>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = find_tile(group_index(id));
    let column = tile.column + lane / {{ team }}u;
    let member = lane % {{ team }}u;
    let b_start = b_origin(tile.batch, column);
{% for row in range(rows) %}
    let a_start{{ row }} = a_origin(tile.batch, tile.row + {{ row }}u);
    var sum{{ row }} = a_t(0.0);
{% endfor %}
    for (var k = tile.k_start + member * {{ width }}u; k < tile.k_end; k += {{ team * width }}u) {
        let weight = b_load(b_start, k);
{% for row in range(rows) %}
        sum{{ row }} += a_load(a_start{{ row }}, k) * weight;
{% endfor %}
    }
{% for row in range(rows) %}
    partial[{{ 256 * row }}u + lane] = {{ "dot(sum%d, vec4f(1.0))" % row if width == 4 else "sum%d" % row }};
{% endfor %}
    workgroupBarrier();
    if member < {{ rows }}u && tile.row + member < params.m && column < params.n {
        var total = 0.0;
        for (var other = 0u; other < {{ team }}u; other++) {
            total += partial[256u * member + lane - member + other];
        }
        out_set((tile.plane * params.m + tile.row + member) * params.n + column, total);
    }
}
