"""How a matrix product is cut into tiles: the candidates, and the model that picks one without a search."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal, NamedTuple

from wgtensor.layout import ceil_div, round_up
from wgtensor.runtime.capabilities import Capabilities


class Tiling(NamedTuple):
    """The shape of a product kernel, which is `wgsl/matmul/<family>.wgsl`."""

    family: Literal["tiled", "cpu", "matrices"]
    #: A workgroup's results, and the values of k in one step.
    rows: int
    columns: int
    depth: int
    #: A lane's share of the results; on subgroup matrices, a subgroup's.
    lane_rows: int
    lane_columns: int

    def workgroup_bytes(self) -> int:
        if self.family == "matrices":
            halves = sum(sides * self.depth + 8 * max(sides, self.depth) for sides in (self.rows, self.columns))
            results = self.rows // self.lane_rows * (self.columns // self.lane_columns) * 16 * (self.lane_columns + 4)
            return max(2 * halves, 4 * results)
        return 0 if self.family == "cpu" else 8 * self.depth * (self.rows + self.columns + 10)

    def tiles(self, m: int, n: int) -> int:
        return ceil_div(m, self.rows) * ceil_div(n, self.columns)


class Choice(NamedTuple):
    tiling: Tiling
    #: The values of k in each split, a multiple of the depth.
    k_chunk: int


class _Speed(NamedTuple):
    """Fitted to sustained timings of twenty shapes on Hopper GPUs. Elsewhere it is only a first guess."""

    teraflops: float
    #: The cost of starting and finishing a tile, in values of k.
    overhead: int
    #: The extra time that a tile takes when it has a multiprocessor to itself.
    alone: float = 0.0
    #: Tiles reach a multiprocessor this many at a time.
    batch: int = 1


_TILED = {
    Tiling("tiled", 192, 128, 16, 12, 8): _Speed(49.5, 20),
    Tiling("tiled", 128, 192, 16, 8, 12): _Speed(49.0, 20),
    Tiling("tiled", 128, 128, 16, 8, 8): _Speed(48.0, 16),
    Tiling("tiled", 128, 128, 8, 8, 8): _Speed(44.5, 16, alone=0.1),
    Tiling("tiled", 96, 64, 16, 12, 4): _Speed(43.0, 16, batch=2),
    Tiling("tiled", 64, 128, 16, 4, 8): _Speed(42.8, 16, alone=0.05),
    Tiling("tiled", 64, 64, 8, 4, 4): _Speed(36.0, 8, alone=0.25),
    Tiling("tiled", 32, 32, 16, 4, 4): _Speed(30.0, 8, alone=1.0),
}
_MATRICES = {
    Tiling("matrices", 128, 256, 48, 64, 64): _Speed(349.0, 300),
    Tiling("matrices", 128, 192, 64, 64, 48): _Speed(350.0, 120),
    Tiling("matrices", 192, 96, 64, 48, 48): _Speed(310.0, 100),
    Tiling("matrices", 128, 96, 64, 32, 48): _Speed(252.0, 70),
    Tiling("matrices", 64, 64, 64, 32, 32): _Speed(199.0, 50, alone=0.75),
}
# For 8 × 8 fragments, which take four times as many instructions for the same tile.
_SMALL_MATRICES = {Tiling("matrices", 64, 64, 16, 32, 32): _Speed(100.0, 32)}
_H100_CORES = 132
_H100_BYTES_PER_SECOND = 2.5e12
_DISPATCH_SECONDS = 4e-6
# Mesa stops an invocation after 65,535 loop trips.
_MAX_STEPS = 32768


def _cpu_tilings(m: int, k: int) -> list[Tiling]:
    depth = 4 if k % 4 == 0 else 1
    return [Tiling("cpu", rows, 64, depth, rows, 8) for rows in (16, 4) if rows < 4 * m or rows == 4]


def _estimated_seconds(choice: Choice, speed: _Speed, cores: int, batch: int, m: int, n: int, k: int) -> float:
    """A multiprocessor works through its tiles in turn, so the busiest one sets the time."""
    tiling, chunk = choice
    splits = ceil_div(k, chunk)
    rounds = round_up(ceil_div(batch * splits * tiling.tiles(m, n), cores), speed.batch) + speed.alone
    seconds = (
        rounds * 2 * tiling.rows * tiling.columns * (chunk + speed.overhead) * _H100_CORES / speed.teraflops / 1e12
    )
    if splits > 1:
        seconds += _DISPATCH_SECONDS + 4 * batch * m * n * (splits + 1) / _H100_BYTES_PER_SECOND
    return seconds


@lru_cache(maxsize=4096)
def candidates(caps: Capabilities, on_matrices: bool, batch: int, m: int, n: int, k: int) -> tuple[Choice, ...]:
    """Ways to run a product, with the one that should be fastest first."""
    if caps.is_cpu and not on_matrices:
        return tuple(Choice(each, min(round_up(k, 4), _MAX_STEPS)) for each in _cpu_tilings(m, k))
    timed = {}
    speeds = _TILED
    if on_matrices:
        speeds = _MATRICES if caps.matrices and caps.matrices.m == 16 else _SMALL_MATRICES
    for tiling, speed in speeds.items():
        if tiling.workgroup_bytes() > caps.workgroup_bytes:
            continue
        fewest = ceil_div(k, _MAX_STEPS * 8)
        for splits in (*range(1, 17), 22, 26, 33, 44, 66, 132, 264):
            choice = Choice(tiling, round_up(ceil_div(k, splits * fewest), tiling.depth))
            if splits == 1 or (choice.k_chunk >= 64 and 4 * batch * m * n * splits <= min(caps.binding_bytes, 1 << 26)):
                timed[choice] = _estimated_seconds(choice, speed, caps.cores, batch, m, n, k)
    return tuple(sorted(timed, key=timed.__getitem__))
