// A softmax's mass is the sum of exp(value - largest value): at least 1, unless the row has a NaN, +inf, or
// nothing but -inf.
fn is_usable_mass(mass: f32) -> bool {
    return is_finite(mass) && magnitude_bits(mass) != 0u;
}

// Hardware logarithms are only absolutely accurate near 1, which is where a confident row's mass lies.
fn log_mass(mass: f32) -> f32 {
    let ratio = (mass - 1.0) / (mass + 1.0);
    let square = ratio * ratio;
    let series = 2.0 * ratio * (1.0 + square * (1.0 / 3.0 + square * (0.2 + square * (1.0 / 7.0 + square / 9.0))));
    return select(log(mass), series, mass < 1.5);
}
