// Division, remainders and roots with IEEE's answers. A GPU's own are a few units in the last place off.
// Nothing in `lib` loops: it may be fused into a long reduction, and Mesa 22 stops after 65,535 trips in all.

fn exponent_field(x: f32) -> u32 {
    return magnitude_bits(x) >> 23u;
}

// The 24 significant bits of a normal float.
fn significand(x: f32) -> u32 {
    return (bitcast<u32>(x) & 0x7fffffu) | 0x800000u;
}

fn is_normal(x: f32) -> bool {
    return exponent_field(x) - 1u < 254u;
}

// Zero or subnormal.
fn is_tiny(x: f32) -> bool {
    return exponent_field(x) == 0u;
}

// Also true of a subnormal, on the adapters that flush those to zero.
fn is_zero(x: f32) -> bool {
    return float_equal(x, 0.0);
}

// `n` is from -126 to 127.
fn two_to_the(n: i32) -> f32 {
    return bitcast<f32>(u32(n + 127) << 23u);
}

// x * 2^n, which overflows and underflows as it should.
fn times_two_to_the(x: f32, n: i32) -> f32 {
    let bounded = clamp(n, -252, 254);
    return opaque(opaque(x) * two_to_the(bounded >> 1u)) * two_to_the(bounded - (bounded >> 1u));
}

fn float_sign(x: f32) -> f32 {
    return nan_if(select(with_sign(1.0, x), 0.0, x == 0.0), is_nan(x));
}

// a / b to within the hardware's error. A GPU multiplies by 1 / b, which is out of range for extreme divisors.
fn quotient(a: f32, b: f32) -> f32 {
    let scale = select(select(1.0, 0x1p24f, is_tiny(b)), 0.25, exponent_field(b) > 252u);
    return (a * scale) / opaque(b * scale);
}

// a / b, rounded to nearest, so that 6 / 3 is exactly 2 on every adapter.
fn float_divide(a: f32, b: f32) -> f32 {
    return corrected_quotient(a, b, opaque(quotient(a, b)));
}

fn corrected_quotient(a: f32, b: f32, q: f32) -> f32 {
    // a - q * b is small, so the low 32 bits of the significands' product give it exactly.
    let shift = exponent_field(a) + 150u - exponent_field(b) - exponent_field(q);
    let residual = bitcast<i32>((significand(a) << (shift & 31u)) - significand(q) * significand(b));
    let corrected = q + opaque(q * (f32(residual) / (f32(significand(q)) * f32(significand(b)))));
    let is_off = 4u * int_magnitude(residual) > select(2u, 1u, significand(q) == 0x800000u) * significand(b);
    return select(q, corrected, is_off && is_normal(a) && is_normal(b) && is_normal(q));
}

// part / whole, or 0 where the whole is 0.
fn share_of(part: f32, whole: f32) -> f32 {
    return select(quotient(part, whole), 0.0, is_zero(whole));
}

fn float_sqrt(x: f32) -> f32 {
    let lifted = opaque(x * select(1.0, 0x1p48f, is_tiny(x)));
    return corrected_root(lifted, opaque(sqrt(lifted))) * select(1.0, 0x1p-24f, is_tiny(x));
}

fn corrected_root(x: f32, root: f32) -> f32 {
    // As for a quotient, the exact residual says how many last places the hardware is off.
    let shift = exponent_field(x) + 150u - 2u * exponent_field(root);
    let residual = bitcast<i32>((significand(x) << (shift & 31u)) - significand(root) * significand(root));
    let corrected = root + root * (0.5 * f32(residual) / (f32(significand(root)) * f32(significand(root))));
    let is_off = int_magnitude(residual) > significand(root);
    let result = select(x, select(root, corrected, is_off), is_normal(x));
    return select(nan_if(result, sign_bit(x)), x, is_tiny(x));
}

fn float_hypot(a: f32, b: f32) -> f32 {
    let exponent = clamp(i32(max(exponent_field(a), exponent_field(b))) - 127, -126, 126);
    let x = opaque(a * two_to_the(-exponent));
    let y = opaque(b * two_to_the(-exponent));
    return select(float_sqrt(x * x + y * y) * two_to_the(exponent), infinity(), is_inf(a) || is_inf(b));
}

// x * y mod m, for x below m, m below 2^24 and y below 2^25. The float quotient is off by far less than 32.
fn product_modulo(x: u32, y: u32, m: u32) -> u32 {
    return (x * y + (32u - u32(f32(x) * f32(y) / f32(m))) * m) % m;
}

// (m, e) such that |x| is m * 2^(e - 150), for subnormals too.
fn whole_parts(x: f32) -> vec2u {
    return select(vec2u(significand(x), exponent_field(x)), vec2u(magnitude_bits(x), 1u), is_tiny(x));
}

// The exact remainder with the sign of `a`, times 2^lift.
fn lifted_fmod(a: f32, b: f32, lift: i32) -> f32 {
    let dividend = whole_parts(a);
    let divisor = whole_parts(b);
    // The significands lie `places` bits apart, and 2^places mod m comes from repeated squaring.
    let places = (dividend.y - divisor.y) & 255u;
    let m = max(divisor.x, 1u);
    var power = (1u << (places >> 3u)) % m;
    power = product_modulo(power, power << ((places >> 2u) & 1u), m);
    power = product_modulo(power, power << ((places >> 1u) & 1u), m);
    power = product_modulo(power, power << (places & 1u), m);
    let rest = times_two_to_the(f32(product_modulo(power, dividend.x, m)), i32(divisor.y) - 150 + lift);
    let result = with_sign(select(rest, a * two_to_the(lift), magnitude_bits(a) < magnitude_bits(b)), a);
    return nan_if(result, !is_finite(a) || is_nan(b) || is_zero(b));
}

// Keeps the remainders of a small divisor from being subnormal, and so flushed, while they are worked on.
fn lift_for(divisor: f32) -> i32 {
    return select(0, 32, exponent_field(divisor) < 32u);
}

// The remainder with the sign of `b`, times 2^lift_for(b).
fn lifted_remainder(a: f32, b: f32) -> f32 {
    let rest = lifted_fmod(a, b, lift_for(b));
    let wraps = magnitude_bits(rest) != 0u && sign_bit(a) != sign_bit(b);
    return opaque(select(rest, rest + b * two_to_the(lift_for(b)), wraps));
}

fn float_remainder(a: f32, b: f32) -> f32 {
    return with_sign(lifted_remainder(a, b) * two_to_the(-lift_for(b)), b);
}

// The floor of the exact quotient, as in Python: 1 // 0.1 is 9. An infinite operand gives a / b.
fn float_floor_divide(a: f32, b: f32) -> f32 {
    let q = opaque(float_divide(a, b));
    let is_past_half = float_less(0.5 * abs(b * two_to_the(lift_for(b))), abs(lifted_remainder(a, b)));
    let was_rounded_up = floor(q) == q && abs(q) <= 0x1p24f && is_past_half;
    return with_sign(floor(q) - f32(was_rounded_up), q);
}

fn round_to_places(x: f32, scale: f32) -> f32 {
    let scaled = opaque(x * scale);
    return select(x, with_sign(float_divide(round(scaled), scale), x), is_finite(scaled));
}

fn next_float(x: f32, toward: f32) -> f32 {
    let outward = (order_key(x) < order_key(toward)) != sign_bit(x);
    let moved = select(bitcast<u32>(x) - 1u, bitcast<u32>(x) + 1u, outward);
    var bits = select(moved, (bitcast<u32>(toward) & 0x80000000u) | 1u, magnitude_bits(x) == 0u);
    bits = select(bits, bitcast<u32>(toward), order_key(x) == order_key(toward));
    return bitcast<f32>(select(0x7fc00000u, bits, neither_nan(x, toward)));
}

// The same among float16 values, which lie 2^13 float32 places apart, and 2^-24 apart near zero.
fn next_half(x: f32, toward: f32) -> f32 {
    let near = next_float(x, toward);
    if is_nan(near) || order_key(x) == order_key(toward) {
        return near;
    }
    let spacing = two_to_the(max(i32(exponent_field(near)) - 137, -24));
    let moved = abs(x) + select(-spacing, spacing, magnitude_bits(near) > magnitude_bits(x));
    return with_sign(select(moved, 65504.0, is_inf(x)), near);
}

// The same among bfloat16 values, which lie 2^16 float32 places apart.
fn next_bfloat(x: f32, toward: f32) -> f32 {
    let near = next_float(x, toward);
    let outward = select(0u, 0xffffu, magnitude_bits(near) > magnitude_bits(x) && !is_nan(near));
    return bitcast<f32>((bitcast<u32>(near) + outward) & 0xffff0000u);
}
