// Cross-entropy of each row of logits against its target class. Rows may be padded past `params.classes`.
// It writes either the row's peak and log mass, from which backward finds the softmax, or the gradient itself.
{% import "rows/row.wgsl" as row with context %}
{{ row.helpers(with_max=true) }}

{% set classes = "4u * i + vec4u(0, 1, 2, 3)" if vector == 4 else "i" %}
{% set Classes = "vec4u" if vector == 4 else "u32" %}
fn without_padding(logits: Floats, i: u32) -> Floats {
    return select(Floats(minus_infinity()), logits, {{ classes }} < {{ Classes }}(params.classes));
}

{{ row.entry() }}
    let label = targets_get(row);
    let is_ignored = u32(label) == params.ignore_index;
    let is_counted = !is_ignored && u32(label) < params.classes;
    // Read before any barrier: other lanes may go on to replace the logits with their gradient.
    var chosen = 0.0;
    if first == 0u && is_counted {
        chosen = logits_get(start + u32(label) / {{ vector }}u){{ "[u32(label) % 4u]" if vector == 4 }};
    }
{{ row.hold("logits") }}
{{ row.softmax_statistics("logits", "without_padding(logits, i)") }}
    let log_sum = select(quiet_nan(), log_mass(mass), is_usable_mass(mass));
{% if in_place and lanes > 1 %}
    storageBarrier();
{% endif %}
    if first == 0u {
        if !is_ignored && !is_counted {
            report_fault(i32(label), params.classes);
        }
        losses_set(row, select(0.0, opaque(peak - chosen) + log_sum, is_counted));
{% if not with_gradient %}
        statistics_set(2u * row, peak);
        statistics_set(2u * row + 1u, log_sum);
{% endif %}
    }
{% if with_gradient %}
    let share = select(quiet_nan(), 1.0 / mass, is_usable_mass(mass));
{% call row.each(["logits"]) %}
        let wanted = select(Floats(0.0), Floats(1.0), {{ classes }} == {{ Classes }}(u32(label)));
        var slope = (exp(without_padding(logits, i) - peak) * share - wanted) * params.boost;
{% if is_capped %}
        // The logits are softcap * tanh(z / softcap), and the gradient is for z.
        let fraction = logits / params.softcap;
        slope *= (1.0 - fraction) * (1.0 + fraction);
{% endif %}
        {{ "logits" if in_place else "slopes" }}_set(start + i, select(Floats(0.0), slope, is_counted));
{% endcall %}
{% endif %}
}
