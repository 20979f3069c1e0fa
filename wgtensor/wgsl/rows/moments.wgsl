// Each row's mean, and its variance or inverse deviation. With `within`, the row holds the means of equal pieces of
// a longer one, and `within` their variances.
{% import "rows/row.wgsl" as row with context %}
{{ row.helpers() }}
{{ row.entry() }}
{{ row.hold("x") }}
{{ row.moments(true) }}
    var spread = select(abs(variance), variance, is_nan(variance));
{% if "within" in dtypes %}
    var lane_within = 0.0;
{% call row.each([]) %}
        lane_within += total(within_get(start + i));
{% endcall %}
    spread += row_sum(vec2f(lane_within, 0.0), place).x * params.share;
{% endif %}
    if first == 0u {
        means_set(row, rough_mean + drift);
        spreads_set(row, {{ "inverseSqrt(spread + params.eps)" if inverts else "spread" }});
    }
}
