// Each element of a signal is the sum of the frames that cover it. Frames have `width` elements, and start `hop` apart.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i >= params.count {
        return;
    }
    let signal = i / params.length;
    let time = i - signal * params.length;
    let first = select(0u, (time - params.width) / params.hop + 1u, time >= params.width);
    var total = out_t();
    for (var frame = first; frame < min(time / params.hop + 1u, params.frames); frame++) {
        total += x_get((signal * params.frames + frame) * params.width + time - frame * params.hop);
    }
    out_set(i, total);
}
