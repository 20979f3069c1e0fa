// The two 16-bit floats. Drivers fold `f32(f16(x))` away, truncate or saturate as they like, so we round.

// The nearest float16, ties to even. What is too large becomes infinite.
fn nearest_half(x: f32) -> f32 {
    let magnitude = magnitude_bits(x);
    var rounded = (magnitude + 0xfffu + ((magnitude >> 13u) & 1u)) & 0xffffe000u;
    if magnitude < 0x38800000u {
        // Subnormal halves are the multiples of 2^-24.
        rounded = bitcast<u32>(round(abs(x) * 0x1p24f) * 0x1p-24f);
    }
    rounded = select(rounded, 0x7f800000u, rounded > 0x477fe000u);
    rounded = select(rounded, magnitude, is_nan(x));
    return bitcast<f32>(rounded | (bitcast<u32>(x) & 0x80000000u));
}

// The GPU's own conversion, which takes the place of `nearest_half` where `runtime/rounding.py` finds the two alike.
fn converted_half(x: f32) -> f32 {
    return unpack2x16float(pack2x16float(vec2f(x, 0.0)) + params.zero).x;
}

// The nearest bfloat16, ties to even. A NaN keeps a bit of its payload, so that it stays one.
fn nearest_bfloat(x: f32) -> f32 {
    let bits = bitcast<u32>(x);
    return bitcast<f32>(select(bits + 0x7fffu + ((bits >> 16u) & 1u), bits | 0x400000u, is_nan(x)) & 0xffff0000u);
}

// Both values have been rounded. `pack2x16float` is not defined for infinities and NaN.
fn halves_to_word(pair: vec2f) -> u32 {
    let magnitude = bitcast<vec2u>(pair) & vec2u(0x7fffffffu);
    var bits = min((magnitude - 0x38000000u) >> vec2u(13u), vec2u(0x7c00u));
    bits = select(bits, vec2u(abs(pair) * 0x1p24f), magnitude < vec2u(0x38800000u));
    bits = select(bits, vec2u(0x7e00u), magnitude > vec2u(0x7f800000u));
    bits |= (bitcast<vec2u>(pair) >> vec2u(16u)) & vec2u(0x8000u);
    return bits.x | (bits.y << 16u);
}

// Both values have been rounded.
fn bfloats_to_word(pair: vec2f) -> u32 {
    return (bitcast<u32>(pair.x) >> 16u) | bitcast<u32>(pair.y);
}

fn word_to_bfloats(word: u32) -> vec2f {
    return bitcast<vec2f>(vec2u(word << 16u, word & 0xffff0000u));
}

// Eight weights as operands for subgroup matrices. They are never stored, so the driver's quick rounding will do.
fn eight_halves(values: mat2x4f) -> vec4u {
    let low = values[0];
    let high = values[1];
    return vec4u(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
}
