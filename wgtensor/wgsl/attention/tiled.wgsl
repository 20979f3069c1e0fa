// Flash attention in float32. Lanes form a grid 8 wide and DOWN high: lane (x, y) has the rows y + DOWN i, the
// streamed columns x + 8 j, and the result vectors x + 8 h. XOR swizzles take the place of padding, for which
// there is no room.
{% from "core/unrolled.wgsl" import unrolled %}
{% include "attention/common.wgsl" %}

// A number for each of a lane's columns.
alias Across = vec{{ t.lane_columns }}f;
alias Products = array<Across, LANE_ROWS>;
alias Scores = array<array<Score, LANE_COLUMNS>, LANE_ROWS>;
alias Raw = {{ t.streamed[0] }}_raw_t;
alias Sums = array<array<vec4f, PARTS>, LANE_ROWS>;

var<workgroup> passing: array<vec4f, COLUMNS * PITCH>;
var<workgroup> weights: array<Across, 8u * ROWS>;

var<private> lane: u32;
var<private> x: u32;
var<private> y: u32;

{% if t.copies_kept %}
var<workgroup> kept: array<vec4f, SIDES * VECTORS * ROWS>;

fn keep(block: Block) {
    {% call unrolled(round=t.lane_rows * t.parts, side=t.sides) %}
        let item = min(lane + round * LANES, VECTORS * ROWS - 1u);
        kept[side * VECTORS * ROWS + item] = kept_get(side, kept_row(side, block, block.row + item % ROWS) + item / ROWS);
    {% endcall %}
}

fn kept_vector(side: u32, block: Block, row: u32, d: u32) -> vec4f {
    return kept[(side * VECTORS + d) * ROWS + row];
}
{% else %}
// Workgroup memory has no room for the kept rows, so they are read again at each step.
fn keep(block: Block) {}

fn kept_vector(side: u32, block: Block, row: u32, d: u32) -> vec4f {
    return kept_get(side, kept_row(side, block, block.row + row) + d);
}
{% endif %}

// Converting a float16 here would wait for its load.
fn streamed_item(side: u32, block: Block, step: u32, item: u32) -> Raw {
    let place = streamed_row(side, block, step_column(block, step) + item / PITCH) + min(item % PITCH, VECTORS - 1u);
    if side == GV {
        return {{ t.streamed[1] }}_fetch(place);
    }
    return {{ t.streamed[0] }}_fetch(place);
}

fn set_passing(item: u32, value: Raw) {
    passing[item ^ (item / PITCH % 8u)] = {{ t.streamed[0] }}_unpack(value);
}

// `stash` puts a step's rows in `passing`. Where there are registers to spare, `fetch` has started to load them.
// Past the last step it loads rows that nothing uses, which costs less than a branch.
{% if t.is_roomy %}
var<private> held: array<array<Raw, ROUNDS>, 2>;

fn fetch(side: u32, block: Block, step: u32) {
    {% call unrolled(round=t.rounds) %}
        held[side][round] = streamed_item(side, block, step, lane + round * LANES);
    {% endcall %}
}

fn stash(side: u32, block: Block, step: u32) {
    {% call unrolled(round=t.rounds) %}
        set_passing(lane + round * LANES, held[side][round]);
    {% endcall %}
}
{% else %}
fn fetch(side: u32, block: Block, step: u32) {}

fn stash(side: u32, block: Block, step: u32) {
    for (var item = lane; item < COLUMNS * PITCH; item += LANES) {
        set_passing(item, streamed_item(side, block, step, item));
    }
}
{% endif %}

// Mesa unrolls a loop whose bound it knows, and then keeps every address in a register.
fn trips(count: u32) -> u32 {
    return count + select(params.zero, 0u, IS_ROOMY);
}

// The dot products of this lane's kept rows with its passing ones.
fn multiply(products: ptr<function, Products>, side: u32, block: Block) {
    {% call unrolled(i=t.lane_rows) %}
        (*products)[i] = Across(0.0);
    {% endcall %}
    var b: array<vec4f, LANE_COLUMNS>;
    for (var start = 0u; start < trips(VECTORS); start += VECTORS_AT_ONCE) {
    {% call unrolled(d=t.vectors_at_once) %}
        {% call unrolled(j=t.lane_columns) %}
            b[j] = passing[x * PITCH + ((start + d) ^ x) + 8u * j * PITCH];
        {% endcall %}
        {% call unrolled(i=t.lane_rows) %}
            let a = kept_vector(side, block, y + i * DOWN, start + d);
            {% call unrolled(j=t.lane_columns) %}
                (*products)[i][j] = fma(a.w, b[j].w, fma(a.z, b[j].z, fma(a.y, b[j].y, fma(a.x, b[j].x, (*products)[i][j]))));
            {% endcall %}
        {% endcall %}
    {% endcall %}
    }
}

fn find_scores(scores: ptr<function, Scores>, block: Block, step: u32) {
    var products: Products;
    multiply(&products, QK, block);
    let first = step_column(block, step) + x;
    {% call unrolled(i=t.lane_rows, j=t.lane_columns) %}
        let row = block.row + y + i * DOWN;
        let column = first + 8u * j;
        (*scores)[i][j] = score(products[i][j], block, select(row, column, KEEPS_KEYS), select(column, row, KEEPS_KEYS));
    {% endcall %}
    if !is_clear(block, step) {
    {% call unrolled(i=t.lane_rows) %}
        let met = columns_met(block.batch, block.row + y + i * DOWN);
        {% call unrolled(j=t.lane_columns) %}
            (*scores)[i][j].value = hidden_outside(met, first + 8u * j, (*scores)[i][j].value);
        {% endcall %}
    {% endcall %}
    }
}

fn share(factors: ptr<function, Products>) {
    {% call unrolled(i=t.lane_rows) %}
        weights[x * ROWS + (y ^ x) + i * DOWN] = (*factors)[i];
    {% endcall %}
}

// Adds the passing rows, times the shared weights, to this lane's part of a result.
fn accumulate(sums: ptr<function, Sums>) {
    var factors: Products;
    for (var start = 0u; start < trips(8u); start += COLUMNS_AT_ONCE) {
    {% call unrolled(offset=t.columns_at_once) %}
        let c = start + offset;
        {% call unrolled(i=t.lane_rows) %}
            factors[i] = weights[c * ROWS + (y ^ c) + i * DOWN];
        {% endcall %}
        {% call unrolled(j=t.lane_columns, h=t.parts) %}
            let b = passing[c * PITCH + (x ^ c) + 8u * (j * PITCH + h)];
            {% call unrolled(i=t.lane_rows) %}
                (*sums)[i][h] = fma(vec4f(factors[i][j]), b, (*sums)[i][h]);
            {% endcall %}
        {% endcall %}
    {% endcall %}
    }
}

fn store(sums: ptr<function, Sums>, side: u32, block: Block) {
    {% call unrolled(i=t.lane_rows, h=t.parts) %}
        let row = block.row + y + i * DOWN;
        if row < row_count() && x + 8u * h < VECTORS {
            result_set(result_row(side, block, row) + x + 8u * h, (*sums)[i][h]);
        }
    {% endcall %}
}

{% if t.stage == "forward" %}
// Here the eight lanes of a row show each other one number.
var<workgroup> exchange: array<f32, 8u * ROWS>;

fn exchanged(row: u32, half: u32) -> vec4f {
    let start = 8u * row + 4u * half;
    return vec4f(exchange[start], exchange[start + 1u], exchange[start + 2u], exchange[start + 3u]);
}

fn rescale(sums: ptr<function, Sums>, factors: ptr<function, array<f32, LANE_ROWS>>) {
    {% call unrolled(i=t.lane_rows, h=t.parts) %}
        (*sums)[i][h] *= (*factors)[i];
    {% endcall %}
}

fn attend(block: Block) {
    var sums: Sums;
    var scores: Scores;
    var shares: Products;
    var peaks: array<f32, LANE_ROWS>;
    var masses: array<f32, LANE_ROWS>;
    var factors: array<f32, LANE_ROWS>;
    {% call unrolled(i=t.lane_rows) %}
        peaks[i] = NO_PEAK;
    {% endcall %}
    fetch(QK, block, 0u);
    keep(block);
    for (var step = 0u; step < block.steps; step++) {
        stash(QK, block, step);
        workgroupBarrier();
        fetch(GV, block, step);
        find_scores(&scores, block, step);
        {% call unrolled(i=t.lane_rows) %}
            var highest = peaks[i];
            {% call unrolled(j=t.lane_columns) %}
                highest = max(highest, scores[i][j].value);
            {% endcall %}
            exchange[8u * (y + i * DOWN) + x] = highest;
        {% endcall %}
        workgroupBarrier();
        stash(GV, block, step);
        {% call unrolled(i=t.lane_rows) %}
            let highest = max(exchanged(y + i * DOWN, 0u), exchanged(y + i * DOWN, 1u));
            let peak = max(max(highest.x, highest.y), max(highest.z, highest.w));
            {% call unrolled(j=t.lane_columns) %}
                shares[i][j] = exp(scores[i][j].value - peak);
            {% endcall %}
            factors[i] = exp(peaks[i] - peak);
            peaks[i] = peak;
            masses[i] = masses[i] * factors[i] + dot(shares[i], Across(1.0));
        {% endcall %}
        rescale(&sums, &factors);
        share(&shares);
        workgroupBarrier();
        fetch(QK, block, step + 1u);
        accumulate(&sums);
        workgroupBarrier();
    }

    {% call unrolled(i=t.lane_rows) %}
        exchange[8u * (y + i * DOWN) + x] = masses[i];
    {% endcall %}
    workgroupBarrier();
    {% call unrolled(i=t.lane_rows) %}
        let row = y + i * DOWN;
        factors[i] = inverse_mass(dot(exchanged(row, 0u) + exchanged(row, 1u), vec4f(1.0)));
        if x == 0u && block.row + row < params.queries {
            statistics_set(statistics_row(block, block.row + row), vec4f(peaks[i], factors[i], 0.0, 0.0));
        }
    {% endcall %}
    rescale(&sums, &factors);
    store(&sums, QK, block);
}
{% else %}
// Those of the queries that this lane has: its columns, or its rows.
alias Statistics = array<vec4f, {{ t.lane_columns if t.keeps_keys else t.lane_rows }}>;

fn load_statistics(into: ptr<function, Statistics>, block: Block, first: u32, spacing: u32) {
    {% call unrolled(n=t.lane_columns if t.keeps_keys else t.lane_rows) %}
        (*into)[n] = statistics_get(statistics_row(block, first + n * spacing));
    {% endcall %}
}

fn attend(block: Block) {
    var sums: Sums;
    var value_sums: Sums;
    var scores: Scores;
    var shares: Products;
    var gradients: Products;
    var statistics: Statistics;
    fetch(GV, block, 0u);
    keep(block);
    if !KEEPS_KEYS {
        load_statistics(&statistics, block, block.row + y, DOWN);
    }
    for (var step = 0u; step < block.steps; step++) {
        stash(GV, block, step);
        workgroupBarrier();
        fetch(QK, block, step);
        multiply(&gradients, GV, block);
        workgroupBarrier();
        stash(QK, block, step);
        workgroupBarrier();
        if KEEPS_KEYS {
            load_statistics(&statistics, block, step_column(block, step) + x, 8u);
        } else {
            fetch(GV, block, step + 1u);
        }
        find_scores(&scores, block, step);
        {% call unrolled(i=t.lane_rows, j=t.lane_columns) %}
            let known = statistics[select(i, j, KEEPS_KEYS)];
            shares[i][j] = weight(scores[i][j], known);
            gradients[i][j] = product_gradient(scores[i][j], known, gradients[i][j]);
        {% endcall %}
        share(&gradients);
        workgroupBarrier();
        accumulate(&sums);
        workgroupBarrier();
{% if t.keeps_keys %}
        stash(GV, block, step);
        share(&shares);
        workgroupBarrier();
        fetch(GV, block, step + 1u);
        accumulate(&value_sums);
        workgroupBarrier();
{% endif %}
    }
    store(&sums, QK, block);
    if KEEPS_KEYS {
        store(&value_sums, GV, block);
    }
}
{% endif %}

{% import "core/matrices.wgsl" as matrix %}
{{ matrix.subgroup_size(caps.matrices) }}
@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) index: u32) {
    lane = index;
    // Lanes 1 apart share x and lanes 2 apart share y: NVIDIA's workgroup memory serves such reads in half the time.
    x = lane / 2u % 8u;
    y = lane / 16u * 2u + lane % 2u;
    attend(find_block(group_index(id)));
}
