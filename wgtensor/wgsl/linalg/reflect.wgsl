// Applies the reflections that householder.wgsl stored, in their order or in reverse. Each lane has a column.
{% include "linalg/column.wgsl" %}

fn normal(i: u32) -> vec4f {
    return normals_get(i);
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let panel = group_index(id) / params.chunks;
    let column = params.first_column + group_index(id) % params.chunks * 64u + lane;
    if column >= params.columns {
        return;
    }
    load_column(panel / params.pairs, panel % params.pairs, column);
    for (var step = 0u; step < params.width; step++) {
        let j = select(step, params.width - 1u - step, params.is_reversed != 0u);
        reflect_column((panel * params.width + j) * QUADS);
    }
    store_column(panel / params.pairs, panel % params.pairs, column);
}
