// The gradient of layer norm or RMS norm with respect to its input.
{% import "rows/row.wgsl" as row with context %}
{% set weighted = "g * weight_get(i)" if "weight" in dtypes else "g" %}
{{ row.helpers() }}
{{ row.entry() }}
{{ row.hold("x") }}{{ row.hold("g") }}
    let mean = statistics_get(2u * row);
    let scale = statistics_get(2u * row + 1u);
    var lane_sums = vec2f();
{% call row.each(["x", "g"]) %}
        let weighted = {{ weighted }};
        lane_sums += vec2f(total(weighted), total(weighted * ((x - mean) * scale)));
{% endcall %}
    let means = row_sum(lane_sums, place) * params.share;
{% call row.each(["x", "g"]) %}
        out_set(start + i, ({{ weighted }}{{ " - means.x" if centred }} - (x - mean) * scale * means.y) * scale);
{% endcall %}
}
