// Shader compilers assume that every float is finite, so special values are made and tested as bits.

// Hides a value from the optimiser, which cannot know that `params.zero` is 0. Nothing is contracted,
// reassociated or folded across this call. It adds, because two exclusive ors in a row would cancel.
fn opaque(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) + params.zero);
}

fn infinity() -> f32 {
    return bitcast<f32>(0x7f800000u | params.zero);
}

fn minus_infinity() -> f32 {
    return bitcast<f32>(0xff800000u | params.zero);
}

fn quiet_nan() -> f32 {
    return bitcast<f32>(0x7fc00000u | params.zero);
}

// The mask is hidden too. Metal's compiler knows this pattern, and takes the result of any arithmetic to be finite.
fn magnitude_bits(x: f32) -> u32 {
    return bitcast<u32>(x) & (0x7fffffffu ^ params.zero);
}

fn is_nan(x: f32) -> bool {
    return magnitude_bits(x) > 0x7f800000u;
}

fn is_inf(x: f32) -> bool {
    return magnitude_bits(x) == 0x7f800000u;
}

fn is_finite(x: f32) -> bool {
    return magnitude_bits(x) < 0x7f800000u;
}

fn sign_bit(x: f32) -> bool {
    return bitcast<i32>(x) < 0;
}

fn float_abs(x: f32) -> f32 {
    return bitcast<f32>(magnitude_bits(x));
}

fn negated(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ 0x80000000u);
}

fn negated_if(x: f32, condition: bool) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ select(0u, 0x80000000u, condition));
}

// The magnitude of `x` with the sign of `source`.
fn with_sign(x: f32, source: f32) -> f32 {
    return bitcast<f32>(magnitude_bits(x) | (bitcast<u32>(source) & 0x80000000u));
}

fn nan_if(x: f32, condition: bool) -> f32 {
    return select(x, quiet_nan(), condition);
}

// An integer that orders as the float does, with -0 equal to 0. NaNs lie beyond the infinities.
fn order_key(x: f32) -> i32 {
    let magnitude = i32(magnitude_bits(x));
    return select(magnitude, -magnitude, bitcast<i32>(x) < 0);
}

// The larger value, or NaN if either is.
fn float_max(a: f32, b: f32) -> f32 {
    let take_a = is_nan(a) || (!is_nan(b) && order_key(a) >= order_key(b));
    return bitcast<f32>(select(bitcast<u32>(b), bitcast<u32>(a), take_a));
}

fn float_min(a: f32, b: f32) -> f32 {
    let take_a = is_nan(a) || (!is_nan(b) && order_key(a) <= order_key(b));
    return bitcast<f32>(select(bitcast<u32>(b), bitcast<u32>(a), take_a));
}
