// One time step of a recurrent layer. `hidden` and `cells` hold the state before each step, and after the last.
// `latest` is the next step's operand. A row that is not live keeps its state.
{% include "recurrent/step.wgsl" %}

fn finish(plane: u32, row: u32, unit: u32, found: vec4f) {
    let before = place(plane, params.steps + 1u, params.time, row, 1u, unit);
    let after = before + params.rows * params.units;
    let at = place(plane, params.steps, params.time, row, {{ gates }}u, unit);
    let live = is_live(plane, row);
    let old = hidden_get(before);
    var x = vec4f();
    var h = found;
{% for gate in range(gates) %}
    x[{{ gate }}] = projected_get(at + {{ gate }}u * params.units);
{% if cell == "gru" %}
    h[{{ gate }}] += bias_get((plane * 3u + {{ gate }}u) * params.units + unit);
{% endif %}
{% endfor %}
    let a = x + h;

{% if cell == "lstm" %}
    let old_cell = cells_get(before);
    let new_cell = float_sigmoid(a[1]) * old_cell + float_sigmoid(a[0]) * float_tanh(a[2]);
    cells_set(after, select(old_cell, new_cell, live));
    let fresh = float_sigmoid(a[3]) * float_tanh(new_cell);
{% elif cell == "gru" %}
    let candidate = float_tanh(x[2] + float_sigmoid(a[0]) * h[2]);
    let fresh = candidate + float_sigmoid(a[1]) * (old - candidate);
{% else %}
    let fresh = float_{{ cell }}(a[0]);
{% endif %}
    let result = select(old, fresh, live);
    hidden_set(after, result);
    latest_set(place(plane, 1u, 0u, row, 1u, unit), result);
}
