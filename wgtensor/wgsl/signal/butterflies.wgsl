{# `dftN(v)` is the forward transform of N values in registers. `roots` has the (cosine, sine) of each -2 pi k / N. #}
{% macro rotated(value, k, roots) -%}
{% if k == 0 %}{{ value }}{% elif 4 * k == roots | length %}-times_i({{ value }}){% else %}complex_times({{ value }}, vec2f{{ roots[k] }}){% endif %}
{%- endmacro %}

{% for radix, factor, roots in butterflies %}
fn dft{{ radix }}(v: array<vec2f, {{ radix }}>) -> array<vec2f, {{ radix }}> {
{% if radix == 1 %}
    return v;
{% elif radix == 2 %}
    return array(v[0] + v[1], v[0] - v[1]);
{% elif factor == 1 %}
{# An odd prime. Inputs j and -j share their cosines and sines, and so do outputs k and -k. #}
{% set half = range(1, radix // 2 + 1) %}
{% for j in half %}
    let sum{{ j }} = v[{{ j }}] + v[{{ radix - j }}];
    let gap{{ j }} = v[{{ j }}] - v[{{ radix - j }}];
{% endfor %}
{% for k in half %}
    let even{{ k }} = v[0]{% for j in half %} + {{ roots[j * k % radix][0] }} * sum{{ j }}{% endfor %};
    let odd{{ k }} = times_i({% for j in half %}{{ " + " if j > 1 }}{{ roots[j * k % radix][1] }} * gap{{ j }}{% endfor %});
{% endfor %}
    return array(
        v[0]{% for j in half %} + sum{{ j }}{% endfor %},
{% for k in half %}
        even{{ k }} + odd{{ k }},
{% endfor %}
{% for k in half | reverse %}
        even{{ k }} - odd{{ k }},
{% endfor %}
    );
{% else %}
{# One step of Cooley and Tukey's method. #}
{% set rest = radix // factor %}
{% for part in range(factor) %}
    let part{{ part }} = dft{{ rest }}(array({% for j in range(part, radix, factor) %}v[{{ j }}], {% endfor %}));
{% endfor %}
{% for k in range(rest) %}
    let joined{{ k }} = dft{{ factor }}(array(
{% for part in range(factor) %}
        {{ rotated("part%d[%d]" % (part, k), part * k, roots) }},
{% endfor %}
    ));
{% endfor %}
    return array({% for k in range(radix) %}joined{{ k % rest }}[{{ k // rest }}], {% endfor %});
{% endif %}
}
{% endfor %}
