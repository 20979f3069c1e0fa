// Adds rows of `values` to the rows of `table` that their sorted keys name. The keys are cut into chunks, and
// the lane at the start of each run of equal keys sums that run as far as its chunk goes. A chunk's first and
// last runs may go on in its neighbours, so their sums are carried to the next, shorter, level instead.
const CHUNK = {{ chunk }}u;

// The key -1, whose values count as zero, may be mixed in with the highest key that was sorted on.
fn key_of(place: u32) -> u32 {
    return min(bitcast<u32>(keys_get(place)), params.highest_key);
}

fn term(place: u32, end: u32, key: u32, column: u32) -> values_t {
    if place < end && bitcast<u32>(keys_get(place)) == key {
        return values_get({{ "u32(order_get(place))" if is_indirect else "place" }} * params.width + column);
    }
    return values_t();
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    let start = i / params.width;
    let column = i - start * params.width;
    if start >= params.count {
        return;
    }
    let key = key_of(start);
    let is_first = start % CHUNK == 0u;
    if !is_first && key_of(start - 1u) == key {
        return;
    }
    let end = min(start - start % CHUNK + CHUNK, params.count);
    var total = values_t();
    // Four loads are in flight at once.
    for (var place = start; place < end && key_of(place) == key; place += 4u) {
        let a = term(place, end, key, column);
        let b = term(place + 1u, end, key, column);
        let c = term(place + 2u, end, key, column);
        let d = term(place + 3u, end, key, column);
        total += (a + b) + (c + d);
    }
{% if carries %}
    let is_last = key_of(end - 1u) == key;
    let slot = start / CHUNK * 2u;
    if is_first {
        carry(slot, key, column, total);
    }
    if is_last {
        carry(slot + 1u, key, column, select(total, values_t(), is_first));
    }
    if is_first || is_last {
        return;
    }
{% endif %}
    if key < params.row_count {
        let place = row_at(key) + within_at(column);
        table_set(place, table_get(place) + total);
    }
}
{% if carries %}

fn carry(slot: u32, key: u32, column: u32, total: values_t) {
    carried_set(slot * params.width + column, total);
    if column == 0u {
        carried_keys_set(slot, bitcast<i32>(key));
    }
}
{% endif %}
