// Layer norm, or RMS norm when not `centred`. `statistics` keeps each row's mean and inverse deviation.
{% import "rows/row.wgsl" as row with context %}
{{ row.helpers() }}
{{ row.entry() }}
{{ row.hold("x") }}
{{ row.moments(centred) }}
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
