// Counter-based random numbers: Threefry-2x32 with 20 rounds (Salmon et al., "Parallel Random Numbers", 2011).

fn threefry_round(x: vec2u, rotation: u32) -> vec2u {
    let sum = x.x + x.y;
    return vec2u(sum, sum ^ ((x.y << rotation) | (x.y >> (32u - rotation))));
}

fn threefry_rounds(x: vec2u, by: vec4u) -> vec2u {
    return threefry_round(threefry_round(threefry_round(threefry_round(x, by.x), by.y), by.z), by.w);
}

// 64 random bits for each key and counter.
fn threefry(key: vec2u, counter: vec2u) -> vec2u {
    let first = vec4u(13u, 15u, 26u, 6u);
    let second = vec4u(17u, 29u, 16u, 24u);
    let parity = key.x ^ key.y ^ 0x1bd11bdau;
    var x = counter + key;
    x = threefry_rounds(x, first) + vec2u(key.y, parity + 1u);
    x = threefry_rounds(x, second) + vec2u(parity, key.x + 2u);
    x = threefry_rounds(x, first) + vec2u(key.x, key.y + 3u);
    x = threefry_rounds(x, second) + vec2u(key.y, parity + 4u);
    return threefry_rounds(x, first) + vec2u(parity, key.x + 5u);
}

// A multiple of 2^-24 in [0, 1).
fn random_unit(bits: vec2u) -> f32 {
    return f32(bits.x >> 8u) * 0x1p-24f;
}

// Rounding can carry a uniform value up to the bound that it must stay below. It then wraps around.
fn short_of(x: f32, low: f32, high: f32) -> f32 {
    return select(x, low, float_less(low, high) && x >= high);
}

// From 0 to `largest`. Scaling 64 bits leaves a bias below 2^-32.
fn random_up_to(bits: vec2u, largest: u32) -> u32 {
    let count = largest + 1u;
    let scaled = wide_sum(wide_product(bits.x, count), vec2u(wide_product(bits.y, count).y, 0u)).y;
    return select(scaled, bits.x, count == 0u);
}

// The Box-Muller transform.
fn random_normal(bits: vec2u) -> f32 {
    let radius = sqrt(abs(2.0 * float_log((f32(bits.x) + 0.5) * 0x1p-32f)));
    let angle = (f32(bitcast<i32>(bits.y << 2u)) + 0.5) * (0.25 * PI * 0x1p-31f);
    return radius * sine_in_quadrant(angle, bits.y >> 30u);
}

// Small values of `u` give the large results, so it is there that it needs its precision.
fn random_gumbel(bits: vec2u) -> f32 {
    let u = min((f32(bits.x) + f32(bits.y | 1u) * 0x1p-32f) * 0x1p-32f, 1.0 - 0x1p-24f);
    return -float_log(-float_log1p(-u));
}

// A uniform value's distance to the nearer of 0 and 1, which keeps the precision of both tails. It is never 0.
fn random_tail(bits: vec2u) -> f32 {
    return (f32(bits.x) + f32(bits.y | 1u) * 0x1p-32f) * 0x1p-33f;
}

// Which of the two tails that is.
fn random_side(bits: vec2u) -> bool {
    return (bits.y & 1u) != 0u;
}

fn random_exponential(bits: vec2u) -> f32 {
    let tail = random_tail(bits);
    return -select(float_log(tail), float_log1p(-tail), random_side(bits));
}

fn random_laplace(bits: vec2u) -> f32 {
    return negated_if(float_log(2.0 * random_tail(bits)), random_side(bits));
}

fn random_logistic(bits: vec2u) -> f32 {
    let tail = random_tail(bits);
    return negated_if(float_log((1.0 - tail) / tail), random_side(bits));
}

fn random_cauchy(bits: vec2u) -> f32 {
    let angle = PI * random_tail(bits);
    let is_steep = angle > 0.25 * PI;
    let reduced = select(angle, angle - 0.5 * PI, is_steep);
    let cotangent = sine_in_quadrant(reduced, 1u + u32(is_steep)) / sine_in_quadrant(reduced, u32(is_steep));
    return negated_if(cotangent, random_side(bits));
}
