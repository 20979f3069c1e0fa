// A few rows times a matrix whose columns lie along k, as a linear layer's weight does. A team of lanes reads some
// columns side by side, once. A lane starts its loads of all of them before it uses any, to keep the memory busy.
{% import "matmul/operands.wgsl" as operands %}
const ROWS = {{ g.rows }}u;
const COLUMNS = {{ g.columns }}u;
const TEAM = {{ g.team }}u;
const WIDTH = {{ g.width }}u;
// The values of k in a load of the matrix.
const RUN = {{ g.run }}u;
const ADDERS = {{ g.adders }}u;
// The padding after each result's parts is against bank conflicts.
const PITCH = TEAM + ADDERS;
{{ operands.matrices(mode, mode, g.width, g.run) }}
{% include "matmul/grid.wgsl" %}

var<workgroup> parts: array<f32, ROWS * COLUMNS * PITCH>;

{% block helpers %}
fn inner(a: a_t, b: b_t) -> f32 {
{% if g.width == 8 %}
    return dot(a[0], b[0]) + dot(a[1], b[1]);
{% elif g.width == 4 %}
    return dot(a, b);
{% else %}
    return a * b;
{% endif %}
}
{% endblock %}

// Adds up every `step`-th of a result's first `count` parts, from part `first`.
fn add_parts(result: u32, first: u32, step: u32, count: u32) -> f32 {
    var total = 0.0;
    for (var i = 0u; i < count; i += step) {
        total += parts[result * PITCH + first + i];
    }
    return total;
}

@compute @workgroup_size({{ g.lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = find_tile(group_index(id));
    let first = lane / TEAM * {{ g.team_columns }}u;
    let member = lane % TEAM;
    b_prepare(lane);
    var sums: array<array<f32, {{ g.team_columns }}>, ROWS>;
    for (var k = tile.k_start + member * RUN; k < tile.k_end; k += TEAM * RUN) {
{% for j in range(g.team_columns) %}
        let raw{{ j }} = b_fetch(b_index(b_origin(tile.batch, tile.column + first + {{ j }}u), k));
{% endfor %}
{% block multiply %}
{% for i in range(g.rows) %}
        let a{{ i }} = a_get(a_index(a_origin(tile.batch, tile.row + {{ i }}u), k));
{% endfor %}
{% for j in range(g.team_columns) %}
        let b{{ j }} = b_unpack(raw{{ j }});
{% for i in range(g.rows) %}
        sums[{{ i }}][{{ j }}] += inner(a{{ i }}, b{{ j }});
{% endfor %}
{% endfor %}
{% endblock %}
    }
{% for i in range(g.rows) %}
{% for j in range(g.team_columns) %}
    parts[({{ i }}u * COLUMNS + first + {{ j }}u) * PITCH + member] = sums[{{ i }}][{{ j }}];
{% endfor %}
{% endfor %}

    workgroupBarrier();
    if lane < ROWS * COLUMNS * ADDERS {
        parts[lane / ADDERS * PITCH + lane % ADDERS] = add_parts(lane / ADDERS, lane % ADDERS, ADDERS, TEAM);
    }
    workgroupBarrier();
    let row = tile.row + lane / COLUMNS;
    let column = tile.column + lane % COLUMNS;
    if lane < ROWS * COLUMNS && row < params.m && column < params.n {
        out_set(output_place(tile.plane, row, column), add_parts(lane, 0u, 1u, ADDERS));
    }
}
