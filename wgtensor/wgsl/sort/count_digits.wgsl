// Counts each 8-bit digit in each tile of a row. `counts` is (rows, 256, tiles), so its running sum along a row
// says where each tile's keys of each digit go.
const TILE = {{ 256 * items }}u;

var<workgroup> tally: array<atomic<u32>, 256>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let row = group_index(id) / params.tiles;
    let tile = group_index(id) % params.tiles;
    let first = row * params.length + tile * TILE;
    let size = min(params.length - tile * TILE, TILE);
    atomicStore(&tally[lane], 0u);
{% for item in range(items) %}
    let key{{ item }} = bitcast<u32>(keys_get(first + min(lane + {{ 256 * item }}u, size - 1u)));
{% endfor %}
    workgroupBarrier();
{% for item in range(items) %}
    if lane + {{ 256 * item }}u < size {
        atomicAdd(&tally[(key{{ item }} >> params.shift) & 255u], 1u);
    }
{% endfor %}
    workgroupBarrier();
    counts_set((row * 256u + lane) * params.tiles + tile, atomicLoad(&tally[lane]));
}
