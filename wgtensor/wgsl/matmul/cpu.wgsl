// The product for software adapters, with no workgroup memory and no barriers. The 8 lanes become one SIMD
// vector. They share {{ t.rows }} rows, whose loads are uniform and so cheap, and each has {{ t.lane_columns }} columns.
{% import "matmul/operands.wgsl" as operands %}
{% set vectors = t.lane_columns // 4 %}
{% block operands %}
{% import "matmul/operands.wgsl" as operands %}
{{ operands.strided("a", a_mode, 4) }}
{{ operands.strided("b", b_mode, 4) }}
{{ operands.dense_output() }}
{% endblock %}
{{ operands.emitters(vector_output) }}
{{ operands.tiles(t.rows, t.columns) }}

{# Declares `name`i_at`k` for each k of a step: vectors of four sides. #}
{% macro load(name, mode, count) %}
{% for i in range(count) %}
{% if mode == "k4" %}
{% for j in range(4) %}
        let {{ name }}{{ i }}_side{{ j }} = {{ name }}_load({{ name }}_from{{ 4 * i + j }}, k);
{% endfor %}
{% endif %}
{% for step in range(t.depth) %}
{% if mode == "side4" %}
        let {{ name }}{{ i }}_at{{ step }} = {{ name }}_load({{ name }}_from{{ 4 * i }}, k + {{ step }}u);
{% elif mode == "k4" %}
        let {{ name }}{{ i }}_at{{ step }} = vec4f({% for j in range(4) %}{{ name }}{{ i }}_side{{ j }}[{{ step }}], {% endfor %});
{% else %}
        let {{ name }}{{ i }}_at{{ step }} = vec4f({% for j in range(4) %}{{ name }}_load({{ name }}_from{{ 4 * i + j }}, k + {{ step }}u), {% endfor %});
{% endif %}
{% endfor %}
{% endfor %}
{% endmacro %}

@compute @workgroup_size(8)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = find_tile(group_index(id));
    let column = tile.column + lane * {{ t.lane_columns }}u;
{% for row in range(t.rows) %}
    let a_from{{ row }} = a_origin(tile.batch, tile.row + {{ row }}u);
   {% for j in range(vectors) %} var c{{ row }}_{{ j }} = vec4f();{% endfor %}

{% endfor %}
{% for j in range(t.lane_columns) %}
    let b_from{{ j }} = b_origin(tile.batch, column + {{ j }}u);
{% endfor %}

    // The depth divides k.
    for (var k = tile.k_start; k < tile.k_end; k += {{ t.depth }}u) {
{{ load("a", a_mode, t.rows // 4) }}{{ load("b", b_mode, vectors) }}
{% for row in range(t.rows) %}
{% for j in range(vectors) %}
        c{{ row }}_{{ j }} +={% for step in range(t.depth) %}{{ " +" if step }} a{{ row // 4 }}_at{{ step }}[{{ row % 4 }}] * b{{ j }}_at{{ step }}{% endfor %};
{% endfor %}
{% endfor %}
    }

    // Emitting in a loop inlines a fused epilogue only once.
    var results = array({% for row in range(t.rows) %}{% for j in range(vectors) %}c{{ row }}_{{ j }}, {% endfor %}{% endfor %});
    for (var i = 0u; i < {{ t.rows * vectors }}u; i++) {
        emit(tile.plane, tile.row + i / {{ vectors }}u, column + i % {{ vectors }}u * 4u, results[i]);
    }
}
