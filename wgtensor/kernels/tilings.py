"""How a matrix product is cut into tiles: the model that picks one of a profile's candidates without a search."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from wgtensor.layout import ceil_div, round_up
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.profiles import Speed, Tiling

_DISPATCH_SECONDS = 4e-6
# Mesa stops an invocation after 65,535 loop trips.
_MAX_STEPS = 32768


class Choice(NamedTuple):
    tiling: Tiling
    #: The values of k in each split, a multiple of the depth.
    k_chunk: int


def _workgroup_bytes(t: Tiling) -> int:
    if t.family == "matrices":
        halves = sum(sides * t.depth + 8 * max(sides, t.depth) for sides in (t.rows, t.columns))
        results = t.rows // t.lane_rows * (t.columns // t.lane_columns) * 16 * (t.lane_columns + 4)
        return max(2 * halves, 4 * results)
    return 8 * t.depth * (t.rows + t.columns + 10)


def speeds(caps: Capabilities, on_matrices: bool, is_convolution: bool = False) -> dict[Tiling, Speed]:
    """The profile's tilings that fit this device, with what was measured of them."""
    listed = caps.profile.convolutions if is_convolution else caps.profile.products
    return {
        tiling: speed._replace(gigaflops=rate / caps.cores / 1e9) if rate else speed
        for tiling, speed in listed.items()
        if (tiling.family == "matrices") == on_matrices
        and _workgroup_bytes(tiling) <= caps.workgroup_bytes
        and (rate := caps.measured.get(tiling)) != 0
    }


def _cpu_tilings(m: int, k: int) -> list[Tiling]:
    depth = 4 if k % 4 == 0 else 1
    return [Tiling("cpu", rows, 64, depth, rows, 8) for rows in (16, 4) if rows < 4 * m or rows == 4]


def _estimated_seconds(caps: Capabilities, choice: Choice, speed: Speed, batch: int, m: int, n: int, k: int) -> float:
    """A core works through its tiles in turn, so the busiest one sets the time."""
    tiling, chunk = choice
    splits = ceil_div(k, chunk)
    rounds = round_up(ceil_div(batch * splits * tiling.tiles(m, n), caps.cores), speed.batch) + speed.alone
    seconds = rounds * 2 * tiling.rows * tiling.columns * (chunk + speed.overhead) / speed.gigaflops / 1e9
    if splits > 1:
        seconds += _DISPATCH_SECONDS + 4 * batch * m * n * (splits + 1) / (
            caps.cores * caps.profile.core_bytes_per_second
        )
    return seconds


@lru_cache(maxsize=4096)
def candidates(
    caps: Capabilities, on_matrices: bool, batch: int, m: int, n: int, k: int, is_convolution: bool = False
) -> tuple[Choice, ...]:
    """Ways to run a product, with the one that should be fastest first."""
    if caps.is_cpu and not on_matrices:
        return tuple(Choice(each, min(round_up(k, 4), _MAX_STEPS)) for each in _cpu_tilings(m, k))
    timed = {}
    for tiling, speed in speeds(caps, on_matrices, is_convolution).items():
        fewest = ceil_div(k, _MAX_STEPS * 8)
        for splits in (*range(1, 17), 22, 26, 33, 44, 66, 132, 264):
            choice = Choice(tiling, round_up(ceil_div(k, splits * fewest), tiling.depth))
            if splits == 1 or (choice.k_chunk >= 64 and 4 * batch * m * n * splits <= min(caps.binding_bytes, 1 << 26)):
                timed[choice] = _estimated_seconds(caps, choice, speed, batch, m, n, k)
    return tuple(sorted(timed, key=timed.__getitem__))
