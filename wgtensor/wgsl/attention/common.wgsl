{# What the attention kernels share. `t` is a plan from kernels/flash_plans.py, whose fields become the constants. #}
// A workgroup keeps a block of ROWS rows at hand and streams the other tensors past it, COLUMNS rows at a step,
// so no score outlives its step. There are three stages:
//
//   forward   keeps q;       streams k and v;  writes the output, and each query's statistics
//   queries   keeps q and g; streams k and v;  writes q's gradient
//   keys      keeps k and v; streams q and g;  writes the gradients of k and v
//
// Two backward stages recompute the scores twice, but need no atomics, so the sums have a fixed order.
{% for name, value in t.constants() %}
const {{ name }} = {{ value }};
{% endfor %}

// Tensors come in two sides: q · k gives the scores, and g · v the gradients of their weights.
const QK = 0u;
const GV = 1u;

// The positions from `first` up to, but not including, `end`.
struct Span {
    first: u32,
    end: u32,
}

struct Block {
    batch: u32,
    head: u32,
    row: u32,
    first_column: u32,
    steps: u32,
    // The columns that every row meets.
    clear: Span,
}

fn less(a: u32, b: u32) -> u32 {
    return a - min(a, b);
}

// The positions that are within reach of one, and in its example.
fn around(batch: u32, position: u32, behind: u32, ahead: u32) -> Span {
    let reach = Span(less(position, behind), position + ahead + 1u);
{% if "examples" in dtypes %}
    let place = 2u * (batch * params.examples_batch + position);
    return Span(max(reach.first, examples_get(place)), min(reach.end, examples_get(place + 1u)));
{% else %}
    return reach;
{% endif %}
}

fn keys_seen(batch: u32, query: u32) -> Span {
    let span = around(batch, min(query, params.queries - 1u) + params.offset, params.behind, params.ahead);
    return Span(span.first, min(span.end, params.keys));
}

fn queries_seeing(batch: u32, key: u32) -> Span {
    let span = around(batch, min(key, params.keys - 1u), params.ahead, params.behind);
    return Span(less(span.first, params.offset), min(less(span.end, params.offset), params.queries));
}

// Neither end of it falls as the row grows.
fn columns_met(batch: u32, row: u32) -> Span {
    return {{ "queries_seeing" if t.keeps_keys else "keys_seen" }}(batch, row);
}

fn row_count() -> u32 {
    return select(params.queries, params.keys, KEEPS_KEYS);
}

// Heads go a bundle at a time, so that what they stream stays in the cache. Within a bundle, the blocks that have
// the most work under a causal mask go first.
fn find_block(group: u32) -> Block {
    let blocks = (row_count() + ROWS - 1u) / ROWS;
    let done = group / (params.bundle * blocks) * params.bundle;
    let bundle = min(params.bundle, params.batch * params.heads - done);
    let plane = done + (group - done * blocks) % bundle;
    let rank = (group - done * blocks) / bundle;
    let row = select(blocks - 1u - rank, rank, KEEPS_KEYS) * ROWS;
    let batch = plane / params.heads;
    let top = columns_met(batch, row);
    let bottom = columns_met(batch, row + ROWS - 1u);
    let steps = (less(bottom.end, top.first) + COLUMNS - 1u) / COLUMNS;
    return Block(batch, plane % params.heads, row, top.first, steps, Span(bottom.first, top.end));
}

fn step_column(block: Block, step: u32) -> u32 {
    return block.first_column + step * COLUMNS;
}

// Most steps have no hidden scores, and need no tests.
fn is_clear(block: Block, step: u32) -> bool {
    let column = step_column(block, step);
    return column >= block.clear.first && column + COLUMNS <= block.clear.end;
}

// The first vector of a row. Rows past the end repeat the last one. Several query heads may share one head of
// keys and values, but each writes gradients of its own for them.
{% for name in t.kept + t.streamed + t.results %}
fn {{ name }}_row(block: Block, row: u32) -> u32 {
    let head = block.head{{ " / params.sharing" if name in ("k", "v") }};
    let start = params.{{ name }}_start + block.batch * params.{{ name }}_batch + head * params.{{ name }}_head;
    return start + min(row, params.{{ "keys" if name in ("k", "v", "dk", "dv") else "queries" }} - 1u) * params.{{ name }}_step;
}
{% endfor %}
{% for role, names in (("kept", t.kept), ("streamed", t.streamed), ("result", t.results)) %}

fn {{ role }}_row(side: u32, block: Block, row: u32) -> u32 {
    return select({{ names[0] }}_row(block, row), {{ names[-1] }}_row(block, row), side == GV);
}
{% endfor %}
{% for role, names in (("kept", t.kept), ("streamed", t.streamed)) %}

fn {{ role }}_get(side: u32, place: u32) -> q_t {
    if side == GV {
        return {{ names[-1] }}_get(place);
    }
    return {{ names[0] }}_get(place);
}
{% endfor %}

// A query's statistics are the peak that its scores are measured from, the inverse of its weights' mass, and in
// the backward stages the dot product of its output and that output's gradient.
fn statistics_row(block: Block, query: u32) -> u32 {
    return (block.batch * params.heads + block.head) * params.queries + min(query, params.queries - 1u);
}

struct Score {
    value: f32,
    // With respect to the dot product.
    derivative: f32,
}

fn score(product: f32, block: Block, query: u32, key: u32) -> Score {
{% if is_capped %}
    let fraction = float_tanh(product * (params.scale / params.softcap));
    var result = Score(params.softcap * fraction, params.scale * (1.0 - fraction * fraction));
{% else %}
    var result = Score(product * params.scale, params.scale);
{% endif %}
{% if "mask" in dtypes %}
    let plane = params.mask_start + block.batch * params.mask_batch + block.head * params.mask_head;
    let line = plane + min(query, params.queries - 1u) * params.mask_step;
    result.value += mask_get(line + min(key, params.keys - 1u) * params.mask_key);
{% endif %}
    return result;
}

fn hidden_outside(span: Span, position: u32, value: f32) -> f32 {
    return select(minus_infinity(), value, position >= span.first && position < span.end);
}

fn weight(score: Score, statistics: vec4f) -> f32 {
    return exp(score.value - statistics.x) * statistics.y;
}

fn product_gradient(score: Score, statistics: vec4f, weight_gradient: f32) -> f32 {
    return weight(score, statistics) * (weight_gradient - statistics.z) * score.derivative;
}

// A finite start makes exp(-inf - peak) zero rather than NaN.
const NO_PEAK = -0x1.fffffep127f;

// A query with every key masked gives zeros.
fn inverse_mass(mass: f32) -> f32 {
    return select(1.0 / mass, 0.0, magnitude_bits(mass) == 0u);
}
