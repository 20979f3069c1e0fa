// Replaces each number by what the GPU's own conversion to float16 makes of it.
struct Params {
    zero: u32,
}
var<private> params: Params;
@group(0) @binding(0) var<storage, read_write> numbers: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    params.zero = id.y;
    numbers[id.x] = converted_half(numbers[id.x]);
}
