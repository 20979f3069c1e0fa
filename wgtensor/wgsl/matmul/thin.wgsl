{# A product with few results and a long k. Every subgroup has the whole tile and a share of each step's values of k,
   so the product is split without a second kernel to add up the parts. #}
{% extends "matmul/matrices.wgsl" %}
{% block steps %}
{% set share = t.depth // g.sharers %}
    load_first_step(tile, lane);
    prefetch(second_step(tile), lane);
    workgroupBarrier();
    for (var k_next = second_step(tile); k_next <= last_slice(tile); k_next += DEPTH) {
{% for k in range(0, share, caps.matrices.k) %}
        multiply(&sums, vec2u(), subgroup * {{ share }}u + {{ k }}u);
{% endfor %}
        workgroupBarrier();
        stash(0u, lane);
        prefetch(k_next + DEPTH, lane);
        workgroupBarrier();
    }
{% endblock %}
{% block results %}
        for (var i = lane; i < {{ caps.matrices.m * t.columns // 4 }}u; i += LANES) {
            let at = stored_corner(i);
            var total = stored(0u, at);
{% for sharer in range(1, g.sharers) %}
            total += stored({{ sharer * caps.matrices.m }}u * RESULT_PITCH, at);
{% endfor %}
            emit(tile, tile.row + done + at.x, tile.column + at.y, total);
        }
{% endblock %}
