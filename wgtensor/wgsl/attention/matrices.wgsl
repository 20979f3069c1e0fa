// Flash attention on subgroup matrices. Each subgroup keeps one fragment's height of rows in registers, and the
// workgroup streams {{ t.columns }} rows at a time. Fragments are opaque, so scores visit workgroup memory for the softmax,
// where a few lanes share each row.
{% import "attention/common.wgsl" as common with context %}
{% import "core/matrices.wgsl" as matrix %}
{% set units = caps.matrices %}
{% set edge = units.m %}
{% set lanes = t.rows // edge * units.subgroup_size %}
{% set team = units.subgroup_size // edge %}
{% set is_forward = stage == "forward" %}
{% set kept = common.kept[: 1 if is_forward else 2] %}
{% set first, second = common.streamed %}
{% set depth = range(size // edge) %}
{% set breadth = range(t.columns // edge) %}
{% set rounds = range((t.columns * size // 8 + lanes - 1) // lanes) %}
{# Regions of `memory`, and the pitch of their rows, in vectors. #}
{% set input_pitch = size // 8 + 1 %}
{% set weight_pitch = t.columns // 8 + 1 %}
{% set sums_pitch = [size, t.columns * kept | length] | max // 4 + 1 %}
{% set passing = {first: 0, second: t.columns * input_pitch} %}
{% set sums = 2 * t.columns * input_pitch %}
{% set weights = sums + t.rows * sums_pitch %}
{% set known = weights + t.rows * weight_pitch * (common.results | length) %}
{{ matrix.enable(units) }}
{{ common.helpers(t.rows, t.columns, 8) }}

var<workgroup> memory: array<vec4u, {{ known + (t.columns if stage == "keys" else 0) }}>;

fn floats(place: u32) -> vec4f {
    return bitcast<vec4f>(memory[place]);
}

fn halves(low: vec4f, high: vec4f) -> vec4u {
    return vec4u(bitcast<vec2u>(vec4<f16>(low)), bitcast<vec2u>(vec4<f16>(high)));
}

{% macro each_item() %}
{% for round in rounds %}
{% set item = "min(lane + %du, %du)" % (round * lanes, t.columns * size // 8 - 1) %}
{{ caller(round, item ~ " / %du" % (size // 8), item ~ " %% %du" % (size // 8)) }}
{%- endfor %}
{% endmacro %}

{% macro fetch(step) %}
        if {{ step }} < block.steps {
            let column = step_column(block, {{ step }});
{% call(round, line, within) each_item() %}
{% for name in common.streamed %}
            {{ name }}_held{{ round }} = {{ name }}_get({{ name }}_row(block, column + {{ line }}) + {{ within }});
{% endfor %}
{% endcall %}
{% if stage == "keys" %}
            known_held = statistics_get(statistics_row(block, column + lane % {{ t.columns }}u));
{% endif %}
        }
{% endmacro %}

{# Stores the dot products of the kept rows with the passing ones, from vector `offset` of each row of sums. #}
{% macro products(name, other, offset) %}
{% for j in breadth %}
        {
            var total = Sums();
{% for d in depth %}
            {{ matrix.multiply_add("total", name ~ d, matrix.load("Right", "memory", "%du" % (passing[other] + j * edge * input_pitch + d * edge // 8), input_pitch, true)) }}
{% endfor %}
            {{ matrix.store("memory", "sums + %du" % (offset + j * edge // 4), "total", sums_pitch) }}
        }
{% endfor %}
{% endmacro %}

{% macro accumulate(into, other, which) %}
{% for j in breadth %}
        let {{ into }}_weights{{ j }} = {{ matrix.load("Left", "memory", "weights + %du" % (which * t.rows * weight_pitch + j * edge // 8), weight_pitch) }};
{% for d in depth %}
        {{ matrix.multiply_add(into ~ d, into ~ "_weights" ~ j, matrix.load("Right", "memory", "%du" % (passing[other] + j * edge * input_pitch + d * edge // 8), input_pitch)) }}
{% endfor %}
{% endfor %}
{% endmacro %}

{% macro store_sums(name) %}
{% for d in depth %}
        {{ matrix.store("memory", "sums + %du" % (d * edge // 4), name ~ d, sums_pitch) }}
{% endfor %}
{% endmacro %}

{% macro across_team(name, combine) %}
{% for reach in (1, 2, 4, 8) if reach < team %}
        {{ name }} = {{ combine % (name, "subgroupShuffleXor(%s, %du)" % (name, reach * edge)) }};
{% endfor %}
{% endmacro %}

{% set my_scores = t.columns // 4 // team %}
{% set my_results = size // 4 // team %}
{{ matrix.entry(units, t.rows // edge) }} {
    let block = find_block(group_index(id));
    let sums = {{ sums }}u + subgroup * {{ edge * sums_pitch }}u;
    let weights = {{ weights }}u + subgroup * {{ edge * weight_pitch }}u;
    let line = subgroup_lane % {{ edge }}u;
    let member = subgroup_lane / {{ edge }}u;
    let row = block.row + subgroup * {{ edge }}u + line;
    let my_sums = sums + line * {{ sums_pitch }}u;
    let my_weights = weights + line * {{ weight_pitch }}u + member * {{ my_scores // 2 }}u;
{% for name in common.streamed %}
   {% for round in rounds %} var {{ name }}_held{{ round }} = vec4u();{% endfor %}

{% endfor %}
{% if stage == "keys" %}
    var known_held = vec4f();
{% endif %}
{{ fetch("0u") }}
{% for name in kept %}
{% for d in range(size // 8 // team) %}
    memory[my_sums + member + {{ loop.index0 * team + kept.index(name) * size // 8 }}u] = {{ name }}_get({{ name }}_row(block, row) + member + {{ d * team }}u);
{% endfor %}
{% endfor %}
    workgroupBarrier();
{% for name in kept %}
{% for d in depth %}
    let {{ name }}{{ d }} = {{ matrix.load("Left", "memory", "sums + %du" % ((kept.index(name) * size + d * edge) // 8), sums_pitch) }};
{% endfor %}
{% endfor %}
{% if is_forward %}
    var peak = NO_PEAK;
    var mass = 0.0;
   {% for h in range(my_results) %} var out{{ h }} = vec4f();{% endfor %}

{% else %}
{% for name in common.results %}
   {% for d in depth %} var {{ name }}{{ d }} = Sums();{% endfor %}

{% endfor %}
{% endif %}
{% if stage == "queries" %}
    let known = statistics_get(statistics_row(block, row));
{% endif %}

    for (var step = 0u; step < block.steps; step++) {
        let column = step_column(block, step) + member * {{ 4 * my_scores }}u;
{% call(round, line, within) each_item() %}
{% for name in common.streamed %}
        memory[{{ passing[name] }}u + {{ line }} * {{ input_pitch }}u + {{ within }}] = {{ name }}_held{{ round }};
{% endfor %}
{% endcall %}
{% if stage == "keys" %}
        memory[{{ known }}u + lane % {{ t.columns }}u] = bitcast<vec4u>(known_held);
{% endif %}
        workgroupBarrier();
{{ fetch("step + 1u") }}
{{ products(kept[0], first, 0) }}
{% if not is_forward %}
{{ products(kept[1], second, t.columns // 4) }}
{% endif %}
        workgroupBarrier();
{% for j in range(my_scores) %}
        let s{{ j }} = scores(floats(my_sums + member * {{ my_scores }}u + {{ j }}u), block, row, column + {{ 4 * j }}u, 1u);
{% endfor %}
{% if is_forward %}
        var higher = peak;
{% for j in range(my_scores) %}
        higher = max(higher, largest(s{{ j }}));
{% endfor %}
{{ across_team("higher", "max(%s, %s)") }}
        let fade = exp(peak - higher);
        peak = higher;
        mass *= fade;
{% for j in range(my_scores) %}
        let p{{ j }} = exp(s{{ j }} - higher);
        mass += dot(p{{ j }}, vec4f(1.0));
{% endfor %}
{% else %}
{% for j in range(my_scores) %}
{% if stage == "keys" %}
        let known{{ j }} = transpose(mat4x4f({% for i in range(4) %}floats({{ known + 4 * j + i }}u + member * {{ 4 * my_scores }}u), {% endfor %}));
{% endif %}
{% set these = "known%d" % j if stage == "keys" else "known" %}
        let p{{ j }} = exp(s{{ j }} - {{ these }}[0]) * {{ these }}[1];
        let slope{{ j }} = p{{ j }} * (floats(my_sums + member * {{ my_scores }}u + {{ t.columns // 4 + j }}u) - {{ these }}[2]) * params.scale;
{% endfor %}
{% endif %}
{% for name in {"forward": ("p",), "queries": ("slope",), "keys": ("slope", "p")}[stage] %}
{% set region = loop.index0 * t.rows * weight_pitch %}
{% for j in range(0, my_scores, 2) %}
        memory[my_weights + {{ region + j // 2 }}u] = halves({{ name }}{{ j }}, {{ name }}{{ j + 1 }});
{% endfor %}
{% endfor %}
        workgroupBarrier();
{% if is_forward %}
        // Fragments cannot be rescaled by row, so each step's part joins the result in plain registers.
       {% for d in depth %} var part{{ d }} = Sums();{% endfor %}

{{ accumulate("part", "v", 0) }}{{ store_sums("part") }}
        workgroupBarrier();
{% for h in range(my_results) %}
        out{{ h }} = out{{ h }} * fade + floats(my_sums + member * {{ my_results }}u + {{ h }}u);
{% endfor %}
{% else %}
{% for name in common.results %}
{{ accumulate(name, common.streamed[loop.index0], loop.index0) }}
{% endfor %}
        workgroupBarrier();
{% endif %}
    }

{% for name in common.results %}
    {
{% if is_forward %}
{{ across_team("mass", "%s + %s") }}
        let share = inverse_mass(mass);
        if row < params.queries && member == 0u {
            statistics_set(statistics_row(block, row), vec4f(peak, share, 0.0, 0.0));
        }
{% for h in range(my_results) %}
        memory[my_sums + member * {{ my_results }}u + {{ h }}u] = bitcast<vec4u>(out{{ h }} * share);
{% endfor %}
{% else %}
        workgroupBarrier();
{{ store_sums(name) }}
{% endif %}
        workgroupBarrier();
        for (var i = subgroup_lane; i < {{ edge * size // 4 }}u; i += {{ units.subgroup_size }}u) {
            let written = block.row + subgroup * {{ edge }}u + i / {{ size // 4 }}u;
            if written < {{ common.rows }} {
                let value = floats(sums + i / {{ size // 4 }}u * {{ sums_pitch }}u + i % {{ size // 4 }}u);
                result_set({{ name }}_row(block, written) + i % {{ size // 4 }}u, value);
            }
        }
    }
{% endfor %}
}
