fn updated{{ n }}(i: u32, weight: vec4f, gradient: vec4f, plan: vec4f) -> vec4f {
    let lr = settings_get(0u).z;
    let penalty = settings_get(0u).w;
    let lr_decay = settings_get(1u).x;
    let eps = settings_get(1u).y;

    let g = gradient + penalty * weight;
    let total = sum{{ n }}_get(i) + g * g;
    sum{{ n }}_set(i, total);
    return weight - lr / (1.0 + (plan.x - 1.0) * lr_decay) * (g / (sqrt(total) + eps));
}
