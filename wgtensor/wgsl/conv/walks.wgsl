{# The operands of a convolution, as `kernels/window_product.py` describes them. An element's place is a term of
   its side plus a term of k. Images are padded beforehand, so no load tests a bound. #}

{# Each term walks nested axes: it takes a step for each index, and a jump wherever one of `periods` ends. #}
{% macro walk(name, is_short, periods) %}
fn {{ name }}_walk(i: u32) -> u32 {
{% if is_short %}
    // Exact for short walks, at a fraction of the cost of integer division.
    let middle = f32(i) + 0.5;
{% endif %}
{% for period in periods %}
{% if is_short %}
    let {{ period }}s = u32(middle * params.{{ name }}_per_{{ period }});
{% else %}
    let {{ period }}s = i / params.{{ name }}_{{ period }};
{% endif %}
{% endfor %}
    return i * params.{{ name }}_step{% for period in periods %} + {{ period }}s * params.{{ name }}_{{ period }}_jump{% endfor %};
}
{% endmacro %}

{# Loads are `side_width` or `k_width` elements wide. With `is_straight`, k needs no jumps. #}
{% macro operand(name, side_width, k_width, is_short, periods, is_straight=false) %}
{{ walk(name ~ "_side", is_short, periods) }}
{{ walk(name ~ "_k", is_short, periods) if not is_straight }}
fn {{ name }}_origin(group: u32, side: u32) -> u32 {
    let inside = min(side, params.{{ "m" if name == "a" else "n" }} - 1u);
    return params.{{ name }}_start + group * params.{{ name }}_group_stride + {{ name }}_side_walk(inside / {{ side_width }}u);
}

fn {{ name }}_index(origin: u32, k: u32) -> u32 {
{% if is_straight %}
    return origin + k * params.{{ name }}_k_step;
{% else %}
    return origin + {{ name }}_k_walk(k / {{ k_width }}u);
{% endif %}
}
{% endmacro %}

{# The output is (splits, images, groups, m, pixels), and a column counts over images and pixels. #}
{% macro image_output() %}
fn output_place(plane: u32, row: u32, column: u32) -> u32 {
    let image = plane / params.batch * params.images + column / params.pixels;
    return ((image * params.batch + plane % params.batch) * params.m + row) * params.pixels + column % params.pixels;
}
{% endmacro %}
