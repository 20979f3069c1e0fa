// The float32 product. A workgroup computes {{ t.rows }} x {{ t.columns }} results, and each lane keeps
// {{ t.lane_rows }} x {{ t.lane_columns }} of them in registers. Operands pass through two workgroup buffers, {{ t.depth }} values of k
// at a time: the next tile is fetched during the arithmetic on this one, with one barrier a step.
{% import "matmul/operands.wgsl" as operands %}
{% set spacing = {"a": t.rows // t.lane_rows, "b": t.columns // t.lane_columns} %}
{% set lanes = spacing.a * spacing.b %}
{% set sides = {"a": t.rows, "b": t.columns} %}
{% set modes = {"a": a_mode, "b": b_mode} %}
{% set vectors = {"a": t.lane_rows // 4, "b": t.lane_columns // 4} %}
{# Storing a transposed vector takes four writes, and lanes must not write parts of one vector. #}
{% set memory = {"a": "scalars" if a_mode == "k4" else "vectors", "b": "scalars" if b_mode == "k4" else "vectors"} %}
{# Rows of a tile run along the side. Against bank conflicts, one vector of padding follows each row, and two more
   follow every eight. #}
{% set pitch = {"a": t.rows // 4 + 1, "b": t.columns // 4 + 1} %}
{% set size = {"a": t.depth * pitch.a + t.depth // 4, "b": t.depth * pitch.b + t.depth // 4} %}
{% set start = {"a": 0, "b": 2 * size.a if memory.a == memory.b else 0} %}
{# When the next tile is stored: late enough for its loads to have arrived, early enough for arithmetic to hide it. #}
{% set stash_at = {"a": 8, "b": 11} if t.depth == 16 else {"a": t.depth - 2, "b": t.depth - 2} %}
{% block operands %}
{% import "matmul/operands.wgsl" as operands %}
{{ operands.strided("a", a_mode, 4) }}
{{ operands.strided("b", b_mode, 4) }}
{{ operands.dense_output() }}
{% endblock %}
{{ operands.emitters(vector_output) }}
{{ operands.tiles(t.rows, t.columns) }}

{# An item is the vector that one lane moves at once: four sides at one k, or in mode k4 one side at four. #}
{% macro each_item(name) %}
{% set count = sides[name] * t.depth // 4 %}
{% for round in range((count + lanes - 1) // lanes) %}
{% set condition = "if %s_lane < %du " % (name, count - round * lanes) if (round + 1) * lanes > count else "" %}
{{ caller(name ~ round, round, condition, 1 if modes[name].endswith("4") else 4) }}
{%- endfor %}
{% endmacro %}

{% macro fetch(name, is_partial) %}
{% call(item, round, condition, loads) each_item(name) %}
    {{ condition }}{
        let k = k_tile + {{ item }}_k;
{% for j in range(loads) %}
{% set target = item ~ "_held" ~ ("" if loads == 1 else "." ~ "xyzw"[j]) %}
{% if not is_partial %}
        {{ target }} = {{ name }}_load({{ item }}_from{{ j }}, k);
{% elif modes[name] == "k4" %}
        let loaded = {{ name }}_load({{ item }}_from{{ j }}, min(k, (tile.k_end - 1u) & ~3u));
        {{ target }} = select(vec4f(), loaded, k + vec4u(0, 1, 2, 3) < vec4u(tile.k_end));
{% else %}
        {{ target }} = select({{ name }}_t(), {{ name }}_load({{ item }}_from{{ j }}, min(k, tile.k_end - 1u)), k < tile.k_end);
{% endif %}
{% endfor %}
    }
{% endcall %}
{% endmacro %}

{% macro stash(name, into) %}
{% call(item, round, condition, loads) each_item(name) %}
    {{ condition }}{
        let place = {{ into }} * {{ size[name] }}u + {{ item }}_place;
{% if modes[name] == "k4" %}
{% for part in "xyzw" %}
        {{ memory[name] }}[4u * (place + {{ loop.index0 * pitch[name] }}u) + {{ item }}_side % 4u] = {{ item }}_held.{{ part }};
{% endfor %}
{% else %}
        {{ memory[name] }}[place] = {{ item }}_held;
{% endif %}
    }
{% endcall %}
{% endmacro %}

{% macro read_fragments(k, declare) %}
{% for name, place in (("a", "y"), ("b", "x")) %}
{% for i in range(vectors[name]) %}
{% set offset = start[name] + k * pitch[name] + k // 8 * 2 + i * spacing[name] %}
    {{ declare }}{{ name }}{{ i }}_at{{ k }} = from_{{ memory[name] }}(buffer * {{ size[name] }}u + {{ place }} + {{ offset }}u);
{% endfor %}
{% endfor %}
{% endmacro %}

{% macro multiply(k) %}
{% for row in range(t.lane_rows) %}
{% for j in (range(vectors.b) if row % 2 == 0 else range(vectors.b) | reverse) %}
    c{{ row }}_{{ j }} = fma(vec4f(a{{ row // 4 }}_at{{ k }}.{{ "xyzw"[row % 4] }}), b{{ j }}_at{{ k }}, c{{ row }}_{{ j }});
{% endfor %}
{% endfor %}
{% endmacro %}

{% for array, name in {memory.a: "a", memory.b: "b"}.items() %}
{% set length = start[name] + 2 * size[name] %}
{% if array == "scalars" %}
var<workgroup> scalars: array<f32, {{ 4 * length }}>;
fn from_scalars(i: u32) -> vec4f {
    return vec4f(scalars[4u * i], scalars[4u * i + 1u], scalars[4u * i + 2u], scalars[4u * i + 3u]);
}
{% else %}
var<workgroup> vectors: array<vec4f, {{ length }}>;
fn from_vectors(i: u32) -> vec4f {
    return vectors[i];
}
{% endif %}
{% endfor %}

@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = find_tile(group_index(id));
    // 32 neighbouring lanes form a block 8 wide and 4 tall, in which lanes 1 apart share x and lanes 2 apart share
    // y. NVIDIA's workgroup memory serves such reads in half the time.
    let x = lane / 32u % {{ spacing.b // 8 }}u * 8u + lane / 2u % 8u;
    let y = lane / {{ 4 * spacing.b }}u * 4u + lane / 16u % 2u * 2u + lane % 2u;
    // Where there are fewer items than lanes, the two operands use different lanes.
    let a_lane = lane;
    let b_lane = (lane + {{ lanes // 2 }}u) % {{ lanes }}u;
{% for name, first in (("a", "tile.row"), ("b", "tile.column")) %}
{% call(item, round, condition, loads) each_item(name) %}
{% set index = "(%s_lane + %du)" % (name, round * lanes) %}
{% if modes[name].startswith("side") %}
    let {{ item }}_k = {{ index }} / {{ sides[name] // 4 }}u;
    let {{ item }}_side = {{ index }} % {{ sides[name] // 4 }}u * 4u;
{% else %}
    let {{ item }}_k = {{ index }} % {{ t.depth * loads // 4 }}u * {{ 4 // loads }}u;
    let {{ item }}_side = {{ index }} / {{ t.depth * loads // 4 }}u * {{ loads }}u;
{% endif %}
    let {{ item }}_place = {{ start[name] }}u + {{ item }}_k * {{ pitch[name] }}u + {{ item }}_k / 8u * 2u + {{ item }}_side / 4u;
{% for j in range(loads) %}
    let {{ item }}_from{{ j }} = {{ name }}_origin(tile.batch, {{ first }} + {{ item }}_side + {{ j }}u);
{% endfor %}
    var {{ item }}_held: vec4f;
{% endcall %}
{% endfor %}
{% for row in range(t.lane_rows) %}
   {% for j in range(vectors.b) %} var c{{ row }}_{{ j }} = vec4f();{% endfor %}

{% endfor %}

    // The last tile along k may be partial. It goes first, so that the loop needs no bounds.
    let k_last = tile.k_start + (tile.k_end - tile.k_start - 1u) / {{ t.depth }}u * {{ t.depth }}u;
    var k_tile = k_last;
    var buffer = 0u;
{{ fetch("a", true) }}{{ fetch("b", true) }}{{ stash("a", "buffer") }}{{ stash("b", "buffer") }}
    workgroupBarrier();
{{ read_fragments(0, "var ") }}
    for (k_tile = tile.k_start; k_tile <= k_last; k_tile += {{ t.depth }}u) {
        // The branch also keeps compilers from sinking these loads to where they are used.
        if k_tile < k_last {
{{ (fetch("a", false) ~ fetch("b", false)) | indent(8, true) }}
        }
{% for k in range(t.depth - 1) %}
{{ read_fragments(k + 1, "let ") | indent(4, true) }}
{% for name in "ab" if stash_at[name] == k %}
{{ stash(name, "(buffer ^ 1u)") | indent(4, true) }}
{% endfor %}
{{ multiply(k) | indent(4, true) }}
{% endfor %}
        // The next tile's first fragments load during this one's last multiplications.
        buffer ^= 1u;
        workgroupBarrier();
{{ (read_fragments(0, "") ~ multiply(t.depth - 1)) | indent(4, true) }}
    }

    // A loop that shifts the results down keeps a fused epilogue from being inlined once for each row.
    // Without bounds checks between them, the epilogue's loads for several results can be in flight at once.
{% macro emit_all(function, count) %}
        for (var done = 0u; done < {{ t.lane_rows }}u; done += {{ count }}u) {
            let row = tile.row + (done / 4u * {{ spacing.a }}u + y) * 4u + done % 4u;
{% for row in range(count) %}
{% for j in range(vectors.b) %}
            {{ function }}(tile.plane, row + {{ row }}u, tile.column + (x + {{ j * spacing.b }}u) * 4u, c{{ row }}_{{ j }});
{% endfor %}
{% endfor %}
{% for row in range(t.lane_rows - count) %}
           {% for j in range(vectors.b) %} c{{ row }}_{{ j }} = c{{ row + count }}_{{ j }};{% endfor %}

{% endfor %}
        }
{%- endmacro %}
{% if vector_output %}
    if tile.row + {{ t.rows }}u <= params.m && tile.column + {{ t.columns }}u <= params.n {
{{ emit_all("emit_inside", 2 if vectors.b > 2 else 4) }}
        return;
    }
{% endif %}
    {
{{ emit_all("emit", 1) }}
    }
}
