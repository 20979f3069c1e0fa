"""Attention of one new token over a key-value cache, at a position that only the device knows."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import allocate, dense
from wgtensor.stream import Fault, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_MAX_LANES = 256
# Narrow workgroups are faster on a CPU, but over a longer cache they would near Mesa's limit on loop trips.
_CPU_LANES, _CPU_CAPACITY = 16, 4096
_FULL = Fault(IndexError, "cached_attention: position {value} is outside a cache of {limit} tokens")


def cached_attention(q: Tensor, k: Tensor, v: Tensor, cache: Tensor, position: Tensor) -> Tensor:
    """Stores `k` and `v` in `cache` at `position`, and attends to positions 0 to `position`. No gradient.

    Args:
        q: (B, H, 1, D), which is also the result's shape.
        k, v: (B, G, 1, D), where G divides H.
        cache: Contiguous keys and values, (2, B, G, capacity, D). It changes in place.
        position: An int32 scalar.
    """
    _check(q, k, v, cache, position)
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
            slices=lanes // layout.next_power_of_two(columns),
        ),
        batch * heads,
        reads={"q": q, "k": k, "v": v, "position": dense(position)},
        writes={"out": out},
        updates={"cache": cache},
        params={
            "q": q._layout,
            "k": k._layout,
            "v": v._layout,
            "sharing": heads // k.shape[1],
            "capacity": capacity,
            "values_start": cache.size // 2 // vector,
            "scale": 1 / math.sqrt(width),
        },
        flops=4.0 * q.size * capacity,
        fault=_FULL,
    )
    return out


def _check(q: Tensor, k: Tensor, v: Tensor, cache: Tensor, position: Tensor) -> None:
    if not (
        q.ndim == 4
        and cache.ndim == 5
        and cache.size
        and cache.shape[0] == 2
        and k.shape == v.shape == (*cache.shape[1:3], 1, cache.shape[4])
        and q.shape == (k.shape[0], q.shape[1], *k.shape[2:])
        and q.shape[1] % k.shape[1] == 0
        and cache._layout.is_dense
    ):
        raise ValueError(
            "cached_attention: needs q (B, H, 1, D), k and v (B, G, 1, D) and a contiguous cache (2, B, G, capacity, "
            f"D), not {q.shape}, {k.shape}, {v.shape} and {cache.shape}"
        )
    if (
        position.dtype is not dtypes.int32
        or position.size != 1
        or any(not dtypes.is_float(x.dtype) for x in (q, k, v, cache))
    ):
        raise TypeError("cached_attention: needs float tensors, and one int32 as the position")
    if any(map(needs_grad, (q, k, v, cache))):
        raise RuntimeError("cached_attention: has no gradient; call it under no_grad()")
