// Joins what the splits of a cache found. Each has a line of its weighted sums, their mass, and its peak.
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let item = group_index(id) * 64u + lane;
    if item >= params.count {
        return;
    }
    var peak = -0x1.fffffep127f;
    var total = vec2f(0.0);
    for (var split = 0u; split < params.splits; split++) {
        let line = (item / params.size * params.splits + split) * (params.size + 2u);
        let own = parts_get(line + params.size + 1u);
        let higher = max(peak, own);
        let found = vec2f(parts_get(line + item % params.size), parts_get(line + params.size));
        total = total * exp(peak - higher) + found * exp(own - higher);
        peak = higher;
    }
    out_set(item, total.x / total.y);
}
