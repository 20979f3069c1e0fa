fn updated{{ n }}(i: u32, weight: vec4f, gradient: vec4f, plan: vec4f) -> vec4f {
    let lr = settings_get(0u).z;
    let penalty = settings_get(0u).w;
    var direction = gradient + penalty * weight;
{% if "momentum_buffer" ~ n in dtypes %}
    let momentum = settings_get(1u).x;
    let undamped = settings_get(1u).y;
    let is_nesterov = settings_get(1u).z != 0.0;
    let velocity = select(momentum * momentum_buffer{{ n }}_get(i) + undamped * direction, direction, plan.x == 1.0);
    momentum_buffer{{ n }}_set(i, velocity);
    direction = select(velocity, direction + momentum * velocity, is_nesterov);
{% endif %}
    return weight - lr * direction;
}
