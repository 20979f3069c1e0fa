// One lane for each result and split: for small convolutions, and for groups too thin to fill a tile.
{% import "conv/walks.wgsl" as walks %}
{{ walks.operand("a", 1, 1, is_short, periods) }}
{{ walks.operand("b", 1, 1, is_short, periods) }}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 64u + lane;
    let size = params.batch * params.m * params.n;
    let result = i / params.splits;
    if result >= size {
        return;
    }
    let channel = result / params.pixels;
    let group = channel / params.m % params.batch;
    let row = a_origin(group, channel % params.m);
    let column = b_origin(group, channel / params.m / params.batch * params.pixels + result % params.pixels);
    // Splits interleave, so that neighbouring lanes read neighbouring pixels for the weight's gradient.
    let split = i % params.splits;
    var total = 0.0;
    for (var k = split; k < params.k; k += params.splits) {
        total += a_get(a_index(row, k)) * b_get(b_index(column, k));
    }
    out_set(split * size + result, total);
}
