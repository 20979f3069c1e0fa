// Adds to each query's statistics the dot product of its output y and that output's gradient g.
// Eight lanes share a query, so that their loads lie side by side.
var<workgroup> partial: array<f32, 256>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let row = group_index(id) * 32u + lane / 8u;
    var sum = 0.0;
    if row < params.rows {
        let query = row % params.queries;
        let head = row / params.queries % params.heads;
        let batch = row / params.queries / params.heads;
        let y_start = params.y_start + batch * params.y_batch + head * params.y_head + query * params.y_step;
        let g_start = params.g_start + batch * params.g_batch + head * params.g_head + query * params.g_step;
        for (var d = lane % 8u; d < params.vectors; d += 8u) {
            sum += dot(y_get(y_start + d), g_get(g_start + d));
        }
    }
    partial[lane] = sum;
    workgroupBarrier();
    if row < params.rows && lane % 8u == 0u {
        for (var other = 1u; other < 8u; other++) {
            sum += partial[lane + other];
        }
        out_set(row, vec4f(statistics_get(row).xy, sum, 0.0));
    }
}
