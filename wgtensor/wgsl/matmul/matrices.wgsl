// The float16 product on subgroup matrices. A workgroup computes {{ t.rows }} x {{ t.columns }} results and each subgroup
// {{ t.lane_rows }} x {{ t.lane_columns }} of them. Tiles keep the orientation that they have in memory, eight halves to a vector.
{% import "matmul/operands.wgsl" as operands %}
{% import "core/matrices.wgsl" as matrix %}
{% set units = caps.matrices %}
{% set edge = units.m %}
{% set across = t.columns // t.lane_columns %}
{% set subgroups = t.rows // t.lane_rows * across %}
{% set lanes = subgroups * units.subgroup_size %}
{% set sides = {"a": t.rows, "b": t.columns} %}
{% set along_k = {"a": a_mode == "k4", "b": b_mode == "k4"} %}
{% set length = {"a": (t.depth if along_k.a else t.rows) // 8, "b": (t.depth if along_k.b else t.columns) // 8} %}
{% set lines = {"a": t.rows if along_k.a else t.depth, "b": t.columns if along_k.b else t.depth} %}
{% set pitch = {"a": length.a + 1, "b": length.b + 1} %}
{% set size = {"a": lines.a * pitch.a, "b": lines.b * pitch.b} %}
{% set start = {"a": 0, "b": size.a} %}
{% set fragments = {"a": t.lane_rows // edge, "b": t.lane_columns // edge} %}
{% set result_pitch = t.lane_columns // 4 + 1 %}
{{ matrix.enable(units) }}
{% block operands %}
{% import "matmul/operands.wgsl" as operands %}
{{ operands.strided("a", a_mode, 8) }}
{{ operands.strided("b", b_mode, 8) }}
{{ operands.dense_output() }}
{% endblock %}
{{ operands.emitters(vector_output) }}
{{ operands.tiles(t.rows, t.columns) }}

// Each line of a tile has one vector of padding against bank conflicts. The results leave through here too.
var<workgroup> tiles: array<vec4u, {{ [size.a + size.b, subgroups * edge * result_pitch] | max }}>;

// Keeps the first `count` of eight halves.
fn first_halves(halves: vec4u, count: i32) -> vec4u {
    let left = count - vec4i(0, 2, 4, 6);
    return halves & select(select(vec4u(), vec4u(0xffffu), left == vec4i(1)), vec4u(0xffffffffu), left > vec4i(1));
}

{% macro each_item() %}
{% for name in "ab" %}
{% set count = lines[name] * length[name] %}
{% for round in range((count + lanes - 1) // lanes) %}
{{ caller(name, name ~ round, "min(lane + %du, %du)" % (round * lanes, count - 1) if (round + 1) * lanes > count else "(lane + %du)" % (round * lanes)) }}
{%- endfor %}
{% endfor %}
{% endmacro %}

{% macro stash() %}
{% call(name, item, index) each_item() %}
        tiles[{{ item }}_place] = {{ item }}_held;
{% endcall %}
{% endmacro %}

{% macro multiply() %}
{% for k in range(0, t.depth, edge) %}
{% for name, type in (("a", "Left"), ("b", "Right")) %}
{% for i in range(fragments[name]) %}
{% if along_k[name] %}
{% set offset = "%s_first * %du + %du" % (name, pitch[name], start[name] + i * edge * pitch[name] + k // 8) %}
{% else %}
{% set offset = "%s_first / 8u + %du" % (name, start[name] + k * pitch[name] + i * edge // 8) %}
{% endif %}
        let {{ name }}{{ i }}_at{{ k }} = {{ matrix.load(type, "tiles", offset, pitch[name], along_k[name] == (name == "b")) }};
{% endfor %}
{% endfor %}
{% for i in range(fragments.a) %}
{% for j in range(fragments.b) %}
        {{ matrix.multiply_add("c%d_%d" % (i, j), "a%d_at%d" % (i, k), "b%d_at%d" % (j, k)) }}
{% endfor %}
{% endfor %}
{% endfor %}
{% endmacro %}

{{ matrix.entry(units, subgroups) }} {
    let tile = find_tile(group_index(id));
    let a_first = subgroup / {{ across }}u * {{ t.lane_rows }}u;
    let b_first = subgroup % {{ across }}u * {{ t.lane_columns }}u;
    // The last tile along k may be partial. It goes first, so that the loop needs no bounds.
    let k_last = tile.k_start + (tile.k_end - tile.k_start - 1u) / {{ t.depth }}u * {{ t.depth }}u;
{% call(name, item, index) each_item() %}
{% set line, within = index ~ " / " ~ length[name] ~ "u", index ~ " % " ~ length[name] ~ "u" %}
    let {{ item }}_place = {{ start[name] }}u + {{ line }} * {{ pitch[name] }}u + {{ within }};
    let {{ item }}_k = {{ within ~ " * 8u" if along_k[name] else line }};
    let {{ item }}_from = {{ name }}_origin(tile.batch, tile.{{ "row" if name == "a" else "column" }} + {{ line if along_k[name] else within ~ " * 8u" }});
    var {{ item }}_held = first_halves(
        {{ name }}_load({{ item }}_from, min(k_last + {{ item }}_k, tile.k_end - 1u)),
        (i32(tile.k_end - k_last) - i32({{ item }}_k)){{ "" if along_k[name] else " * 8" }},
    );
{% endcall %}
{% for i in range(fragments.a) %}
   {% for j in range(fragments.b) %} var c{{ i }}_{{ j }} = Sums();{% endfor %}

{% endfor %}

{{ stash() }}
    workgroupBarrier();
    for (var k_next = tile.k_start; k_next <= k_last; k_next += {{ t.depth }}u) {
        // Past the end this loads the first tile again, which costs less than a branch.
        let k = select(0u, k_next, k_next < k_last);
{% call(name, item, index) each_item() %}
        {{ item }}_held = {{ name }}_load({{ item }}_from, k + min({{ item }}_k, params.k - 1u));
{% endcall %}
{{ multiply() }}
        // One deep tile with two barriers is faster than two shallow tiles with one.
        workgroupBarrier();
{{ stash() }}
        workgroupBarrier();
    }

    // Fragments are opaque, so each row of them passes through workgroup memory on its way out.
    let scratch = subgroup * {{ edge * result_pitch }}u;
    let is_inside = tile.row + {{ t.rows }}u <= params.m && tile.column + {{ t.columns }}u <= params.n;
    for (var done = 0u; done < {{ t.lane_rows }}u; done += {{ edge }}u) {
{% for i in range(fragments.a) %}
        if done == {{ i * edge }}u {
{% for j in range(fragments.b) %}
            {{ matrix.store("tiles", "scratch + %du" % (j * edge // 4), "c%d_%d" % (i, j), result_pitch) }}
{% endfor %}
        }
{% endfor %}
        workgroupBarrier();
        let row = tile.row + a_first + done;
        let column = tile.column + b_first;
{% if vector_output and not caps.is_cpu %}
        // Without bounds checks between them, a fused epilogue's loads can all be in flight at once.
        if is_inside {
{% for i in range(0, edge * (result_pitch - 1), units.subgroup_size) %}
            pass_on_inside(tile.plane, row, column, scratch, subgroup_lane + {{ i }}u);
{% endfor %}
        } else
{% endif %}
        {
            for (var i = subgroup_lane; i < {{ edge * (result_pitch - 1) }}u; i += {{ units.subgroup_size }}u) {
                pass_on(tile.plane, row, column, scratch, i);
            }
        }
        workgroupBarrier();
    }
}
{% for suffix in ("", "_inside") %}

fn pass_on{{ suffix }}(plane: u32, row: u32, column: u32, scratch: u32, i: u32) {
    let down = i / {{ result_pitch - 1 }}u;
    let along = i % {{ result_pitch - 1 }}u;
    let value = bitcast<vec4f>(tiles[scratch + down * {{ result_pitch }}u + along]);
    emit{{ suffix }}(plane, row + down, column + 4u * along, value);
}
{% endfor %}
