{# What the files in this folder share. Each has a macro `accessors(tensor, name, is_staged)`, which declares `_get`,
   and `_set` for a writable tensor. With `is_staged` the kernel also needs `_raw_t`, `_fetch` and `_unpack`. #}

{# Runs `statement`, which returns, on item i of whichever binding holds it. `ITEM` stands for that item. #}
{% macro on_item(tensor, statement) %}
{% set place = "[i %% %du]" % tensor.part_length if tensor.part_length else "[i]" %}
{% for part in range(tensor.parts - 1, 0, -1) %}
    if i >= {{ part * tensor.part_length }}u { {{ statement.replace("ITEM", tensor.name ~ "_part" ~ part ~ place) }} }
{% endfor %}
    {{ statement.replace("ITEM", tensor.name ~ "_part0" ~ place) }}
{%- endmacro %}

{% macro item(tensor) %}
fn {{ tensor.name }}_item(i: u32) -> {{ tensor.stored }} {
{{ on_item(tensor, "return atomicLoad(&ITEM);" if tensor.is_atomic else "return ITEM;") }}
}
{%- endmacro %}

{% macro staged_get(name) %}
fn {{ name }}_get(i: u32) -> {{ name }}_t {
    return {{ name }}_unpack({{ name }}_fetch(i));
}
{%- endmacro %}

{# `value`, rounded to the tensor's type. #}
{% macro rounded(tensor) -%}
{% set round = tensor.element.rounding %}
{% if tensor.is_rounded or not round -%}
value
{%- elif tensor.width == 1 -%}
{{ round }}(value)
{%- else -%}
vec4f({{ round }}(value.x), {{ round }}(value.y), {{ round }}(value.z), {{ round }}(value.w))
{%- endif %}
{%- endmacro %}
