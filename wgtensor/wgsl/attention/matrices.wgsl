// Flash attention on subgroup matrices. A subgroup keeps STRIPS fragments' height of rows in registers, and the
// sums of their results. In the backward stages two subgroups have the same rows, one for each side, so that a
// streamed fragment, once loaded, serves twice as many rows.
//
// Fragments are opaque, so the dot products visit a table in workgroup memory, a line for each query. There a lane turns a
// run of one query's into float16 factors, which return as fragments.
{% from "core/unrolled.wgsl" import unrolled %}
{% import "core/matrices.wgsl" as matrix %}
{{ matrix.enable(caps.matrices) }}
{% include "attention/common.wgsl" %}

{# Keys are on the left of a product, whose transposed store then has no bank conflicts. #}
{% set kept_type, streamed_type = ("Left", "Right") if t.keeps_keys else ("Right", "Left") %}
alias Kept = array<array<{{ kept_type }}, DEPTH>, STRIPS>;
alias Results = array<array<Sums, RESULT_DEPTH>, STRIPS>;
alias Run = array<Score, RUN>;

// The two streamed tiles and the table. Kept rows enter through all of it, and results leave. It is kept small,
// even at the price of barriers, because it limits how many workgroups a core runs at once.
var<workgroup> memory: array<vec4u, MEMORY>;

struct Place {
    lane: u32,
    subgroup: u32,
    subgroup_lane: u32,
    side: u32,
    // The subgroup's first row in the block.
    row: u32,
    // Within a step, the lane's query and the first of its keys.
    query: u32,
    key: u32,
}
var<private> my: Place;

fn floats(place: u32) -> vec4f {
    return bitcast<vec4f>(memory[place]);
}

// Kept rows enter KEPT_PIECE fragments' width at a time.
fn load_kept(kept: ptr<function, Kept>, block: Block) {
    const WIDTH = KEPT_PIECE * EDGE / 8u;
    const PIECE_ROUNDS = HEIGHT * WIDTH / SUBGROUP_SIZE;
    let scratch = my.subgroup * HEIGHT * KEPT_PITCH;
    var loaded: array<array<vec4u, PIECE_ROUNDS>, DEPTH / KEPT_PIECE>;
{% set piece_rounds = t.height * t.kept_piece * t.edge // 8 // t.subgroup_size %}
    {% call unrolled(piece=t.depth // t.kept_piece, round=piece_rounds) %}
        let item = my.subgroup_lane + round * SUBGROUP_SIZE;
        let start = kept_row(my.side, block, block.row + my.row + item / WIDTH);
        loaded[piece][round] = kept_get(my.side, start + piece * WIDTH + item % WIDTH);
    {% endcall %}
    {% call unrolled(piece=t.depth // t.kept_piece) %}
        {% call unrolled(round=piece_rounds) %}
            let item = my.subgroup_lane + round * SUBGROUP_SIZE;
            memory[scratch + item / WIDTH * KEPT_PITCH + item % WIDTH] = loaded[piece][round];
        {% endcall %}
        workgroupBarrier();
        {% call unrolled(i=t.strips, d=t.kept_piece) %}
            let place = scratch + i * EDGE * KEPT_PITCH + d * EDGE / 8u;
            (*kept)[i][piece * KEPT_PIECE + d] = {{ matrix.load(kept_type, "memory", "place", t.kept_pitch, not t.keeps_keys) }};
        {% endcall %}
        workgroupBarrier();
    {% endcall %}
}

fn tile(side: u32) -> u32 {
    return side * COLUMNS * PITCH;
}

// A lane's part of the next tiles, on its way from storage.
var<private> held: array<array<vec4u, ROUNDS>, 2>;

fn tile_item(round: u32) -> u32 {
    let item = my.lane + round * LANES;
    return select(min(item, COLUMNS * VECTORS - 1u), item, COLUMNS * VECTORS % LANES == 0u);
}

// Past the last step this loads rows that nothing uses, which costs less than a branch.
fn fetch(side: u32, block: Block, step: u32) {
    {% call unrolled(round=t.rounds) %}
        let item = tile_item(round);
        let start = streamed_row(side, block, step_column(block, step) + item / VECTORS);
        held[side][round] = streamed_get(side, start + item % VECTORS);
    {% endcall %}
}

fn stash(side: u32) {
    {% call unrolled(round=t.rounds) %}
        let item = tile_item(round);
        memory[tile(side) + item / VECTORS * PITCH + item % VECTORS] = held[side][round];
    {% endcall %}
}

// Where a row and a column meet in the table, which has `width` numbers in a vector.
fn meeting(row: u32, column: u32, width: u32) -> u32 {
    return select(row * LINE + column / width, column * LINE + row / width, KEEPS_KEYS);
}

// Stores the dot products of the subgroup's rows with the streamed ones.
fn multiply(kept: ptr<function, Kept>) {
    var products: array<array<Sums, BREADTH>, STRIPS>;
    let start = tile(my.side);
    {% call unrolled(d=t.depth, j=t.breadth) %}
        let place = start + j * EDGE * PITCH + d * EDGE / 8u;
        let streamed = {{ matrix.load(streamed_type, "memory", "place", t.pitch, t.keeps_keys) }};
        {% call unrolled(i=t.strips) %}
{% if t.keeps_keys %}
            {{ matrix.multiply_add("products[i][j]", "(*kept)[i][d]", "streamed") }}
{% else %}
            {{ matrix.multiply_add("products[i][j]", "streamed", "(*kept)[i][d]") }}
{% endif %}
        {% endcall %}
    {% endcall %}
    let corner = PRODUCTS + my.side * KEYS / 4u + meeting(my.row, 0u, 4u);
    {% call unrolled(i=t.strips, j=t.breadth) %}
        let place = corner + meeting(i * EDGE, j * EDGE, 4u);
        {{ matrix.store("memory", "place", "products[i][j]", t.line, true) }}
    {% endcall %}
}

fn my_products(side: u32) -> u32 {
    return PRODUCTS + my.query * LINE + (side * KEYS + my.key) / 4u;
}

fn my_query(block: Block, step: u32) -> u32 {
    return select(block.row, step_column(block, step), KEEPS_KEYS) + my.query;
}

fn find_scores(scores: ptr<function, Run>, block: Block, step: u32) {
    let query = my_query(block, step);
    let key = select(step_column(block, step), block.row, KEEPS_KEYS) + my.key;
    {% call unrolled(j=t.run // 4) %}
        let products = floats(my_products(QK) + j);
        {% call unrolled(n=4) %}
            (*scores)[4u * j + n] = score(products[n], block, query, key + 4u * j + n);
        {% endcall %}
    {% endcall %}
    if !is_clear(block, step) {
        var seen = keys_seen(block.batch, query);
        seen.end = select(0u, seen.end, query < params.queries);
    {% call unrolled(j=t.run) %}
        (*scores)[j].value = hidden_outside(seen, key + j, (*scores)[j].value);
    {% endcall %}
    }
}

fn share(factors: ptr<function, array<vec4f, RUN / 4u>>, side: u32) {
    let start = FACTORS + my.query * LINE + (side * KEYS + my.key) / 8u;
    {% call unrolled(j=t.run // 8) %}
        let low = bitcast<vec2u>(vec4<f16>((*factors)[2u * j]));
        memory[start + j] = vec4u(low, bitcast<vec2u>(vec4<f16>((*factors)[2u * j + 1u])));
    {% endcall %}
}

// The two subgroups of the keys stage each sum one result. Those of the queries stage each sum half of the only one.
fn result_side() -> u32 {
    return select(QK, my.side, KEEPS_KEYS);
}

fn result_column() -> u32 {
    return my.side * (DEPTH - RESULT_DEPTH) * EDGE;
}

// Adds the streamed rows of one side, times the shared factors, to the results.
fn accumulate(results: ptr<function, Results>, side: u32) {
    var factors: array<Left, STRIPS>;
    let corner = FACTORS + result_side() * KEYS / 8u + meeting(my.row, 0u, 8u);
    let start = tile(side) + result_column() / 8u;
    {% call unrolled(j=t.breadth) %}
        {% call unrolled(i=t.strips) %}
            let place = corner + meeting(i * EDGE, j * EDGE, 8u);
            factors[i] = {{ matrix.load("Left", "memory", "place", t.line, t.keeps_keys) }};
        {% endcall %}
        {% call unrolled(d=t.result_depth) %}
            let place = start + j * EDGE * PITCH + d * EDGE / 8u;
            let streamed = {{ matrix.load("Right", "memory", "place", t.pitch) }};
            {% call unrolled(i=t.strips) %}
                {{ matrix.multiply_add("(*results)[i][d]", "factors[i]", "streamed") }}
            {% endcall %}
        {% endcall %}
    {% endcall %}
}

// Results leave PIECE fragments' width at a time.
fn store(results: ptr<function, Results>, block: Block) {
    const WIDTH = PIECE * EDGE / 4u;
    let scratch = my.subgroup * HEIGHT * PIECE_PITCH;
    {% call unrolled(piece=t.result_depth // t.piece) %}
        workgroupBarrier();
        {% call unrolled(i=t.strips, d=t.piece) %}
            let place = scratch + i * EDGE * PIECE_PITCH + d * EDGE / 4u;
            {{ matrix.store("memory", "place", "(*results)[i][piece * PIECE + d]", t.piece_pitch) }}
        {% endcall %}
        workgroupBarrier();
        for (var item = my.subgroup_lane; item < HEIGHT * WIDTH; item += SUBGROUP_SIZE) {
            let row = my.row + item / WIDTH;
            let value = floats(scratch + item / WIDTH * PIECE_PITCH + item % WIDTH) * row_factor(row);
            let vector = result_column() / 4u + piece * WIDTH + item % WIDTH;
            // The halves of an odd number of fragments overlap.
            let is_repeat = my.side != result_side() && vector < RESULT_DEPTH * EDGE / 4u;
            if block.row + row < row_count() && !is_repeat {
                result_set(result_row(result_side(), block, block.row + row) + vector, value);
            }
        }
    {% endcall %}
}

{% if t.stage == "forward" %}
// Fragments are slow to rescale by row, so a query's peak moves only when a score passes it by this much. Its
// weights then stay below e^8, which float16 holds as precisely as it holds 1.
const HEADROOM = 8.0;

// The last step, counted from 1, at which a peak moved.
var<workgroup> moved: atomic<u32>;
var<workgroup> inverse_masses: array<f32, ROWS>;

fn row_factor(row: u32) -> f32 {
    return inverse_masses[row];
}

fn rescale(results: ptr<function, Results>, fade: f32) {
    {% call unrolled(d=t.depth) %}
        let corner = PRODUCTS + my.row * LINE;
        {% call unrolled(i=t.strips) %}
            {{ matrix.store("memory", "corner + i * EDGE * LINE", "(*results)[i][d]", t.line) }}
        {% endcall %}
        workgroupBarrier();
        for (var vector = my.key / RUN; vector < EDGE / 4u; vector += TEAM) {
            let place = PRODUCTS + my.query * LINE + vector;
            memory[place] = bitcast<vec4u>(floats(place) * fade);
        }
        workgroupBarrier();
        {% call unrolled(i=t.strips) %}
            (*results)[i][d] = {{ matrix.load("Sums", "memory", "corner + i * EDGE * LINE", t.line) }};
        {% endcall %}
        workgroupBarrier();
    {% endcall %}
}

fn attend(kept: ptr<function, Kept>, results: ptr<function, Results>, block: Block) {
    var peak = NO_PEAK;
    var masses = vec4f(0.0);
    var scores: Run;
    var shares: array<vec4f, RUN / 4u>;
    if my.lane == 0u {
        atomicStore(&moved, 0u);
    }
    stash(QK);
    fetch(QK, block, 1u);
    workgroupBarrier();
    for (var step = 0u; step < block.steps; step++) {
        multiply(kept);
        workgroupBarrier();
        find_scores(&scores, block, step);
        var highest = peak;
        {% call unrolled(j=t.run) %}
            highest = max(highest, scores[j].value);
        {% endcall %}
        {% call unrolled(n=t.team.bit_length() - 1) %}
            highest = max(highest, subgroupShuffleXor(highest, HEIGHT << n));
        {% endcall %}
        var fade = 1.0;
        if highest > peak + HEADROOM {
            if any(masses != vec4f(0.0)) {
                atomicStore(&moved, step + 1u);
            }
            fade = exp(peak - highest);
            masses *= fade;
            peak = highest;
        }
        {% call unrolled(j=t.run // 4) %}
            shares[j] = exp(vec4f(scores[4u * j].value, scores[4u * j + 1u].value, scores[4u * j + 2u].value, scores[4u * j + 3u].value) - peak);
            masses += shares[j];
        {% endcall %}
        share(&shares, QK);
        // The keys are done with and the values not yet needed, so the keys run a step ahead.
        stash(QK);
        stash(GV);
        fetch(QK, block, step + 2u);
        fetch(GV, block, step + 1u);
        // This load is a barrier too.
        if workgroupUniformLoad(&moved) == step + 1u {
            rescale(results, fade);
        }
        accumulate(results, GV);
    }

    var mass = dot(masses, vec4f(1.0));
    {% call unrolled(n=t.team.bit_length() - 1) %}
        mass += subgroupShuffleXor(mass, HEIGHT << n);
    {% endcall %}
    if my.key == 0u {
        inverse_masses[my.query] = inverse_mass(mass);
        if block.row + my.query < params.queries {
            statistics_set(statistics_row(block, block.row + my.query), vec4f(peak, inverse_mass(mass), 0.0, 0.0));
        }
    }
}
{% else %}
fn row_factor(row: u32) -> f32 {
    return 1.0;
}

fn attend(kept: ptr<function, Kept>, results: ptr<function, Results>, block: Block) {
    var scores: Run;
    var shares: array<vec4f, RUN / 4u>;
    var gradients: array<vec4f, RUN / 4u>;
    var statistics = statistics_get(statistics_row(block, my_query(block, 0u)));
    stash(QK);
    stash(GV);
    workgroupBarrier();
    for (var step = 0u; step < block.steps; step++) {
        fetch(QK, block, step + 1u);
        fetch(GV, block, step + 1u);
        multiply(kept);
        workgroupBarrier();
        find_scores(&scores, block, step);
        {% call unrolled(j=t.run // 4) %}
            let weight_gradients = floats(my_products(GV) + j);
            {% call unrolled(n=4) %}
                shares[j][n] = weight(scores[4u * j + n], statistics);
                gradients[j][n] = product_gradient(scores[4u * j + n], statistics, weight_gradients[n]);
            {% endcall %}
        {% endcall %}
        share(&gradients, QK);
        if KEEPS_KEYS {
            share(&shares, GV);
            statistics = statistics_get(statistics_row(block, my_query(block, step + 1u)));
        }
        workgroupBarrier();
        accumulate(results, result_side());
        workgroupBarrier();
        // At the top of the loop, these would make NVIDIA's compiler produce a kernel up to 40% slower.
        stash(QK);
        stash(GV);
        workgroupBarrier();
    }
}
{% endif %}

{{ matrix.entry(caps.matrices, t.lanes // t.subgroup_size) }} {
    let block = find_block(group_index(id));
    // The lanes of a query lie SPACING apart. In the forward stage they are in one subgroup, and can shuffle.
    let index = subgroup * SUBGROUP_SIZE + subgroup_lane;
    let query = index / (SPACING * TEAM) * SPACING + index % SPACING;
    my = Place(index, subgroup, subgroup_lane, subgroup % SIDES, subgroup / SIDES * HEIGHT, query, index / SPACING % TEAM * RUN);

    var kept: Kept;
    var results: Results;
    fetch(QK, block, 0u);
    fetch(GV, block, 0u);
    load_kept(&kept, block);
    attend(&kept, &results, block);
    store(&results, block);
}
