{# Accessors for 16-bit floats that lie two to a word, the earlier in the low half. #}
{% import "storage/common.wgsl" as common %}
{% macro accessors(tensor, name, is_staged) %}
{% set load, store = tensor.element.load_pair, tensor.element.store_pair %}
{{ common.item(tensor) }}
alias {{ name }}_raw_t = {{ tensor.stored }};
fn {{ name }}_fetch(i: u32) -> {{ name }}_raw_t {
    return {{ name }}_item({{ "i / 2u) >> (i % 2u * 16u" if tensor.width == 1 else "i" }});
}
fn {{ name }}_unpack(raw: {{ name }}_raw_t) -> {{ name }}_t {
{% if tensor.width == 1 %}
    return {{ load }}(raw).x;
{% elif tensor.width == 4 %}
    return vec4f({{ load }}(raw.x), {{ load }}(raw.y));
{% elif tensor.as_halves and tensor.dtype.name == "float16" %}
    return raw;
{% else %}
    let values = mat2x4f(vec4f({{ load }}(raw.x), {{ load }}(raw.y)), vec4f({{ load }}(raw.z), {{ load }}(raw.w)));
    return {{ "eight_halves(values)" if tensor.as_halves else "values" }};
{% endif %}
}
{{ common.staged_get(name) }}
{% if tensor.writable and tensor.width == 1 %}
// Another lane may be writing the word's other half, or the same value to this one.
fn {{ name }}_set(element: u32, value: f32) {
    let i = element / 2u;
    let shift = element % 2u * 16u;
    let bits = {{ store }}(vec2f({{ common.rounded(tensor) }}, 0.0)) << shift;
{{ common.on_item(tensor, "atomicAnd(&ITEM, ~(0xffffu << shift)); atomicOr(&ITEM, bits); return;") }}
}
{% elif tensor.writable %}
fn {{ name }}_set(i: u32, value: {{ name }}_t) {
{% if tensor.width == 4 %}
    let rounded = {{ common.rounded(tensor) }};
    let stored = vec2u({{ store }}(rounded.xy), {{ store }}(rounded.zw));
{% else %}
    let stored = value;
{% endif %}
{{ common.on_item(tensor, "ITEM = stored; return;") }}
}
{% endif %}
{% endmacro %}
