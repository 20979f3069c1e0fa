// Exponentials and logarithms with a small relative error everywhere. WGSL's own promise that only in part:
// `exp` loses a digit for large arguments, and `log` near 1 is accurate only absolutely.

const LN_2 = 0.6931471805599453;
const LOG2_E = 1.4426950408889634;
const LOG10_E = 0.4342944819032518;
// The high parts have 16 bits, so their products with an exponent are exact.
const LN_2_HIGH = 0x1.62e4p-1;
const LN_2_LOW = LN_2 - LN_2_HIGH;
const LOG10_2_HIGH = 0x1.3442p-2;
const LOG10_2_LOW = 0.3010299956639812 - LOG10_2_HIGH;

// exp(r) - 1 - r by its Taylor series, for |r| up to ln(2) / 2.
fn exp_tail(r: f32) -> f32 {
    let high = 1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0 + r * (1.0 / 40320.0)));
    return opaque(r * r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * high))));
}

// (p, n) such that exp(x) is (1 + p) * 2^n.
fn exp_parts(x: f32) -> vec2f {
    let bounded = clamp(x, -110.0, 110.0);
    let n = round(bounded * LOG2_E);
    let r = opaque(opaque(bounded - n * LN_2_HIGH) - n * LN_2_LOW);
    return vec2f(opaque(r + exp_tail(r)), n);
}

// exp(x) * 2^shift.
fn shifted_exp(x: f32, shift: i32) -> f32 {
    let parts = exp_parts(x);
    return nan_if(times_two_to_the(1.0 + parts.x, i32(parts.y) + shift), is_nan(x));
}

fn float_exp(x: f32) -> f32 {
    return shifted_exp(x, 0);
}

fn float_exp2(x: f32) -> f32 {
    let bounded = clamp(x, -160.0, 160.0);
    let n = round(bounded);
    let r = opaque(bounded - n) * LN_2;
    return nan_if(times_two_to_the(1.0 + opaque(r + exp_tail(r)), i32(n)), is_nan(x));
}

fn float_expm1(x: f32) -> f32 {
    let parts = exp_parts(x);
    let n = i32(parts.y);
    let scale = two_to_the(clamp(n, -126, 127));
    let result = select(scale * parts.x + opaque(scale - 1.0), times_two_to_the(1.0 + parts.x, n), n > 30);
    return nan_if(with_sign(result, x), is_nan(x));
}

// (f, k) such that |x| is (1 + f) * 2^k, with 1 + f between sqrt(1/2) and sqrt(2).
fn log_parts(x: f32) -> vec2f {
    let bits = i32(select(magnitude_bits(x), bitcast<u32>(f32(magnitude_bits(x))), is_tiny(x)));
    let k = (bits - 0x3f3504f3) >> 23u;
    return vec2f(opaque(bitcast<f32>(bits - (k << 23u)) - 1.0), f32(k - select(0, 149, is_tiny(x))));
}

// With s = f / (2 + f), log(1 + f) is 2 atanh(s), or 2s + s * log_tail(s).
fn log_tail(s: f32) -> f32 {
    let z = s * s;
    return z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0 + z * (2.0 / 9.0 + z * (2.0 / 11.0)))));
}

// The exact `f` stands in for most of 2s, which hides the error of the division.
fn log_near_one(f: f32) -> f32 {
    let s = f / (2.0 + f);
    return opaque(f - opaque(s * (f - log_tail(s))));
}

// `result` if `x` is positive and finite, else what every logarithm gives for `x`.
fn checked_log(result: f32, x: f32) -> f32 {
    return select(nan_if(select(x, result, is_finite(x)), sign_bit(x)), minus_infinity(), magnitude_bits(x) == 0u);
}

fn float_log(x: f32) -> f32 {
    let parts = log_parts(x);
    return checked_log(parts.y * LN_2_HIGH + opaque(log_near_one(parts.x) + parts.y * LN_2_LOW), x);
}

fn float_log2(x: f32) -> f32 {
    let parts = log_parts(x);
    return checked_log(parts.y + log_near_one(parts.x) * LOG2_E, x);
}

fn float_log10(x: f32) -> f32 {
    let parts = log_parts(x);
    return checked_log(parts.y * LOG10_2_HIGH + opaque(log_near_one(parts.x) * LOG10_E + parts.y * LOG10_2_LOW), x);
}

fn float_log1p(x: f32) -> f32 {
    let sum = opaque(1.0 + x);
    let lost = select(0.0, (x - opaque(sum - 1.0)) / sum, is_normal(sum));
    return select(opaque(float_log(sum)) + lost, x, exponent_field(x) < 100u);
}

// a - b, or 0 for equal infinities.
fn gap(a: f32, b: f32) -> f32 {
    return select(a - b, 0.0, float_equal(a, b));
}

fn float_logaddexp(a: f32, b: f32) -> f32 {
    return float_max(a, b) + opaque(float_log1p(float_exp(-abs(gap(a, b)))));
}

fn float_sigmoid(x: f32) -> f32 {
    let e = float_exp(-abs(x));
    return mirrored(e / (1.0 + e), x);
}

// Unlike y * (1 - y), this keeps its digits where y rounds to 1.
fn sigmoid_slope(x: f32) -> f32 {
    let e = float_exp(-abs(x));
    return e / ((1.0 + e) * (1.0 + e));
}

// P(Z > a) * exp(a^2 / 2) for a standard normal Z. A minimax fit on [0, 14], to a relative 6e-8.
fn scaled_normal_tail(a: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.28 * a);
    let high = 0.0532857914 + t * (0.0208092123 + t * (0.0698065472 + t * (-0.0833774679 + t * 0.0227937259)));
    return t * (0.111687289 + t * (0.11199443 + t * (0.100933262 + t * (0.0920672368 + t * high))));
}

fn float_erf(x: f32) -> f32 {
    let a = min(abs(x), 5.0);
    let z = a * a;
    // A minimax fit on [0, 1].
    let high = -0.026853809 + z * (0.00518832113 + z * (-0.000801012662 + z * 7.85360896e-5));
    let near = a * (1.12837917 + z * (-0.376126258 + z * (0.112835851 + z * high)));
    let far = 1.0 - 2.0 * scaled_normal_tail(1.4142135623730951 * a) * exp(-z);
    return nan_if(with_sign(select(far, near, a < 1.0), x), is_nan(x));
}

fn erf_slope(x: f32) -> f32 {
    return 1.1283791670955126 * float_exp(-x * x);
}
