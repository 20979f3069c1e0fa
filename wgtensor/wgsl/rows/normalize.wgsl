// Layer norm, or RMS norm when not `centred`. `statistics` keeps each row's mean and inverse deviation.
{% import "rows/row.wgsl" as row with context %}
{{ row.helpers() }}
{{ row.entry() }}
{{ row.hold("x") }}
{% if centred %}
    var lane_sum = 0.0;
{% call row.each(["x"]) %}
        lane_sum += total(x);
{% endcall %}
    // Both passes must see one rounding of this, so the compiler may not fold it into either.
    let rough_mean = opaque(row_sum(vec2f(lane_sum, 0.0), place).x * params.share);
{% else %}
    let rough_mean = 0.0;
{% endif %}
    var lane_moments = vec2f();
{% call row.each(["x"]) %}
        let offset = x - rough_mean;
        lane_moments += vec2f(total(offset), total(offset * offset));
{% endcall %}
    let moments = row_sum(lane_moments, place) * params.share;
    // The first moment is what rounding left of the mean.
    let drift = {{ "moments.x" if centred else "0.0" }};
    let variance = moments.y - drift * drift;
    let scale = inverseSqrt(select(abs(variance), variance, is_nan(variance)) + params.eps);
    let mean = opaque(rough_mean + drift);
    if first == 0u {
        statistics_set(2u * row, mean);
        statistics_set(2u * row + 1u, scale);
    }
{% call row.each(["x"]) %}
        out_set(start + i, (x - mean) * scale{{ " * weight_get(i)" if "weight" in dtypes }}{{ " + bias_get(i)" if "bias" in dtypes }});
{% endcall %}
}
