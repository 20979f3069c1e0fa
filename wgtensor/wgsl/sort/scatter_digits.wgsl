// One stable pass of a radix sort. A workgroup orders its tile by one 8-bit digit in workgroup memory, and then
// writes each digit's keys side by side. The lanes form 16 teams of 16, each with a consecutive part of the tile.
const TILE = {{ 256 * items }}u;

// In turn: a counter for each team and digit; room for a scan; the ordered tile, then an offset for each digit.
var<workgroup> cells: array<atomic<u32>, 4096>;

fn load(cell: u32) -> u32 {
    return atomicLoad(&cells[cell]);
}

fn store(cell: u32, value: u32) {
    atomicStore(&cells[cell], value);
}

fn digit_of(key: u32) -> u32 {
    return (key >> params.shift) & 255u;
}

// How many keys of the team, in this round and earlier ones, share this digit and go first. A counter's high half
// counts keys, and its low half marks the members who hold the digit in this round.
fn rank_in_team(counter: u32, member: u32) -> u32 {
    atomicAdd(&cells[counter], 0x10000u | (1u << member));
    workgroupBarrier();
    let seen = load(counter);
    workgroupBarrier();
    atomicSub(&cells[counter], 1u << member);
    return (seen >> 16u) - countOneBits((seen & 0xffffu) >> member);
}

fn sum_of_earlier_lanes(value: u32, lane: u32) -> u32 {
    var total = value;
    var side = 0u;
    for (var reach = 1u; reach < 256u; reach *= 2u) {
        store(side + lane, total);
        workgroupBarrier();
        if lane >= reach {
            total += load(side + lane - reach);
        }
        side ^= 256u;
    }
    return total - value;
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let row = group_index(id) / params.tiles;
    let tile = group_index(id) % params.tiles;
    let first = row * params.length + tile * TILE;
    let size = min(params.length - tile * TILE, TILE);
    let counters = lane / 16u * 256u;
    let member = lane % 16u;
    let mine = lane / 16u * {{ 16 * items }}u + member;

    // Keys past the end have the highest digit, so they stay at the end.
{% for item in range(items) %}
    let source{{ item }} = first + min(mine + {{ 16 * item }}u, size - 1u);
    let key{{ item }} = select(0xffffffffu, bitcast<u32>(keys_get(source{{ item }})), mine + {{ 16 * item }}u < size);
{% endfor %}
    var destination = row * params.length;
    if lane > 0u || tile > 0u {
        destination += ends_get((row * 256u + lane) * params.tiles + tile - 1u);
    }
    for (var team = 0u; team < 16u; team++) {
        store(team * 256u + lane, 0u);
    }
    workgroupBarrier();
{% for item in range(items) %}
    var slot{{ item }} = rank_in_team(counters + digit_of(key{{ item }}), member);
{% endfor %}
    workgroupBarrier();

    // Each lane looks after one digit, and turns that digit's counters into the teams' first slots.
    let before0 = 0u;
{% for team in range(16) %}
    let before{{ team + 1 }} = before{{ team }} + (load({{ 256 * team }}u + lane) >> 16u);
{% endfor %}
    let digit_start = sum_of_earlier_lanes(before16, lane);
    workgroupBarrier();
{% for team in range(16) %}
    store({{ 256 * team }}u + lane, digit_start + before{{ team }});
{% endfor %}
    workgroupBarrier();
{% for item in range(items) %}
    slot{{ item }} += load(counters + digit_of(key{{ item }}));
{% endfor %}
    workgroupBarrier();

{% for item in range(items) %}
    store(slot{{ item }}, key{{ item }});
{% if "payload" in dtypes %}
    let cargo{{ item }} = bitcast<u32>(payload_get(source{{ item }}));
{% else %}
    let cargo{{ item }} = source{{ item }} - row * params.length;
{% endif %}
{% endfor %}
    store(TILE + lane, destination - digit_start);
    workgroupBarrier();
{% for item in range(items) %}
    let ordered{{ item }} = load(lane + {{ 256 * item }}u);
    let place{{ item }} = load(TILE + digit_of(ordered{{ item }})) + lane + {{ 256 * item }}u;
    if lane + {{ 256 * item }}u < size {
        sorted_keys_set(place{{ item }}, bitcast<sorted_keys_t>(ordered{{ item }}));
    }
{% endfor %}
    workgroupBarrier();
{% for item in range(items) %}
    store(slot{{ item }}, cargo{{ item }});
{% endfor %}
    workgroupBarrier();
{% for item in range(items) %}
    if lane + {{ 256 * item }}u < size {
        sorted_payload_set(place{{ item }}, bitcast<sorted_payload_t>(load(lane + {{ 256 * item }}u)));
    }
{% endfor %}
}
