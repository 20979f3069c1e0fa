{# `vector.wgsl` for a quantised matrix. A load brings a run of codes that share a scale, which multiplies their sum. #}
{% extends "matmul/vector.wgsl" %}
{% block multiply %}
{% from "core/unrolled.wgsl" import unrolled %}
        let raws = array({% for j in range(g.team_columns) %}raw{{ j }}, {% endfor %});
        // Without an initialiser, it may not be cleared at each trip of the loop.
        var unscaled = array<array<vec2f, {{ g.team_columns }}>, ROWS>();
        var eights: array<a_t, ROWS>;
    {% call unrolled(part=g.run // 8) %}
        {% call unrolled(i=g.rows) %}
            eights[i] = a_get(a_index(a_origin(tile.batch, tile.row + i), k) + part);
        {% endcall %}
        {% call unrolled(j=g.team_columns) %}
            let b = b_eight(raws[j], part);
            {% call unrolled(i=g.rows) %}
                unscaled[i][j] = add_products(add_products(unscaled[i][j], eights[i][0], b[0]), eights[i][1], b[1]);
            {% endcall %}
        {% endcall %}
    {% endcall %}
    {% call unrolled(i=g.rows, j=g.team_columns) %}
        sums[i][j] += (unscaled[i][j].x + unscaled[i][j].y) * b_scale(raws[j]);
    {% endcall %}
{% endblock %}
{% block helpers %}
fn add_products(sums: vec2f, a: vec4f, b: vec4f) -> vec2f {
    return fma(a.zw, b.zw, fma(a.xy, b.xy, sums));
}
{% endblock %}
