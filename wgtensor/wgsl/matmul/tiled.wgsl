// The float32 product. A workgroup computes {{ t.rows }} x {{ t.columns }} results, and each lane keeps
// {{ t.lane_rows }} x {{ t.lane_columns }} of them in registers. Operands pass through two workgroup buffers, {{ t.depth }} values of k
// at a time: the next tile is fetched during the arithmetic on this one, with one barrier a step.
{% import "matmul/operands.wgsl" as operands %}
{% set down = t.rows // t.lane_rows %}
{% set across = t.columns // t.lane_columns %}
{% set lanes = down * across %}
{% set sides = {"a": t.rows, "b": t.columns} %}
{% set modes = {"a": a_mode, "b": b_mode} %}
{% set vectors = {"a": t.lane_rows // 4, "b": t.lane_columns // 4} %}
{% block operands %}
{% import "matmul/operands.wgsl" as operands %}
{{ operands.strided("a", a_mode, 4) }}
{{ operands.strided("b", b_mode, 4) }}
{{ operands.dense_output(vector_output) }}
{% endblock %}
{{ operands.tiles(t.rows, t.columns) }}

{# An item is what one lane moves at once: four sides at one k, or in mode k4 at four values of k. #}
{% macro each_item(name) %}
{% set mode = modes[name] %}
{% set flat = mode == "k4" and t.flat %}
{% set count = sides[name] * t.depth // (16 if mode == "k4" and not flat else 4) %}
{% for round in range((count + lanes - 1) // lanes) %}
{% set is_partial = (round + 1) * lanes > count %}
{{ caller(name ~ round, round, count, name ~ "_lane < " ~ (count - round * lanes) ~ "u" if is_partial else "", 1 if mode == "side4" or flat else 4) }}
{%- endfor %}
{% endmacro %}

{% macro fetch(name, is_first) %}
{% call(item, round, count, condition, loads) each_item(name) %}
    {{ "if " ~ condition ~ " " if condition and t.prefetch == 0 }}{
{% if is_first or t.prefetch == 0 %}
        let k = k_tile + {{ item }}_k;
{% else %}
        let k = k_next + min({{ item }}_k, (params.k - 1u){{ " & ~3u" if modes[name] == "k4" }});
{% endif %}
{% for j in range(loads) %}
{% set target = item ~ "_held" ~ (j if modes[name] == "k4" else "0" if loads == 1 else "0." ~ "xyzw"[j]) %}
{% if not is_first %}
        {{ target }} = {{ name }}_load({{ item }}_from{{ j }}, k);
{% elif modes[name] == "k4" %}
        {{ target }} = select(vec4f(), {{ name }}_load({{ item }}_from{{ j }}, min(k, (tile.k_end - 1u) & ~3u)), k + vec4u(0, 1, 2, 3) < vec4u(tile.k_end));
{% else %}
        {{ target }} = select({{ "vec4f()" if loads == 1 else "0.0" }}, {{ name }}_load({{ item }}_from{{ j }}, min(k, tile.k_end - 1u)), k < tile.k_end);
{% endif %}
{% endfor %}
    }
{% endcall %}
{% endmacro %}

{% macro stash(name) %}
{% set pitch = sides[name] // 4 + 1 %}
{% call(item, round, count, condition, loads) each_item(name) %}
    {{ "if " ~ condition ~ " " if condition }}{
        let place = buffer * {{ t.depth * pitch }}u + {{ item }}_k * {{ pitch }}u + {{ item }}_side / 4u;
{% if modes[name] == "k4" and t.flat %}
{% for part in "xyzw" %}
        {{ name }}_tile[4u * (place + {{ loop.index0 * pitch }}u) + {{ item }}_side % 4u] = {{ item }}_held0.{{ part }};
{% endfor %}
{% elif modes[name] == "k4" %}
{% for part in "xyzw" %}
        {{ name }}_tile[place + {{ loop.index0 * pitch }}u] = vec4f({% for j in range(4) %}{{ item }}_held{{ j }}.{{ part }}, {% endfor %});
{% endfor %}
{% else %}
        {{ name }}_tile[place] = {{ item }}_held0;
{% endif %}
    }
{% endcall %}
{% endmacro %}

{% macro read_fragments(k, declare) %}
{% for name, place, spacing in (("a", "y", down), ("b", "x", across)) %}
{% set pitch = sides[name] // 4 + 1 %}
{% for i in range(vectors[name]) %}
    {{ declare }}{{ name }}{{ i }}_at{{ k }} = {{ name }}_fragment(buffer * {{ t.depth * pitch }}u + {{ place }} + {{ k * pitch + i * spacing }}u);
{% endfor %}
{% endfor %}
{% endmacro %}

{% macro multiply(k, prefix) %}
{% for row in range(t.lane_rows) %}
{% for j in (range(vectors.b) if row % 2 == 0 else range(vectors.b) | reverse) %}
    c{{ row }}_{{ j }} = fma(vec4f({{ prefix }}a{{ row // 4 }}_at{{ k }}.{{ "xyzw"[row % 4] }}), {{ prefix }}b{{ j }}_at{{ k }}, c{{ row }}_{{ j }});
{% endfor %}
{% endfor %}
{% endmacro %}

{% for name in "ab" %}
// Rows of the tile run along the side, with one vector of padding against bank conflicts.
{% if modes[name] == "k4" and t.flat %}
var<workgroup> {{ name }}_tile: array<f32, {{ 2 * t.depth * (sides[name] + 4) }}>;
fn {{ name }}_fragment(i: u32) -> vec4f {
    return vec4f({{ name }}_tile[4u * i], {{ name }}_tile[4u * i + 1u], {{ name }}_tile[4u * i + 2u], {{ name }}_tile[4u * i + 3u]);
}
{% else %}
var<workgroup> {{ name }}_tile: array<vec4f, {{ 2 * t.depth * (sides[name] // 4 + 1) }}>;
fn {{ name }}_fragment(i: u32) -> vec4f {
    return {{ name }}_tile[i];
}
{% endif %}
{% endfor %}

@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = find_tile(group_index(id));
    // 32 neighbouring lanes form a block 8 wide and 4 tall, in which lanes 1 apart share x and lanes 2 apart share
    // y. NVIDIA's workgroup memory serves such reads in half the time.
    let x = lane / 32u % {{ across // 8 }}u * 8u + lane / 2u % 8u;
    let y = lane / {{ 4 * across }}u * 4u + lane / 16u % 2u * 2u + lane % 2u;
    // Where there are fewer items than lanes, the two operands use different lanes.
    let a_lane = lane;
    let b_lane = (lane + {{ lanes // 2 }}u) % {{ lanes }}u;
{% for name, first in (("a", "tile.row"), ("b", "tile.column")) %}
{% call(item, round, count, condition, loads) each_item(name) %}
{% set index = ("min(%s_lane + %du, " ~ (count - 1) ~ "u)" if condition else "(%s_lane + %du)") % (name, round * lanes) %}
{% if modes[name].startswith("side") %}
    let {{ item }}_k = {{ index }} / {{ sides[name] // 4 }}u;
    let {{ item }}_side = {{ index }} % {{ sides[name] // 4 }}u * 4u;
{% else %}
{% set width = 4 if modes[name] == "k4" else 1 %}
    let {{ item }}_k = {{ index }} % {{ t.depth // width }}u * {{ width }}u;
    let {{ item }}_side = {{ index }} / {{ t.depth // width }}u * {{ loads }}u;
{% endif %}
{% for j in range(loads) %}
    let {{ item }}_from{{ j }} = {{ name }}_origin(tile.batch, {{ first }} + {{ item }}_side + {{ j }}u);
{% if j == 0 or modes[name] == "k4" %}
    var {{ item }}_held{{ j }}: vec4f;
{% endif %}
{% endfor %}
{% endcall %}
{% endfor %}
{% for row in range(t.lane_rows) %}
   {% for j in range(vectors.b) %} var c{{ row }}_{{ j }} = vec4f();{% endfor %}

{% endfor %}

    // The last tile along k may be partial. It goes first, so that the loop needs no bounds.
    let k_last = tile.k_start + (tile.k_end - tile.k_start - 1u) / {{ t.depth }}u * {{ t.depth }}u;
    var k_tile = k_last;
    var buffer = 0u;
{{ fetch("a", true) }}{{ fetch("b", true) }}{{ stash("a") }}{{ stash("b") }}
    workgroupBarrier();
{{ read_fragments(0, "var ") }}
    for (k_tile = tile.k_start; k_tile <= k_last; k_tile += {{ t.depth }}u) {
{% if t.prefetch == 0 %}
        if k_tile < k_last {
{{ (fetch("a", false) ~ fetch("b", false)) | indent(8, true) }}
        }
{% else %}
        let k_next = select(0u, k_tile, k_tile < k_last);
{{ (fetch("a", false) ~ fetch("b", false)) | indent(4, true) }}
{% endif %}
{% for k in range(t.depth - 1) %}
{{ (read_fragments(k + 1, "let ") ~ multiply(k, "")) | indent(4, true) }}
{% endfor %}
        // The next tile's first fragments load during this one's last multiplications.
        buffer ^= 1u;
{{ (stash("a") ~ stash("b")) | indent(4, true) }}
        workgroupBarrier();
{{ (read_fragments(0, "") ~ multiply(t.depth - 1, "")) | indent(4, true) }}
    }

    // A loop that shifts the results down keeps a fused epilogue from being inlined once for each row.
    for (var done = 0u; done < {{ t.lane_rows }}u; done += {{ t.emit_rows }}u) {
{% for row in range(t.emit_rows) %}
{% for j in range(vectors.b) %}
        emit(tile.plane, tile.row + ((done + {{ row }}u) / 4u * {{ down }}u + y) * 4u + (done + {{ row }}u) % 4u, tile.column + (x + {{ j * across }}u) * 4u, c{{ row }}_{{ j }});
{% endfor %}
{% endfor %}
{% for row in range(t.lane_rows - t.emit_rows) %}
       {% for j in range(vectors.b) %} c{{ row }}_{{ j }} = c{{ row + t.emit_rows }}_{{ j }};{% endfor %}

{% endfor %}
    }
}
