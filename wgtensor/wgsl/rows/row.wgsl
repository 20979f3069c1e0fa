{# What the kernels that work on one row at a time share. A row belongs to a workgroup of `lanes`, or, when
   `lanes` is 1, to a single lane. `params.width` counts vectors of `vector` elements. #}
{% import "core/workgroup.wgsl" as workgroup %}

{% macro helpers(with_max=false) %}
{{ workgroup.all_reduce("row_sum", "vec2f", "a + b", "subgroupAdd", lanes, subgroups) }}
{% if with_max %}
{{ workgroup.all_reduce("row_max", "f32", "max(a, b)", "subgroupMax", lanes, subgroups) }}
{% endif %}
alias Floats = {{ "vec4f" if vector == 4 else "f32" }};

fn total(v: Floats) -> f32 {
    return {{ "(v.x + v.y) + (v.z + v.w)" if vector == 4 else "v" }};
}

fn largest(v: Floats) -> f32 {
    return {{ "max(max(v.x, v.y), max(v.z, v.w))" if vector == 4 else "v" }};
}
{% endmacro %}

{# Opens `main`, with `row`, its `start`, and the lane's position `first` in it. #}
{% macro entry() %}
@compute @workgroup_size({{ 64 if lanes == 1 else lanes }})
fn main({{ workgroup.builtins(subgroups) }}) {
    let place = {{ workgroup.place(subgroups) }};
{% if lanes == 1 %}
    let row = group_index(id) * 64u + lane;
    let first = 0u;
    if row >= params.rows {
        return;
    }
{% else %}
    let row = group_index(id);
    let first = lane;
{% endif %}
    let start = row * params.width;
{%- endmacro %}

{# Loads a short row into registers. A longer one is read again by each pass. #}
{% macro hold(name) %}
{% for j in range(held) %}
    let {{ name }}{{ j }} = {{ name }}_get(start + min(first + {{ j * lanes }}u, params.width - 1u));
{% endfor %}
{% endmacro %}

{# Runs the caller's block for each position `i` of this lane, with the tensors in `names` loaded. #}
{% macro each(names) %}
{% for j in range(held) %}
    if first + {{ j * lanes }}u < params.width {
        let i = first + {{ j * lanes }}u;
{% for name in names %}
        let {{ name }} = {{ name }}{{ j }};
{% endfor %}
{{ caller() }}    }
{% else %}
    for (var i = first; i < params.width; i += {{ lanes }}u) {
{% for name in names %}
        let {{ name }} = {{ name }}_get(start + i);
{% endfor %}
{{ caller() }}    }
{% endfor %}
{% endmacro %}

{# Declares `peak`, the row's largest value, and `mass`, the sum of exp(value - peak), in one pass. #}
{% macro softmax_statistics(name, value) %}
    // A finite start makes exp(-inf - peak) zero rather than NaN.
    var lane_peak = -0x1.fffffep127f;
    var lane_mass = 0.0;
{% call each([name]) %}
        let value = {{ value }};
        let higher = max(lane_peak, largest(value));
        lane_mass = lane_mass * exp(lane_peak - higher) + total(exp(value - higher));
        lane_peak = higher;
{% endcall %}
    let peak = row_max(lane_peak, place);
    let mass = row_sum(vec2f(lane_mass * exp(lane_peak - peak), 0.0), place).x;
{% endmacro %}

{# Declares the `variance` of the row of `x`, and `rough_mean` and `drift`, whose sum is its mean. #}
{% macro moments(centred) %}
{% if centred %}
    var lane_sum = 0.0;
{% call each(["x"]) %}
        lane_sum += total(x);
{% endcall %}
    // Both passes must see one rounding of this, so the compiler may not fold it into either.
    let rough_mean = opaque(row_sum(vec2f(lane_sum, 0.0), place).x * params.share);
{% else %}
    let rough_mean = 0.0;
{% endif %}
    var lane_moments = vec2f();
{% call each(["x"]) %}
        let offset = x - rough_mean;
        lane_moments += vec2f(total(offset), total(offset * offset));
{% endcall %}
    let moments = row_sum(lane_moments, place) * params.share;
    // The first moment is what rounding left of the mean.
    let drift = {{ "moments.x" if centred else "0.0" }};
    let variance = moments.y - drift * drift;
{%- endmacro %}
