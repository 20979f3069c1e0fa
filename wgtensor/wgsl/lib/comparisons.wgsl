// Comparisons that are false for NaN, and the gradients of choosing between two values.

fn neither_nan(a: f32, b: f32) -> bool {
    return max(magnitude_bits(a), magnitude_bits(b)) <= 0x7f800000u;
}

fn float_equal(a: f32, b: f32) -> bool {
    return neither_nan(a, b) && a == b;
}

fn float_less(a: f32, b: f32) -> bool {
    return neither_nan(a, b) && a < b;
}

fn float_less_equal(a: f32, b: f32) -> bool {
    return neither_nan(a, b) && a <= b;
}

fn is_close(a: f32, b: f32, relative: f32, absolute: f32) -> bool {
    return float_equal(a, b) || (is_finite(a) && is_finite(b) && abs(a - b) <= absolute + relative * abs(b));
}

// A number as two floats that sum to it exactly.
fn split_f32(x: f32) -> vec2f {
    return vec2f(x, 0.0);
}

fn split_u32(x: u32) -> vec2f {
    return vec2f(f32(x & ~255u), f32(x & 255u));
}

fn split_i32(x: i32) -> vec2f {
    return split_u32(bitcast<u32>(abs(x))) * select(1.0, -1.0, x < 0);
}

// Has the sign of the true difference: where the large parts are close, they cancel with no rounding.
fn split_difference(a: vec2f, b: vec2f) -> f32 {
    return opaque(a.x - b.x) + opaque(a.y - b.y);
}

fn or_else(x: f32, fallback: f32) -> f32 {
    return select(x, fallback, is_nan(x));
}

// What `a` gets of the gradient of max(a, b).
fn larger_share(g: f32, a: f32, b: f32) -> f32 {
    return select(select(g, 0.5 * g, float_equal(a, b)), 0.0, float_less(a, b));
}

// The same, where a NaN loses.
fn number_share(g: f32, a: f32, b: f32) -> f32 {
    return select(larger_share(g, a, b), 0.0, is_nan(a));
}
