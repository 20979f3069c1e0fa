// The gradients of a layer norm's weight and bias, from one reading of `g`. A workgroup has WIDE vectors of each row.
const WIDE = {{ wide }}u;
const LANES = 256u;
const DEEP = LANES / WIDE;
const ADDERS = 16u;

// Each lane's sum for the weight, and its sum for the bias.
var<workgroup> parts: array<mat2x4f, LANES>;

fn terms(row: u32, column: u32) -> mat2x4f {
    let g = g_get(row * params.width + column);
    let x = x_get(row * params.width + column);
    return mat2x4f(g * ((x - statistics_get(2u * row)) * statistics_get(2u * row + 1u)), g);
}

fn add_parts(first: u32, step: u32, end: u32) -> mat2x4f {
    var total = parts[first];
    for (var i = step; i < end; i += step) {
        total += parts[first + i];
    }
    return total;
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let wanted = group_index(id) * WIDE + lane % WIDE;
    let column = min(wanted, params.width - 1u);
    var sums = mat2x4f();
    var row = lane / WIDE;
    // Several loads in flight hide each other's latency.
    for (; row + 3u * DEEP < params.rows; row += 4u * DEEP) {
        sums += (terms(row, column) + terms(row + DEEP, column))
            + (terms(row + 2u * DEEP, column) + terms(row + 3u * DEEP, column));
    }
    for (; row < params.rows; row += DEEP) {
        sums += terms(row, column);
    }
    parts[lane] = sums;
    workgroupBarrier();
    if lane < ADDERS * WIDE {
        parts[lane] = add_parts(lane, ADDERS * WIDE, LANES);
    }
    workgroupBarrier();
    if lane < WIDE && wanted < params.width {
        let total = add_parts(lane, WIDE, ADDERS * WIDE);
        weight_set(column, total[0]);
        bias_set(column, total[1]);
    }
}
