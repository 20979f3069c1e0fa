// The special functions of probability densities. The gamma functions take only positive arguments.

const ROOT_TWO_PI = 2.5066282746310002;

fn normal_cdf(x: f32) -> f32 {
    let a = min(abs(x), 15.0);
    let far = mirrored(scaled_normal_tail(a) * float_exp(-0.5 * a * a), x);
    return select(far, 0.5 + 0.5 * float_erf(0.7071067811865476 * x), float_less(float_abs(x), 0.5));
}

// A Newton step towards the `a` at which log P(Z > a) is `goal`.
fn towards_tail(a: f32, goal: f32) -> f32 {
    let scaled = scaled_normal_tail(a);
    return a + (log(scaled) - 0.5 * a * a - goal) * scaled * ROOT_TWO_PI;
}

fn normal_quantile(p: f32) -> f32 {
    let tail = min(p, 1.0 - p);
    let goal = float_log(max(tail, 1e-37));
    let twice = -2.0 * goal;
    let guess = sqrt(max(twice - log(twice * ROOT_TWO_PI * ROOT_TWO_PI), 0.5));
    let far = towards_tail(towards_tail(towards_tail(guess, goal), goal), goal);
    // Near the middle the tail has too few digits of the distance from it.
    let inside = 1.0 - 2.0 * max(tail, 0.1);
    let rough = inverse_erf(inside);
    let near = 1.4142135623730951 * (rough - (float_erf(rough) - inside) / erf_slope(rough));
    let distance = select(select(far, near, tail > 0.1), infinity(), is_zero(tail));
    return nan_if(negated_if(distance, p < 0.5), is_nan(p) || p < 0.0 || p > 1.0);
}

// log(gamma(2 + t)) by its Taylor series, for |t| up to 1/2.
fn log_gamma_near_two(t: f32) -> f32 {
    let highest = -2.231547585e-4 + t * (9.945751278e-5 + t * (-4.492623674e-5 + t * 2.050721278e-5));
    let high = -7.385551029e-3 + t * (2.890510331e-3 + t * (-1.192753912e-3 + t * (5.096695247e-4 + t * highest)));
    return t * (0.4227843351 + t * (0.3224670334 + t * (-0.06735230105 + t * (0.02058080843 + t * high))));
}

fn log_gamma(x: f32) -> f32 {
    // Up to 6.5, gamma(x + 1) = x gamma(x) leads to a number near 2.
    let whole = round(min(x, 6.0));
    let t = opaque(min(x, 6.5) - whole);
    let factors = select(vec4f(1.0), t + vec4f(2.0, 3.0, 4.0, 5.0), vec4f(whole) > vec4f(2.0, 3.0, 4.0, 5.0));
    let divisor = x * select(1.0, 1.0 + x, whole < 1.0);
    let product = select(factors.x * factors.y * factors.z * factors.w, divisor, whole < 2.0);
    let near = log_gamma_near_two(t) + negated_if(float_log(product), whole < 2.0);
    let r = 1.0 / max(x, 6.5);
    let series = r * (1.0 / 12.0 - r * r * (1.0 / 360.0 - r * r / 1260.0));
    let far = (x - 0.5) * opaque(float_log(x) - 1.0) + opaque(0.41893853320467274 + series);
    return nan_if(select(far, near, x < 6.5), is_nan(x) || x < 0.0);
}

fn digamma(x: f32) -> f32 {
    // Five steps up reach the asymptotic series.
    let r = 1.0 / (x + 5.0);
    let series = r * (0.5 + r * (1.0 / 12.0 - r * r * (1.0 / 120.0 - r * r / 252.0)));
    let steps = dot(1.0 / (x + vec4f(1.0, 2.0, 3.0, 4.0)), vec4f(1.0));
    return nan_if(opaque(float_log(x + 5.0) - (series + steps)) - float_divide(1.0, x), is_nan(x) || x < 0.0);
}

// The sum of (x + n)^-s over n = 0, 1, 2..., for s from 2. The Euler-Maclaurin formula gives all but nine terms.
fn hurwitz_zeta(x: f32, s: f32) -> f32 {
    let first = pow(x + vec4f(1.0, 2.0, 3.0, 4.0), vec4f(-s)) + pow(x + vec4f(5.0, 6.0, 7.0, 8.0), vec4f(-s));
    let r = 1.0 / (x + 9.0);
    let fourth = (s + 1.0) * (s + 2.0) * r * r * (1.0 / 720.0 - (s + 3.0) * (s + 4.0) * r * r / 30240.0);
    let rest = float_pow(r, s - 1.0) * (1.0 / (s - 1.0) + r * (0.5 + s * r * (1.0 / 12.0 - fourth)));
    return nan_if(float_pow(x, -s) + opaque(dot(first, vec4f(1.0)) + rest), is_nan(x) || x < 0.0);
}
