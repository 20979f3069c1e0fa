// One time step of a recurrent layer's backward pass. The product brings the gradient from the later step's gates.
// This step's gates are replaced by their gradients, which also go to `latest`, the earlier step's operand. Its
// place in `g` is left with what reaches the earlier state directly. An LSTM carries the cell's gradient at `g`'s end.
{% include "recurrent/step.wgsl" %}

fn tanh_slope(a: f32) -> f32 {
    return 4.0 * sigmoid_slope(2.0 * a);
}

fn finish(plane: u32, row: u32, unit: u32, found: vec4f) {
    let step = params.rows * params.units;
    let own = place(plane, params.steps + {{ 1 if cell == "lstm" else 0 }}u, params.time, row, 1u, unit);
    let before = place(plane, params.steps + 1u, params.time, row, 1u, unit);
    let at = place(plane, params.steps, params.time, row, {{ blocks }}u, unit);
    let live = is_live(plane, row);
    var to_state = g_get(own) + found[0];
    if params.time + 1u < params.steps {
        to_state += g_get(own + step);
    }
    var a = vec4f();
{% for block in range(blocks) %}
    a[{{ block }}] = gates_get(at + {{ block }}u * params.units);
{% endfor %}

    var direct = 0.0;
{% if cell == "lstm" %}
    let carry = own + (params.steps - params.time) * step;
    let carried = g_get(carry);
    let new_cell = history_get(before + step);
    let to_cell = carried + to_state * float_sigmoid(a[3]) * tanh_slope(new_cell);
    g_set(carry, select(carried, to_cell * float_sigmoid(a[1]), live));
    let to_gates = vec4f(
        to_cell * float_tanh(a[2]) * sigmoid_slope(a[0]),
        to_cell * history_get(before) * sigmoid_slope(a[1]),
        to_cell * float_sigmoid(a[0]) * tanh_slope(a[2]),
        to_state * float_tanh(new_cell) * sigmoid_slope(a[3]),
    );
{% elif cell == "gru" %}
    // The reset gate scales only the state's share of the candidate, so the input's share is kept apart.
    let x = vec3f(projected_get(at), projected_get(at + params.units), projected_get(at + 2u * params.units));
    let reset = float_sigmoid(x[0] + a[0]);
    let inner = x[2] + reset * a[2];
    let to_inner = to_state * float_sigmoid(-(x[1] + a[1])) * tanh_slope(inner);
    let to_input = vec3f(
        to_inner * a[2] * sigmoid_slope(x[0] + a[0]),
        to_state * (history_get(before) - float_tanh(inner)) * sigmoid_slope(x[1] + a[1]),
        to_inner,
    );
{% for block in range(3) %}
    projected_set(at + {{ block }}u * params.units, select(0.0, to_input[{{ block }}], live));
{% endfor %}
    let to_gates = vec3f(to_input.xy, to_inner * reset);
    direct = to_state * float_sigmoid(x[1] + a[1]);
{% elif cell == "tanh" %}
    let to_gates = vec2f(to_state * tanh_slope(a[0]));
{% else %}
    let to_gates = vec2f(select(to_state, 0.0, magnitude_bits(float_relu(a[0])) == 0u));
{% endif %}
    g_set(own, select(to_state, direct, live));
{% for block in range(blocks) %}
    let result{{ block }} = select(0.0, to_gates[{{ block }}], live);
    gates_set(at + {{ block }}u * params.units, result{{ block }});
    latest_set(place(plane, 1u, 0u, row, {{ blocks }}u, {{ block }}u * params.units + unit), result{{ block }});
{% endfor %}
}
