// One lane for each result: for small products, integers, and a vector times a row-major matrix.
{% import "matmul/operands.wgsl" as operands %}
{{ operands.strided("a") }}
{{ operands.strided("b") }}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 64u + lane;
    let plane = i / (params.m * params.n);
    let split = plane / params.batch;
    if split >= params.splits {
        return;
    }
    let row = a_origin(plane % params.batch, i / params.n % params.m);
    let column = b_origin(plane % params.batch, i % params.n);
    let end = min((split + 1u) * params.k_chunk, params.k);
    var total = out_t(0);
    for (var k = split * params.k_chunk; k < end; k++) {
        total += a_get(a_index(row, k)) * b_get(b_index(column, k));
    }
    out_set(i, total);
}
