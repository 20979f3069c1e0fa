// Factors a panel of up to 32 columns. Each lane holds a row. The first 32 lanes of every workgroup hold the
// diagonal block, so that no workgroup waits for another.
{% from "core/unrolled.wgsl" import unrolled %}
{% from "linalg/places.wgsl" import places %}
{{ places("work", "lower") }}
// The diagonal block's current column, twice over so that one barrier a step is enough.
var<workgroup> columns: array<f32, 128>;

@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let matrix = group_index(id) / params.chunks;
    let chunk = group_index(id) % params.chunks;
    let row = params.first + lane + select(0u, chunk * {{ lanes - 32 }}u, lane >= 32u);
    let is_owner = row < params.size && (lane >= 32u || chunk == 0u);

    // The row moves left by one place each step, so that every index is a constant.
    var values: array<f32, 32>;
{% call unrolled(c=32) %}
        values[c] = work_get(work_place(matrix, min(row, params.size - 1u), params.first + min(c, params.width - 1u)));
{% endcall %}
    for (var j = 0u; j < params.width; j++) {
        let half = (j & 1u) * 64u;
        if lane < 32u {
            columns[half + lane] = values[0];
        }
        workgroupBarrier();
        let pivot = columns[half + j];
        let is_bad = sign_bit(pivot) || !is_normal(pivot);
        if is_bad && lane == 0u {
            report_fault(i32(params.first + j + 1u), matrix);
        }
        if is_owner {
            let root = nan_if(float_sqrt(pivot), is_bad);
            lower_set(lower_place(matrix, row, params.first + j), select(float_divide(values[0], root), root, lane == j));
        }
        let factor = float_divide(values[0], pivot);
{% call unrolled(c=31) %}
            values[c] = values[c + 1u] - factor * columns[half + j + c + 1u];
{% endcall %}
    }
}
