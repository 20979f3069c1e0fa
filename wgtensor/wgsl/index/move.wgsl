// Copies the chosen rows of `table` to the dense tensor `picked`, or back. Row -1 reads as zeros and takes no writes.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let i = group_index(id) * 256u + lane;
    if i >= params.count {
        return;
    }
    let row = rows_get(choice_at(i));
{% if gathers %}
    var value = table_t();
    if row >= 0 {
        value = table_get(row_at(u32(row)) + within_at(i));
    }
    picked_set(i, value);
{% else %}
    let value = picked_get(i);
    if row >= 0 {
        table_set(row_at(u32(row)) + within_at(i), value);
    }
{% endif %}
}
