// One row, under an RMS norm, times a matrix whose columns lie along k. Every workgroup reads the whole row anyway,
// so it finds the norm's factor for itself. With a second matrix the results are `activation(row @ b) * (row @ c)`.
{% import "core/workgroup.wgsl" as workgroup %}
{% set matrices = "bbcc" if activation else "bbbb" %}
const COLUMNS = {{ matrices.count("b") }}u;

{{ workgroup.all_reduce("add_sums", "vec4f", "a + b", "subgroupAdd", lanes, subgroups) }}
{{ workgroup.all_reduce("add_squares", "f32", "a + b", "subgroupAdd", lanes, subgroups) }}

fn inner(a: mat2x4f, b: mat2x4f) -> f32 {
    return dot(a[0], b[0]) + dot(a[1], b[1]);
}

@compute @workgroup_size({{ lanes }})
fn main({{ workgroup.builtins(subgroups) }}) {
    let first = group_index(id) * COLUMNS;
    var sums = vec4f();
    var squares = 0.0;
    for (var k = lane; k < params.vectors; k += {{ lanes }}u) {
{% for name in matrices %}
        let raw{{ loop.index0 }} = {{ name }}_fetch(min(first + {{ loop.index0 }}u % COLUMNS, params.n - 1u) * params.vectors + k);
{% endfor %}
        let x = x_get(k);
        let gain = gain_get(k);
        let scaled = mat2x4f(x[0] * (gain[0] + params.offset), x[1] * (gain[1] + params.offset));
        squares += inner(x, x);
{% for name in matrices %}
        sums[{{ loop.index0 }}] += inner(scaled, {{ name }}_unpack(raw{{ loop.index0 }}));
{% endfor %}
    }
    let place = {{ workgroup.place(subgroups) }};
    let results = add_sums(sums, place) * inverseSqrt(add_squares(squares, place) * params.share + params.eps);
    if lane < COLUMNS && first + lane < params.n {
        out_set(first + lane, {{ activation ~ "(results[lane]) * results[lane + COLUMNS]" if activation else "results[lane]" }});
    }
}
