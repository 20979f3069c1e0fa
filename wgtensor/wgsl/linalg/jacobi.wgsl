// One round of a block Jacobi method. The rows of `basis` are orthonormal, and `images` is `basis` times the matrix.
// A workgroup takes two blocks of rows and forms their small symmetric problem: basis x images' for eigenvalues, or
// images x images' for singular values. It runs one sweep of rotations on that, and then turns its rows.
const SIDE = {{ side }}u;
const HALF = SIDE / 2u;
const QUADS = SIDE / 4u;
// A spare place in each row of a tile keeps lanes on different banks.
const PITCH = QUADS + 1u;

// Couplings, as `coupling` measures them. Below the first a pair is left alone, and a sweep that meets none above the
// second is the last. One above the third in the last sweep allowed is a failure.
const NEGLIGIBLE = 1.2e-7;
const CONVERGED = 1e-6;
const UNACCEPTABLE = 1e-4;

var<workgroup> image_tile: array<vec4f, SIDE * PITCH>;
var<workgroup> basis_tile: array<vec4f, SIDE * PITCH>;
// The product of the rotations, in blocks of 2 x 2. The small problem lies in `image_tile` in the same way.
var<workgroup> turns: array<vec4f, HALF * HALF>;
var<workgroup> largest: atomic<u32>;
var<workgroup> verdict: u32;

fn problem(row: u32, column: u32) -> f32 {
    return image_tile[row / 2u * HALF + column / 2u][row % 2u * 2u + column % 2u];
}

fn turn(row: u32, column: u32) -> f32 {
    return turns[row / 2u * HALF + column / 2u][row % 2u * 2u + column % 2u];
}

// The two diagonal elements of a pair, and the one between them.
fn pair_of(p: u32, q: u32) -> vec3f {
    return vec3f(problem(p, p), problem(q, q), 0.5 * (problem(p, q) + problem(q, p)));
}

// The error of leaving a pair alone, relative to its size, or to `params.floor` if that is larger.
fn coupling(pair: vec3f) -> f32 {
    let high = max(abs(pair.x), abs(pair.y));
{% if is_symmetric %}
    return abs(pair.z) / max(high, params.floor);
{% else %}
    return abs(pair.z) / max(sqrt(high) * max(sqrt(min(abs(pair.x), abs(pair.y))), params.floor), 1e-12);
{% endif %}
}

// The sine of the angle that uncouples a pair, and the tangent of half of it.
fn rotation(pair: vec3f) -> vec2f {
    let gap = 0.5 * (pair.y - pair.x);
    let tangent = pair.z / with_sign(abs(gap) + sqrt(gap * gap + pair.z * pair.z), gap);
    let secant = sqrt(1.0 + tangent * tangent);
    return select(vec2f(), tangent / vec2f(secant, 1.0 + secant), coupling(pair) > NEGLIGIBLE);
}

// Written as corrections, so that an inexact cosine cannot stretch the vectors.
fn rotated(p: vec2f, q: vec2f, by: vec2f) -> vec4f {
    return vec4f(p - by.x * (q + by.y * p), q + by.x * (p - by.y * q));
}

// Where the occupant of a seat comes from in a round-robin. After SIDE - 1 steps all have met, and are back.
fn previous_seat(seat: u32) -> u32 {
    if seat % 2u == 1u {
        return min(seat + 2u, SIDE - 1u) - u32(seat == SIDE - 1u);
    }
    return select(seat - 2u, seat / 2u, seat <= 2u);
}

@compute @workgroup_size({{ side * side // 4 }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let pairs = params.size / SIDE;
    let matrix = group_index(id) / pairs;
    let record = matrix * params.sweeps + params.sweep;
    if lane == 0u {
        atomicStore(&largest, 0u);
        verdict = u32(params.sweep == 0u || progress_get(max(record, 1u) - 1u) > bitcast<u32>(f32(CONVERGED)));
    }
    if workgroupUniformLoad(&verdict) == 0u {
        return;
    }

    // The blocks play a round-robin too, in which the last stays in its seat.
    let pair = group_index(id) % pairs;
    let moving = 2u * pairs - 1u;
    let low_block = (params.round + pair) % moving;
    let high_block = select((params.round + moving - pair) % moving, moving, pair == 0u);
    let own = lane / QUADS;
    let row = select(high_block, low_block, own < HALF) * HALF + own % HALF;
    let start = (matrix * params.size + row) * (params.size / 4u) + lane % QUADS;
    let slot = own * PITCH + lane % QUADS;
    let top = lane / HALF * 2u;
    let left = lane % HALF * 2u;

    var block = vec4f();
    var next_image = images_get(start);
{% if is_symmetric %}
    var next_basis = basis_get(start);
{% endif %}
    for (var tile = 0u; tile < pairs; tile++) {
        let ahead = start + min(tile + 1u, pairs - 1u) * QUADS;
        image_tile[slot] = next_image;
        next_image = images_get(ahead);
{% if is_symmetric %}
        basis_tile[slot] = next_basis;
        next_basis = basis_get(ahead);
{% endif %}
        workgroupBarrier();
        var part = vec4f();
        for (var quad = 0u; quad < QUADS; quad++) {
{% set rows = "basis_tile" if is_symmetric else "image_tile" %}
            let a = {{ rows }}[top * PITCH + quad];
            let b = {{ rows }}[(top + 1u) * PITCH + quad];
            let c = image_tile[left * PITCH + quad];
            let d = image_tile[(left + 1u) * PITCH + quad];
            part += vec4f(dot(a, c), dot(a, d), dot(b, c), dot(b, d));
        }
        block += part;
        workgroupBarrier();
    }
    image_tile[lane] = block;
    turns[lane] = vec4f(1.0, 0.0, 0.0, 1.0) * f32(top == left);
    workgroupBarrier();

    // As bits, a NaN is the largest of all.
    var worst = 0u;
    for (var corner = 0u; corner < 4u; corner++) {
        let p = top + corner / 2u;
        let q = left + corner % 2u;
        worst = max(worst, select(magnitude_bits(coupling(pair_of(p, q))), 0u, p == q));
    }
    atomicMax(&largest, worst);
    workgroupBarrier();
    if lane == 0u {
        verdict = atomicLoad(&largest);
        _ = progress_max(record, verdict);
        if params.sweep + 1u == params.sweeps && verdict > bitcast<u32>(f32(UNACCEPTABLE)) {
            report_fault(0, matrix);
        }
    }
    if workgroupUniformLoad(&verdict) <= bitcast<u32>(f32(NEGLIGIBLE)) {
        return;
    }

    let p = vec2u(previous_seat(top), previous_seat(top + 1u));
    let q = vec2u(previous_seat(left), previous_seat(left + 1u));
    for (var step = 1u; step < SIDE; step++) {
        let by_rows = rotation(pair_of(p.x, p.y));
        let by_columns = rotation(pair_of(q.x, q.y));
        let upper = vec2f(problem(p.x, q.x), problem(p.x, q.y));
        let half_done = rotated(upper, vec2f(problem(p.y, q.x), problem(p.y, q.y)), by_rows);
        let first_turns = vec2f(turn(top, q.x), turn(top + 1u, q.x));
        let new_turns = rotated(first_turns, vec2f(turn(top, q.y), turn(top + 1u, q.y)), by_columns);
        workgroupBarrier();
        image_tile[lane] = rotated(half_done.xz, half_done.yw, by_columns).xzyw;
        turns[lane] = new_turns.xzyw;
        workgroupBarrier();
    }

    // This lane's column of the turns, less the identity: adding small changes to a row loses the least.
    var changes: array<f32, SIDE>;
{% from "core/unrolled.wgsl" import unrolled %}
{% call unrolled(other=side) %}
        changes[other] = turn(other, own) - f32(other == own);
{% endcall %}
    var image = images_get(start);
    var direction = basis_get(start);
    for (var tile = 0u; tile < pairs; tile++) {
        image_tile[slot] = image;
        basis_tile[slot] = direction;
        let ahead = start + min(tile + 1u, pairs - 1u) * QUADS;
        image = images_get(ahead);
        direction = basis_get(ahead);
        workgroupBarrier();
        var sums = mat2x4f();
{% call unrolled(other=side) %}
            sums[0] += changes[other] * image_tile[other * PITCH + lane % QUADS];
            sums[1] += changes[other] * basis_tile[other * PITCH + lane % QUADS];
{% endcall %}
        images_set(start + tile * QUADS, image_tile[slot] + sums[0]);
        basis_set(start + tile * QUADS, basis_tile[slot] + sums[1]);
        workgroupBarrier();
    }
}
