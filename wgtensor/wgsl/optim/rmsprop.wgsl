fn updated{{ n }}(i: u32, weight: vec4f, gradient: vec4f, plan: vec4f) -> vec4f {
    let lr = settings_get(0u).z;
    let penalty = settings_get(0u).w;
    let settings = settings_get(1u);
    let alpha = settings.x;
    // 1 - alpha, which float32 holds more exactly than alpha.
    let rate = settings.y;
    let eps = settings.z;
    let momentum = settings.w;

    let g = gradient + penalty * weight;
    var square = alpha * square_avg{{ n }}_get(i) + rate * g * g;
    square_avg{{ n }}_set(i, square);
{% if "grad_avg" ~ n in dtypes %}
    let old_mean = grad_avg{{ n }}_get(i);
    let mean = old_mean + rate * (g - old_mean);
    grad_avg{{ n }}_set(i, mean);
    // Rounding can take the variance of a steady gradient below zero.
    square = abs(square - mean * mean);
{% endif %}
    var direction = g / (sqrt(square) + eps);
{% if "momentum_buffer" ~ n in dtypes %}
    direction += momentum * momentum_buffer{{ n }}_get(i);
    momentum_buffer{{ n }}_set(i, direction);
{% endif %}
    return weight - lr * direction;
}
