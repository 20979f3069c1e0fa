{# All the syntax of subgroup matrices, which is Dawn's for now. Their sums are float32.
   They load from and store to workgroup arrays of vec4u, and offsets and pitches count those vectors. #}
{% macro enable(units) %}
enable chromium_experimental_subgroup_matrix;
diagnostic(off, chromium.subgroup_matrix_uniformity);
alias Left = subgroup_matrix_left<{{ units.operand }}, {{ units.k }}, {{ units.m }}>;
alias Right = subgroup_matrix_right<{{ units.operand }}, {{ units.n }}, {{ units.k }}>;
alias Sums = subgroup_matrix_result<f32, {{ units.n }}, {{ units.m }}>;
{% endmacro %}

{# Asks for the fragments' subgroup size. It is the narrowest, so it also leaves each lane the most registers. #}
{% macro subgroup_size(units) -%}
{% if units and units.needs_size_attribute %}
enable subgroup_size_control;
@subgroup_size({{ units.subgroup_size }})
{%- endif %}
{%- endmacro %}

{% macro entry(units, subgroups) -%}
{{ subgroup_size(units) }}
@compute @workgroup_size({{ subgroups * units.subgroup_size }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(local_invocation_index) lane: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) subgroup_lane: u32,
)
{%- endmacro %}

{% macro load(type, memory, offset, pitch, transposed=false) -%}
subgroupMatrixLoad<{{ type }}, {{ "col_major" if transposed else "row_major" }}>(&{{ memory }}, {{ offset }}, {{ pitch }}u)
{%- endmacro %}

{% macro multiply_add(sums, left, right) -%}
{{ sums }} = subgroupMatrixMultiplyAccumulate({{ left }}, {{ right }}, {{ sums }});
{%- endmacro %}

{% macro store(memory, offset, sums, pitch, transposed=false) -%}
subgroupMatrixStore<{{ "col_major" if transposed else "row_major" }}>(&{{ memory }}, {{ offset }}, {{ sums }}, {{ pitch }}u);
{%- endmacro %}
