// Attention of one new token over a cache. A workgroup has one query head and one split of the keys. Its lanes
// form SLICES × RUN: a slice takes every SLICES-th key of a tile and keeps a running softmax over those, and each
// of its lanes has one vector of a row, so that loads lie side by side.
// The new token comes from `k` and `v`, so no group uses what another writes.
{% from "core/unrolled.wgsl" import unrolled %}
{% for name, value in t._asdict().items() %}
const {{ name | upper }} = {{ value }}u;
{% endfor %}
const LOWEST = -0x1.fffffep127f;

// The terms of each key's score; later, each slice's sums.
var<workgroup> terms: array<f32, TILE * PITCH>;
var<workgroup> scores: array<f32, TILE>;
// For each slice: its largest score, and the sum of its weights.
var<workgroup> statistics: array<vec2f, SLICES>;
{% for name in "qkv" %}

fn {{ name }}_element(batch: u32, head: u32, i: u32) -> f32 {
    let start = params.{{ name }}_start + batch * params.{{ name }}_batch + head * params.{{ name }}_head;
    let value = {{ name }}_get(start + i * params.{{ name }}_step);
{% if name != "v" and "cosines" in dtypes %}
    if i < 2u * params.pairs {
        let is_first = i < params.pairs;
        let pair = select(i - params.pairs, i, is_first);
        let partner = {{ name }}_get(start + select(pair, pair + params.pairs, is_first) * params.{{ name }}_step);
        let cosine = cosines_get(params.cosines_start + batch * params.cosines_batch + pair * params.cosines_step);
        let sine = sines_get(params.sines_start + batch * params.sines_batch + pair * params.sines_step);
        return value * cosine + select(partner, -partner, is_first) * sine;
    }
{% endif %}
    return value;
}

fn {{ name }}_vector(batch: u32, head: u32, column: u32) -> cache_t {
    return cache_t({% for i in range(t.width) %}{{ name }}_element(batch, head, column * WIDTH + {{ i }}u), {% endfor %});
}
{% endfor %}

fn score(entry: u32) -> f32 {
    var product = 0.0;
    for (var column = 0u; column < COLUMNS; column++) {
        product += terms[entry * PITCH + column];
    }
    return {{ "params.softcap * float_tanh(product / params.softcap)" if is_capped else "product" }};
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let split = group_index(id) % params.splits;
    let plane = group_index(id) / params.splits;
    let batch = plane / params.heads;
    let head = plane % params.heads;
    let slice = lane / RUN;
    // Spare lanes repeat the last column.
    let column = min(lane % RUN, COLUMNS - 1u);
    let keys = plane / params.sharing * params.capacity * COLUMNS + column;
    let values = keys + params.values_start;

    let given = position_get(batch * params.position_step);
    let fits = u32(given) < params.capacity;
    let position = select(0u, u32(given), fits);
    if !fits && lane == 0u {
        report_fault(given, params.capacity);
    }
    var first = position - min(position, params.window - 1u);
{% if "first" in dtypes %}
    first = clamp(u32(max(first_get(batch), 0)), first, position);
{% endif %}

    let query = q_vector(batch, head, column) * params.scale;
    let new_key = k_vector(batch, head / params.sharing, column);
    let new_value = v_vector(batch, head / params.sharing, column);
    if fits && lane < COLUMNS && split == 0u && head % params.sharing == 0u {
        cache_set(keys + position * COLUMNS, new_key);
        cache_set(values + position * COLUMNS, new_value);
    }

    var peak = LOWEST;
    var mass = 0.0;
    var sum = cache_t(0.0);
    var held: array<cache_t, DEPTH>;
    // Entries past the end repeat the new token and get no weight, so that nothing branches.
    let last_stored = max(position, 1u) - 1u;
    for (var start = first + split * TILE; start <= position; start += params.splits * TILE) {
        {% call unrolled(i=t.depth) %}
            let entry = i * SLICES + slice;
            let place = min(start + entry, last_stored) * COLUMNS;
            let key = select(new_key, cache_get(keys + place), start + entry < position);
            held[i] = select(new_value, cache_get(values + place), start + entry < position);
            terms[entry * PITCH + lane % RUN] = {{ "dot(query, key)" if t.width > 1 else "query * key" }};
        {% endcall %}
        workgroupBarrier();
        for (var entry = lane; entry < TILE; entry += LANES) {
            scores[entry] = select(minus_infinity(), score(entry), start + entry <= position);
        }
        workgroupBarrier();
        var highest = peak;
        {% call unrolled(i=t.depth) %}
            highest = max(highest, scores[i * SLICES + slice]);
        {% endcall %}
        mass *= exp(peak - highest);
        sum *= exp(peak - highest);
        peak = highest;
        {% call unrolled(i=t.depth) %}
            let weight = exp(scores[i * SLICES + slice] - peak);
            mass += weight;
            sum += weight * held[i];
        {% endcall %}
    }

    {% call unrolled(i=t.width) %}
        terms[lane * WIDTH + i] = sum{{ "[i]" if t.width > 1 }};
    {% endcall %}
    if lane % RUN == 0u {
        statistics[slice] = vec2f(peak, mass);
    }
    workgroupBarrier();
    const SIZE = COLUMNS * WIDTH;
    for (var element = lane; element < SIZE; element += LANES) {
        for (var other = 0u; other < SLICES; other++) {
            peak = max(peak, statistics[other].x);
        }
        var total = vec2f(0.0);
        for (var other = 0u; other < SLICES; other++) {
            total += exp(statistics[other].x - peak) * vec2f(terms[other * RUN * WIDTH + element], statistics[other].y);
        }
{% if is_split %}
        let line = group_index(id) * (SIZE + 2u);
        out_set(line + element, total.x);
        if element == 0u {
            out_set(line + SIZE, total.y);
            out_set(line + SIZE + 1u, peak);
        }
{% else %}
        out_set(plane * SIZE + element, total.x / total.y);
{% endif %}
    }
}
