// out[chunk, row, k] is the sum of x[row, k + shift + j] * taps[row, j] over that chunk's run of taps j. Only the
// elements that exist take part, so a NaN or an infinity spreads no further than it should.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i >= params.count {
        return;
    }
    let row = i / params.length % params.rows;
    let start = i32(params.first_tap + i / params.length / params.rows * params.run);
    let shift = i32(i % params.length) + params.shift;
    let end = min(min(start + i32(params.run), i32(params.tap_count)), i32(params.given) - shift);
    var total = out_t();
    // Short partial sums keep the rounding error small.
    for (var block = max(start, -shift); block < end; block += 64) {
        var part = out_t();
        for (var j = block; j < min(block + 64, end); j++) {
            let value = x_get(row * params.given + u32(shift + j));
            let tap = taps_get(row * params.tap_count + u32(j));
            part += {{ "complex_times(value, tap)" if dtypes.out == "complex64" else "value * tap" }};
        }
        total += part;
    }
    out_set(i, total);
}
