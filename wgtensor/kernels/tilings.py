"""How a matrix product is cut into tiles: the model that picks one of a profile's candidates without a search."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from wgtensor.dtypes import DType, float16
from wgtensor.kernels import geometry
from wgtensor.layout import ceil_div, round_up
from wgtensor.runtime.capabilities import Capabilities, Family
from wgtensor.runtime.profiles import Speed, Tiling

_DISPATCH_SECONDS = 4e-6
# Mesa stops an invocation after 65,535 loop trips.
_MAX_STEPS = 32768
_SPLITS = (*range(1, 17), 22, 26, 33, 44, 66, 132, 264)
# Unpacking a quantised column costs fragments as much as multiplying it by this many more rows.
_UNPACKING_ROWS = 64
_MAX_PARTS_BYTES = 1 << 26


class Sizes(NamedTuple):
    batch: int
    m: int
    n: int
    k: int


class Choice(NamedTuple):
    tiling: Tiling
    #: The values of k in each split. Only this decides the order of the sums, so all tilings give the same bits.
    k_chunk: int


def takes_fragments(caps: Capabilities, dtype: DType, family: Family) -> bool:
    """Whether the device's subgroup matrices multiply this float type without rounding it."""
    units = caps.matrices
    if units is None or (units.operand == "f16" and dtype is not float16):
        return False
    return bool(_fitting(caps, True, family == "convolution_fragments")) and caps.allows(family)


def _fits(caps: Capabilities, tiling: Tiling) -> bool:
    units = caps.matrices
    if tiling.family == "matrices" and (units is None or not geometry.divides(units, tiling)):
        return False
    tiles = [geometry.tile(tiling, units, a, b) for a in ("k", "side") for b in ("k", "side")]
    return all(each.workgroup_bytes <= caps.workgroup_bytes and each.lanes <= caps.max_lanes for each in tiles)


@lru_cache(maxsize=64)
def _fitting(caps: Capabilities, on_matrices: bool, is_convolution: bool) -> dict[Tiling, Speed]:
    listed = caps.profile.convolutions if is_convolution else caps.profile.products
    return {t: speed for t, speed in listed.items() if (t.family == "matrices") == on_matrices and _fits(caps, t)}


def speeds(
    caps: Capabilities, on_matrices: bool, is_convolution: bool = False, unpacks: bool = False
) -> dict[Tiling, Speed]:
    """The profile's tilings that fit this device, with their measured speeds. `unpacks` is for a quantised operand."""
    found = {
        tiling: speed._replace(gigaflops=rate / caps.cores / 1e9) if rate else speed
        for tiling, speed in _fitting(caps, on_matrices, is_convolution).items()
        if (rate := caps.measured.get(tiling)) != 0
    }
    return dict(_while_unpacking(caps, *each) for each in found.items()) if unpacks and on_matrices else found


def _while_unpacking(caps: Capabilities, tiling: Tiling, speed: Speed) -> tuple[Tiling, Speed]:
    """A wide tile is stood on end, so that each element that it unpacks serves more rows."""
    family, rows, columns, depth, lane_rows, lane_columns = tiling
    if columns > rows and _fits(caps, tall := Tiling(family, columns, rows, depth, lane_columns, lane_rows)):
        tiling = tall
    return tiling, speed._replace(gigaflops=speed.gigaflops * tiling.rows / (tiling.rows + _UNPACKING_ROWS))


def _cpu_tilings(caps: Capabilities, m: int, k: int) -> list[Tiling]:
    depth = 4 if k % 4 == 0 else 1
    if caps.shares_loads and m > 16:
        # Twice the rows run a third faster, but take Mesa 22 four times as long to compile.
        return [Tiling("cpu", 32, 32, depth, 32, 4)]
    return [Tiling("cpu", rows, 64, depth, rows, 8) for rows in (16, 4) if rows < 4 * m or rows == 4]


def estimated_seconds(caps: Capabilities, choice: Choice, speed: Speed, sizes: Sizes) -> float:
    """A core works through its tiles in turn, so the busiest one sets the time."""
    (tiling, chunk), (batch, m, n, k) = choice, sizes
    splits = ceil_div(k, chunk)
    rounds = round_up(ceil_div(batch * splits * tiling.tiles(m, n), caps.cores), speed.batch) + speed.alone
    work = 2 * tiling.rows * tiling.columns * (round_up(chunk, tiling.depth) + speed.overhead)
    seconds = rounds * work / speed.gigaflops / 1e9
    if splits > 1:
        traffic = 4 * batch * m * n * (splits + 1)
        seconds += _DISPATCH_SECONDS + traffic / (caps.cores * caps.profile.core_bytes_per_second)
    return seconds


@lru_cache(maxsize=4096)
def candidates(
    caps: Capabilities, on_matrices: bool, sizes: Sizes, is_convolution: bool = False, unpacks: bool = False
) -> tuple[Choice, ...]:
    """Ways to run a product, with the one that should be fastest first."""
    batch, m, n, k = sizes
    if caps.is_cpu and not on_matrices:
        return tuple(Choice(each, min(round_up(k, 4), _MAX_STEPS)) for each in _cpu_tilings(caps, m, k))
    fewest = ceil_div(k, _MAX_STEPS * 8)
    most = min(min(caps.binding_bytes, _MAX_PARTS_BYTES) // (4 * batch * m * n), max(k // 64, 2))
    timed = {}
    for tiling, speed in speeds(caps, on_matrices, is_convolution, unpacks).items():
        for splits in _SPLITS:
            if splits == 1 or splits <= most:
                choice = Choice(tiling, round_up(ceil_div(k, splits * fewest), tiling.depth))
                timed[choice] = estimated_seconds(caps, choice, speed, sizes)
    return tuple(sorted(timed, key=timed.__getitem__))
