// Moves the operands from storage to workgroup memory, DEPTH values of k at a time. `prefetch` only starts the loads
// and `stash` unpacks what they brought, so the arithmetic between the two hides the wait. The kernel gives `_store`.
//
// The first step takes what does not fill a step: the last slice of k, which may be ragged, and then the first few.
// The loop over the other steps needs no bounds, and every tiling adds in the same order.
fn last_slice(tile: Tile) -> u32 {
    return tile.k_start + (tile.k_end - tile.k_start - 1u) / SLICE * SLICE;
}

fn second_step(tile: Tile) -> u32 {
    return tile.k_start + (last_slice(tile) - tile.k_start) % DEPTH;
}

// For a place in the first step: a k that can be read, and how many values from there on belong to the step.
fn first_step(tile: Tile, offset: u32) -> vec2u {
    let k = select(tile.k_start + offset - SLICE, last_slice(tile) + offset, offset < SLICE);
    let end = select(second_step(tile), tile.k_end, offset < SLICE);
    return vec2u(min(k, tile.k_end - 1u), end - min(k, end));
}

{% if g.a.width == 8 %}
fn first_values(halves: vec4u, count: u32) -> vec4u {
    let low = select(vec4u(), vec4u(0xffffu), vec4u(0, 2, 4, 6) < vec4u(count));
    return halves & select(low, vec4u(0xffffffffu), vec4u(1, 3, 5, 7) < vec4u(count));
}
{% else %}
fn first_values(values: vec4f, count: u32) -> vec4f {
    return select(vec4f(), values, vec4u(0, 1, 2, 3) < vec4u(count));
}
{% endif %}
{% for panel in (g.a, g.b) %}
{% set x, loads = panel.name, panel.loads %}

var<private> {{ x }}_origins: array<u32, {{ loads | length }}>;
var<private> {{ x }}_held: array<{{ x }}_raw_t, {{ loads | length }}>;

// The number of a lane's vector. Where there are fewer vectors than lanes, the two operands use different lanes.
fn {{ x }}_number(lane: u32, turn: u32) -> u32 {
    return {{ "lane" if x == "a" else "(lane + LANES / 2u) % LANES" }} + turn * LANES;
}

fn {{ x }}_moves(lane: u32, turn: u32) -> bool {
    return (turn + 1u) * LANES <= {{ panel.vectors }}u || {{ x }}_number(lane, turn) < {{ panel.vectors }}u;
}

// The first side and the first k of that vector. A lane with none to move loads the last one, and drops it.
fn {{ x }}_corner(lane: u32, turn: u32) -> vec2u {
    let number = select({{ panel.vectors - 1 }}u, {{ x }}_number(lane, turn), {{ x }}_moves(lane, turn));
    let place = vec2u(number % {{ panel.run }}u, number / {{ panel.run }}u);
    return place.{{ "yx" if panel.mode.startswith("k") else "xy" }} * vec2u{{ panel.extent }};
}

fn {{ x }}_vector(turn: u32) -> {{ "vec4u" if panel.width == 8 else "vec4f" }} {
{% if panel.loads_vectors %}
    return {{ x }}_unpack({{ x }}_held[turn]);
{% else %}
    return vec4f({% for part in range(4) %}{{ x }}_unpack({{ x }}_held[4u * turn + {{ part }}u]), {% endfor %});
{% endif %}
}

// How far into a step the lane reads. It stays inside operands that are shorter than a step.
fn {{ x }}_offset(lane: u32, turn: u32) -> u32 {
    return min({{ x }}_corner(lane, turn).y, params.k - 1u);
}

fn {{ x }}_start_load(tile: Tile, lane: u32, number: u32, turn: u32, part: u32) {
    let corner = {{ x }}_corner(lane, turn);
    let origin = {{ x }}_origin(tile.batch, tile.{{ "row" if x == "a" else "column" }} + corner.x + part);
    {{ x }}_held[number] = {{ x }}_fetch({{ x }}_index(origin, first_step(tile, corner.y).x));
{% if is_strided %}
    // With an even stride along k the offset is added once, and each later load costs one addition.
    {{ x }}_origins[number] = {{ x }}_index(origin, {{ x }}_offset(lane, turn));
{% else %}
    {{ x }}_origins[number] = origin;
{% endif %}
}

fn {{ x }}_start(tile: Tile, lane: u32) {
{% for number, turn, part in loads %}
    {{ x }}_start_load(tile, lane, {{ number }}u, {{ turn }}u, {{ part }}u);
{% endfor %}
}

fn {{ x }}_stash_first(tile: Tile, lane: u32) {
{% for turn in range(panel.turns) %}
    if {{ x }}_moves(lane, {{ turn }}u) {
        let corner = {{ x }}_corner(lane, {{ turn }}u);
        {{ x }}_store(0u, corner, first_values({{ x }}_vector({{ turn }}u), first_step(tile, corner.y).y * {{ panel.extent[0] }}u));
    }
{% endfor %}
}

fn {{ x }}_prefetch(k: u32, lane: u32) {
{% for number, turn, _ in loads %}
    {{ x }}_held[{{ number }}] = {{ x }}_fetch({{ x }}_index({{ x }}_origins[{{ number }}], k{% if not is_strided %} + {{ x }}_offset(lane, {{ turn }}u){% endif %}));
{% endfor %}
}

fn {{ x }}_stash(buffer: u32, lane: u32) {
{% for turn in range(panel.turns) %}
    if {{ x }}_moves(lane, {{ turn }}u) { {{ x }}_store(buffer, {{ x }}_corner(lane, {{ turn }}u), {{ x }}_vector({{ turn }}u)); }
{% endfor %}
}
{% endfor %}

fn load_first_step(tile: Tile, lane: u32) {
    a_start(tile, lane);
    b_start(tile, lane);
    a_prepare(lane);
    b_prepare(lane);
    a_stash_first(tile, lane);
    b_stash_first(tile, lane);
}

// Past the end, the last values are loaded again. Behind a branch, NVIDIA's compiler waits for the loads at once.
fn readable_step(k: u32) -> u32 {
    return min(k, (max(params.k, DEPTH) - DEPTH) / SLICE * SLICE);
}

fn prefetch(k: u32, lane: u32) {
    a_prefetch(readable_step(k), lane);
    b_prefetch(readable_step(k), lane);
}

fn stash(buffer: u32, lane: u32) {
    a_stash(buffer, lane);
    b_stash(buffer, lane);
}
