// A sparse matrix times the middle axis of (outer, length, inner), with one lane for each result. `table` has where
// each row's entries start, and then the entries, as pairs of a column and the bits of a weight.
// The output is (pieces, outer, positions, inner): a long row is cut into pieces of `params.run` entries.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i >= params.count {
        return;
    }
    let line = i / params.inner;
    let plane = line / params.positions;
    let row = line % params.positions;
    let origin = plane % params.outer * params.length * params.inner + i % params.inner;
    let first = table_get(row) + plane / params.outer * params.run;
    let end = min(table_get(row + 1u), first + params.run);
    var total = 0.0;
    for (var entry = first; entry < end; entry++) {
        let place = params.positions + 1u + 2u * entry;
        total += bitcast<f32>(table_get(place + 1u)) * x_get(origin + table_get(place) * params.inner);
    }
    out_set(i, total);
}
