{# A chain of elementwise steps at one index. Register n holds the result of line n.
   It poses as the accessor of one of its kernel's tensors: `_get` before the kernel, `_set` after it. #}
{% macro repeated(type, value) %}{{ typed(type) }}({{ ([value] * (width if type == "vec2f" else 1)) | join(", ") }}){% endmacro %}
{% macro settled(value, line) -%}
{# Each float is rounded as if it were stored, so that fusion never changes a result. #}
{% if line.rounding %}opaque({{ line.rounding }}({{ value }})){% elif line.type == "f32" %}opaque({{ value }}){% elif line.type == "vec2f" %}complex_opaque({{ value }}){% else %}{{ value }}{% endif %}
{%- endmacro %}
{% for line in lines %}
{% if line.kind == "step" %}
fn fused_step{{ loop.index0 }}({% for name, type in line.expression.operands %}{{ name }}: {{ type }}, {% endfor %}) -> {{ line.type }} {
    return {{ settled(line.type ~ "(" ~ line.expression.code ~ ")", line) }};
}
{% elif line.kind == "seed" %}
fn fused_step{{ loop.index0 }}(value: {{ line.type }}) -> {{ line.type }} {
    return {{ settled("value", line) }};
}
{% endif %}
{% endfor %}

{% if result is not none %}
alias {{ name }}_t = {{ typed(lines[result].type) }};
fn {{ name }}_get(i: u32) -> {{ name }}_t {
{% elif lines[0].kind == "seed" %}
alias {{ name }}_t = {{ typed(lines[0].type) }};
{% if replaced %}
// What the steps read and then overwrite. No compiler moves such a load above a store, so a kernel may do it itself.
struct {{ name }}_old_t {
{% for n in replaced %}
    r{{ n }}: fused{{ n }}_t,
{% endfor %}
}
fn {{ name }}_old(i: u32) -> {{ name }}_old_t {
    return {{ name }}_old_t({% for n in replaced %}fused{{ n }}_get(i), {% endfor %});
}
fn {{ name }}_set(i: u32, seed: {{ name }}_t) {
    {{ name }}_replace(i, seed, {{ name }}_old(i));
}
fn {{ name }}_replace(i: u32, seed: {{ name }}_t, old: {{ name }}_old_t) {
{% else %}
fn {{ name }}_set(i: u32, seed: {{ name }}_t) {
{% endif %}
{% else %}
fn run_steps(i: u32) {
{% endif %}
{% for line in lines %}
{% set n = loop.index0 %}
{% set source = "fused" ~ n %}
{% if line.kind == "scalar" %}
    let r{{ n }} = {{ repeated(line.type, ("vec2f(params.%s, 0.0)" if line.type == "vec2f" else "params.%s") % source) }};
{% elif n in replaced %}
    let r{{ n }} = old.r{{ n }};
{% elif line.kind == "dense" %}
    let r{{ n }} = {{ source }}_get(i);
{% elif line.kind == "vector" %}
    let r{{ n }} = {{ source }}_get({{ source }}_at(i));
{% elif line.kind == "splat" %}
    let r{{ n }} = {{ repeated(line.type, source ~ "_get(" ~ source ~ "_at(i))") }};
{% else %}
    let r{{ n }} = {{ typed(line.type) }}(
{% for lane in range(width) %}
{% set part = "" if width == 1 else "[%d]" % lane %}
{% set place = source ~ "_at(" ~ ("i" if width == 1 else "min(4u * i + " ~ lane ~ "u, params.fused_last)") ~ ")" %}
{% if line.kind == "gather" %}
        {{ source }}_get({{ place }}),
{% elif line.kind == "position" %}
        {{ line.type }}({{ place }}),
{% elif line.kind == "seed" %}
        fused_step{{ n }}(seed{{ part }}),
{% else %}
        fused_step{{ n }}({% for register in line.arguments %}r{{ register }}{{ part }}, {% endfor %}),
{% endif %}
{% endfor %}
    );
{% endif %}
{% endfor %}
{% for register, target in stores %}
    {{ target }}_set(i, r{{ register }});
{% endfor %}
{% if result is not none %}
    return r{{ result }};
{% endif %}
}

