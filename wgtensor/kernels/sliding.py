"""Sums over windows that slide along the last axis."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.kernels.core import ComplexCode, allocate, compute, dense, filled, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.layout import ceil_div
from wgtensor.stream import kernel, stream
from wgtensor.stream.instructions import Signed

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# The taps in one lane's loop. The most stays under Mesa's limit on trips.
_MIN_RUN, _MAX_RUN = 256, 1 << 15
_LANES_PER_CORE = 2048


def overlap_add(frames: Tensor, hop: int, length: int) -> Tensor:
    """Adds (..., count, width) frames that start `hop` apart into (..., length) zeros."""
    *outer, count, width = frames.shape
    out = allocate((*outer, length), frames.dtype)
    stream.launch(
        kernel("signal/overlap_add.wgsl", "overlap_add", fuses="out", takes_complex=True),
        ceil_div(out.size, 256),
        reads={"x": dense(frames)},
        writes={"out": out},
        params={"count": out.size, "length": length, "frames": count, "width": width, "hop": min(hop, length)},
    )
    return out


def correlate(x: Tensor, taps: Tensor, shift: int, length: int) -> Tensor:
    """`out[..., k] = sum(x[..., k + shift + j] * taps[..., j])` for k below `length`.

    Both have one 32-bit or complex type, and the same leading axes.
    """
    shape, tap_count = (*x.shape[:-1], length), taps.shape[-1]
    if not x.size:
        return filled(shape, 0, x.dtype)
    rows, reads = x.size // x.shape[-1], {"x": dense(x), "taps": dense(taps)}
    # Few results would leave the device idle, so several lanes share the taps of each.
    chunks = max(min(_LANES_PER_CORE * stream.caps.cores // (rows * length), tap_count // _MIN_RUN), 1)
    run = min(ceil_div(tap_count, chunks), _MAX_RUN)
    params = {"rows": rows, "length": length, "given": x.shape[-1], "tap_count": tap_count, "run": run}

    def from_tap(first: int) -> Tensor:
        out = allocate((chunks, *shape), x.dtype)
        stream.launch(
            kernel("signal/correlate.wgsl", "correlate", takes_complex=True),
            ceil_div(out.size, 256),
            reads=reads,
            writes={"out": out},
            params=params | {"count": out.size, "shift": Signed(shift), "first_tap": first},
            # A product takes two loads, so it is several times slower than one within a matrix product.
            flops=8.0 * out.size * min(run, x.shape[-1]),
        )
        return with_layout(reduce(out, "sum", (0,)) if chunks > 1 else out, layout.dense(shape))

    total = from_tap(0)
    for first in range(chunks * run, tap_count, chunks * run):
        total = compute("correlate", ComplexCode("a + b"), x.dtype, a=total, b=from_tap(first))
    return total
