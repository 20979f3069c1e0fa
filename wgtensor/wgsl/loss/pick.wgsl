// Reads the score of each label's class from scores of shape (rows, classes, inner). Ignored labels give 0.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i >= params.count {
        return;
    }
    let label = bitcast<u32>(labels_get(i));
    var score = 0.0;
    if params.ignores == 0u || label != params.ignored {
        if label < params.classes {
            score = scores_get(scores_at((i / params.inner * params.classes + label) * params.inner + i % params.inner));
        } else {
            report_fault(bitcast<i32>(label), params.classes);
        }
    }
    out_set(i, score);
}
