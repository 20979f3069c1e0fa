// Evenly spaced values in signed 64-bit fixed point, held as (low word, high word).

fn wide_sum(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2u(low, a.y + b.y + u32(low < a.x));
}

fn progression(start: vec2u, stride: vec2u, i: u32) -> vec2u {
    return wide_sum(start, wide_product(stride.x, i) + vec2u(0u, stride.y * i));
}

// point * 2^exponent, rounded to nearest.
fn fixed_to_float(point: vec2u, exponent: i32) -> f32 {
    let negative = bitcast<i32>(point.y) < 0;
    let magnitude = select(point, wide_sum(~point, vec2u(1u, 0u)), negative);
    // The leading 32 bits, the last of which also stands for all that follow.
    let spare = countLeadingZeros(magnitude.y | 1u);
    let leading = (magnitude.y << spare) | ((magnitude.x >> 1u) >> (31u - spare)) | u32(magnitude.x << spare != 0u);
    return negated_if(times_two_to_the(f32(leading), exponent + 32 - i32(spare)), negative);
}

// Bounds how far the rounding of the stride moves point `i`. A point this near a whole number is taken as it.
fn progression_slack(i: u32) -> u32 {
    return 1024u + (i >> 1u);
}

// (start + i * stride) * 2^exponent.
fn float_progression(start: vec2u, stride: vec2u, i: u32, exponent: i32) -> f32 {
    let point = progression(start, stride, i);
    let raised = wide_sum(point, vec2u(progression_slack(i), 0u));
    return select(fixed_to_float(point, exponent), 0.0, raised.y == 0u && raised.x <= 2u * progression_slack(i));
}

// Its floor, where `exponent` is negative.
fn int_progression(start: vec2u, stride: vec2u, i: u32, exponent: i32) -> u32 {
    let raised = wide_sum(progression(start, stride, i), vec2u(progression_slack(i), 0u));
    let places = u32(-exponent);
    if places >= 32u {
        return bitcast<u32>(bitcast<i32>(raised.y) >> min(places - 32u, 31u));
    }
    return (raised.y << (32u - places)) | (raised.x >> places);
}
