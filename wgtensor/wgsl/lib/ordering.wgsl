// Unsigned keys that sort as the values do.

// -0 equals 0, and all NaNs are equal and above infinity.
fn sort_key_f32(x: f32) -> u32 {
    return select(sort_key_i32(order_key(x)), 0xffffffffu, is_nan(x));
}

fn sort_key_i32(x: i32) -> u32 {
    return bitcast<u32>(x) ^ 0x80000000u;
}

fn sort_key_u32(x: u32) -> u32 {
    return x;
}
