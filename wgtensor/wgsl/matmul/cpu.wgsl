// The product for software adapters, with no workgroup memory and no barriers. The 8 lanes become one SIMD
// vector. They share their rows, and each has {{ t.lane_columns }} columns.
const ROWS = {{ t.rows }}u;
const COLUMNS = {{ t.columns }}u;
const DEPTH = {{ t.depth }}u;
{% set vectors = t.lane_columns // 4 %}
{# In a tile of 32 rows or more, each lane loads an eighth of them and gets the rest from the others. #}
{% set team = 8 if t.rows >= 32 else 1 %}
{% block operands %}
{% import "matmul/operands.wgsl" as operands %}
{{ operands.matrices(a_mode, b_mode, 4) }}
{% endblock %}
{% include "matmul/grid.wgsl" %}
{% include "matmul/epilogue.wgsl" %}
{% for x, mode in (("a", a_mode), ("b", b_mode)) %}

fn {{ x }}_origins(batch: u32, side: u32) -> vec4u {
    return vec4u({% for j in range(4) %}{{ x }}_origin(batch, side + {{ j }}u), {% endfor %});
}

// For each k of a step, the values of four sides.
fn {{ x }}_block(origins: vec4u, k: u32) -> array<vec4f, DEPTH> {
{% if mode == "k" %}
    let block = transpose(mat4x4f({% for j in range(4) %}{{ x }}_get({{ x }}_index(origins[{{ j }}], k)), {% endfor %}));
{% endif %}
    return array(
{% for step in range(t.depth) %}
{% if mode == "k" %}
        block[{{ step }}],
{% elif mode == "side" %}
        {{ x }}_get({{ x }}_index(origins.x, k + {{ step }}u)),
{% else %}
        vec4f({% for j in range(4) %}{{ x }}_get({{ x }}_index(origins[{{ j }}], k + {{ step }}u)), {% endfor %}),
{% endif %}
{% endfor %}
    );
}
{% endfor %}
{% if team > 1 %}

fn from_lane(block: array<vec4f, DEPTH>, lane: u32) -> array<vec4f, DEPTH> {
    return array({% for step in range(t.depth) %}subgroupShuffle(block[{{ step }}], lane), {% endfor %});
}
{% endif %}

@compute @workgroup_size(8)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = find_tile(group_index(id));
    let column = tile.column + lane * {{ t.lane_columns }}u;
    let row = tile.row + lane % {{ team }}u * 4u;
{% for i in range(t.rows // 4 // team) %}
    let a_from{{ i }} = a_origins(tile.batch, row + {{ 4 * team * i }}u);
{% endfor %}
{% for j in range(vectors) %}
    let b_from{{ j }} = b_origins(tile.batch, column + {{ 4 * j }}u);
{% endfor %}
{% for row in range(t.rows) %}
   {% for j in range(vectors) %} var c{{ row }}_{{ j }} = vec4f();{% endfor %}

{% endfor %}

    // The depth divides k.
    for (var k = tile.k_start; k < tile.k_end; k += DEPTH) {
{% for i in range(t.rows // 4 // team) %}
        let loaded{{ i }} = a_block(a_from{{ i }}, k);
{% endfor %}
{% for j in range(vectors) %}
        let b{{ j }} = b_block(b_from{{ j }}, k);
{% endfor %}
{% for row in range(t.rows) %}
{% if row % 4 == 0 %}
{% set i = row // 4 %}
        let a{{ i }} = {{ "from_lane(loaded%d, %du)" % (i // team, i % team) if team > 1 else "loaded%d" % i }};
{% endif %}
{% for j in range(vectors) %}
        c{{ row }}_{{ j }} +={% for step in range(t.depth) %}{{ " +" if step }} a{{ row // 4 }}[{{ step }}][{{ row % 4 }}] * b{{ j }}[{{ step }}]{% endfor %};
{% endfor %}
{% endfor %}
    }

    // Emitting in a loop inlines the fused steps only once.
    var results = array({% for row in range(t.rows) %}{% for j in range(vectors) %}c{{ row }}_{{ j }}, {% endfor %}{% endfor %});
    for (var i = 0u; i < {{ t.rows * vectors }}u; i++) {
        emit(tile, tile.row + i / {{ vectors }}u, column + i % {{ vectors }}u * 4u, results[i]);
    }
}
