fn updated{{ n }}(i: u32, weight: vec4f, gradient: vec4f, plan: vec4f) -> vec4f {
    let settings = settings_get(1u);
    let lr = settings.x;
    let eps = settings.y;
    let penalty = settings.z;
    let shrink = settings.w;
    // 1 - beta1 and 1 - beta2, which float32 holds more exactly than the betas.
    let rates = settings_get(0u).zw;

    let g = gradient + penalty * weight;
    let old_mean = exp_avg{{ n }}_get(i);
    let old_square = exp_avg_sq{{ n }}_get(i);
    let mean = old_mean + rates.x * (g - old_mean);
    var square = (1.0 - rates.y) * old_square + rates.y * g * g;
    exp_avg{{ n }}_set(i, mean);
    exp_avg_sq{{ n }}_set(i, square);
{% if "max_exp_avg_sq" ~ n in dtypes %}
    square = max(square, max_exp_avg_sq{{ n }}_get(i));
    max_exp_avg_sq{{ n }}_set(i, square);
{% endif %}
    return weight * shrink - (lr / plan.z) * (mean / (sqrt(square) * (1.0 / plan.w) + eps));
}
