{# Windows along the middle axis of (outer, length, inner), for both directions of pooling. #}
struct Window {
    // The first element and the count of those that lie inside the input.
    first: u32,
    taps: u32,
    // What an average divides by.
    divisor: f32,
}

fn window_at(position: u32) -> Window {
{% if "adaptive" in kind %}
    let first = position * params.stride / params.parts;
    let taps = ((position + 1u) * params.stride + params.parts - 1u) / params.parts - first;
    return Window(first, taps, f32(taps));
{% else %}
    let start = position * params.stride;
    let end = min(start + params.span, params.before + params.length);
    let skipped = params.before - min(params.before, start);
{% if kind == "max" %}
    let first = start + (skipped + params.dilation - 1u) / params.dilation * params.dilation;
    return Window(first - params.before, (max(end, first) - first + params.dilation - 1u) / params.dilation, 1.0);
{% else %}
    let taps = end - start - skipped;
    let counted = select(taps, min(params.span, params.length + 2u * params.before - start), params.counts_padding != 0u);
    return Window(start + skipped - params.before, taps, select(f32(counted), params.divisor, params.divisor != 0.0));
{% endif %}
{% endif %}
}

// The first position whose window may hold an element, and the one after the last.
fn positions_over(element: u32) -> vec2u {
{% if "adaptive" in kind %}
    return vec2u(element * params.parts, (element + 1u) * params.parts + params.stride - 1u) / params.stride;
{% else %}
    let reach = element + params.before + params.stride;
    return min(vec2u(reach - min(reach, params.span), reach) / params.stride, vec2u(params.positions));
{% endif %}
}

// The output is (pieces, outer, side, inner). A long loop is cut into pieces of `params.run` trips.
struct Place {
    first_trip: u32,
    outer: u32,
    along: u32,
    inner: u32,
}

fn place_of(i: u32, side: u32) -> Place {
    let line = i / params.inner;
    let plane = line / side;
    return Place(plane / params.outer * params.run, plane % params.outer, line % side, i % params.inner);
}
