"""Picks the variant of a kernel that works on one row at a time. See `wgsl/rows/row.wgsl`."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from wgtensor.layout import ceil_div, next_power_of_two
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream import Kernel, kernel

#: Wider rows would pass Mesa's limit on loop trips, and use too little of a GPU. Ops build them from reductions.
MAX_ROW_WIDTH = 1 << 20
_HELD = 4
# One lane's float32 sum stays accurate over this many vectors.
_MAX_SERIAL = 512


class RowLaunch(NamedTuple):
    kernel: Kernel
    groups: int
    params: dict[str, int]


@lru_cache(maxsize=4096)
def row_launch(
    caps: Capabilities,
    template: str,
    label: str,
    rows: int,
    width: int,
    vectors: tuple[str, ...],
    fuses: str | None = None,
    **constants: Any,
) -> RowLaunch:
    """`vectors` names the tensors that are laid out along the rows."""
    vector = 4 if width % 4 == 0 else 1
    width //= vector
    if width <= (_MAX_SERIAL if caps.is_cpu else 8):
        lanes, held = 1, 0
    elif caps.is_cpu:
        lanes, held = 64, 0
    else:
        lanes = min(max(next_power_of_two(ceil_div(width, _HELD)), 32), caps.max_lanes, 1024)
        held = ceil_div(width, lanes) if width <= lanes * _HELD else 0
    row_kernel = kernel(
        f"rows/{template}.wgsl",
        label,
        vec4=vectors if vector == 4 else (),
        fuses=fuses,
        lanes=lanes,
        subgroups=caps.subgroups and lanes > 1 and caps.allows("subgroup_sums"),
        held=held,
        vector=vector,
        **constants,
    )
    return RowLaunch(row_kernel, ceil_div(rows, 64) if lanes == 1 else rows, {"rows": rows, "width": width})
