// Runs last in a compute pass, so the count falls behind if the device gives up on one.
@group(0) @binding(0) var<storage, read_write> passes: u32;

@compute @workgroup_size(1)
fn main() {
    passes += 1u;
}
