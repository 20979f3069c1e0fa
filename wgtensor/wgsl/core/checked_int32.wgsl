// uint32 to int32, for mixed arithmetic that NumPy would do in 64 bits.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i < params.count {
        let value = x_get(i);
        if value > 0x7fffffffu {
            report_fault(0, value);
        }
        out_set(i, bitcast<i32>(value));
    }
}
