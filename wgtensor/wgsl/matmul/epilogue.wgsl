// Writes results, four of one row at a time. Any fused elementwise steps run inside `out_set`.
fn emit(tile: Tile, row: u32, column: u32, value: vec4f) {
{% if vector_output %}
    if row < params.m && column < params.n {
        emit_inside(tile, row, column, value);
    }
{% else %}
    for (var i = 0u; i < 4u; i++) {
        if row < params.m && column + i < params.n {
            out_set(output_place(tile.plane, row, column + i), value[i]);
        }
    }
{% endif %}
}
{% if vector_output %}

// With no tests of bounds between them, the fused steps' loads for several results can be in flight at once.
fn emit_inside(tile: Tile, row: u32, column: u32, value: vec4f) {
    out_set(output_place(tile.plane, row, column) / 4u, value);
}
{% if replaces %}

// Loads of what those steps overwrite must be started by hand, before any of the results is stored.
fn old_inside(tile: Tile, row: u32, column: u32) -> out_old_t {
    return out_old(output_place(tile.plane, row, column) / 4u);
}

fn replace_inside(tile: Tile, row: u32, column: u32, value: vec4f, old: out_old_t) {
    out_replace(output_place(tile.plane, row, column) / 4u, value, old);
}
{% endif %}

fn is_inside(tile: Tile) -> bool {
    return tile.row + ROWS <= params.m && tile.column + COLUMNS <= params.n;
}
{% endif %}
