"""The scan kernels, with no gradient: total each chunk, scan the totals, then scan each chunk from its carry."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, TypeAlias

from wgtensor import dtypes
from wgtensor.kernels.core import allocate, dense
from wgtensor.layout import ceil_div
from wgtensor.stream import kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

Combine: TypeAlias = Literal["sum", "prod"]

_SERIAL_CHUNK = 64
_TILE = 4096
# Shorter rows would leave most lanes of a tile idle.
_MIN_TILED_LENGTH = 256


def scan(x: Tensor, combine: Combine, axis: int) -> Tensor:
    """The running sums or products along a non-negative axis, in `x`'s type. Floats combine as float32."""
    if x.size == 0:
        return allocate(x.shape, x.dtype)
    rows, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    return _scan(dense(x), combine, rows, x.shape[axis], inner, is_outermost=True)


def _scan(x: Tensor, combine: Combine, rows: int, count: int, inner: int, is_outermost: bool) -> Tensor:
    label, is_float = f"cumulative_{combine}", dtypes.is_float(x.dtype)
    is_scaled = is_float and combine == "prod"
    params = {"count": count}
    if combine == "sum" and inner == 1 and count >= _MIN_TILED_LENGTH and not stream.caps.is_cpu:
        chunks = ceil_div(count, _TILE)
        groups = rows * chunks
        # A lone row may end in a partial vector, which lands in the buffer's padding.
        is_vector = rows == 1 or count % 4 == 0
        vec4: tuple[str, ...] = ("x", "out") if is_vector else ()
        stage = kernel("scan/tiled.wgsl", label, vec4=vec4, is_vector=is_vector, scalar=dtypes.WGSL_TYPES[x.dtype])
    else:
        chunks = ceil_div(count, _SERIAL_CHUNK)
        groups = ceil_div(rows * chunks * inner, 256)
        params |= {"rows": rows, "inner": inner}
        vec4 = ("totals", "carries") if is_outermost else ("totals", "carries", "x", "out")
        stage = kernel(
            "scan/serial.wgsl",
            label,
            vec4=vec4 if is_scaled else (),
            combine=combine,
            chunk=_SERIAL_CHUNK,
            is_scaled=is_scaled,
            is_outermost=is_outermost or not is_scaled,
        )
    params["chunks"] = chunks
    reads = {"x": x}
    if chunks > 1:
        totals = allocate((rows, chunks, inner, 4 if is_scaled else 1), dtypes.float32 if is_float else x.dtype)
        stream.launch(stage, groups, reads=reads, writes={"totals": totals}, params=params)
        reads = reads | {"carries": _scan(totals, combine, rows, chunks, inner, is_outermost=False)}
    out = allocate(x.shape, x.dtype)
    stream.launch(stage, groups, reads=reads, writes={"out": out}, params=params)
    return out
