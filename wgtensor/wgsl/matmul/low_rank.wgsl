{# A product whose sums start from a second, thin one: `left` times `right`, which lie as `a` and `b` do. #}
{% extends "matmul/matrices.wgsl" %}
{% block operands %}
{{ super() }}
{% import "matmul/operands.wgsl" as thin %}
{% for name, panel, first in (("left", g.a, "row"), ("right", g.b, "column")) %}
{{ thin.strided(name, panel.mode, panel.width) }}

// Puts one slice of the rank at the start of the panel, with zeros past the rank's end.
fn {{ name }}_stash(tile: Tile, start: u32, lane: u32) {
    const SIDES = {{ panel.sides }}u;
    for (var number = lane; number < SIDES * SLICE / WIDTH; number += LANES) {
{% if panel.lies_along_k %}
        let corner = vec2u(number / (SLICE / WIDTH), number % (SLICE / WIDTH) * WIDTH);
{% else %}
        let corner = vec2u(number % (SIDES / WIDTH) * WIDTH, number / (SIDES / WIDTH));
{% endif %}
        let k = start + corner.y;
        let values = {{ name }}_get({{ name }}_index({{ name }}_origin(0u, tile.{{ first }} + corner.x), min(k, params.rank - 1u)));
        {{ panel.name }}_store(0u, corner, select(vec4u(), values, k < params.rank));
    }
}
{% endfor %}
{% endblock %}
{% block steps %}
    for (var start = 0u; start < params.rank; start += SLICE) {
        left_stash(tile, start, lane);
        right_stash(tile, start, lane);
        workgroupBarrier();
{% for k in range(0, g.slice, caps.matrices.k) %}
        multiply(&sums, corner, {{ k }}u);
{% endfor %}
        workgroupBarrier();
    }
{{ super() }}
{% endblock %}
