{# Stands in for the file of this name in the package, with plain arithmetic, for fragments that no adapter here has.
   Each lane holds a few neighbouring sums of one row, and what they need of a Left or a Right. #}
{% macro enable(units) %}
{% set held = units.m * units.n // units.subgroup_size %}
struct Left { values: array<f32, {{ units.k }}> }
struct Right { values: array<array<f32, {{ held }}>, {{ units.k }}> }
struct Sums { values: array<f32, {{ held }}> }

// The row and the first column of this lane's sums.
var<private> own: vec2u;

fn element(place: u32, pitch: u32, at: vec2u, is_transposed: bool) -> f32 {
    let there = select(at, at.yx, is_transposed);
{% if units.operand == "f16" %}
    return unpack2x16float(panels[place + there.x * pitch + there.y / 8u][there.y / 2u % 4u])[there.y % 2u];
{% else %}
    return bitcast<f32>(panels[place + there.x * pitch + there.y / 4u][there.y % 4u]);
{% endif %}
}

// The hidden zeros keep these loops rolled, which compiles much sooner.
fn load_Left(place: u32, pitch: u32, is_transposed: bool) -> Left {
    var left: Left;
    for (var k = params.zero; k < {{ units.k }}u; k++) {
        left.values[k] = element(place, pitch, vec2u(own.x, k), is_transposed);
    }
    return left;
}

fn load_Right(place: u32, pitch: u32, is_transposed: bool) -> Right {
    var right: Right;
    for (var i = params.zero; i < {{ units.k * held }}u; i++) {
        let at = vec2u(i / {{ held }}u, i % {{ held }}u);
        right.values[at.x][at.y] = element(place, pitch, vec2u(at.x, own.y + at.y), is_transposed);
    }
    return right;
}

fn multiply_add(left: Left, right: Right, before: Sums) -> Sums {
    var sums = before;
    for (var k = params.zero; k < {{ units.k }}u; k++) {
        let row = right.values[k];
{% for j in range(held) %}
        sums.values[{{ j }}] += left.values[k] * row[{{ j }}];
{% endfor %}
    }
    return sums;
}

fn store_Sums(place: u32, pitch: u32, sums: Sums) {
{% for j in range(held) %}
    panels[place + own.x * pitch + (own.y + {{ j }}u) / 4u][(own.y + {{ j }}u) % 4u] = bitcast<u32>(sums.values[{{ j }}]);
{% endfor %}
}
{% endmacro %}

{% macro subgroup_size(units) %}{% endmacro %}

{% macro entry(units, subgroups) -%}
@compute @workgroup_size({{ subgroups * units.subgroup_size }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let first = lane % {{ units.subgroup_size }}u * {{ units.m * units.n // units.subgroup_size }}u;
    own = vec2u(first / {{ units.n }}u, first % {{ units.n }}u);
    emulated_main(id, lane, lane / {{ units.subgroup_size }}u, lane % {{ units.subgroup_size }}u);
}

fn emulated_main(id: vec3u, lane: u32, subgroup: u32, subgroup_lane: u32)
{%- endmacro %}

{% macro load(type, memory, offset, pitch, transposed=false) -%}
load_{{ type }}({{ offset }}, {{ pitch }}u, {{ transposed | lower }})
{%- endmacro %}

{% macro multiply_add(sums, left, right) -%}
{{ sums }} = multiply_add({{ left }}, {{ right }}, {{ sums }});
{%- endmacro %}

{% macro store(memory, offset, sums, pitch) -%}
store_Sums({{ offset }}, {{ pitch }}u, {{ sums }});
{%- endmacro %}
