// Scans (rows, count, inner) along its middle axis, one lane to a chunk, with no barriers. It writes either each
// chunk's total, or every running result, continued from `carries`: the scanned totals.
{% if is_scaled %}
// A float product is held as (mantissa, exponent, 0, 0). A chunk's own product may overflow or vanish where the
// running product does not, as in 0 * (1e30 * 1e30).
alias State = vec4f;

fn scaled(x: f32) -> State {
    let magnitude = magnitude_bits(x);
    if magnitude == 0u || !is_finite(x) {
        return State(x, 0.0, 0.0, 0.0);
    }
    let is_subnormal = magnitude < 0x800000u;
    let normal = select(magnitude, bitcast<u32>(f32(magnitude)), is_subnormal);
    let mantissa = (bitcast<u32>(x) & 0x80000000u) | 0x3f800000u | (normal & 0x7fffffu);
    return State(bitcast<f32>(mantissa), f32(normal >> 23u) - select(127.0, 276.0, is_subnormal), 0.0, 0.0);
}

fn unscaled(state: State) -> f32 {
    let exponent = i32(clamp(state.y, -250.0, 250.0));
    let first = bitcast<f32>(u32(127 + exponent / 2) << 23u);
    let second = bitcast<f32>(u32(127 + exponent - exponent / 2) << 23u);
    return opaque(state.x * first) * second;
}

fn combine(a: State, b: State) -> State {
    return scaled(a.x * b.x) + State(0.0, a.y + b.y, 0.0, 0.0);
}
{% set identity = "scaled(1.0)" %}
{% else %}
alias State = x_t;

fn combine(a: State, b: State) -> State {
    return a {{ "+" if combine == "sum" else "*" }} b;
}
{% set identity = "State(0)" if combine == "sum" else "State(1)" %}
{% endif %}
{% set converts = is_scaled and is_outermost %}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    let chunk = i / params.inner % params.chunks;
    let row = i / params.inner / params.chunks;
    if row >= params.rows {
        return;
    }
    var before = {{ identity }};
{% if "carries" in dtypes %}
    if chunk > 0u {
        before = carries_get(i - params.inner);
    }
{% endif %}
    var run = {{ identity }};
    for (var at = chunk * {{ chunk }}u; at < min((chunk + 1u) * {{ chunk }}u, params.count); at++) {
        let place = (row * params.count + at) * params.inner + i % params.inner;
        run = combine(run, {{ "scaled" if converts }}(x_get(place)));
{% if "out" in dtypes %}
        out_set(place, {{ "unscaled" if converts }}(combine(before, run)));
{% endif %}
    }
{% if "totals" in dtypes %}
    totals_set(i, run);
{% endif %}
}
