// The product on ordinary arithmetic. Each lane keeps a block of the workgroup's results in registers. Operands pass
// through two workgroup buffers: the next step is fetched during the arithmetic on this one, with one barrier a step.
{% import "core/matrices.wgsl" as matrix %}
const ROWS = {{ t.rows }}u;
const COLUMNS = {{ t.columns }}u;
const DEPTH = {{ t.depth }}u;
const SLICE = {{ g.slice }}u;
const LANES = {{ g.lanes }}u;
const ACROSS = {{ g.across }}u;
const DOWN = {{ g.down }}u;
{% block operands %}
{% import "matmul/operands.wgsl" as operands %}
{{ operands.matrices(a_mode, b_mode, 4) }}
{% endblock %}
{% include "matmul/grid.wgsl" %}
{% include "matmul/loader.wgsl" %}
{% include "matmul/epilogue.wgsl" %}
{% for panel in (g.a, g.b) %}
{% set x = panel.name %}

// The vector of the four sides from `side`, at one k.
fn {{ x }}_place(buffer: u32, side: u32, k: u32) -> u32 {
    return buffer * {{ panel.size }}u + k * {{ panel.pitch }}u + k / 8u * 2u + side / 4u;
}
{% if panel.mode == "k" %}

// Storing a transposed vector takes four writes, and lanes must not write parts of one vector.
var<workgroup> {{ x }}_panel: array<f32, {{ 8 * panel.size }}>;

fn {{ x }}_store(buffer: u32, corner: vec2u, values: vec4f) {
    let first = 4u * {{ x }}_place(buffer, corner.x, corner.y) + corner.x % 4u;
{% for part in range(4) %}
    {{ x }}_panel[first + {{ 4 * part * panel.pitch }}u] = values[{{ part }}];
{% endfor %}
}

fn {{ x }}_read(place: u32) -> vec4f {
    return vec4f({{ x }}_panel[4u * place], {{ x }}_panel[4u * place + 1u], {{ x }}_panel[4u * place + 2u], {{ x }}_panel[4u * place + 3u]);
}
{% else %}

var<workgroup> {{ x }}_panel: array<vec4f, {{ 2 * panel.size }}>;

fn {{ x }}_store(buffer: u32, corner: vec2u, values: vec4f) {
    {{ x }}_panel[{{ x }}_place(buffer, corner.x, corner.y)] = values;
}

fn {{ x }}_read(place: u32) -> vec4f {
    return {{ x }}_panel[place];
}
{% endif %}
{% endfor %}

// A lane has four neighbouring rows in every 4 * DOWN, and four neighbouring columns in every 4 * ACROSS.
var<private> sums: array<array<vec4f, {{ g.sum_columns }}>, {{ g.sum_rows }}>;

// The operands' values for those at one k.
struct Factors {
    a: array<vec4f, {{ g.sum_rows // 4 }}>,
    b: array<vec4f, {{ g.sum_columns }}>,
}

fn read_factors(buffer: u32, x: u32, y: u32, k: u32) -> Factors {
    var factors: Factors;
{% for i in range(g.sum_rows // 4) %}
    factors.a[{{ i }}] = a_read(a_place(buffer, 0u, k) + y + {{ i }}u * DOWN);
{% endfor %}
{% for j in range(g.sum_columns) %}
    factors.b[{{ j }}] = b_read(b_place(buffer, 0u, k) + x + {{ j }}u * ACROSS);
{% endfor %}
    return factors;
}

// Columns run to and fro, so that each multiplication shares a factor with the one before.
fn multiply(factors: Factors) {
{% for i in range(g.sum_rows) %}
{% for j in range(g.sum_columns) | sort(reverse=i is odd) %}
{% for c in range(4) | sort(reverse=i is odd) %}
    sums[{{ i }}][{{ j }}][{{ c }}] = fma(factors.a[{{ i // 4 }}][{{ i % 4 }}], factors.b[{{ j }}][{{ c }}], sums[{{ i }}][{{ j }}][{{ c }}]);
{% endfor %}
{% endfor %}
{% endfor %}
}

// A loop that shifts the sums up keeps the fused steps from being inlined once for each row.
{% macro at(i, j) %}tile, row + {{ i }}u, tile.column + (x + {{ j }}u * ACROSS) * 4u{% endmacro %}
{% macro emit_all(emit, count) %}
{% set takes_old = emit == "replace_inside" %}
    for (var done = 0u; done < {{ g.sum_rows }}u; done += {{ count }}u) {
        let row = tile.row + (done / 4u * DOWN + y) * 4u + done % 4u;
{% for i in range(count) if takes_old %}
{% for j in range(g.sum_columns) %}
        let old{{ i }}_{{ j }} = old_inside({{ at(i, j) }});
{% endfor %}
{% endfor %}
{% for i in range(count) %}
{% for j in range(g.sum_columns) %}
        {{ emit }}({{ at(i, j) }}, sums[{{ i }}][{{ j }}]{{ ", old%d_%d" % (i, j) if takes_old }});
{% endfor %}
{% endfor %}
{% for i in range(g.sum_rows - count) %}
        sums[{{ i }}] = sums[{{ i + count }}];
{% endfor %}
    }
{%- endmacro %}
fn emit_sums(tile: Tile, x: u32, y: u32) {
{% if vector_output %}
    if is_inside(tile) {
{% if replaces %}
{{ emit_all("replace_inside", g.rows_at_once if caps.profile.registers > 128 else 1) | indent(4, true) }}
{% else %}
{{ emit_all("emit_inside", g.rows_at_once) | indent(4, true) }}
{% endif %}
        return;
    }
{% endif %}
{{ emit_all("emit", 1) }}
}

{{ matrix.subgroup_size(caps.matrices) }}
@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = find_tile(group_index(id));
    // 32 neighbouring lanes form a block 8 wide and 4 tall, in which lanes 1 apart share x and lanes 2 apart share
    // y. NVIDIA's workgroup memory serves such reads in half the time.
    let x = lane / 32u % (ACROSS / 8u) * 8u + lane / 2u % 8u;
    let y = lane / (4u * ACROSS) * 4u + lane / 16u % 2u * 2u + lane % 2u;

    load_first_step(tile, lane);
    workgroupBarrier();
    var buffer = 0u;
{% if caps.profile.unrolls_steps %}
    var factors0 = read_factors(buffer, x, y, 0u);
    prefetch(second_step(tile), lane);
    for (var k_next = second_step(tile); k_next <= last_slice(tile); k_next += DEPTH) {
{% for k in range(t.depth - 1) %}
        let factors{{ k + 1 }} = read_factors(buffer, x, y, {{ k + 1 }}u);
{# The operands move at different times, so that arithmetic hides each. #}
{% for x, sixteenths in (("a", 9), ("b", 3)) if k == t.depth * sixteenths // 16 %}
        {{ x }}_stash(buffer ^ 1u, lane);
        {{ x }}_prefetch(readable_step(k_next + DEPTH), lane);
{% endfor %}
        multiply(factors{{ k }});
{% endfor %}
        // The next step's first factors load during this one's last multiplications.
        buffer ^= 1u;
        workgroupBarrier();
        factors0 = read_factors(buffer, x, y, 0u);
        multiply(factors{{ t.depth - 1 }});
    }
{% else %}
    for (var k_next = second_step(tile); k_next <= last_slice(tile); k_next += DEPTH) {
        prefetch(k_next, lane);
        // Some compilers would unroll this and hold a whole step's factors at once, but for the hidden zero.
        for (var k = 0u; k < DEPTH + params.zero; k += 2u) {
            multiply(read_factors(buffer, x, y, k));
            multiply(read_factors(buffer, x, y, k + 1u));
        }
        buffer ^= 1u;
        stash(buffer, lane);
        workgroupBarrier();
    }
{% endif %}
    emit_sums(tile, x, y);
}
