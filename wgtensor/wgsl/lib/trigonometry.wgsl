// Circular and hyperbolic functions. WGSL's own are accurate only absolutely, and only for small arguments.

const PI = 3.141592653589793;

// 96 bits of 2 / pi, most significant first. Bit 32 of the table is the first after the point.
fn two_over_pi_from(bit: u32) -> vec3u {
    var words = vec4u(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u);
    words = select(words, vec4u(words.yzw, 0xf534ddc0u), bit >= 32u);
    words = select(words, vec4u(words.yzw, 0xdb629599u), bit >= 64u);
    words = select(words, vec4u(words.yzw, 0x3c439041u), bit >= 96u);
    words = select(words, vec4u(words.yzw, 0xfe5163abu), bit >= 128u);
    let shift = vec3u(bit & 31u);
    return (words.xyz << shift) | ((words.yzw >> vec3u(1u)) >> (vec3u(31u) - shift));
}

struct Angle {
    quarter_turns: u32,
    // From -pi / 4 to pi / 4.
    rest: f32,
}

// Reduces |x| exactly, by Payne and Hanek's method: the bits of 2 / pi that give whole turns are skipped.
fn reduced_angle(x: f32) -> Angle {
    let factor = two_over_pi_from(max(exponent_field(x), 120u) - 120u);
    let m = significand(x);
    // Quarter turns, with 62 bits after the point.
    let turns = wide_sum(wide_product(m, factor.y), vec2u(wide_product(m, factor.z).y, m * factor.x));
    let nearest = (turns.y + 0x20000000u) >> 30u;
    let rest = fixed_to_float(vec2u(turns.x, turns.y - (nearest << 30u)), -62) * (0.5 * PI);
    let is_small = magnitude_bits(x) <= 0x3f490fdbu;
    return Angle(select(nearest, 0u, is_small), opaque(select(rest, float_abs(x), is_small)));
}

// sin(r + quarter_turns * pi / 2) by Taylor series, for |r| up to pi / 4.
fn sine_in_quadrant(r: f32, quarter_turns: u32) -> f32 {
    let z = r * r;
    let sine = r + opaque(r * z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0)))));
    let high = -1.0 / 720.0 + z * (1.0 / 40320.0 + z * (-1.0 / 3628800.0));
    let cosine = 1.0 + opaque(z * (-0.5 + z * (1.0 / 24.0 + z * high)));
    return negated_if(select(sine, cosine, (quarter_turns & 1u) != 0u), (quarter_turns & 2u) != 0u);
}

// An odd function of `x` that starts with slope 1, from its value at |x|.
fn odd_result(at_magnitude: f32, x: f32) -> f32 {
    return select(negated_if(at_magnitude, sign_bit(x)), x, is_tiny(x) || is_nan(x));
}

fn float_sin(x: f32) -> f32 {
    let angle = reduced_angle(x);
    return nan_if(odd_result(sine_in_quadrant(angle.rest, angle.quarter_turns), x), is_inf(x));
}

fn float_cos(x: f32) -> f32 {
    let angle = reduced_angle(x);
    return nan_if(sine_in_quadrant(angle.rest, angle.quarter_turns + 1u), !is_finite(x));
}

fn float_tan(x: f32) -> f32 {
    let angle = reduced_angle(x);
    let sine = sine_in_quadrant(angle.rest, angle.quarter_turns);
    return nan_if(odd_result(sine / sine_in_quadrant(angle.rest, angle.quarter_turns + 1u), x), is_inf(x));
}

fn float_atan2(y: f32, x: f32) -> f32 {
    let is_steep = magnitude_bits(y) > magnitude_bits(x);
    let smaller = float_abs(select(y, x, is_steep));
    let larger = float_abs(select(x, y, is_steep));
    let ratio = opaque(select(share_of(smaller, larger), 1.0, is_inf(smaller)));
    // Past tan(pi / 8), the angle is measured from the diagonal.
    let is_wide = ratio > 0.41421356;
    let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), is_wide);
    let z = t * t;
    // A minimax fit.
    let series = -0.333333317 + z * (0.199995416 + z * (-0.142640103 + z * (0.107442952 + z * -0.064535775)));
    var angle = opaque(t + opaque(t * z * series)) + select(0.0, 0.25 * PI, is_wide);
    angle = select(angle, 0.5 * PI - angle, is_steep);
    angle = select(angle, PI - angle, sign_bit(x));
    return nan_if(with_sign(angle, y), !neither_nan(x, y));
}

// sqrt(1 - x^2), accurate near 1.
fn other_leg(x: f32) -> f32 {
    return float_sqrt(opaque(1.0 - x) * opaque(1.0 + x));
}

fn float_asin(x: f32) -> f32 {
    return float_atan2(x, other_leg(x));
}

fn float_acos(x: f32) -> f32 {
    return float_atan2(other_leg(x), x);
}

fn float_sinh(x: f32) -> f32 {
    let e = float_expm1(abs(x));
    return odd_result(select(0.5 * (e + e / (e + 1.0)), shifted_exp(abs(x), -1), abs(x) > 20.0), x);
}

fn float_cosh(x: f32) -> f32 {
    let rising = shifted_exp(abs(x), -1);
    return rising + 0.25 / rising;
}

fn float_tanh(x: f32) -> f32 {
    let a = min(abs(x), 10.0);
    let e = float_expm1(2.0 * a);
    return odd_result(select(e / (e + 2.0), 1.0 - 2.0 / (e + 2.0), a > 0.55), x);
}

// For large arguments, whose squares would overflow, both of these are log(2x).
fn float_asinh(x: f32) -> f32 {
    let a = abs(x);
    let is_large = a > 1e9;
    let argument = select(a + a * a / (1.0 + sqrt(1.0 + a * a)), a, is_large);
    return odd_result(float_log1p(opaque(argument)) + select(0.0, LN_2, is_large), x);
}

fn float_acosh(x: f32) -> f32 {
    let t = opaque(x - 1.0);
    let is_large = t > 1e9;
    let argument = select(t + float_sqrt(t * (t + 2.0)), t, is_large);
    return nan_if(float_log1p(opaque(argument)) + select(0.0, LN_2, is_large), sign_bit(t) || is_nan(x));
}

fn float_atanh(x: f32) -> f32 {
    let a = abs(x);
    let result = 0.5 * float_log1p(opaque(2.0 * a / opaque(1.0 - a)));
    return nan_if(odd_result(result, x), magnitude_bits(x) > 0x3f800000u);
}
