{# Accessors for the types that WGSL has. #}
{% import "storage/common.wgsl" as common %}
{% macro accessors(tensor, name, is_staged) %}
{% if tensor.width == 8 %}
{{ common.item(tensor) }}
alias {{ name }}_raw_t = mat2x4f;
fn {{ name }}_fetch(i: u32) -> mat2x4f {
    return mat2x4f({{ name }}_item(2u * i), {{ name }}_item(2u * i + 1u));
}
fn {{ name }}_unpack(raw: mat2x4f) -> {{ name }}_t {
    return {{ "eight_halves(raw)" if tensor.as_halves else "raw" }};
}
{{ common.staged_get(name) }}
{% else %}
fn {{ name }}_get(i: u32) -> {{ name }}_t {
{{ common.on_item(tensor, "return atomicLoad(&ITEM);" if tensor.is_atomic else "return " ~ name ~ "_t(ITEM);") }}
}
{% if is_staged %}
alias {{ name }}_raw_t = {{ tensor.stored }};
fn {{ name }}_fetch(i: u32) -> {{ name }}_raw_t {
{{ common.on_item(tensor, "return ITEM;") }}
}
fn {{ name }}_unpack(raw: {{ name }}_raw_t) -> {{ name }}_t {
    return {{ name }}_t(raw);
}
{% endif %}
{% endif %}
{% for operation in ("add", "min", "max", "exchange") if tensor.is_atomic %}
fn {{ name }}_{{ operation }}(i: u32, value: {{ name }}_t) -> {{ name }}_t {
{{ common.on_item(tensor, "return atomic" ~ operation.capitalize() ~ "(&ITEM, value);") }}
}
{% endfor %}
{% if tensor.writable %}
fn {{ name }}_set(i: u32, value: {{ name }}_t) {
    let stored = {{ tensor.stored }}({{ common.rounded(tensor) }});
{{ common.on_item(tensor, "atomicStore(&ITEM, stored); return;" if tensor.is_atomic else "ITEM = stored; return;") }}
}
{% endif %}
{% endmacro %}
