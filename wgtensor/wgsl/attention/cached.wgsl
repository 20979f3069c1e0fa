// One workgroup for each query head. The cache is read in tiles of one key for each lane: first every lane
// scores its key, then the lanes regroup as slices × columns, and each slice keeps a running softmax over its
// share of the values. The new token comes from `k` and `v`, so no group reads what another writes.
{% macro gather(name, row) %}
{% if vector == 4 %}
cache_t({% for i in range(4) %}{{ name }}_get({{ name }}_at(({{ row }} * COLUMNS + lane) * 4u + {{ i }}u)), {% endfor %})
{%- else %}
{{ name }}_get({{ name }}_at({{ row }} * COLUMNS + lane))
{%- endif %}
{% endmacro %}

const LANES = {{ lanes }}u;
const COLUMNS = {{ columns }}u;
const SLICES = {{ slices }}u;
const RUN = LANES / SLICES;
const LOWEST = -3e38f;

var<workgroup> query: array<cache_t, COLUMNS>;
var<workgroup> new_score_terms: array<f32, COLUMNS>;
var<workgroup> scores: array<f32, LANES>;
var<workgroup> sums: array<cache_t, LANES>;
// For each slice: its largest score, and the sum of its weights.
var<workgroup> statistics: array<vec2f, SLICES>;

fn inner(a: cache_t, b: cache_t) -> f32 {
    return {{ "dot(a, b)" if vector == 4 else "a * b" }};
}

fn capped(score: f32) -> f32 {
    return {{ "params.softcap * float_tanh(score / params.softcap)" if capped else "score" }};
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let head = group_index(id);
    let cached_head = head / params.sharing;
    let keys = cached_head * params.capacity * COLUMNS;
    let values = keys + params.values_start;
    let given = position_get(head / params.heads * params.position_step);
    let fits = u32(given) < params.capacity;
    let count = select(0u, u32(given), fits);
    var first = count - min(count, params.window - 1u);
{% if "first" in dtypes %}
    first = max(first, u32(max(first_get(head / params.heads), 0)));
{% endif %}
    if !fits && lane == 0u {
        report_fault(given, params.capacity);
    }

    var new_value = cache_t();
    if lane < COLUMNS {
        let scaled = {{ gather("q", "head") }} * params.scale;
        let new_key = {{ gather("k", "cached_head") }};
        new_value = {{ gather("v", "cached_head") }};
        query[lane] = scaled;
        new_score_terms[lane] = inner(scaled, new_key);
        if fits && head % params.sharing == 0u {
            cache_set(keys + count * COLUMNS + lane, new_key);
            cache_set(values + count * COLUMNS + lane, new_value);
        }
    }

    // Lanes past the end read the last entry again and give it no weight, so that these loops unroll.
    let slice = lane / RUN;
    let column = min(lane % RUN, COLUMNS - 1u);
    var peak = LOWEST;
    var total = 0.0;
    var sum = cache_t();
    for (var start = first; start < count; start += LANES) {
        workgroupBarrier();
        let key = keys + min(start + lane, count - 1u) * COLUMNS;
        var score = 0.0;
        for (var i = 0u; i < COLUMNS; i++) {
            score += inner(query[i], cache_get(key + i));
        }
        scores[lane] = capped(score);
        workgroupBarrier();

        var highest = peak;
        for (var i = 0u; i < RUN; i++) {
            highest = max(highest, scores[i * SLICES + slice]);
        }
        let decay = exp(peak - highest);
        peak = highest;
        total *= decay;
        sum *= decay;
        for (var i = 0u; i < RUN; i++) {
            let entry = i * SLICES + slice;
            let weight = select(0.0, exp(scores[entry] - peak), start + entry < count);
            total += weight;
            sum += weight * cache_get(values + min(start + entry, count - 1u) * COLUMNS + column);
        }
    }
    sums[lane] = sum;
    if lane % RUN == 0u {
        statistics[slice] = vec2f(peak, total);
    }
    workgroupBarrier();

    if lane < COLUMNS {
        var new_score = 0.0;
        for (var i = 0u; i < COLUMNS; i++) {
            new_score += new_score_terms[i];
        }
        new_score = capped(new_score);
        peak = new_score;
        for (var i = 0u; i < SLICES; i++) {
            peak = max(peak, statistics[i].x);
        }
        total = exp(new_score - peak);
        sum = total * new_value;
        for (var i = 0u; i < SLICES; i++) {
            let weight = exp(statistics[i].x - peak);
            total += weight * statistics[i].y;
            sum += weight * sums[i * RUN + lane];
        }
        out_set(head * COLUMNS + lane, sum / total);
    }
}
