{# How a product reaches its tensors. Both operands are seen as (batch, side, k): the side is a row of `a` or a column
   of `b`. Indices count the accessor's vectors, and sides past the end repeat the last one. `kernels/geometry.py`
   describes the modes. Convolutions replace these functions with their own. #}
{% macro strided(name, mode="k_scalars", width=1) %}
fn {{ name }}_origin(batch: u32, side: u32) -> u32 {
    let inside = min(side, params.{{ name }}_sides - 1u);
{% if mode == "side" %}
    return {{ name }}_batch_at(batch) / {{ width }}u + inside / {{ width }}u;
{% elif mode == "k" %}
    return ({{ name }}_batch_at(batch) + inside * params.{{ name }}_side_stride) / {{ width }}u;
{% else %}
    return {{ name }}_batch_at(batch) + inside * params.{{ name }}_side_stride;
{% endif %}
}

fn {{ name }}_index(origin: u32, k: u32) -> u32 {
{% if mode == "side" %}
    return origin + k * (params.{{ name }}_k_stride / {{ width }}u);
{% elif mode == "k" %}
    return origin + k / {{ width }}u;
{% else %}
    return origin + k * params.{{ name }}_k_stride;
{% endif %}
}
{% endmacro %}

{% macro matrices(a_mode, b_mode, width, b_width=none) %}
{{ strided("a", a_mode, width) }}
{{ strided("b", b_mode, b_width or width) }}
// The output is dense (splits, batch, m, n). `plane` counts over the first two.
fn output_place(plane: u32, row: u32, column: u32) -> u32 {
    return (plane * params.m + row) * params.n + column;
}
{% endmacro %}
