// Attention with one lane for each kept row, and no workgroup memory: for software adapters, and for heads too
// wide for tiles. All lanes read the same streamed row.
{% import "attention/common.wgsl" as common with context %}
{% set vectors = range(size // 4) %}
{{ common.helpers(t.rows, 1, 4) }}

{% macro load(name, row) %}
    let {{ name }}_start = {{ name }}_row(block, {{ row }});
{% for d in vectors %}
    let {{ name }}{{ d }} = {{ name }}_get({{ name }}_start + {{ d }}u);
{% endfor %}
{% endmacro %}

{% macro product(a, b) -%}
dot({% for d in vectors %}{{ " + " if d }}{{ a }}{{ d }} * {{ b }}{{ d }}{% endfor %}, vec4f(1.0))
{%- endmacro %}

@compute @workgroup_size({{ t.rows }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let block = find_block(group_index(id));
    let row = block.row + lane;
{{ load(common.kept[0], "row") }}
{% if stage == "forward" %}
    var peak = NO_PEAK;
    var mass = 0.0;
{% else %}
{{ load(common.kept[1], "row") }}
{% endif %}
{% if stage == "queries" %}
    let known = statistics_get(statistics_row(block, row));
{% endif %}
{% for name in common.results %}
   {% for d in vectors %} var {{ name }}{{ d }} = vec4f();{% endfor %}

{% endfor %}

    for (var step = 0u; step < block.steps; step++) {
        let column = step_column(block, step);
{% for name in common.streamed %}
{{ load(name, "column") | indent(4, true) }}
{% endfor %}
        let s = score({{ product("q", "k") }}, block, row, column);
{% if stage == "forward" %}
        let higher = max(peak, s);
        let fade = exp(peak - higher);
        let p = exp(s - higher);
        peak = higher;
        mass = mass * fade + p;
{% for d in vectors %}
        out{{ d }} = out{{ d }} * fade + p * v{{ d }};
{% endfor %}
{% else %}
{% if stage == "keys" %}
        let known = statistics_get(statistics_row(block, column));
{% endif %}
        let p = exp(s - known.x) * known.y;
        let slope = p * ({{ product("g", "v") }} - known.z) * params.scale;
{% for d in vectors %}
        {{ "dq{0} += slope * k{0};".format(d) if stage == "queries" else "dk{0} += slope * q{0}; dv{0} += p * g{0};".format(d) }}
{% endfor %}
{% endif %}
    }

    if row < {{ common.rows }} {
{% if stage == "forward" %}
        let share = inverse_mass(mass);
        statistics_set(statistics_row(block, row), vec4f(peak, share, 0.0, 0.0));
{% endif %}
{% for name in common.results %}
        let {{ name }}_start = {{ name }}_row(block, row);
{% for d in vectors %}
        result_set({{ name }}_start + {{ d }}u, {{ name }}{{ d }}{{ " * share" if stage == "forward" }});
{% endfor %}
{% endfor %}
    }
}
