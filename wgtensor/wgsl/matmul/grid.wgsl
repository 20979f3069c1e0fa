// Which ROWS x COLUMNS results a workgroup computes, and from which values of k.
struct Tile {
    plane: u32,
    batch: u32,
    row: u32,
    column: u32,
    k_start: u32,
    k_end: u32,
}

// Tiles run down bands of 16 rows, so that those in flight together share their operands in the cache.
fn find_tile(group: u32) -> Tile {
    let down = (params.m + ROWS - 1u) / ROWS;
    let across = (params.n + COLUMNS - 1u) / COLUMNS;
    let plane = group / (down * across);
    let within = group % (down * across);
    let band = within / (16u * across) * 16u;
    let height = min(16u, down - band);
    let place = within - band * across;
    let k_start = plane / params.batch * params.k_chunk;
    return Tile(
        plane,
        plane % params.batch,
        (band + place % height) * ROWS,
        place / height * COLUMNS,
        k_start,
        min(k_start + params.k_chunk, params.k),
    );
}
