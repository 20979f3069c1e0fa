// Gaussian elimination with partial pivoting on a panel of up to 32 columns. Each lane holds a row.
// Rows never move: `order` lists them, and a row's position is its place in that list.
// A panel with more rows than lanes holds a tournament. Each workgroup nominates its pivot rows for the next
// round, one workgroup decides, and then all the other rows follow its choice.
{% from "core/unrolled.wgsl" import unrolled %}
{% from "linalg/places.wgsl" import places %}
{{ places("work") }}
{% if role != "nominate" %}
{{ places("lower") }}
{% endif %}
var<workgroup> pivot_row: array<f32, 32>;
// For each column, the largest magnitude, with its lane in the low byte.
var<workgroup> best: array<atomic<u32>, 32>;
// The rows at the panel's first positions, and the position that each was exchanged with.
var<workgroup> leading: array<u32, 32>;
var<workgroup> exchanged: array<vec2u, 32>;

@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let matrix = group_index(id) / params.chunks;
    let chunk = group_index(id) % params.chunks;
    let list = matrix * params.size;
{% if role == "follow" %}
    let entry = lane + select(0u, chunk * {{ lanes - 32 }}u, lane >= 32u);
{% else %}
    let entry = lane + chunk * {{ lanes }}u;
{% endif %}
    var is_waiting = entry < params.count;
{% if has_nominees %}
    var position = nominees_get(matrix * params.count + min(entry, params.count - 1u));
{% else %}
    var position = params.first + min(entry, params.count - 1u);
{% endif %}
    let row = order_get(list + position);
    if lane < params.width {
        atomicStore(&best[lane], 0u);
        leading[lane] = order_get(list + params.first + lane);
    }

    // The row moves left by one place each step, so that every index is a constant.
    var values: array<f32, 32>;
{% call unrolled(c=32) %}
        values[c] = work_get(work_place(matrix, row, params.first + min(c, params.width - 1u)));
{% endcall %}
    storageBarrier();
    workgroupBarrier();

    for (var j = 0u; j < params.width; j++) {
        let column = params.first + j;
{% if role == "follow" %}
        workgroupBarrier();
        let is_pivot = lane == j;
{% else %}
        let key = (((magnitude_bits(values[0]) >> 8u) + 1u) << 8u) | (255u - lane);
        atomicMax(&best[j], select(0u, key, is_waiting));
        workgroupBarrier();
        let is_pivot = atomicLoad(&best[j]) == key;
{% endif %}
        if is_pivot {
            is_waiting = false;
{% call unrolled(c=32) %}
                pivot_row[c] = values[c];
{% endcall %}
{% if role == "nominate" %}
            winners_set(matrix * params.winners + chunk * 32u + j, position);
{% elif role == "decide" %}
            exchanged[j] = vec2u(position, leading[j]);
            if position - params.first < params.width {
                leading[position - params.first] = leading[j];
            }
            leading[j] = row;
            lower_set(lower_place(matrix, row, column), 1.0);
            pivots_set(list + column, negated_if(values[0], position != column));
{% endif %}
        }
        workgroupBarrier();

        // A column of zeros needs no elimination.
        let factor = select(float_divide(values[0], pivot_row[0]), 0.0, exponent_field(pivot_row[0]) == 0u);
{% if role == "decide" %}
        if position == column {
            position = exchanged[j].x;
        }
        if j + lane < params.width {
            upper_set((list + column) * params.size + column + lane, pivot_row[lane]);
        }
{% endif %}
{% if role != "nominate" %}
        if is_waiting{{ " && lane >= 32u" if role == "follow" }} {
            lower_set(lower_place(matrix, row, column), factor);
        }
{% endif %}
        // Fused with the subtraction, a product would keep the factor's rounding, and a multiple of a row not cancel.
{% call unrolled(c=31) %}
            values[c] = values[c + 1u] - opaque(factor * pivot_row[c + 1u]);
{% endcall %}
    }
{% if role == "decide" %}

    if lane == 0u {
        for (var j = 0u; j < params.width; j++) {
            order_set(list + exchanged[j].x, exchanged[j].y);
            order_set(list + params.first + j, leading[j]);
        }
    }
{% endif %}
}
