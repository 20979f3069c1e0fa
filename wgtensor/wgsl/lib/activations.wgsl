// Activations. Each smooth one is relu(x) less a tail that is the same on both sides, so nothing overflows,
// nothing cancels, and there is no branch.

fn float_relu(x: f32) -> f32 {
    // As signed integers, the negative floats end at minus infinity, and NaNs lie above it.
    return bitcast<f32>(select(bitcast<i32>(x), 0, bitcast<i32>(x) <= -0x800000));
}

// A slope that is `left` at -|x| and 1 - left at |x|.
fn mirrored(left: f32, x: f32) -> f32 {
    return nan_if(select(1.0 - left, left, sign_bit(x)), is_nan(x));
}

fn float_silu(x: f32) -> f32 {
    let a = min(abs(x), 110.0);
    let e = exp(-a);
    return float_relu(x) - a * e / (1.0 + e);
}

fn silu_slope(x: f32) -> f32 {
    let a = min(abs(x), 110.0);
    let e = exp(-a);
    let rest = 1.0 / (1.0 + e);
    return mirrored(e * rest * (1.0 - a * rest), x);
}

// GPT-2's GELU is x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x^3).
const GELU_LINEAR = 1.5957691216057308;
const GELU_CUBIC = GELU_LINEAR * 0.044715;

fn float_tanh_gelu(x: f32) -> f32 {
    let a = min(abs(x), 12.0);
    let e = exp2(a * (-LOG2_E * GELU_LINEAR - LOG2_E * GELU_CUBIC * (a * a)));
    return float_relu(x) - a * e / (1.0 + e);
}

fn tanh_gelu_slope(x: f32) -> f32 {
    let a = min(abs(x), 12.0);
    let e = exp2(a * (-LOG2_E * GELU_LINEAR - LOG2_E * GELU_CUBIC * (a * a)));
    let rest = 1.0 / (1.0 + e);
    return mirrored(e * rest * (1.0 - a * rest * (GELU_LINEAR + 3.0 * GELU_CUBIC * (a * a))), x);
}

fn float_gelu(x: f32) -> f32 {
    let a = min(abs(x), 15.0);
    return float_relu(x) - a * scaled_normal_tail(a) * exp2(-0.5 * LOG2_E * (a * a));
}

fn gelu_slope(x: f32) -> f32 {
    let a = min(abs(x), 15.0);
    return mirrored((scaled_normal_tail(a) - 0.3989422804014327 * a) * exp2(-0.5 * LOG2_E * (a * a)), x);
}
