// Complex numbers as vec2f(real, imaginary). The sign of a zero picks the side of a branch cut, as in C. The inverse
// functions follow Kahan's "Branch Cuts for Complex Elementary Functions".

fn complex_opaque(z: vec2f) -> vec2f {
    return vec2f(opaque(z.x), opaque(z.y));
}

fn complex_conj(z: vec2f) -> vec2f {
    return vec2f(z.x, negated(z.y));
}

fn complex_negative(z: vec2f) -> vec2f {
    return vec2f(negated(z.x), negated(z.y));
}

fn complex_is_zero(z: vec2f) -> bool {
    return is_zero(z.x) && is_zero(z.y);
}

fn complex_is_nan(z: vec2f) -> bool {
    return is_nan(z.x) || is_nan(z.y);
}

fn complex_is_finite(z: vec2f) -> bool {
    return is_finite(z.x) && is_finite(z.y);
}

fn complex_equal(a: vec2f, b: vec2f) -> bool {
    return float_equal(a.x, b.x) && float_equal(a.y, b.y);
}

fn complex_is_close(a: vec2f, b: vec2f, relative: f32, absolute: f32) -> bool {
    let is_near = complex_abs(a - b) <= absolute + relative * complex_abs(b);
    return complex_equal(a, b) || (complex_is_finite(a) && complex_is_finite(b) && is_near);
}

fn complex_abs(z: vec2f) -> f32 {
    return float_hypot(z.x, z.y);
}

// Whether a part is infinite, or so large that 1 is lost beside the square.
fn complex_is_huge(z: vec2f) -> bool {
    return float_less(1e9, float_abs(z.x)) || float_less(1e9, float_abs(z.y));
}

// log|z| of a huge number, whose magnitude itself might overflow.
fn log_of_huge(z: vec2f) -> f32 {
    return opaque(float_log(complex_abs(complex_opaque(0.5 * z)))) + LN_2;
}

fn complex_sign(z: vec2f) -> vec2f {
    let shrunk = select(z, 0.5 * z, complex_is_huge(z));
    let ends = vec2f(with_sign(f32(is_inf(z.x)), z.x), with_sign(f32(is_inf(z.y)), z.y));
    let direction = select(ends, shrunk, complex_is_finite(z));
    let size = complex_abs(direction);
    let unit = vec2f(share_of(direction.x, size), share_of(direction.y, size));
    return select(unit, vec2f(quiet_nan()), complex_is_nan(z));
}

fn complex_multiply(a: vec2f, b: vec2f) -> vec2f {
    return vec2f(opaque(a.x * b.x) - opaque(a.y * b.y), opaque(a.x * b.y) + opaque(a.y * b.x));
}

// Smith's method, which squares nothing and so does not overflow early.
fn complex_divide(a: vec2f, b: vec2f) -> vec2f {
    let is_turned = magnitude_bits(b.x) < magnitude_bits(b.y);
    let top = select(a, vec2f(a.y, negated(a.x)), is_turned);
    let bottom = select(b, vec2f(b.y, negated(b.x)), is_turned);
    let ratio = select(float_divide(bottom.y, bottom.x), 0.0, is_zero(bottom.y));
    let size = opaque(bottom.x + opaque(bottom.y * ratio));
    let sums = top + complex_opaque(vec2f(times_or_zero(top.y, ratio), -times_or_zero(top.x, ratio)));
    return vec2f(float_divide(opaque(sums.x), size), float_divide(opaque(sums.y), size));
}

// a * b, where a zero `b` stays zero even if `a` has overflowed.
fn times_or_zero(a: f32, b: f32) -> f32 {
    return select(a * b, negated_if(b, sign_bit(a) && !is_nan(a)), is_zero(b));
}

// `size` times a sine or a cosine. A size of zero or infinity outweighs the NaN that an infinite angle gives.
fn times_wave(size: f32, wave: f32) -> f32 {
    return select(times_or_zero(size, wave), float_abs(size), is_nan(wave) && (is_zero(size) || is_inf(size)));
}

// The same for an imaginary part, in which C leaves that NaN beside an infinite size.
fn times_sine(size: f32, angle: f32) -> f32 {
    return nan_if(times_wave(size, float_sin(angle)), is_inf(size) && !is_finite(angle));
}

fn complex_sqrt(z: vec2f) -> vec2f {
    let larger = float_sqrt(opaque(0.5 * abs(z.x) + complex_abs(0.5 * z)));
    let smaller = 0.5 * share_of(abs(z.y), larger);
    let root = select(vec2f(larger, smaller), vec2f(smaller, larger), sign_bit(z.x));
    return select(vec2f(root.x, with_sign(root.y, z.y)), vec2f(infinity(), z.y), is_inf(z.y));
}

fn complex_exp(z: vec2f) -> vec2f {
    let size = float_exp(z.x);
    let value = vec2f(times_wave(size, float_cos(z.y)), times_sine(size, z.y));
    return select(value, vec2f(quiet_nan()), is_finite(z.x) && !is_finite(z.y));
}

fn complex_expm1(z: vec2f) -> vec2f {
    let half_sine = float_sin(0.5 * z.y);
    let whole = complex_exp(z);
    let near = float_expm1(z.x) * float_cos(z.y) - 2.0 * half_sine * half_sine;
    return vec2f(select(whole.x - 1.0, near, float_less(float_abs(z.x), 1.0) && !complex_is_zero(z)), whole.y);
}

fn complex_log(z: vec2f) -> vec2f {
    let size = complex_abs(z);
    let larger = max(abs(z.x), abs(z.y));
    let smaller = min(abs(z.x), abs(z.y));
    let near_one = 0.5 * float_log1p(opaque(opaque(larger - 1.0) * (larger + 1.0) + smaller * smaller));
    let is_near_one = is_finite(size) && size > 0.7 && size < 1.4;
    let far = select(float_log(size), log_of_huge(z), complex_is_huge(z));
    return vec2f(select(far, near_one, is_near_one), float_atan2(z.y, z.x));
}

fn complex_log1p(z: vec2f) -> vec2f {
    let whole = complex_log(vec2f(opaque(1.0 + z.x), z.y));
    let small = 0.5 * float_log1p(opaque(z.x * (2.0 + z.x) + z.y * z.y));
    return vec2f(select(whole.x, small, complex_is_finite(z) && dot(z, z) < 0.25), whole.y);
}

// Small whole powers are products, so that (1j) ** 2 is exactly -1.
fn complex_pow(base: vec2f, exponent: vec2f) -> vec2f {
    if is_zero(exponent.y) && is_finite(exponent.x) && abs(exponent.x) < 128.0 && round(exponent.x) == exponent.x {
        var result = vec2f(1.0, 0.0);
        var factor = base;
        for (var rest = u32(abs(exponent.x)); rest > 0u; rest /= 2u) {
            result = select(result, complex_multiply(result, factor), rest % 2u == 1u);
            factor = complex_multiply(factor, factor);
        }
        return select(result, complex_divide(vec2f(1.0, 0.0), result), exponent.x < 0.0);
    }
    let power = complex_exp(complex_multiply(exponent, complex_log(base)));
    return select(power, vec2f(), complex_is_zero(base) && float_less(0.0, exponent.x));
}

fn complex_sinh(z: vec2f) -> vec2f {
    let real = nan_if(times_wave(float_sinh(z.x), float_cos(z.y)), is_normal(z.x) && !is_finite(z.y));
    return vec2f(real, times_sine(float_cosh(z.x), z.y));
}

fn complex_cosh(z: vec2f) -> vec2f {
    let real = nan_if(times_wave(float_cosh(z.x), float_cos(z.y)), is_finite(z.x) && !is_finite(z.y));
    return vec2f(real, times_sine(float_sinh(z.x), z.y));
}

fn complex_tanh(z: vec2f) -> vec2f {
    let sine = float_sin(z.y);
    let cosine = float_cos(z.y);
    if is_inf(z.x) {
        return vec2f(with_sign(1.0, z.x), with_sign(0.0, z.y));
    }
    if is_nan(z.x) || !is_finite(z.y) {
        return vec2f(nan_if(z.x, !is_zero(z.x)), nan_if(z.y, !is_zero(z.y)));
    }
    if magnitude_bits(z.x) > magnitude_bits(11.0) {
        return vec2f(with_sign(1.0, z.x), 4.0 * sine * cosine * float_exp(-2.0 * abs(z.x)));
    }
    let stretch = float_sinh(z.x);
    return vec2f(stretch * float_cosh(z.x), sine * cosine) / (stretch * stretch + cosine * cosine);
}

fn complex_asin(z: vec2f) -> vec2f {
    let below = complex_sqrt(vec2f(opaque(1.0 - z.x), negated(z.y)));
    let above = complex_sqrt(vec2f(opaque(1.0 + z.x), z.y));
    let height = float_asinh(complex_multiply(complex_conj(below), above).y);
    let near = vec2f(float_atan2(z.x, complex_multiply(below, above).x), height);
    let value = select(near, vec2f(float_atan2(z.x, float_abs(z.y)), log_of_huge(z) + LN_2), complex_is_huge(z));
    return vec2f(select(value.x, z.x, is_zero(z.x)), with_sign(value.y, z.y));
}

fn complex_acos(z: vec2f) -> vec2f {
    let below = complex_sqrt(vec2f(opaque(1.0 - z.x), negated(z.y)));
    let above = complex_sqrt(vec2f(opaque(1.0 + z.x), z.y));
    let height = float_asinh(complex_multiply(complex_conj(below), above).y);
    let near = vec2f(2.0 * float_atan2(below.x, above.x), height);
    let value = select(near, vec2f(float_atan2(float_abs(z.y), z.x), log_of_huge(z) + LN_2), complex_is_huge(z));
    return vec2f(select(value.x, 0.5 * PI, is_zero(z.x)), with_sign(value.y, negated(z.y)));
}

fn complex_acosh(z: vec2f) -> vec2f {
    let angle = complex_acos(z);
    return vec2f(float_abs(angle.y), with_sign(angle.x, z.y));
}

fn complex_atanh(z: vec2f) -> vec2f {
    let x = abs(z.x);
    let size = complex_abs(z);
    if complex_is_huge(z) {
        let real = select(quotient(quotient(z.x, size), size), 0.0, is_inf(size));
        return vec2f(with_sign(real, z.x), nan_if(with_sign(0.5 * PI, z.y), complex_is_nan(z) && !is_inf(z.y)));
    }
    let rest = opaque(1.0 - x);
    let to_pole = float_hypot(rest, z.y);
    let regular = 0.25 * float_log1p(opaque(4.0 * x / (to_pole * to_pole)));
    let real = select(regular, 0.5 * (LN_2 - float_log(to_pole)), float_less(to_pole, 1e-9));
    let angle = float_atan2(2.0 * z.y, opaque(rest * (1.0 + x) - z.y * z.y));
    return vec2f(select(with_sign(real, z.x), z.x, is_zero(z.x)), with_sign(0.5 * angle, z.y));
}

// exp(-2 pi i k / n) for k up to n, where `step` is pi / (2 n). Whole quarter turns are taken out in integers, whose
// wraparound cancels, so the angle that is left has a float's full precision.
fn unit_root(k: u32, n: u32, step: f32) -> vec2f {
    let quarter_turns = u32(f32(k) * (step * (8.0 / PI)) + 0.5);
    let rest = f32(bitcast<i32>(4u * k - quarter_turns * n)) * step;
    return vec2f(sine_in_quadrant(rest, quarter_turns + 1u), sine_in_quadrant(rest, quarter_turns + 2u));
}

// exp(-pi i k^2 / n) for k below n, where `step` is pi / (4 n). The square is reduced bit by bit, as it may not fit.
fn chirp(k: u32, n: u32, step: f32) -> vec2f {
    var square = 0u;
    for (var bit = 1u << 30u; bit > 0u; bit >>= 1u) {
        square = min(2u * square, 2u * square - 2u * n) + select(0u, k, (k & bit) != 0u);
        square = min(square, square - 2u * n);
    }
    return unit_root(square, 2u * n, step);
}

// As `complex_multiply`, for kernels whose results need not equal a fused step's, so that it may be contracted.
fn complex_times(a: vec2f, b: vec2f) -> vec2f {
    return vec2f(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

fn times_i(z: vec2f) -> vec2f {
    return vec2f(-z.y, z.x);
}
