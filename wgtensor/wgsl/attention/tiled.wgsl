// Flash attention in float32. A workgroup keeps {{ t.rows }} rows and streams 32 at a time. Lanes form a grid 8 wide:
// lane (x, y) has the rows y + {{ t.rows // t.lane_rows }} i, the streamed columns x + 8 j, and the result vectors x + 8 h.
// XOR swizzles take the place of padding, for which there is no room.
{% import "attention/common.wgsl" as common with context %}
{% set vectors = size // 4 %}
{% set pitch = (vectors + 7) // 8 * 8 %}
{% set down = t.rows // t.lane_rows %}
{% set lanes = 8 * down %}
{% set mine = range(t.lane_rows) %}
{% set parts = range(pitch // 8) %}
{% set rounds = range(32 * pitch // lanes) %}
{# Unrolled loops have constant addresses. Much longer ones would not fit the instruction cache. #}
{% set unroll = vectors if vectors <= 16 else 8 if vectors % 8 == 0 else 4 if vectors % 4 == 0 else 1 %}
{% set first, second = common.streamed %}
{{ common.helpers(t.rows, 32, 4) }}

{% for name in common.kept[: 1 if stage == "forward" else 2] %}
var<workgroup> {{ name }}_kept: array<vec4f, {{ vectors * t.rows }}>;
{% endfor %}
var<workgroup> passing: array<vec4f, {{ 32 * pitch }}>;
var<workgroup> weights: array<vec4f, {{ 8 * t.rows }}>;
{% if stage == "forward" %}
var<workgroup> exchange: array<f32, {{ 8 * t.rows }}>;

fn exchanged(row: u32, half: u32) -> vec4f {
    let start = 8u * row + 4u * half;
    return vec4f(exchange[start], exchange[start + 1u], exchange[start + 2u], exchange[start + 3u]);
}
{% endif %}

{# Starts to load a step's rows into registers; `stash` later puts them in `passing`. #}
{% macro fetch(name, step) %}
        if {{ step }} < block.steps {
            let column = step_column(block, {{ step }});
{% for round in rounds %}
{% set item = "(lane + %du)" % (round * lanes) %}
            {{ name }}_held{{ round }} = {{ name }}_get({{ name }}_row(block, column + {{ item }} / {{ pitch }}u) + min({{ item }} % {{ pitch }}u, {{ vectors - 1 }}u));
{% endfor %}
        }
{% endmacro %}

{% macro stash(name) %}
{% for round in rounds %}
{% set item = "(lane + %du)" % (round * lanes) %}
        passing[{{ item }} ^ ({{ item }} / {{ pitch }}u % 8u)] = {{ name }}_held{{ round }};
{% endfor %}
{% endmacro %}

{# `into`i becomes the dot products of kept row i with this lane's four passing rows. #}
{% macro products(into, name) %}
       {% for i in mine %} var {{ into }}{{ i }} = vec4f();{% endfor %}

        for (var start = 0u; start < {{ vectors }}u; start += {{ unroll }}u) {
{% for offset in range(unroll) %}
            {
                let d = start + {{ offset }}u;
{% for j in range(4) %}
                let b{{ j }} = passing[x * {{ pitch }}u + (d ^ x) + {{ 8 * j * pitch }}u];
{% endfor %}
{% for i in mine %}
                let a{{ i }} = {{ name }}_kept[d * {{ t.rows }}u + y + {{ i * down }}u];
{% for part in "xyzw" %}
                {{ into }}{{ i }} = fma(vec4f(a{{ i }}.{{ part }}), vec4f(b0.{{ part }}, b1.{{ part }}, b2.{{ part }}, b3.{{ part }}), {{ into }}{{ i }});
{% endfor %}
{% endfor %}
            }
{% endfor %}
        }
{% endmacro %}

{# Turns the products s into scores. Most steps lie wholly before the diagonal and the end, and need no test. #}
{% macro to_scores() %}
{% if "mask" not in dtypes %}
        let first = step_column(block, step);
{% set is_allowed = "block.row + %du <= first + 1u" % t.rows if stage == "keys" else "first + 31u <= block.row" %}
        if first + 32u <= {{ common.columns }}{{ " && " ~ is_allowed if causal }} {
           {% for i in mine %} s{{ i }} *= params.scale;{% endfor %}

        } else
{% endif %}
        {
{% for i in mine %}
            s{{ i }} = scores(s{{ i }}, block, row{{ i }}, column, 8u);
{% endfor %}
        }
{% endmacro %}

{% macro share(name) %}
{% for i in mine %}
        weights[x * {{ t.rows }}u + (y ^ x) + {{ i * down }}u] = {{ name }}{{ i }};
{% endfor %}
{% endmacro %}

{# Adds the passing rows, weighted, to this lane's part of a result. #}
{% macro accumulate(into) %}
{% set at_once = 8 if vectors <= 16 else 2 %}
        for (var start = 0u; start < 8u; start += {{ at_once }}u) {
{% for offset in range(at_once) %}
            {
                let c = start + {{ offset }}u;
{% for i in mine %}
                let w{{ i }} = weights[c * {{ t.rows }}u + (y ^ c) + {{ i * down }}u];
{% endfor %}
{% for j in range(4) %}
{% for h in parts %}
                let b{{ j }}_{{ h }} = passing[c * {{ pitch }}u + (x ^ c) + {{ 8 * j * pitch + 8 * h }}u];
{% for i in mine %}
                {{ into }}{{ i }}_{{ h }} = fma(vec4f(w{{ i }}[{{ j }}]), b{{ j }}_{{ h }}, {{ into }}{{ i }}_{{ h }});
{% endfor %}
{% endfor %}
{% endfor %}
            }
{% endfor %}
        }
{% endmacro %}

@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let block = find_block(group_index(id));
    // Lanes 1 apart share x and lanes 2 apart share y: NVIDIA's workgroup memory serves such reads in half the time.
    let x = lane / 2u % 8u;
    let y = lane / 16u * 2u + lane % 2u;
{% for name in common.streamed %}
   {% for round in rounds %} var {{ name }}_held{{ round }} = vec4f();{% endfor %}

{% endfor %}
{{ fetch(first if stage == "forward" else second, "0u") }}
{% for round in range((vectors * t.rows + lanes - 1) // lanes) %}
    {
        let item = min(lane + {{ round * lanes }}u, {{ vectors * t.rows - 1 }}u);
{% for name in common.kept[: 1 if stage == "forward" else 2] %}
        {{ name }}_kept[item] = {{ name }}_get({{ name }}_row(block, block.row + item % {{ t.rows }}u) + item / {{ t.rows }}u);
{% endfor %}
    }
{% endfor %}
{% for i in mine %}
    let row{{ i }} = block.row + y + {{ i * down }}u;
{% for name in common.results %}
   {% for h in parts %} var {{ name }}{{ i }}_{{ h }} = vec4f();{% endfor %}

{% endfor %}
{% if stage == "forward" %}
    var peak{{ i }} = NO_PEAK;
    var mass{{ i }} = 0.0;
{% elif stage == "queries" %}
    let known{{ i }} = statistics_get(statistics_row(block, row{{ i }}));
{% endif %}
{% endfor %}

    for (var step = 0u; step < block.steps; step++) {
        let column = step_column(block, step) + x;
{% if stage == "forward" %}
{{ stash("k") }}
        workgroupBarrier();
{{ fetch("v", "step") }}
{{ products("s", "q") }}{{ to_scores() }}
{% for i in mine %}
        exchange[8u * y + x + {{ 8 * i * down }}u] = largest(s{{ i }});
{% endfor %}
        workgroupBarrier();
{{ stash("v") }}
{% for i in mine %}
        let higher{{ i }} = max(peak{{ i }}, largest(max(exchanged(y + {{ i * down }}u, 0u), exchanged(y + {{ i * down }}u, 1u))));
        let fade{{ i }} = exp(peak{{ i }} - higher{{ i }});
        let p{{ i }} = exp(s{{ i }} - higher{{ i }});
        peak{{ i }} = higher{{ i }};
        mass{{ i }} = mass{{ i }} * fade{{ i }} + dot(p{{ i }}, vec4f(1.0));
       {% for h in parts %} out{{ i }}_{{ h }} *= fade{{ i }};{% endfor %}

{% endfor %}
{{ share("p") }}
        workgroupBarrier();
{{ fetch("k", "step + 1u") }}
{{ accumulate("out") }}
{% else %}
{{ stash(second) }}
        workgroupBarrier();
{{ fetch(first, "step") }}
{{ products("dp", common.kept[1]) }}
        workgroupBarrier();
{{ stash(first) }}
        workgroupBarrier();
{% if stage == "keys" %}
{% for j in range(4) %}
        let known{{ j }} = statistics_get(statistics_row(block, column + {{ 8 * j }}u));
{% endfor %}
{% else %}
{{ fetch(second, "step + 1u") }}
{% endif %}
{{ products("s", common.kept[0]) }}{{ to_scores() }}
{% for i in mine %}
{% set known = "vec4f(known0.{0}, known1.{0}, known2.{0}, known3.{0})" if stage == "keys" else "known%d.{0}" % i %}
        let p{{ i }} = exp(s{{ i }} - {{ known.format("x") }}) * {{ known.format("y") }};
        let slope{{ i }} = p{{ i }} * (dp{{ i }} - {{ known.format("z") }}) * params.scale;
{% endfor %}
{{ share("slope") }}
        workgroupBarrier();
{{ accumulate(common.results[0]) }}
{% if stage == "keys" %}
        workgroupBarrier();
{{ stash("g") }}{{ share("p") }}
        workgroupBarrier();
{{ fetch("g", "step + 1u") }}
{{ accumulate("dv") }}
{% endif %}
{% endif %}
        workgroupBarrier();
    }

{% if stage == "forward" %}
{% for i in mine %}
    exchange[8u * y + x + {{ 8 * i * down }}u] = mass{{ i }};
{% endfor %}
    workgroupBarrier();
{% endif %}
{% for i in mine %}
    if row{{ i }} < {{ common.rows }} {
{% if stage == "forward" %}
        let share = inverse_mass(dot(exchanged(y + {{ i * down }}u, 0u) + exchanged(y + {{ i * down }}u, 1u), vec4f(1.0)));
        if x == 0u {
            statistics_set(statistics_row(block, row{{ i }}), vec4f(peak{{ i }}, share, 0.0, 0.0));
        }
{% endif %}
{% for name in common.results %}
{% for h in parts %}
        if x + {{ 8 * h }}u < {{ vectors }}u {
            result_set({{ name }}_row(block, row{{ i }}) + x + {{ 8 * h }}u, {{ name }}{{ i }}_{{ h }}{{ " * share" if stage == "forward" }});
        }
{% endfor %}
{% endfor %}
    }
{% endfor %}
}
