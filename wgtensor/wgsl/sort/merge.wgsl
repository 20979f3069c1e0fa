// Merges neighbouring sorted runs of each row into runs of `span`. Each key finds its own place, by counting
// the keys that go before it in every other run. `run` is a power of two. There are no barriers.

// Whether the `count`-th key of the run from `start` goes before `key`, which lies at `mine`.
fn precedes(start: u32, size: u32, count: u32, key: u32, mine: u32) -> bool {
    if count > size {
        return false;
    }
    let other = bitcast<u32>(keys_get(start + count - 1u));
    return other < key || (other == key && start < mine);
}

@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * {{ lanes }}u + lane;
    if i >= params.count {
        return;
    }
    let position = i % params.length;
    let first = i - position % params.span;
    let end = min(first + params.span, i - position + params.length);
    let own_start = i - (position & (params.run - 1u));
    let key = bitcast<u32>(keys_get(i));
    var place = first + (i - own_start);
    // Four binary searches advance together, so that their loads overlap.
    for (var start = first; start < end; start += 4u * params.run) {
        let starts = start + vec4u(0u, 1u, 2u, 3u) * params.run;
        let sizes = select(min(end - min(starts, vec4u(end)), vec4u(params.run)), vec4u(), starts == vec4u(own_start));
        var counts = vec4u();
        for (var reach = params.run; reach > 0u; reach /= 2u) {
            let probes = counts + reach;
            counts = select(counts, probes, vec4<bool>(
{% for part in "xyzw" %}
                precedes(starts.{{ part }}, sizes.{{ part }}, probes.{{ part }}, key, i),
{% endfor %}
            ));
        }
        place += counts.x + counts.y + counts.z + counts.w;
    }
    sorted_keys_set(place, bitcast<sorted_keys_t>(key));
    sorted_payload_set(place, {{ "payload_get(i)" if "payload" in dtypes else "i32(position)" }});
}
