"""Attention of one new token over a key-value cache, at a position that only the device knows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.kernels.core import allocate, dense
from wgtensor.kernels.flash import Scoring
from wgtensor.stream import Fault, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_MAX_LANES = 256
# Narrow workgroups are faster on a CPU, but over a longer cache they would near Mesa's limit on loop trips.
_CPU_LANES, _CPU_CAPACITY = 16, 4096
_FULL = Fault(IndexError, "cached_attention: position {value} is outside a cache of {limit} tokens")


def attend_one(
    q: Tensor, k: Tensor, v: Tensor, cache: Tensor, position: Tensor, first: Tensor | None, scoring: Scoring
) -> Tensor:
    """The arguments are those of `cached_attention`, already checked."""
    (batch, heads, _, width), capacity = q.shape, cache.shape[3]
    vector = 4 if width % 4 == 0 else 1
    columns = width // vector
    if columns > _MAX_LANES:
        raise ValueError(f"cached_attention: heads of size {width} are wider than the limit of {_MAX_LANES * vector}")
    is_narrow = stream.caps.is_cpu and capacity <= _CPU_CAPACITY
    lanes = max(layout.next_power_of_two(columns), _CPU_LANES) if is_narrow else _MAX_LANES
    out = allocate(q.shape, q.dtype)
    stream.launch(
        kernel(
            "attention/cached.wgsl",
            "cached_attention",
            vec4=("cache", "out") if vector == 4 else (),
            vector=vector,
            columns=columns,
            lanes=lanes,
            capped=scoring.softcap is not None,
            slices=lanes // layout.next_power_of_two(columns),
        ),
        batch * heads,
        reads={"q": q, "k": k, "v": v, "position": dense(position)}
        | ({} if first is None else {"first": dense(first)}),
        writes={"out": out},
        updates={"cache": cache},
        params={
            "q": q._layout,
            "k": k._layout,
            "v": v._layout,
            "sharing": heads // k.shape[1],
            "capacity": capacity,
            "values_start": cache.size // 2 // vector,
            "scale": scoring.scale,
            "softcap": scoring.softcap or 0.0,
            "window": scoring.window or capacity,
            "heads": heads,
            "position_step": int(position.size > 1),
        },
        flops=4.0 * q.size * capacity,
        fault=_FULL,
    )
    return out
