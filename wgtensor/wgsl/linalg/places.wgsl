{# For each tensor named, where an element of one of its matrices lies. Negative strides wrap around. #}
{% macro places() %}
{% for name in varargs %}
fn {{ name }}_place(matrix: u32, row: u32, column: u32) -> u32 {
    return params.{{ name }}_start + matrix * params.{{ name }}_stack + row * params.{{ name }}_down
        + column * params.{{ name }}_across;
}
{% endfor %}
{% endmacro %}
