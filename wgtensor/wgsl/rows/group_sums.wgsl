// For group norm's gradients: each row's sum of `g`, and then each row's sum of `g` times the normalised `x`.
// A row is a piece of one channel of one image.
{% import "rows/row.wgsl" as row with context %}
{{ row.helpers() }}
{{ row.entry() }}
    let group = row / params.rows_in_group;
    let mean = means_get(group);
    var lane_sums = vec2f();
{% call row.each([]) %}
        let g = g_get(start + i);
        lane_sums += vec2f(total(g), total(g * (x_get(start + i) - mean)));
{% endcall %}
    let sums = row_sum(lane_sums, place);
    if first == 0u {
        out_set(row, sums.x);
        out_set(params.rows + row, sums.y * inverses_get(group));
    }
}
