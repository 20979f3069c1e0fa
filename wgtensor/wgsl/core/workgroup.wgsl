{# Combines one value from each lane of a workgroup. Every lane calls it and gets the result.
   The order is fixed, and nothing depends on the subgroup size. #}

{# The entry point's builtins, and the statement that hands them to the functions below. #}
{% macro builtins(subgroups) -%}
@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32,
{%- if subgroups %}

    @builtin(subgroup_id) subgroup: u32, @builtin(num_subgroups) subgroup_count: u32,
    @builtin(subgroup_invocation_id) subgroup_lane: u32,
{%- endif %}
{%- endmacro %}

{% macro place(subgroups) -%}
vec3u({{ "subgroup_lane, subgroup, subgroup_count" if subgroups else "lane, 0u, 0u" }})
{%- endmacro %}

{# `combine` is an expression of `a` and `b`, and `builtin` the subgroup function that does the same. #}
{% macro all_reduce(name, type, combine, builtin, lanes, subgroups) %}
{% if lanes == 1 %}
fn {{ name }}(value: {{ type }}, place: vec3u) -> {{ type }} {
    return value;
}
{% elif subgroups %}
var<workgroup> {{ name }}_parts: array<{{ type }}, {{ (lanes + 3) // 4 }}>;
fn {{ name }}(value: {{ type }}, place: vec3u) -> {{ type }} {
    let part = {{ builtin }}(value);
    workgroupBarrier();
    if place.x == 0u {
        {{ name }}_parts[place.y] = part;
    }
    workgroupBarrier();
    var a = {{ name }}_parts[0];
    for (var other = 1u; other < place.z; other++) {
        let b = {{ name }}_parts[other];
        a = {{ combine }};
    }
    return a;
}
{% else %}
var<workgroup> {{ name }}_parts: array<{{ type }}, {{ lanes }}>;
fn {{ name }}(value: {{ type }}, place: vec3u) -> {{ type }} {
    workgroupBarrier();
    {{ name }}_parts[place.x] = value;
    for (var reach = {{ lanes // 2 }}u; reach > 0u; reach /= 2u) {
        workgroupBarrier();
        if place.x < reach {
            let a = {{ name }}_parts[place.x];
            let b = {{ name }}_parts[place.x + reach];
            {{ name }}_parts[place.x] = {{ combine }};
        }
    }
    workgroupBarrier();
    return {{ name }}_parts[0];
}
{% endif %}
{% endmacro %}
