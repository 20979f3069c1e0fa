// One pass over a parameter, four elements a lane. Buffers are padded, so the last vector may pass the end.
{% include "optim/" ~ rule ~ ".wgsl" %}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    // The step's number (0 if it is skipped), the factor on the gradient, and the two bias corrections.
    let plan = plan_get(params.slot);
    if i >= params.vectors || plan.x == 0.0 {
        return;
    }
    let weight = updated(i, weight_get(i), grad_get(i) * plan.y, plan);
    weight_set(i, weight);
{% if "half" in dtypes %}
    // Rounded as `astype` rounds, so that a resumed run remakes the very same copy.
    half_set(i, vec4f(nearest_half(weight.x), nearest_half(weight.y), nearest_half(weight.z), nearest_half(weight.w)));
{% endif %}
}
