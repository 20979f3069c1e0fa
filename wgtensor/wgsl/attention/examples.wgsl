// For each position, where its example starts and ends: two searches of a row of numbers that never decrease.
fn number(row: u32, position: u32) -> i32 {
    return segments_get(params.start + row * params.row_step + position * params.step);
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let item = group_index(id) * 64u + lane;
    if item >= params.count {
        return;
    }
    let row = item / params.positions;
    let position = item % params.positions;
    let own = number(row, position);
    if position > 0u && number(row, position - 1u) > own {
        report_fault(i32(position), row);
    }
    var first = position;
    var last = position;
    for (var jump = 1u << firstLeadingBit(params.positions); jump > 0u; jump /= 2u) {
        if jump <= first && number(row, first - jump) == own {
            first -= jump;
        }
        if last + jump < params.positions && number(row, last + jump) == own {
            last += jump;
        }
    }
    out_set(2u * item, first);
    out_set(2u * item + 1u, last + 1u);
}
