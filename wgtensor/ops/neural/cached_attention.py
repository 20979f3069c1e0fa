"""Attention for generation, over the keys and values of earlier tokens."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.cached_attention import attend_one, can_rotate
from wgtensor.kernels.core import compute
from wgtensor.ops.neural.attention import attend, checked_scoring
from wgtensor.ops.neural.rotary import check_angles, rotary_embedding

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_NAME = "cached_attention"


def cached_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cache: Tensor,
    position: Tensor | int,
    *,
    first: Tensor | None = None,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    rotation: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Stores `k` and `v` in `cache` from `position` on, and attends causally to all that is stored. No gradient.

    Args:
        q: (B, H, T, D), which is also the result's shape.
        k, v: (B, G, T, D), where G divides H.
        cache: Contiguous keys and values, (2, B, G, capacity, D). It changes in place.
        position: An int. Where T is 1 it may stay on the device, as one int32 or one for each row.
        first: For rows padded on the left, the position of each one's first real token, as int32 (B,).
        scale, window, softcap: As for `scaled_dot_product_attention`.
        rotation: The `cos` and `sin` with which `rotary_embedding` turns `q` and `k` first.
    """
    _check(q, k, v, cache, position, first)
    scoring = checked_scoring(_NAME, q.shape[3], scale, True, window, softcap)
    if rotation is not None:
        check_angles(_NAME, k.shape, *rotation)
        is_shared = rotation[0].ndim == 2 or rotation[0].shape[1] == 1
        if isinstance(position, int) or not (is_shared and can_rotate(cache, first)):
            q, k, rotation = rotary_embedding(q, *rotation), rotary_embedding(k, *rotation), None
    if not isinstance(position, int):
        return attend_one(q, k, v, cache, position, first, scoring, rotation)

    end = position + q.shape[2]
    if position < 0 or end > cache.shape[3]:
        raise IndexError(f"{_NAME}: positions {position} to {end - 1} do not fit a cache of {cache.shape[3]} tokens")
    cache[0, :, :, position:end] = k
    cache[1, :, :, position:end] = v
    if position:
        k, v = cache[:, :, :, :end]
    segments = None
    if first is not None:
        segments = compute(_NAME, "i32(key >= first)", dtypes.int32, key=layout.dense((end,)), first=first[:, None])
    return attend(q, k, v, scoring._replace(offset=position), segments=segments)


def _check(q: Tensor, k: Tensor, v: Tensor, cache: Tensor, position: Tensor | int, first: Tensor | None) -> None:
    if not (
        q.ndim == 4
        and cache.ndim == 5
        and cache.size
        and cache.shape[0] == 2
        and k.shape == v.shape == (*cache.shape[1:3], q.shape[2], cache.shape[4])
        and q.shape == (k.shape[0], q.shape[1], *k.shape[2:])
        and q.shape[1] % k.shape[1] == 0
        and cache._layout.is_dense
    ):
        raise ValueError(
            f"{_NAME}: needs q (B, H, T, D), k and v (B, G, T, D) and a contiguous cache (2, B, G, capacity, D), not "
            f"{q.shape}, {k.shape}, {v.shape} and {cache.shape}"
        )
    if any(not dtypes.is_float(x.dtype) for x in (q, k, v, cache)):
        raise TypeError(f"{_NAME}: needs float tensors")
    if not isinstance(position, int):
        if position.dtype is not dtypes.int32 or position.size not in (1, q.shape[0]):
            raise TypeError(f"{_NAME}: the position must be one int32, or one for each row")
        if q.shape[2] != 1:
            raise ValueError(f"{_NAME}: for {q.shape[2]} new tokens, the position must be a Python int")
    if first is not None and (first.dtype is not dtypes.int32 or first.shape != q.shape[:1]):
        raise TypeError(f"{_NAME}: first must be one int32 for each row")
    if any(map(needs_grad, (q, k, v, cache))):
        raise RuntimeError(f"{_NAME}: has no gradient; call it under no_grad()")
