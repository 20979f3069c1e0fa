// Softmax, or its logarithm, along each row.
{% import "rows/row.wgsl" as row with context %}
{{ row.helpers(with_max=true) }}
{{ row.entry() }}
{{ row.hold("x") }}
{{ row.softmax_statistics("x", "x") }}
    let scale = select({{ "log_mass(mass)" if is_log else "1.0 / mass" }}, quiet_nan(), !is_usable_mass(mass));
{% call row.each(["x"]) %}
        out_set(start + i, {{ "opaque_floats(x - peak) - scale" if is_log else "exp(x - peak) * scale" }});
{% endcall %}
}

fn opaque_floats(v: Floats) -> Floats {
    return {{ "vec4f(opaque(v.x), opaque(v.y), opaque(v.z), opaque(v.w))" if vector == 4 else "opaque(v)" }};
}
