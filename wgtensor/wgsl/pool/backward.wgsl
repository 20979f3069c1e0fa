// One lane for each input, which gathers from the windows over it in order, so no atomics are needed.
{% include "pool/windows.wgsl" %}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i >= params.count {
        return;
    }
    let place = place_of(i, params.length);
    let over = positions_over(place.along);
    let origin = place.outer * params.positions * params.inner + place.inner;
    let first = over.x + place.first_trip;
    var total = 0.0;
    for (var position = first; position < min(over.y, first + params.run); position++) {
        let j = origin + position * params.inner;
{% if "max" in kind %}
        if sources_get(j) == i32(place.along) {
            total += g_get(j);
        }
{% else %}
        total += g_get(j) / window_at(position).divisor;
{% endif %}
    }
    out_set(i, total);
}
