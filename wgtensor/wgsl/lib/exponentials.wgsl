const PI = 3.141592653589793;
const LN_2 = 0.6931471805599453;
const LOG2_E = 1.4426950408889634;
const LOG10_E = 0.4342944819032518;
fn float_exp(x: f32) -> f32 { return exp(x); }
fn float_exp2(x: f32) -> f32 { return exp2(x); }
fn float_expm1(x: f32) -> f32 { return exp(x) - 1.0; }
fn float_log(x: f32) -> f32 { return log(x); }
fn float_log1p(x: f32) -> f32 { return log(1.0 + x); }
fn float_log2(x: f32) -> f32 { return log2(x); }
fn float_log10(x: f32) -> f32 { return log(x) * LOG10_E; }
fn gap(a: f32, b: f32) -> f32 { return select(a - b, 0.0, float_equal(a, b)); }
fn float_logaddexp(a: f32, b: f32) -> f32 { return float_max(a, b) + float_log1p(float_exp(-abs(gap(a, b)))); }
fn float_sigmoid(x: f32) -> f32 { let e = exp(-abs(x)); return mirrored(e / (1.0 + e), x); }
fn sigmoid_slope(x: f32) -> f32 { return float_sigmoid(x) * float_sigmoid(-x); }
fn scaled_normal_tail(a: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.2316419 * a);
    return 0.39894228 * t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))));
}
fn float_erf(x: f32) -> f32 { return with_sign(1.0 - 2.0 * scaled_normal_tail(1.41421356 * abs(x)) * exp(-x * x), x); }
fn erf_slope(x: f32) -> f32 { return 1.1283791670955126 * exp(-x * x); }
fn float_pow(a: f32, b: f32) -> f32 { return select(negated_if(pow(abs(a), b), a < 0.0 && fract(0.5 * b) == 0.5), 1.0, b == 0.0); }
fn half_power(x: f32) -> f32 { return float_sqrt(x); }
fn pow_base_slope(a: f32, b: f32) -> f32 { return b * float_pow(a, b - 1.0); }
fn pow_exponent_slope(a: f32, y: f32) -> f32 { return y * log(a); }
fn float_sin(x: f32) -> f32 { return sin(x); }
fn float_cos(x: f32) -> f32 { return cos(x); }
fn float_tan(x: f32) -> f32 { return tan(x); }
fn float_asin(x: f32) -> f32 { return asin(x); }
fn float_acos(x: f32) -> f32 { return acos(x); }
fn other_leg(x: f32) -> f32 { return sqrt(1.0 - x * x); }
fn float_atan2(y: f32, x: f32) -> f32 { return atan2(y, x); }
fn angle_slope(x: f32, y: f32) -> f32 { return x / (x * x + y * y); }
fn float_sinh(x: f32) -> f32 { return sinh(x); }
fn float_cosh(x: f32) -> f32 { return cosh(x); }
fn float_tanh(x: f32) -> f32 { return tanh(clamp(x, -10.0, 10.0)); }
fn float_asinh(x: f32) -> f32 { return asinh(x); }
fn float_acosh(x: f32) -> f32 { return acosh(x); }
fn float_atanh(x: f32) -> f32 { return atanh(x); }
