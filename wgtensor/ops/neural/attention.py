"""Scaled dot-product attention."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.dtypes import float32
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels import flash
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor, filled
from wgtensor.kernels.flash import Scoring
from wgtensor.layout import Shape
from wgtensor.ops.arrays.manipulation import concat
from wgtensor.ops.keywords import also_named
from wgtensor.ops.neural.flash_attention import (
    FlashAttention,
    PackedAttention,
    from_products,
    merge_heads,
    unpack_heads,
)
from wgtensor.ops.op import public_op
from wgtensor.ops.precision import product_dtype
from wgtensor.ops.raw import evaluate
from wgtensor.ops.views import astype, broadcast_to, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_NAME = "scaled_dot_product_attention"


@public_op
@also_named(query="q", key="k", value="v")
def scaled_dot_product_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    attn_mask: ArrayLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    window: int | None = None,
    softcap: float | None = None,
    segments: ArrayLike | None = None,
) -> Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v`, for inputs of shape (..., heads, positions, size).

    A bool mask is True where a query may attend, and a float one is added. A query with no key left gives
    zeros. `scale` defaults to 1 / sqrt(size). With `enable_gqa`, several query heads share each key head.
    Memory is linear in the positions, except with dropout, a mask that needs a gradient, or heads past 256.

    Args:
        window: A query sees only itself and the `window - 1` positions before it, so this implies `is_causal`.
        softcap: Each scaled score becomes `softcap * tanh(score / softcap)`, before the mask is added.
        segments: For examples packed into one row, each position's example number: int32 of shape
            (batch, positions), never decreasing along a row. No query sees another example's keys.

    >>> x = wg.ones((1, 2, 5, 8))
    >>> F.scaled_dot_product_attention(x, x, x, is_causal=True).shape
    (1, 2, 5, 8)
    """
    q, k, v = (as_float(each, _NAME) for each in (q, k, v))
    scoring = checked_scoring(_NAME, q.shape[-1] if q.ndim else 1, scale, is_causal, window, softcap)
    return attend(q, k, v, scoring, attn_mask, segments, dropout_p, enable_gqa)


def checked_scoring(
    op: str, size: int, scale: float | None, is_causal: bool, window: int | None, softcap: float | None
) -> Scoring:
    if window is not None and (isinstance(window, bool) or not isinstance(window, Integral) or window < 1):
        raise ValueError(f"{op}: window must be a positive integer or None, not {window!r}")
    if softcap is not None and not (isinstance(softcap, Real) and 0 < softcap < math.inf):
        raise ValueError(f"{op}: softcap must be a positive number or None, not {softcap!r}")
    return Scoring(
        1 / math.sqrt(max(size, 1)) if scale is None else float(scale),
        bool(is_causal) or window is not None,
        None if window is None else min(int(window), 2**31 - 1),
        None if softcap is None else float(softcap),
    )


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scoring: Scoring,
    attn_mask: ArrayLike | None = None,
    segments: ArrayLike | None = None,
    dropout_p: float = 0.0,
    enable_gqa: bool = True,
) -> Tensor:
    """`scaled_dot_product_attention` on float tensors, where the queries may start at `scoring.offset`."""
    if not 0.0 <= dropout_p <= 1.0:
        raise ValueError(f"{_NAME}: dropout_p must be between 0 and 1, not {dropout_p}")
    outer, key_heads = _outer_shape(q, k, v, enable_gqa)
    (queries, size), (keys, value_size) = q.shape[-2:], v.shape[-2:]
    if segments is not None:
        if scoring.offset + queries != keys:
            raise ValueError(f"{_NAME}: segments need as many queries as keys, not {queries} and {keys}")
        segments = _checked_segments(_NAME, segments, outer[:-1], keys)
    dtype = product_dtype(q, k, v)
    mask = None if attn_mask is None else _additive_mask(as_tensor(attn_mask, _NAME), outer, queries, keys)
    q = _four_axes(astype(q, dtype, copy=False), outer)
    k, v = (_four_axes(astype(each, dtype, copy=False), (*outer[:-1], key_heads)[: len(outer)]) for each in (k, v))

    padded = layout.round_up(max(size, value_size), 4)
    fits = q.size and k.size and v.size and flash.fits(dtype, padded, max(keys, queries))
    if dropout_p or needs_grad(mask) or not fits:
        out = from_products(q, k, v, mask, segments, dropout_p, scoring)
    else:
        q, k, v = (_widened(each, padded) for each in (q, k, v))
        out = FlashAttention(scoring)(q, k, v, mask, segments)
        out = out if padded == value_size else out[..., :value_size]
    return out if len(outer) == 2 else reshape(out, (*outer, queries, value_size))


@public_op
def packed_self_attention(
    qkv: ArrayLike,
    num_heads: int,
    *,
    is_causal: bool = False,
    dropout_p: float = 0.0,
    window: int | None = None,
    softcap: float | None = None,
    segments: ArrayLike | None = None,
) -> Tensor:
    """Self-attention straight from one projection: (B, T, 3 * C) of queries, keys and values gives (B, T, C).

    It equals splitting `qkv` into heads for `scaled_dot_product_attention`, but its gradient is written whole.

    >>> F.packed_self_attention(wg.ones((2, 5, 48)), num_heads=2, is_causal=True).shape
    (2, 5, 16)
    """
    name = "packed_self_attention"
    qkv = as_float(qkv, name)
    if qkv.ndim != 3 or num_heads < 1 or qkv.shape[2] % (3 * num_heads):
        raise ValueError(f"{name}: shape {qkv.shape} is not (batch, positions, 3 * {num_heads} heads * size)")
    qkv = astype(qkv, product_dtype(qkv), copy=False)
    batch, positions, width = qkv.shape
    size = width // (3 * num_heads)
    scoring = checked_scoring(name, size, None, is_causal, window, softcap)
    if segments is not None:
        segments = _checked_segments(name, segments, (batch,), positions)
    if dropout_p or size % 4 or not qkv.size or not flash.fits(qkv.dtype, size, positions):
        q, k, v = unpack_heads(qkv, num_heads)
        return merge_heads(attend(q, k, v, scoring, None, segments, dropout_p))
    return PackedAttention(num_heads, scoring)(qkv, segments)


def _outer_shape(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> tuple[Shape, int]:
    """The result's axes before the last two, and the number of key heads."""
    problem = f"{_NAME}: q {q.shape}, k {k.shape} and v {v.shape} do not fit together"
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(f"{problem}: they must be (..., queries, size), (..., keys, size) and (..., keys, any)")
    try:
        shared = layout.broadcast_shapes((k.shape[:-2], v.shape[:-2]), _NAME)
        key_heads = shared[-1] if shared else 1
        if enable_gqa and q.ndim > 2 and shared and key_heads and q.shape[-3] % key_heads == 0:
            shared = (*shared[:-1], 1)
        return layout.broadcast_shapes((q.shape[:-2], shared), _NAME), key_heads
    except ValueError:
        raise ValueError(f"{problem}: their heads or batches differ (for grouped queries, pass enable_gqa)") from None


def _four_axes(x: Tensor, outer: Shape) -> Tensor:
    if x.shape[:-2] != outer:
        x = broadcast_to(x, outer + x.shape[-2:])
    return x if len(outer) == 2 else reshape(x, (math.prod(outer[:-1]), outer[-1] if outer else 1, *x.shape[-2:]))


def _additive_mask(mask: Tensor, outer: Shape, queries: int, keys: int) -> Tensor:
    """Four axes that broadcast to the scores' own, which may have more elements than any tensor can."""
    if dtypes.kind_of(mask.dtype) not in "bf":
        raise TypeError(f"{_NAME}: the mask must be bool or float, not {mask.dtype}")
    shape = (*outer, queries, keys)
    sizes = (1,) * (len(shape) - mask.ndim) + mask.shape
    if len(sizes) > len(shape) or any(size not in (1, wanted) for size, wanted in zip(sizes, shape, strict=True)):
        raise ValueError(f"{_NAME}: the mask: cannot broadcast shape {mask.shape} to {shape}")
    if mask.dtype is dtypes.bool_:
        mask = evaluate("attention_mask", "select(minus_infinity(), 0.0, allowed != 0u)", float32, allowed=mask)
    batch = sizes[:-3] if math.prod(sizes[:-3]) == 1 else outer[:-1]
    return _four_axes(reshape(mask, sizes), (*batch, *sizes[-3:-2]))


def _checked_segments(op: str, given: ArrayLike, batch: Shape, positions: int) -> Tensor:
    """Two axes: the batch, or 1 where all of it shares the numbers, and the positions."""
    segments = as_tensor(given, op)
    if segments.dtype is not dtypes.int32:
        raise TypeError(f"{op}: segments must be int32, not {segments.dtype}")
    if segments.shape not in ((*batch, positions), (1, positions), (positions,)):
        raise ValueError(f"{op}: segments must have shape {(*batch, positions)}, not {segments.shape}")
    return reshape(segments, (math.prod(segments.shape[:-1]), positions))


def _widened(x: Tensor, size: int) -> Tensor:
    """Zeros at the end of each row change no dot product."""
    return x if x.shape[-1] == size else concat([x, filled((*x.shape[:-1], size - x.shape[-1]), 0, x.dtype)], axis=-1)
