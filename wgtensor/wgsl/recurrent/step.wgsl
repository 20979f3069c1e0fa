// The frame of one time step. It multiplies a state's rows by the weight, and calls `finish(plane, row, unit, sums)`
// for each unit of each row, with one sum for each of the unit's gates. A plane is one of the stacked recurrences.

// Where a unit lies in a tensor of shape (planes, steps, rows, blocks * units).
fn place(plane: u32, steps: u32, time: u32, row: u32, blocks: u32, unit: u32) -> u32 {
    return ((plane * steps + time) * params.rows + row) * blocks * params.units + unit;
}

fn is_live(plane: u32, row: u32) -> bool {
{% if "live" in dtypes %}
    return live_get((plane * params.steps + params.time) * params.rows + row) != 0u;
{% else %}
    return true;
{% endif %}
}

{% if not teams %}
// The product is in `sums` already.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    let line = i / params.units;
    let unit = i % params.units;
    if line < params.planes * params.rows {
        var found = vec4f();
{% for gate in range(gates) %}
        found[{{ gate }}] = sums_get((line * {{ gates }}u + {{ gate }}u) * params.units + unit);
{% endfor %}
        finish(line / params.rows, line % params.rows, unit, found);
    }
}
{% else %}
// A team of lanes shares the inner axis of four rows and a few columns, so that even a small batch fills the device.
{% set columns = teams.team_units * gates %}
const TEAM = {{ teams.team }}u;
const TEAM_UNITS = {{ teams.team_units }}u;
const ROWS = {{ teams.rows }}u;
const UNITS = {{ teams.units }}u;
// The padding after each result's parts is against bank conflicts.
const PITCH = TEAM + 1u;

var<workgroup> parts: array<f32, {{ gates }}u * ROWS * UNITS * PITCH>;

fn parts_at(gate: u32, row: u32, unit: u32) -> u32 {
    return ((gate * ROWS + row) * UNITS + unit) * PITCH;
}

@compute @workgroup_size({{ teams.lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let across = (params.units + UNITS - 1u) / UNITS;
    let down = (params.rows + ROWS - 1u) / ROWS;
    let first_unit = group_index(id) % across * UNITS;
    let first_row = group_index(id) / across % down * ROWS;
    let plane = group_index(id) / across / down;
    let member = lane % TEAM;
    let team_unit = lane / TEAM % (UNITS / TEAM_UNITS) * TEAM_UNITS;
    let team_row = lane / TEAM / (UNITS / TEAM_UNITS) * 4u;

    // Past an edge, lanes repeat the last row or unit, and nothing reads their sums.
{% for i in range(4) %}
    let row{{ i }} = (plane * params.rows + min(first_row + team_row + {{ i }}u, params.rows - 1u)) * params.depth;
    var sums{{ i }} = vec4f();
{% endfor %}
{% for j in range(columns) %}
    let unit{{ j }} = min(first_unit + team_unit + {{ j // gates }}u, params.units - 1u);
    let column{{ j }} = ((plane * {{ gates }}u + {{ j % gates }}u) * params.units + unit{{ j }}) * params.depth;
{% endfor %}
    for (var k = member; k < params.depth; k += TEAM) {
{% for j in range(columns) %}
        let b{{ j }} = weight_get(column{{ j }} + k);
{% endfor %}
{% for i in range(4) %}
        let a{{ i }} = state_get(row{{ i }} + k);
{% endfor %}
{% for i in range(4) %}
{% for j in range(columns) %}
        sums{{ i }}[{{ j }}] += {{ ("dot(a%d, b%d)" if teams.width == 4 else "a%d * b%d") % (i, j) }};
{% endfor %}
{% endfor %}
    }
{% for i in range(4) %}
{% for j in range(columns) %}
    parts[parts_at({{ j % gates }}u, team_row + {{ i }}u, team_unit + {{ j // gates }}u) + member] = sums{{ i }}[{{ j }}];
{% endfor %}
{% endfor %}

    workgroupBarrier();
    for (var result = lane; result < ROWS * UNITS; result += {{ teams.lanes }}u) {
        let row = result / UNITS;
        let unit = result % UNITS;
        var found = vec4f();
        for (var part = 0u; part < TEAM; part++) {
{% for gate in range(gates) %}
            found[{{ gate }}] += parts[parts_at({{ gate }}u, row, unit) + part];
{% endfor %}
        }
        if first_row + row < params.rows && first_unit + unit < params.units {
            finish(plane, first_row + row, first_unit + unit, found);
        }
    }
}
{% endif %}
