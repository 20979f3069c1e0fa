{# How a transform reads and writes point p of a line. A line has `given` elements in x, and zeros after those, and
   `kept` elements in out. They lie `inner` apart. `source` and `sink` are one of:
     plain     One element a point.
     pairs     Two real elements a point, which halves the length of a real transform to `half`.
     folded    From half a spectrum, the points whose transform is such pairs.
     unfolded  From the transform of such pairs, half a spectrum. #}
{% set inner = "1u" if reads_along else "params.inner" %}

// Swapping the parts before and after a forward transform gives the inverse one.
fn directed(z: vec2f) -> vec2f {
    return select(z, z.yx, params.is_inverse != 0u);
}

fn element(start: u32, p: u32) -> vec2f {
    let value = x_get(start + min(p, params.given - 1u) * {{ inner }});
    return select(vec2f(), {{ "value" if dtypes.x == "complex64" else "vec2f(value, 0.0)" }}, p < params.given);
}

{% if source in ("folded", "unfolded") or sink == "unfolded" %}
// Point p from points p and half - p. It unfolds if `way` is -1, and folds if it is 1.
fn mixed(a: vec2f, mirror: vec2f, p: u32, way: f32) -> vec2f {
    let b = 0.5 * vec2f(mirror.x, -mirror.y);
    let root = unit_root(p, 2u * params.half, params.half_step);
    let turn = times_i(way * vec2f(root.x, select(root.y, -root.y, params.is_inverse != 0u)));
    return 0.5 * a + b + complex_times(0.5 * a - b, turn);
}

// The two ends of half a spectrum are real, and have a weight of their own.
fn weighed(z: vec2f, p: u32, weight: f32) -> vec2f {
    return select(z, vec2f(z.x * weight, 0.0), p == 0u || p == params.half);
}

fn unfolded(a: vec2f, mirror: vec2f, p: u32) -> vec2f {
    return weighed(mixed(a, mirror, p, -1.0), p, params.ends);
}
{% endif %}

fn load(start: u32, p: u32) -> vec2f {
{% if source == "pairs" %}
    return vec2f(element(start, 2u * p).x, element(start, 2u * p + 1u).x);
{% elif source == "folded" %}
    let weight = 2.0 * params.ends;
    return mixed(weighed(element(start, p), p, weight), weighed(element(start, params.half - p), p, weight), p, 1.0);
{% elif source == "unfolded" %}
    return unfolded(element(start, p % params.half), element(start, (params.half - p) % params.half), p);
{% else %}
    return element(start, p);
{% endif %}
}

fn put(start: u32, p: u32, value: out_t) {
    if p < params.kept {
        out_set(start + p * {{ inner }}, value * params.scale);
    }
}

fn store(start: u32, p: u32, z: vec2f) {
{% if sink == "pairs" %}
    put(start, 2u * p, z.x);
    put(start, 2u * p + 1u, z.y);
{% else %}
    put(start, p, {{ "z" if dtypes.out == "complex64" else "z.x" }});
{% endif %}
}
