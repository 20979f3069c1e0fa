// Attention with one lane for each kept row, and no workgroup memory: for software adapters, and where no tiles
// fit. All lanes work on the same streamed row. Where a step has several, each lane loads one for the others.
{% from "core/unrolled.wgsl" import unrolled %}
{% include "attention/common.wgsl" %}

alias Row = array<vec4f, VECTORS>;
{% for role in ("kept", "streamed") %}

fn load_{{ role }}(into: ptr<function, Row>, side: u32, block: Block, row: u32) {
    let start = {{ role }}_row(side, block, row);
    {% call unrolled(d=t.vectors) %}
        (*into)[d] = {{ role }}_get(side, start + d);
    {% endcall %}
}
{% endfor %}

fn take(into: ptr<function, Row>, loaded: ptr<function, Row>, turn: u32) {
    {% call unrolled(d=t.vectors) %}
        (*into)[d] = {{ "subgroupShuffle((*loaded)[d], turn)" if t.columns > 1 else "(*loaded)[d]" }};
    {% endcall %}
}

fn product(a: ptr<function, Row>, b: ptr<function, Row>) -> f32 {
    var sums = (*a)[0] * (*b)[0];
    {% call unrolled(d=t.vectors - 1) %}
        sums += (*a)[d + 1u] * (*b)[d + 1u];
    {% endcall %}
    return dot(sums, vec4f(1.0));
}

fn accumulate(sums: ptr<function, Row>, fade: f32, factor: f32, row: ptr<function, Row>) {
    {% call unrolled(d=t.vectors) %}
        (*sums)[d] = (*sums)[d] * fade + factor * (*row)[d];
    {% endcall %}
}

fn store(sums: ptr<function, Row>, factor: f32, side: u32, block: Block, row: u32) {
    let start = result_row(side, block, row);
    {% call unrolled(d=t.vectors) %}
        result_set(start + d, (*sums)[d] * factor);
    {% endcall %}
}

@compute @workgroup_size(ROWS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let block = find_block(group_index(id));
    let row = block.row + lane;
    let met = columns_met(block.batch, row);
    var kept_qk: Row;
    var loaded_qk: Row;
    var loaded_gv: Row;
    var streamed_qk: Row;
    var streamed_gv: Row;
    var sums: Row;
    load_kept(&kept_qk, QK, block, row);
{% if t.stage == "forward" %}
    var peak = NO_PEAK;
    var mass = 0.0;
{% else %}
    var kept_gv: Row;
    load_kept(&kept_gv, GV, block, row);
{% endif %}
{% if t.stage == "queries" %}
    let statistics = statistics_get(statistics_row(block, row));
{% elif t.stage == "keys" %}
    var value_sums: Row;
{% endif %}

    for (var step = 0u; step < block.steps; step++) {
        let first = step_column(block, step);
        load_streamed(&loaded_qk, QK, block, first + lane % COLUMNS);
        load_streamed(&loaded_gv, GV, block, first + lane % COLUMNS);
        {{ "for (var turn = 0u; turn < COLUMNS; turn++)" if t.columns > 1 else "const turn = 0u;" }} {
            let column = first + turn;
            take(&streamed_qk, &loaded_qk, turn);
            take(&streamed_gv, &loaded_gv, turn);
            var s = score(product(&kept_qk, &streamed_qk), block, select(row, column, KEEPS_KEYS), select(column, row, KEEPS_KEYS));
            s.value = hidden_outside(met, column, s.value);
{% if t.stage == "forward" %}
            let higher = max(peak, s.value);
            let fade = exp(peak - higher);
            let share = exp(s.value - higher);
            peak = higher;
            mass = mass * fade + share;
            accumulate(&sums, fade, share, &streamed_gv);
{% else %}
{% if t.stage == "keys" %}
            let statistics = statistics_get(statistics_row(block, column));
            accumulate(&value_sums, 1.0, weight(s, statistics), &streamed_gv);
{% endif %}
            accumulate(&sums, 1.0, product_gradient(s, statistics, product(&kept_gv, &streamed_gv)), &streamed_qk);
{% endif %}
        }
    }

    if row < row_count() {
{% if t.stage == "forward" %}
        statistics_set(statistics_row(block, row), vec4f(peak, inverse_mass(mass), 0.0, 0.0));
        store(&sums, inverse_mass(mass), QK, block, row);
{% else %}
        store(&sums, 1.0, QK, block, row);
{% endif %}
{% if t.stage == "keys" %}
        store(&value_sums, 1.0, GV, block, row);
{% endif %}
    }
}
