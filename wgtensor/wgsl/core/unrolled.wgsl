{# Nested loops, written out: `unrolled(i=2, j=3)` repeats its body with the constants i and j, of which j changes
   fastest. Arrays stay in registers only where every index is a constant, and drivers unroll as they please. #}
{% macro unrolled() %}
{{ _repeat(kwargs | items | list, "", caller()) }}
{%- endmacro %}

{% macro _repeat(loops, constants, body) %}
{% if loops %}
{% for value in range(loops[0][1]) %}
{{ _repeat(loops[1:], constants ~ " const %s = %du;" % (loops[0][0], value), body) }}
{%- endfor %}
{% else %}
    {{ "{" ~ constants }}
{{ body }}    }
{% endif %}
{% endmacro %}
