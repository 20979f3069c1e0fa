// Reduces (rows, count, inner) to (rows, chunks, inner). The 256 lanes form a box: `wide` of them across
// the inner axis, `deep` along the reduced one, and the rest over rows.
{% import "core/workgroup.wgsl" as workgroup %}
{% set scalar = "f32" if "float" in dtypes.x else "i32" if dtypes.x == "int32" else "u32" %}
{% set subgroups = tree == "subgroups" %}

fn combine1(a: {{ scalar }}, b: {{ scalar }}) -> {{ scalar }} {
    return {{ code }};
}

fn combine(a: x_t, b: x_t) -> x_t {
{% if vectors %}
    return x_t(combine1(a.x, b.x), combine1(a.y, b.y), combine1(a.z, b.z), combine1(a.w, b.w));
{% else %}
    return combine1(a, b);
{% endif %}
}

{% if subgroups %}
{{ workgroup.all_reduce("sum_lanes", "out_t", "a + b", "subgroupAdd", 256, true) }}
{% elif tree == "memory" %}
var<workgroup> totals: array<out_t, 256>;
{% endif %}

@compute @workgroup_size(256)
fn main({{ workgroup.builtins(subgroups) }}) {
    let group = group_index(id);
    let column_boxes = (params.inner + params.wide - 1u) / params.wide;
    let column = group % column_boxes * params.wide + lane % params.wide;
    let depth = lane / params.wide % params.deep;
    let chunk = group / column_boxes % params.chunks;
    let box_lanes = params.wide * params.deep;
    let row = group / column_boxes / params.chunks * (256u / box_lanes) + lane / box_lanes;
    let is_inside = column < params.inner && row < params.rows;

    var run = x_t(bitcast<{{ scalar }}>(params.identity));
    if is_inside {
        let start = row * params.count * params.inner + column;
        let end = min((chunk + 1u) * params.chunk, params.count);
        var i = chunk * params.chunk + depth;
{% if not caps.is_cpu %}
        // Several loads in flight hide each other's latency.
        for (; i + {{ unroll - 1 }}u * params.deep < end; i += {{ unroll }}u * params.deep) {
{% for j in range(unroll) %}
            let term{{ j }} = x_get(start + (i + {{ j }}u * params.deep) * params.inner);
{% endfor %}
{% for j in range(0, unroll, 2) %}
            run = combine(run, combine(term{{ j }}, term{{ j + 1 }}));
{% endfor %}
        }
{% endif %}
        for (; i < end; i += params.deep) {
            run = combine(run, x_get(start + i * params.inner));
        }
    }
{% if vectors == "along" %}
    var total = combine1(combine1(run.x, run.y), combine1(run.z, run.w));
{% else %}
    var total = run;
{% endif %}

{% if subgroups %}
    total = sum_lanes(total, {{ workgroup.place(true) }});
{% elif tree == "memory" %}
    totals[lane] = total;
    for (var reach = params.deep / 2u; reach > 0u; reach /= 2u) {
        workgroupBarrier();
        if depth < reach {
            total = {{ "combine1" if vectors == "along" else "combine" }}(total, totals[lane + reach * params.wide]);
            totals[lane] = total;
        }
    }
{% endif %}
    if is_inside && depth == 0u {
        out_set((row * params.chunks + chunk) * params.inner + column, total{{ " * params.scale" if scalar == "f32" }});
    }
}
