// Sums along rows, one workgroup to a tile of 4,096. It writes either each tile's total, or every running sum,
// continued from `carries`: the scanned totals. A lane holds four elements in each quarter of the tile, so that
// loads coalesce, and the four quarters are scanned across lanes together, as one vector.
alias Four = vec4<{{ scalar }}>;

var<workgroup> sums: array<Four, 512>;

fn load_four(start: u32, at: u32) -> Four {
    var four = Four();
{% if is_vector %}
    if at < params.count {
        four = select(four, x_get((start + at) / 4u), at + vec4u(0u, 1u, 2u, 3u) < vec4u(params.count));
    }
{% else %}
{% for part in "xyzw" %}
    if at + {{ loop.index0 }}u < params.count {
        four.{{ part }} = x_get(start + at + {{ loop.index0 }}u);
    }
{% endfor %}
{% endif %}
    return four;
}
{% if "out" in dtypes %}

fn store_four(start: u32, at: u32, four: Four) {
{% if is_vector %}
    if at < params.count {
        out_set((start + at) / 4u, four);
    }
{% else %}
{% for part in "xyzw" %}
    if at + {{ loop.index0 }}u < params.count {
        out_set(start + at + {{ loop.index0 }}u, four.{{ part }});
    }
{% endfor %}
{% endif %}
}
{% endif %}

fn running(four: Four) -> Four {
    return Four(four.x, four.x + four.y, four.x + four.y + four.z, four.x + four.y + four.z + four.w);
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let group = group_index(id);
    let start = group / params.chunks * params.count;
    let at = group % params.chunks * 4096u + 4u * lane;
{% for quarter in range(4) %}
    let own{{ quarter }} = running(load_four(start, at + {{ 1024 * quarter }}u));
{% endfor %}

    // The two halves of `sums` take turns, and the last step leaves its results in the first.
    var total = Four(own0.w, own1.w, own2.w, own3.w);
    var side = 0u;
    sums[lane] = total;
    for (var reach = 1u; reach < 256u; reach *= 2u) {
        workgroupBarrier();
        if lane >= reach {
            total += sums[side + lane - reach];
        }
        side ^= 256u;
        sums[side + lane] = total;
    }
    workgroupBarrier();
    let quarters = running(sums[255]);

{% if "totals" in dtypes %}
    if lane == 0u {
        totals_set(group, quarters.w);
    }
{% else %}
    var before = Four({{ scalar }}(), quarters.xyz);
    if lane > 0u {
        before += sums[lane - 1u];
    }
{% if "carries" in dtypes %}
    if group % params.chunks > 0u {
        before += carries_get(group - 1u);
    }
{% endif %}
{% for quarter in range(4) %}
    store_four(start, at + {{ 1024 * quarter }}u, before[{{ quarter }}] + own{{ quarter }});
{% endfor %}
{% endif %}
}
