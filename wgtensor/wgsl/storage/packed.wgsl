{# Accessors for quantised weights, which are only read. `dtypes.Packing` describes the buffer. #}
{% import "storage/common.wgsl" as common %}

{# The values of the four codes that start at bit `first` of `word`. Of two in a byte, the earlier is the high one. #}
{% macro four(name, bits, word, first=0) -%}
{% if bits == 8 -%}
vec4f(bitcast<vec4i>(vec4u({{ word }}) << vec4u(24, 16, 8, 0)) >> vec4u(24))
{%- else -%}
vec4f({% for shift in (4, 0, 12, 8) %}{{ name }}_level({{ word }} >> {{ first + shift }}u), {% endfor %})
{%- endif %}
{%- endmacro %}

{# `_level` for 4-bit codes, and `_prepare` for a tensor of any type. Workgroup memory serves the look-ups faster. #}
{% macro levels(tensor, name, is_prepared) %}
{% set has_levels = tensor.element.packing and tensor.element.packing.bits == 4 %}
{% if has_levels and is_prepared %}
var<workgroup> {{ name }}_levels: array<f32, 16>;
fn {{ name }}_level(code: u32) -> f32 {
    return {{ name }}_levels[code & 15u];
}
fn {{ name }}_prepare(lane: u32) {
    if lane < 16u {
        {{ name }}_levels[lane] = bitcast<f32>({{ name }}_item(lane));
    }
    workgroupBarrier();
}
{% elif has_levels %}
fn {{ name }}_level(code: u32) -> f32 {
    return bitcast<f32>({{ name }}_item(code & 15u));
}
{% elif is_prepared %}
fn {{ name }}_prepare(lane: u32) {}
{% endif %}
{% endmacro %}

{# `_scale_level` for nested scales. A kernel may have its lanes call `_prepare_scales` just before `_prepare`. #}
{% macro scale_levels(tensor, name, is_prepared) %}
{% set is_nested = tensor.element.packing and tensor.element.packing.is_nested %}
{% if is_nested and is_prepared %}
var<workgroup> {{ name }}_scale_levels: array<f32, 256>;
fn {{ name }}_scale_level(code: u32) -> f32 {
    return {{ name }}_scale_levels[code & 255u];
}
fn {{ name }}_prepare_scales(lane: u32, lanes: u32) {
    for (var code = lane; code < 256u; code += lanes) {
        {{ name }}_scale_levels[code] = bitcast<f32>({{ name }}_item(16u + code));
    }
}
{% elif is_nested %}
fn {{ name }}_scale_level(code: u32) -> f32 {
    return bitcast<f32>({{ name }}_item(16u + (code & 255u)));
}
{% elif is_prepared %}
fn {{ name }}_prepare_scales(lane: u32, lanes: u32) {}
{% endif %}
{% endmacro %}

{% macro accessors(tensor, name, is_staged) %}
{% set packing, width = tensor.element.packing, tensor.width %}
{% set bits = packing.bits %}
{% set per_word = 32 // bits %}
{% set Codes = "vec4u" if width == 32 else "u32" %}
{% if width == 32 %}
fn {{ name }}_item(word: u32) -> u32 {
    let i = word / 4u;
{{ common.on_item(tensor, "return ITEM[word % 4u];") }}
}
fn {{ name }}_codes(word: u32) -> vec4u {
    let i = word / 4u;
{{ common.on_item(tensor, "return ITEM;") }}
}
{% else %}
{{ common.item(tensor) }}
{% endif %}
struct {{ name }}_raw_t {
    element: u32,
    codes: {{ Codes }},
    more_codes: {{ Codes }},
    scale: u32,
    spread: u32,
    offset: u32,
}
fn {{ name }}_fetch(i: u32) -> {{ name }}_raw_t {
    var raw: {{ name }}_raw_t;
    raw.element = i * {{ width }}u;
    let group = {{ packing.table_words }}u + i / {{ packing.GROUP // width }}u * {{ packing.group_words }}u;
    let within = raw.element % {{ packing.GROUP }}u;
    let codes = group + {{ packing.scale_words }}u + within / {{ per_word }}u;
{% set load, words = (name ~ "_codes", 4) if width == 32 else (name ~ "_item", 1) %}
    raw.codes = {{ load }}(codes);
{% if width > words * per_word %}
    raw.more_codes = {{ load }}(codes + {{ words }}u);
{% endif %}
{% if packing.is_nested %}
    raw.scale = {{ name }}_item(group + within / {{ 4 * packing.block }}u);
    raw.spread = {{ name }}_item(group + {{ packing.scale_words - 8 }}u);
    raw.offset = {{ name }}_item(group + {{ packing.scale_words - 7 }}u);
{% else %}
    raw.scale = {{ name }}_item(group + within / {{ packing.block }}u);
{% endif %}
    return raw;
}
fn {{ name }}_scale(raw: {{ name }}_raw_t) -> f32 {
{% if packing.is_nested %}
    let level = {{ name }}_scale_level(raw.scale >> (raw.element / {{ packing.block }}u % 4u * 8u));
    return opaque(level * bitcast<f32>(raw.spread)) + bitcast<f32>(raw.offset);
{% else %}
    return bitcast<f32>(raw.scale);
{% endif %}
}
{% if width == 32 %}
// One of a run's four eights, before its scale.
fn {{ name }}_eight(raw: {{ name }}_raw_t, part: u32) -> mat2x4f {
{% if bits == 4 %}
    return mat2x4f({{ four(name, 4, "raw.codes[part]") }}, {{ four(name, 4, "raw.codes[part]", 16) }});
{% else %}
    let words = select(raw.codes, raw.more_codes, part >= 2u);
    return mat2x4f({{ four(name, 8, "words[part % 2u * 2u]") }}, {{ four(name, 8, "words[part % 2u * 2u + 1u]") }});
{% endif %}
}
{% else %}
fn {{ name }}_unpack(raw: {{ name }}_raw_t) -> {{ name }}_t {
    let scale = {{ name }}_scale(raw);
{% if width == 8 %}
    let low = {{ four(name, bits, "raw.codes") }};
    let high = {{ four(name, bits, "raw.codes", 16) if bits == 4 else four(name, bits, "raw.more_codes") }};
    return {{ "eight_halves" if tensor.as_halves }}(mat2x4f(low * scale, high * scale));
{% elif width == 4 %}
    let codes = raw.codes >> (raw.element % {{ per_word }}u * {{ bits }}u);
    let values = {{ four(name, bits, "codes") }} * scale;
    return vec4f(opaque(values.x), opaque(values.y), opaque(values.z), opaque(values.w));
{% elif bits == 4 %}
    return opaque({{ name }}_level(raw.codes >> ((raw.element % 8u * 4u) ^ 4u)) * scale);
{% else %}
    return opaque(f32(extractBits(bitcast<i32>(raw.codes), raw.element % 4u * 8u, 8u)) * scale);
{% endif %}
}
{{ common.staged_get(name) }}
{% endif %}
{% endmacro %}
