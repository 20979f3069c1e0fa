// Integer arithmetic with NumPy's answers. Division works on magnitudes, since drivers get signed `%` wrong.

fn int_magnitude(x: i32) -> u32 {
    return select(bitcast<u32>(x), 0u - bitcast<u32>(x), x < 0);
}

fn signed_if(magnitude: u32, negative: bool) -> i32 {
    return bitcast<i32>(select(magnitude, 0u - magnitude, negative));
}

fn uint_divide(a: u32, b: u32) -> u32 {
    return select(a / max(b, 1u), 0u, b == 0u);
}

fn int_fmod(a: i32, b: i32) -> i32 {
    return signed_if(int_magnitude(a) % max(int_magnitude(b), 1u), a < 0);
}

fn int_remainder(a: i32, b: i32) -> i32 {
    let rest = int_fmod(a, b);
    return select(rest, rest + b, rest != 0 && (a ^ b) < 0);
}

fn int_floor_divide(a: i32, b: i32) -> i32 {
    let negative = (a ^ b) < 0;
    let rounding = select(0u, int_magnitude(b) - 1u, negative);
    return signed_if(uint_divide(int_magnitude(a) + rounding, int_magnitude(b)), negative);
}

// Ties go to the even multiple.
fn nearest_multiple(x: u32, unit: u32) -> u32 {
    let count = x / unit;
    return (count + u32(2u * (x - count * unit) + (count & 1u) > unit)) * unit;
}

fn int_nearest_multiple(x: i32, unit: u32) -> i32 {
    return signed_if(nearest_multiple(int_magnitude(x), unit), x < 0);
}

// Square and multiply. The state is (result, factor, the bits of the exponent that remain).
fn pow_step(state: vec3u) -> vec3u {
    return vec3u(state.x * select(1u, state.y, (state.z & 1u) != 0u), state.y * state.y, state.z >> 1u);
}

fn pow_byte(state: vec3u) -> vec3u {
    return pow_step(pow_step(pow_step(pow_step(pow_step(pow_step(pow_step(pow_step(state))))))));
}

fn wrapping_pow(base: u32, exponent: u32) -> u32 {
    return pow_byte(pow_byte(pow_byte(pow_byte(vec3u(1u, base, exponent))))).x;
}

// The low and high words of a product.
fn wide_product(a: u32, b: u32) -> vec2u {
    let low = (a & 0xffffu) * (b & 0xffffu);
    let first = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
    return vec2u(a * b, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}

// A result that has wrapped around is off by a multiple of 2^32. An estimate of NaN is infinity times zero, so zero.
fn has_wrapped(result: f32, estimate: f32) -> bool {
    return !is_nan(estimate) && (is_inf(estimate) || abs(estimate - result) > 0x1p31f);
}
