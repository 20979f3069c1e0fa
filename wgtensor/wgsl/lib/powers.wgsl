// x^y as exp(y log x). The exponential magnifies the error of its argument up to 88 times, so that argument
// is carried as a pair of floats: a value and the error of its rounding.

fn exact_sum(a: f32, b: f32) -> vec2f {
    let sum = opaque(a + b);
    let from_b = opaque(sum - a);
    return vec2f(sum, opaque(a - opaque(sum - from_b)) + opaque(b - from_b));
}

// Halves of 12 bits multiply exactly, whether or not the hardware fuses multiplies with adds.
fn halves(x: f32) -> vec2f {
    let high = bitcast<f32>(bitcast<u32>(x) & 0xfffff000u);
    return vec2f(high, opaque(x - high));
}

fn exact_product(a: f32, b: f32) -> vec2f {
    let product = opaque(a * b);
    let p = halves(a);
    let q = halves(b);
    return vec2f(product, opaque(opaque(opaque(opaque(p.x * q.x - product) + p.x * q.y) + p.y * q.x) + p.y * q.y));
}

// log|x| of a finite, non-zero `x`.
fn paired_log(x: f32) -> vec2f {
    let parts = log_parts(x);
    let divisor = exact_sum(2.0, parts.x);
    let s = opaque(parts.x / divisor.x);
    let back = exact_product(s, divisor.x);
    let s_rest = (opaque(opaque(parts.x - back.x) - back.y) - s * divisor.y) / divisor.x;
    let head = exact_sum(opaque(parts.y * LN_2_HIGH), opaque(2.0 * s));
    let small = opaque(head.y + parts.y * LN_2_LOW + 2.0 * s_rest * (1.0 + s * s));
    return exact_sum(head.x, opaque(s * log_tail(s) + small));
}

fn paired_exp(x: vec2f) -> f32 {
    let bounded = select(vec2f(with_sign(110.0, x.x), 0.0), x, abs(x.x) < 110.0);
    let n = round(bounded.x * LOG2_E);
    let r = exact_sum(opaque(bounded.x - n * LN_2_HIGH), opaque(bounded.y - n * LN_2_LOW));
    let head = exact_sum(opaque(1.0), r.x);
    return times_two_to_the(head.x + opaque(head.y + r.y * head.x + exp_tail(r.x)), i32(n));
}

fn float_pow(x: f32, y: f32) -> f32 {
    // Beyond this bound, any base but 1 overflows or underflows anyway.
    let exponent = opaque(clamp(y, -1e12, 1e12));
    let logarithm = paired_log(x);
    let product = exact_product(exponent, logarithm.x);
    var result = paired_exp(vec2f(product.x, opaque(product.y + exponent * logarithm.y)));
    let is_extreme = magnitude_bits(x) == 0u || is_inf(x);
    result = select(result, select(0.0, infinity(), is_inf(x) != sign_bit(y)), is_extreme);

    let is_whole = floor(exponent) == exponent;
    let is_odd = is_whole && floor(0.5 * exponent) != 0.5 * exponent;
    result = negated_if(result, sign_bit(x) && is_odd);
    result = nan_if(result, !neither_nan(x, y) || (sign_bit(x) && !is_whole && !is_extreme));
    return select(result, 1.0, is_zero(y) || bitcast<u32>(x) == 0x3f800000u);
}

// x^0.5 differs from the square root at -0 and at minus infinity.
fn half_power(x: f32) -> f32 {
    return float_sqrt(select(x, float_abs(x), is_zero(x) || is_inf(x)));
}

// x^0 is constant, also at 0.
fn pow_base_slope(x: f32, y: f32) -> f32 {
    return select(y * float_pow(x, opaque(y - 1.0)), 0.0, is_zero(y));
}

// 0^y is constant for positive y.
fn pow_exponent_slope(x: f32, power: f32) -> f32 {
    return select(power * float_log(x), 0.0, is_zero(x) && is_finite(power));
}

// A step of Newton's method makes the roots of exact cubes exact.
fn float_cbrt(x: f32) -> f32 {
    let size = float_abs(x);
    let guess = opaque(float_exp(float_log(size) / 3.0));
    let root = guess + opaque(opaque(float_divide(size, opaque(guess * guess)) - guess) / 3.0);
    return with_sign(select(guess, root, is_normal(size)), x);
}
