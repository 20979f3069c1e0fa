// The product on subgroup matrices. Each subgroup keeps a block of the workgroup's results in fragments.
{% import "core/matrices.wgsl" as matrix %}
{% set units = caps.matrices %}
{{ matrix.enable(units) }}
const ROWS = {{ t.rows }}u;
const COLUMNS = {{ t.columns }}u;
const DEPTH = {{ t.depth }}u;
const SLICE = {{ g.slice }}u;
const LANES = {{ g.lanes }}u;
const WIDTH = {{ g.a.width }}u;
const RESULT_PITCH = {{ g.result_pitch }}u;
{% block operands %}
{% import "matmul/operands.wgsl" as operands %}
{{ operands.matrices(a_mode, b_mode, g.a.width) }}
{% endblock %}
{% include "matmul/grid.wgsl" %}
{% include "matmul/loader.wgsl" %}
{% include "matmul/epilogue.wgsl" %}

// The two operands' panels. Fragments are opaque, so the results leave through here too.
var<workgroup> panels: array<vec4u, {{ g.memory }}>;
{% for panel, start, type in ((g.a, 0, "Left"), (g.b, g.a.size, "Right")) %}
{% set x = panel.name %}

fn {{ x }}_place(side: u32, k: u32) -> u32 {
{% if panel.lies_along_k %}
    return {{ start }}u + side * {{ panel.pitch }}u + k / WIDTH;
{% else %}
    return {{ start }}u + k * {{ panel.pitch }}u + side / WIDTH;
{% endif %}
}

// There is one buffer.
fn {{ x }}_store(buffer: u32, corner: vec2u, values: {{ x }}_t) {
    panels[{{ x }}_place(corner.x, corner.y)] = bitcast<vec4u>(values);
}

fn {{ x }}_fragment(first: u32, side: u32, k: u32) -> {{ type }} {
    let place = {{ x }}_place(first, 0u) + {{ x }}_place(side, k) - {{ start }}u;
    return {{ matrix.load(type, "panels", "place", panel.pitch, panel.lies_along_k == (x == "b")) }};
}
{% endfor %}

alias Block = array<array<Sums, {{ g.sum_columns }}>, {{ g.sum_rows }}>;

{# The factors are separate values, because Intel's compiler crashes on a struct of fragments. #}
{% macro read_factors(k) %}
{% for i in range(g.sum_rows) %}
    let a{{ i }} = a_fragment(corner.x, {{ i * units.m }}u, {{ k }});
{% endfor %}
{% for j in range(g.sum_columns) %}
    let b{{ j }} = b_fragment(corner.y, {{ j * units.n }}u, {{ k }});
{% endfor %}
{% endmacro %}
{% macro accumulate(sums) %}
{% for i in range(g.sum_rows) %}
{% for j in range(g.sum_columns) %}
    {{ matrix.multiply_add("%s[%d][%d]" % (sums, i, j), "a%d" % i, "b%d" % j) }}
{% endfor %}
{% endfor %}
{% endmacro %}
// `corner` is the subgroup's first row and column in the tile.
fn multiply(sums: ptr<function, Block>, corner: vec2u, k: u32) {
{{ read_factors("k") }}{{ accumulate("(*sums)") -}}
}

// Stores the row of fragments that starts `row` results down the subgroup's block.
fn store_sums(sums: ptr<function, Block>, scratch: u32, row: u32) {
{% for i in range(g.sum_rows) %}
    if row == {{ i * units.m }}u {
{% for j in range(g.sum_columns) %}
        {{ matrix.store("panels", "scratch + %du" % (j * units.n // 4), "(*sums)[%d][%d]" % (i, j), g.result_pitch) }}
{% endfor %}
    }
{% endfor %}
}

{% set stored_vectors = units.m * t.lane_columns // 4 %}
// Where vector i of those lies, as its row and its first column.
fn stored_corner(i: u32) -> vec2u {
    return vec2u(i / (RESULT_PITCH - 1u), i % (RESULT_PITCH - 1u) * 4u);
}

fn stored(scratch: u32, corner: vec2u) -> vec4f {
    return bitcast<vec4f>(panels[scratch + corner.x * RESULT_PITCH + corner.y / 4u]);
}

fn emit_stored(tile: Tile, first: vec2u, scratch: u32, subgroup_lane: u32) {
{% if vector_output and not caps.is_cpu %}
    if is_inside(tile) {
{% for i in range(0, stored_vectors, units.subgroup_size) %}
        let at{{ i }} = stored_corner(subgroup_lane + {{ i }}u);
{% if replaces %}
        let old{{ i }} = old_inside(tile, first.x + at{{ i }}.x, first.y + at{{ i }}.y);
{% else %}
        emit_inside(tile, first.x + at{{ i }}.x, first.y + at{{ i }}.y, stored(scratch, at{{ i }}));
{% endif %}
{% endfor %}
{% for i in range(0, stored_vectors, units.subgroup_size) if replaces %}
        replace_inside(tile, first.x + at{{ i }}.x, first.y + at{{ i }}.y, stored(scratch, at{{ i }}), old{{ i }});
{% endfor %}
        return;
    }
{% endif %}
    for (var i = subgroup_lane; i < {{ stored_vectors }}u; i += {{ units.subgroup_size }}u) {
        let at = stored_corner(i);
        emit(tile, first.x + at.x, first.y + at.y, stored(scratch, at));
    }
}

{{ matrix.entry(units, g.across * g.down * g.sharers) }} {
    let tile = find_tile(group_index(id));
    let corner = vec2u(subgroup / {{ g.across }}u * {{ t.lane_rows }}u, subgroup % {{ g.across }}u * {{ t.lane_columns }}u);
    var sums: Block;

{% block steps %}
{% set unpacks = "b" in quantised %}
{% if unpacks %}
    b_prepare_scales(lane, LANES);
{% endif %}
{% set fetches_ahead = g.has_spare_registers and not unpacks %}
    load_first_step(tile, lane);
{% if fetches_ahead %}
    prefetch(second_step(tile), lane);
{% endif %}
    workgroupBarrier();
    // One deep panel with two barriers is faster than two shallow ones with one.
    for (var k_next = second_step(tile); k_next <= last_slice(tile); k_next += DEPTH) {
{% if not fetches_ahead %}
        prefetch(k_next, lane);
{% endif %}
{% for k in range(0, t.depth - units.k, units.k) %}
        multiply(&sums, corner, {{ k }}u);
{% endfor %}
        // The last multiplications run beside the unpacking, or else beside the stores.
{{ read_factors(t.depth - units.k) | indent(4, true) }}
{% if unpacks %}
        let unpacked = array({% for turn in range(g.b.turns) %}b_vector({{ turn }}u), {% endfor %});
{{ accumulate("sums") | indent(4, true) }}
        workgroupBarrier();
        a_stash(0u, lane);
{% for turn in range(g.b.turns) %}
        if b_moves(lane, {{ turn }}u) { b_store(0u, b_corner(lane, {{ turn }}u), unpacked[{{ turn }}]); }
{% endfor %}
{% else %}
        workgroupBarrier();
        stash(0u, lane);
{{ accumulate("sums") | indent(4, true) }}
{% endif %}
{% if fetches_ahead %}
        prefetch(k_next + DEPTH, lane);
{% endif %}
        workgroupBarrier();
    }
{% endblock %}

    let scratch = subgroup * {{ units.m }}u * RESULT_PITCH;
    for (var done = 0u; done < {{ t.lane_rows }}u; done += {{ units.m }}u) {
        store_sums(&sums, scratch, done);
        workgroupBarrier();
{% block results %}
        emit_stored(tile, vec2u(tile.row + done, tile.column) + corner, scratch, subgroup_lane);
{% endblock %}
        workgroupBarrier();
    }
}
