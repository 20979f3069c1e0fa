// Finds the `kept` smallest keys, in order, in each piece of a row. Of equal keys the earlier comes first.
// At least `kept` keys lie at or before the `kept`-th of the lanes' own smallest, and seldom many more, so only those
// are ranked. An entry is a key and its place in the row, and places past the row's end have the largest key.
{% from "core/unrolled.wgsl" import unrolled %}
const LANES = {{ lanes }}u;
const ITEMS = {{ items }}u;

var<workgroup> lane_smallest: array<vec2u, LANES>;
var<workgroup> bound: vec2u;
var<workgroup> found: atomic<u32>;
var<workgroup> candidates: array<vec2u, {{ most_kept }}u * ITEMS>;

fn precedes(a: vec2u, b: vec2u) -> bool {
    return a.x < b.x || (a.x == b.x && a.y < b.y);
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let start = group_index(id) / params.pieces * params.length;
    let first = group_index(id) % params.pieces * LANES * ITEMS + lane;
    var entries: array<vec2u, ITEMS>;
    var smallest = vec2u(0xffffffffu);
    {% call unrolled(i=items) %}
        let place = first + i * LANES;
        let key = keys_get(start + min(place, params.length - 1u));
        entries[i] = vec2u(select(0xffffffffu, key, place < params.length), place);
        smallest = select(smallest, entries[i], precedes(entries[i], smallest));
    {% endcall %}
    lane_smallest[lane] = smallest;
    if lane == 0u {
        atomicStore(&found, 0u);
    }
    workgroupBarrier();
    var ahead = 0u;
    for (var other = 0u; other < LANES; other++) {
        ahead += u32(precedes(lane_smallest[other], smallest));
    }
    if ahead == params.kept - 1u {
        bound = smallest;
    }
    workgroupBarrier();
    {% call unrolled(i=items) %}
        if !precedes(bound, entries[i]) {
            candidates[atomicAdd(&found, 1u)] = entries[i];
        }
    {% endcall %}
    workgroupBarrier();
    let count = atomicLoad(&found);
    for (var mine = lane; mine < count; mine += LANES) {
        let entry = candidates[mine];
        var rank = 0u;
        for (var other = 0u; other < count; other++) {
            rank += u32(precedes(candidates[other], entry));
        }
        if rank < params.kept {
            let place = min(entry.y, params.length - 1u);
            sorted_keys_set(group_index(id) * params.kept + rank, entry.x);
            sorted_payload_set(group_index(id) * params.kept + rank, {{ "payload_get(start + place)" if "payload" in dtypes else "i32(place)" }});
        }
    }
}
