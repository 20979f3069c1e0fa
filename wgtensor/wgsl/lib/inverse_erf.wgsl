// Winitzki's closed form, good to 2e-3, then a Newton step. For drawing truncated normal numbers.
fn inverse_erf(y: f32) -> f32 {
    let inside = min(abs(y), 0.99999994);
    let logarithm = log((1.0 - inside) * (1.0 + inside));
    let centre = 4.3307467 + 0.5 * logarithm;
    let guess = sqrt(max(sqrt(centre * centre - logarithm / 0.147) - centre, 0.0));
    // Far out, erf is too close to 1 for the step to help.
    let change = select(0.0, (float_erf(guess) - inside) / erf_slope(guess), guess < 3.0);
    return with_sign(guess - change, y);
}
