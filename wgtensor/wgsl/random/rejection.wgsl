// Distributions that take an unknown number of draws. Each element has its own series of random bits.

// Most tries are accepted, so this many never fail in practice. It bounds the loops for parameters that are NaN.
const TRIES = 64u;

fn bits_at(element: u32, turn: u32) -> vec2u {
    return threefry(vec2u(key_get(0u), key_get(1u)), vec2u(element, turn));
}

// log(1 + t) - t + t^2 / 2 - t^3 / 3, in which the leading terms would cancel for small t.
fn log1p_rest(t: f32) -> f32 {
    let high = 1.0 / 8.0 - t * (1.0 / 9.0 - t * (1.0 / 10.0 - t * (1.0 / 11.0 - t / 12.0)));
    let series = -t * t * t * t * (1.0 / 4.0 - t * (1.0 / 5.0 - t * (1.0 / 6.0 - t * (1.0 / 7.0 - t * high))));
    return select(float_log1p(t) - t * (1.0 - t * (0.5 - t / 3.0)), series, abs(t) < 0.25);
}

{% if distribution == "gamma" %}
// Marsaglia and Tsang, "A Simple Method for Generating Gamma Variables", 2000, for a shape of 1 or more.
fn sample(element: u32, shape: f32) -> f32 {
    let d = shape - 1.0 / 3.0;
    for (var turn = 0u; turn < TRIES; turn++) {
        let t = random_normal(bits_at(element, 2u * turn)) * inverseSqrt(d) / 3.0;
        if t > -1.0 && -random_exponential(bits_at(element, 2u * turn + 1u)) < 3.0 * (d * log1p_rest(t)) {
            let root = 1.0 + t;
            return select(d * root * root * root, d + opaque(d * (t * (3.0 + t * (3.0 + t)))), abs(t) < 0.25);
        }
    }
    return shape;
}
{% else %}
// The logarithm of the Poisson probability of `count`, which is `mean + excess`. No two large terms cancel in it.
fn log_poisson(count: f32, mean: f32, excess: f32) -> f32 {
    let r = excess / mean;
    let near = r * r * (0.5 - r * (1.0 / 6.0 - r / 3.0)) + (1.0 + r) * log1p_rest(r);
    let deviance = select(count * float_log(count / mean) - excess, mean * near, abs(r) < 0.25);
    let z = 1.0 / (count * count);
    let stirling = select((1.0 / 12.0 - z * (1.0 / 360.0 - z / 1260.0)) / count, 0.08106147, count < 1.5);
    return select(-deviance - stirling - 0.5 * float_log(2.0 * PI * count), -mean, count < 0.5);
}

// A try of transformed rejection: a step from the mean, and the logarithm of a uniform height under the hat there.
// Hörmann gives the hats in "The Transformed Rejection Method for Generating Poisson Random Variables" and
// "The Generation of Binomial Random Variates", both of 1993.
fn under_hat(bits: vec2u, a: f32, b: f32) -> vec2f {
    let u = (f32(bitcast<i32>(bits.x)) + 0.5) * 0x1p-32f;
    let edge = max(0.5 - abs(u), 0x1p-26f);
    let height = (f32(bits.y) + 0.5) * 0x1p-32f / (a / (edge * edge) + b);
    return vec2f(clamp((2.0 * a / edge + b) * u, -1e6, 1e6), float_log(height));
}

{% if distribution == "poisson" %}
fn sample(element: u32, mean: f32) -> i32 {
    if mean < 10.0 {
        // Counts the events that arrive in time.
        var time = 0.0;
        var count = 0u;
        for (; count < TRIES; count++) {
            time += random_exponential(bits_at(element, count));
            if time >= mean {
                break;
            }
        }
        return i32(count);
    }
    let b = 0.931 + 2.53 * sqrt(mean);
    let log_scale = float_log(1.1239 + 1.1328 / (b - 3.4));
    // The whole part stays an integer, since float32 cannot count that far.
    let whole = i32(mean);
    let fraction = opaque(mean - floor(mean));
    for (var turn = 0u; turn < TRIES; turn++) {
        let point = under_hat(bits_at(element, turn), 0.02483 * b - 0.059, b);
        let offset = floor(point.x + fraction + 0.43);
        let count = whole + i32(offset);
        if count >= 0 && point.y + log_scale <= log_poisson(f32(count), mean, offset - fraction) {
            return count;
        }
    }
    return whole;
}
{% else %}
// Up to a constant. Successes and failures are two Poisson counts whose sum is given.
fn log_binomial(count: i32, trials: i32, mean: f32, excess: f32) -> f32 {
    return log_poisson(f32(count), mean, excess) + log_poisson(f32(trials - count), f32(trials) - mean, -excess);
}

// `p` is at most a half.
fn sample(element: u32, p: f32, trials: i32) -> i32 {
    let mean = opaque(f32(trials) * p);
    if mean < 10.0 {
        // Skips from one success to the next.
        let rate = -float_log1p(-p);
        var left = trials;
        var count = 0u;
        for (; count < TRIES; count++) {
            let wait = random_exponential(bits_at(element, count));
            if wait >= f32(left) * rate {
                break;
            }
            left = max(left - 1 - i32(wait / rate), 0);
        }
        return i32(count);
    }
    let spread = sqrt(mean * (1.0 - p));
    let b = 1.15 + 2.53 * spread;
    let whole = i32(mean);
    let fraction = opaque(mean - floor(mean));
    let mode = floor(fraction + p);
    let log_scale = float_log((2.83 + 5.1 / b) * spread) + log_binomial(whole + i32(mode), trials, mean, mode - fraction);
    for (var turn = 0u; turn < TRIES; turn++) {
        let point = under_hat(bits_at(element, turn), 0.0248 * b - 0.0873 + 0.01 * p, b);
        let offset = floor(point.x + fraction + 0.5);
        let count = whole + i32(offset);
        if count >= 0 && count <= trials && point.y + log_scale <= log_binomial(count, trials, mean, offset - fraction) {
            return count;
        }
    }
    return whole;
}
{% endif %}
{% endif %}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i < params.count {
{% if distribution == "binomial" %}
        out_set(i, sample(u32(element_get(i)), value_get(i), trials_get(i)));
{% else %}
        out_set(i, sample(u32(element_get(i)), value_get(i)));
{% endif %}
    }
}
