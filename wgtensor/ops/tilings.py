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
    stages: int = 2
    flat: bool = False
    prefetch: int = 0
    emit_rows: int = 1
    scalar: bool = False

    def workgroup_bytes(self) -> int:
        if self.family == "matrices":
            along_k, along_side = (
                (self.rows + self.columns) * (self.depth + 8),
                self.depth * (self.rows + self.columns + 16),
            )
            results = self.rows // self.lane_rows * (self.columns // self.lane_columns) * 16 * (self.lane_columns + 4)
            return max(2 * self.stages * max(along_k, along_side), 4 * results)
        return 0 if self.family == "cpu" else 8 * self.depth * (self.rows + self.columns + 8)

    def tiles(self, m: int, n: int) -> int:
        return ceil_div(m, self.rows) * ceil_div(n, self.columns)


class Choice(NamedTuple):
    tiling: Tiling
    #: The values of k in each split, a multiple of the depth.
    k_chunk: int


# Each tiling's rate on a full H100, in TFLOP/s.
_TILED = {
    Tiling("tiled", 128, 128, 16, 8, 8, flat=True): 48.0,
    Tiling("tiled", 64, 96, 16, 4, 12, flat=True): 46.0,
    Tiling("tiled", 96, 64, 16, 12, 4, flat=True): 45.0,
    Tiling("tiled", 64, 64, 8, 4, 4, flat=True): 38.0,
    Tiling("tiled", 32, 32, 16, 4, 4, flat=True): 22.0,
}
_MATRICES = {
    Tiling("matrices", 128, 192, 64, 64, 48, 1): 300.0,
    Tiling("matrices", 128, 96, 64, 32, 48, 1): 245.0,
    Tiling("matrices", 64, 64, 64, 32, 32, 1): 160.0,
}
# For 8 × 8 fragments, which take four times as many instructions for the same tile.
_SMALL_MATRICES = {Tiling("matrices", 64, 64, 8, 32, 32): 100.0}
_H100_CORES = 132
_H100_BYTES_PER_SECOND = 2.5e12
_DISPATCH_SECONDS = 3e-6
# Mesa stops an invocation after 65,535 loop trips.
_MAX_STEPS = 32768


def _cpu_tilings(m: int, k: int) -> list[Tiling]:
    depth = 4 if k % 4 == 0 else 1
    return [Tiling("cpu", rows, 64, depth, rows, 8) for rows in (16, 4) if rows < 4 * m or rows == 4]


def estimated_seconds(choice: Choice, rate: float, cores: int, batch: int, m: int, n: int, k: int) -> float:
    """A multiprocessor works through its tiles in turn, so the busiest one sets the time."""
    tiling, chunk = choice
    splits = ceil_div(k, chunk)
    rounds = ceil_div(batch * splits * tiling.tiles(m, n), cores)
    seconds = rounds * 2 * tiling.rows * tiling.columns * (chunk + 4 * tiling.depth) * _H100_CORES / (rate * 1e12)
    # A multiprocessor with few lanes to switch between waits on memory.
    lanes = rounds * tiling.rows * tiling.columns // (tiling.lane_rows * tiling.lane_columns)
    lanes *= 32 if tiling.family == "matrices" else 1
    seconds *= 1 + 16 / lanes
    if splits > 1:
        seconds += _DISPATCH_SECONDS + 4 * batch * m * n * (splits + 1) / _H100_BYTES_PER_SECOND
    return seconds


@lru_cache(maxsize=4096)
def candidates(caps: Capabilities, on_matrices: bool, batch: int, m: int, n: int, k: int) -> tuple[Choice, ...]:
    """Ways to run a product, with the one that should be fastest first."""
    if caps.is_cpu and not on_matrices:
        return tuple(Choice(each, min(round_up(k, 4), _MAX_STEPS)) for each in _cpu_tilings(m, k))
    timed = {}
    rates = _TILED
    if on_matrices:
        rates = _MATRICES if caps.matrices and caps.matrices.m == 16 else _SMALL_MATRICES
    for tiling, rate in rates.items():
        if tiling.workgroup_bytes() > caps.workgroup_bytes:
            continue
        fewest = ceil_div(k, _MAX_STEPS * 8)
        for splits in (1, 2, 3, 4, 5, 6, 8, 11, 16, 22, 32, 64, 128, 256):
            choice = Choice(tiling, round_up(ceil_div(k, splits * fewest), tiling.depth))
            if splits == 1 or (choice.k_chunk >= 64 and 4 * batch * m * n * splits <= min(caps.binding_bytes, 1 << 26)):
                timed[choice] = estimated_seconds(choice, rate, caps.cores, batch, m, n, k)
    return tuple(sorted(timed, key=timed.__getitem__))
