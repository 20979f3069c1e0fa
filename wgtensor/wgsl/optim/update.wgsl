// One pass over each of {{ count }} parameters, four elements a lane. Buffers are padded, so the last vector may pass
// the end.
{% for n in range(count) %}
{% include "optim/" ~ rule ~ ".wgsl" %}

fn update{{ n }}(i: u32) {
    // The step's number (0 if it is skipped), the factor on the gradient, and the two bias corrections.
    let plan = plan_get(params.slot{{ n }});
    if i >= params.vectors{{ n }} || plan.x == 0.0 {
        return;
    }
    let weight = updated{{ n }}(i, weight{{ n }}_get(i), grad{{ n }}_get(i) * plan.y, plan);
    weight{{ n }}_set(i, weight);
{% if "half" ~ n in dtypes %}
    // Rounded as `astype` rounds, so that a resumed run remakes the very same copy.
    half{{ n }}_set(i, vec4f(nearest_half(weight.x), nearest_half(weight.y), nearest_half(weight.z), nearest_half(weight.w)));
{% endif %}
}

{% endfor %}
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let group = group_index(id);
{% for n in range(count) | reverse %}
    if group >= params.start{{ n }} {
        update{{ n }}((group - params.start{{ n }}) * 256u + lane);
        return;
    }
{% endfor %}
}
