// What precedes a user's kernel: checked accessors under their names, and the entry point.
{% for name in inputs + outputs %}
{% set tensor = "wg_tensor" ~ loop.index0 %}

alias {{ name }}_t = {{ tensor }}_t;

fn {{ name }}_size() -> u32 {
    return params.{{ tensor }}_size;
}

fn {{ name }}_get(i: u32) -> {{ name }}_t {
    if i < {{ name }}_size() {
        return {{ tensor }}_get(i);
    }
    report_fault(bitcast<i32>(i), {{ name }}_size());
    return {{ name }}_t();
}
{% if name in outputs %}

fn {{ name }}_set(i: u32, value: {{ name }}_t) {
    if i < {{ name }}_size() {
        {{ tensor }}_set(i, value);
    } else {
        report_fault(bitcast<i32>(i), {{ name }}_size());
    }
}
{% endif %}
{% endfor %}

// `bounds.py` wraps each of the user's indices in these, whose names no variable of theirs can hide.
alias wg_bounds_u32 = u32;

fn wg_bounds_clamp(index: u32, count: u32) -> u32 {
    return min(index, count - 1u);
}

@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
{% if entry == "per_group" %}
    per_group(group_index(id), lane);
{% else %}
    let i = group_index(id) * {{ lanes }}u + lane;
    if i < params.wg_grid {
        per_thread(i);
    }
{% endif %}
}
