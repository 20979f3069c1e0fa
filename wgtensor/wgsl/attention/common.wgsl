{# What the attention kernels share. Each keeps a block of rows at hand and streams the other side past it, so
   no score outlives its step. There are three stages:

     forward   keeps q;       streams k and v;  writes the output, and each row's peak and 1 / mass
     queries   keeps q and g; streams k and v;  writes q's gradient
     keys      keeps k and v; streams q and g;  writes the gradients of k and v

   Two backward stages recompute the scores twice, but need no atomics, so the sums have a fixed order. #}
{% set by_key = stage == "keys" %}
{% set kept = ("k", "v") if by_key else ("q", "g") %}
{% set streamed = ("q", "g") if by_key else ("k", "v") %}
{% set rows = "params.keys" if by_key else "params.queries" %}
{% set columns = "params.queries" if by_key else "params.keys" %}
{% set results = {"forward": ("out",), "queries": ("dq",), "keys": ("dk", "dv")}[stage] %}

{# `width` is the number of elements in one of the inputs' vectors. #}
{% macro helpers(block_rows, step_columns, width) %}
struct Block {
    batch: u32,
    head: u32,
    row: u32,
    first_column: u32,
    steps: u32,
}

// Under a causal mask the blocks with the most work go first.
fn find_block(group: u32) -> Block {
    let plane = group % (params.batch * params.heads);
    let rank = group / (params.batch * params.heads);
{% if by_key %}
    let row = rank * {{ block_rows }}u;
    let first = {{ "min(row, params.queries)" if causal else "0u" }};
    let end = params.queries;
{% else %}
    let row = ((params.queries - 1u) / {{ block_rows }}u - rank) * {{ block_rows }}u;
    let first = 0u;
    let end = {{ "min(row + %du, params.keys)" % block_rows if causal else "params.keys" }};
{% endif %}
    return Block(plane / params.heads, plane % params.heads, row, first, (end - first + {{ step_columns - 1 }}u) / {{ step_columns }}u);
}

fn step_column(block: Block, step: u32) -> u32 {
    return block.first_column + step * {{ step_columns }}u;
}

// The first vector of a row. Rows past the end repeat the last one. Several query heads may share one head of
// keys and values, but each writes gradients of its own for them.
{% for name in (kept[:1] if stage == "forward" else kept) + streamed + results %}
fn {{ name }}_row(block: Block, row: u32) -> u32 {
    let head = block.head{{ " / params.sharing" if name in ("k", "v") }};
    let start = params.{{ name }}_start + block.batch * params.{{ name }}_batch + head * params.{{ name }}_head;
    return (start + min(row, {{ columns if name in streamed else rows }} - 1u) * params.{{ name }}_step) / {{ 4 if name in results else width }}u;
}
{% endfor %}

fn statistics_row(block: Block, query: u32) -> u32 {
    return (block.batch * params.heads + block.head) * params.queries + min(query, params.queries - 1u);
}

// The score from the dot product of a kept row and a streamed one, or -inf where there is none.
fn score(product: f32, block: Block, row: u32, column: u32) -> f32 {
    let query = {{ "column" if by_key else "row" }};
    let key = {{ "row" if by_key else "column" }};
    var value = product * params.scale;
{% if "mask" in dtypes %}
    let plane = params.mask_start + block.batch * params.mask_batch + block.head * params.mask_head;
    value += mask_get(plane + min(query, params.queries - 1u) * params.mask_step + min(key, params.keys - 1u) * params.mask_key);
{% endif %}
    return select(minus_infinity(), value, column < {{ columns }}{{ " && key <= query" if causal }});
}

fn scores(products: vec4f, block: Block, row: u32, column: u32, spacing: u32) -> vec4f {
    return vec4f(
{% for j in range(4) %}
        score(products[{{ j }}], block, row, column + {{ j }}u * spacing),
{% endfor %}
    );
}

// A finite start makes exp(-inf - peak) zero rather than NaN.
const NO_PEAK = -0x1.fffffep127f;

// A row with every key masked gives zeros.
fn inverse_mass(mass: f32) -> f32 {
    return select(1.0 / mass, 0.0, magnitude_bits(mass) == 0u);
}

fn largest(v: vec4f) -> f32 {
    return max(max(v.x, v.y), max(v.z, v.w));
}
{% endmacro %}
