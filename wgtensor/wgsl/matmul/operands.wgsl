{# How a product reaches its operands. Both are seen as (batch, side, k): the side is a row of `a` or a
   column of `b`. Indices count the operand's accessor units, and sides past the end repeat the last one.

   A mode says which way loads run, and how wide they are: "side4" and "k4" load vectors along that axis,
   "side1" and "k1" load scalars. Convolutions replace these functions with their own. #}
{% macro strided(name, mode, width) %}
alias {{ name }}_origin_t = u32;

fn {{ name }}_origin(batch: u32, side: u32) -> u32 {
    let last = params.{{ name }}_sides - 1u;
{% if mode == "side4" %}
    return {{ name }}_batch_at(batch) / {{ width }}u + min(side, last) / {{ width }}u;
{% elif mode == "k4" %}
    return ({{ name }}_batch_at(batch) + min(side, last) * params.{{ name }}_side_stride) / {{ width }}u;
{% else %}
    return {{ name }}_batch_at(batch) + min(side, last) * params.{{ name }}_side_stride;
{% endif %}
}

fn {{ name }}_load(origin: u32, k: u32) -> {{ name }}_t {
{% if mode == "side4" %}
    return {{ name }}_get(origin + k * (params.{{ name }}_k_stride / {{ width }}u));
{% elif mode == "k4" %}
    return {{ name }}_get(origin + k / {{ width }}u);
{% else %}
    return {{ name }}_get(origin + k * params.{{ name }}_k_stride);
{% endif %}
}
{% endmacro %}

{# The output is dense (splits, batch, m, n). `plane` counts over the first two. #}
{% macro dense_output() %}
fn output_place(plane: u32, row: u32, column: u32) -> u32 {
    return (plane * params.m + row) * params.n + column;
}
{% endmacro %}

{% macro emitters(is_vector) %}
// Writes four results of one row, which all exist.
fn emit_inside(plane: u32, row: u32, column: u32, value: vec4f) {
{% if is_vector %}
    out_set(output_place(plane, row, column) / 4u, value);
{% else %}
    emit(plane, row, column, value);
{% endif %}
}

// Writes those of the four that exist.
fn emit(plane: u32, row: u32, column: u32, value: vec4f) {
{% if is_vector %}
    if row < params.m && column < params.n {
        emit_inside(plane, row, column, value);
    }
{% else %}
    for (var i = 0u; i < 4u; i++) {
        if row < params.m && column + i < params.n {
            out_set(output_place(plane, row, column + i), value[i]);
        }
    }
{% endif %}
}
{% endmacro %}

{% macro tiles(rows, columns) %}
struct Tile {
    plane: u32,
    batch: u32,
    row: u32,
    column: u32,
    k_start: u32,
    k_end: u32,
}

// Tiles run down bands of 16 rows, so that those in flight together share their operands in the cache.
fn find_tile(group: u32) -> Tile {
    let down = (params.m + {{ rows - 1 }}u) / {{ rows }}u;
    let across = (params.n + {{ columns - 1 }}u) / {{ columns }}u;
    let plane = group / (down * across);
    let within = group % (down * across);
    let band = within / (16u * across) * 16u;
    let height = min(16u, down - band);
    let place = within - band * across;
    let k_start = plane / params.batch * params.k_chunk;
    return Tile(
        plane,
        plane % params.batch,
        (band + place % height) * {{ rows }}u,
        place / height * {{ columns }}u,
        k_start,
        min(k_start + params.k_chunk, params.k),
    );
}
{% endmacro %}
