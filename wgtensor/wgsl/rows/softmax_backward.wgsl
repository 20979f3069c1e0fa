// The gradient of softmax, or of its logarithm, from the output `y` and its gradient `g`.
{% import "rows/row.wgsl" as row with context %}
{{ row.helpers() }}
{{ row.entry() }}
{{ row.hold("y") }}{{ row.hold("g") }}
    var lane_sum = 0.0;
{% call row.each(["y", "g"]) %}
        lane_sum += total({{ "g" if is_log else "g * y" }});
{% endcall %}
    let sum = row_sum(vec2f(lane_sum, 0.0), place).x;
{% call row.each(["y", "g"]) %}
        out_set(start + i, {{ "g - exp(y) * sum" if is_log else "y * (g - sum)" }});
{% endcall %}
}
