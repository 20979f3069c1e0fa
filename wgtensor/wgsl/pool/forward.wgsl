// One lane for each window. A maximum also notes where it lay: the first of equals, or the last NaN.
{% include "pool/windows.wgsl" %}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i >= params.count {
        return;
    }
    let place = place_of(i, params.positions);
    let window = window_at(place.along);
    let origin = place.outer * params.length * params.inner + place.inner;
    let end = min(window.taps, place.first_trip + params.run);
{% if "max" in kind %}
    var best = bitcast<u32>(minus_infinity());
    var source = window.first;
    for (var tap = place.first_trip; tap < end; tap++) {
        let element = window.first + tap * params.dilation;
        let value = x_get(origin + element * params.inner);
        let so_far = bitcast<f32>(best);
        if is_nan(value) || (!is_nan(so_far) && order_key(value) > order_key(so_far)) {
            best = bitcast<u32>(value);
            source = element;
        }
    }
    out_set(i, bitcast<f32>(best));
{% if "sources" in dtypes %}
    sources_set(i, i32(source));
{% endif %}
{% else %}
    var total = 0.0;
    for (var tap = place.first_trip; tap < end; tap++) {
        total += x_get(origin + (window.first + tap) * params.inner);
    }
    out_set(i, total / window.divisor);
{% endif %}
}
