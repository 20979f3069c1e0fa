"""The ops behind attention: the flash kernels, and the definition that they must equal.

Tensors here have the four axes (batch, heads, positions, size), and are already checked.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.graph.history import History
from wgtensor.graph.modes import autocast_mode, switched
from wgtensor.kernels import flash
from wgtensor.kernels.core import allocate, compute, dense, with_layout
from wgtensor.kernels.flash import Scoring
from wgtensor.kernels.reducer import reduce
from wgtensor.layout import Layout, Shape
from wgtensor.ops.batching import Level
from wgtensor.ops.math.logic import where
from wgtensor.ops.math.trigonometry import tanh
from wgtensor.ops.neural.dropout import dropout
from wgtensor.ops.neural.softmax import softmax
from wgtensor.ops.op import Op, Result, wide
from wgtensor.ops.views import astype, broadcast_to, permute_dims, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


class FlashAttention(Op):
    """Of q, k, v, an additive mask with no gradient, and segments. The last two may be None."""

    __slots__ = ("scoring",)
    name = "scaled_dot_product_attention"

    def __init__(self, scoring: Scoring) -> None:
        self.scoring = scoring

    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, segments: Tensor | None) -> Result:
        q, k, v = (flash.aligned(each) for each in (q, k, v))
        examples = None if segments is None else flash.example_bounds(segments)
        out, statistics = flash.Attention(self.scoring, mask, examples).forward(q, k, v)
        return out, (q, k, v, mask, examples, out, statistics)

    def backward(self, gradient: Tensor, /, *saved: Any) -> Sequence[Tensor | None]:
        q, k, v, mask, examples, out, statistics = saved
        (batch, key_heads, keys, size), heads = k.shape, q.shape[1]
        pair = allocate((batch, keys, 2, key_heads, heads // key_heads, size), k.dtype)
        dk, dv = (with_layout(pair, part) for part in _parts((batch, heads, keys, size), 2))
        dq = flash.by_position(q)
        inputs = {"q": q, "k": k, "v": v, "g": flash.aligned(gradient)}
        flash.Attention(self.scoring, mask, examples).backward(inputs, out, statistics, {"dq": dq, "dk": dk, "dv": dv})
        if heads != key_heads:
            pair = reduce(pair, "sum", (4,))
        return dq, *(with_layout(pair, part) for part in _parts(k.shape, 2)), None, None

    def composed_backward(self, history: History, gradient: Tensor, /, *saved: Any) -> Sequence[Any]:
        q, k, v, mask, examples, *_ = saved

        def definition(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return from_products(q, k, v, mask, _segments_of(examples), 0.0, self.scoring)

        return history.through(definition, gradient, q, k, v)

    def batch(self, level: Level, /, q: Tensor, k: Tensor, v: Tensor, *shared: Tensor | None) -> Tensor:
        batch = q.shape[0]
        folded = [*(_folded(level, each, batch) for each in (q, k, v)), *(_shared(level, x, batch) for x in shared)]
        return _unfolded(level, self.changed()(*folded), batch)


class PackedAttention(Op):
    """Of one (batch, positions, 3 * heads * size) projection, and segments or None."""

    __slots__ = ("heads", "scoring")
    name = "packed_self_attention"

    def __init__(self, heads: int, scoring: Scoring) -> None:
        self.heads, self.scoring = heads, scoring

    def _views(self, packed: Tensor) -> list[Tensor]:
        batch, positions, width = packed.shape
        shape = (batch, self.heads, positions, width // (3 * self.heads))
        return [with_layout(packed, part) for part in _parts(shape, 3)]

    def forward(self, qkv: Tensor, segments: Tensor | None) -> Result:
        qkv, examples = dense(qkv), None if segments is None else flash.example_bounds(segments)
        out, statistics = flash.Attention(self.scoring, None, examples).forward(*self._views(qkv))
        merged = layout.dense((*qkv.shape[:2], qkv.shape[2] // 3))
        return with_layout(out, merged), (qkv, examples, out, statistics)

    def backward(self, gradient: Tensor, /, *saved: Any) -> Sequence[Tensor | None]:
        qkv, examples, out, statistics = saved
        packed = allocate(qkv.shape, qkv.dtype)
        inputs = dict(zip("qkv", self._views(qkv), strict=True), g=with_layout(dense(gradient), out._layout))
        gradients = dict(zip(("dq", "dk", "dv"), self._views(packed), strict=True))
        flash.Attention(self.scoring, None, examples).backward(inputs, out, statistics, gradients)
        return packed, None

    def composed_backward(self, history: History, gradient: Tensor, /, *saved: Any) -> Sequence[Any]:
        qkv, examples, *_ = saved

        def definition(qkv: Tensor) -> Tensor:
            q, k, v = unpack_heads(qkv, self.heads)
            return merge_heads(from_products(q, k, v, None, _segments_of(examples), 0.0, self.scoring))

        return history.through(definition, gradient, qkv)

    def batch(self, level: Level, /, qkv: Tensor, segments: Tensor | None) -> Tensor:
        batch = qkv.shape[0]
        return _unfolded(level, self.changed()(_folded(level, qkv, batch), _shared(level, segments, batch)), batch)


def unpack_heads(qkv: Tensor, heads: int) -> Tensor:
    """q, k and v along a first axis."""
    return permute_dims(reshape(qkv, (*qkv.shape[:2], 3, heads, qkv.shape[2] // (3 * heads))), (2, 0, 3, 1, 4))


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, positions, size = x.shape
    return reshape(permute_dims(x, (0, 2, 1, 3)), (batch, positions, heads * size))


def _parts(shape: Shape, count: int) -> list[Layout]:
    """Where `count` tensors of (batch, heads, positions, size) lie when packed along each position."""
    _, heads, positions, size = shape
    width = heads * size
    return [layout.strided(shape, (positions * count * width, size, count * width, 1), n * width) for n in range(count)]


def _segments_of(examples: Tensor | None) -> Tensor | None:
    """Where an example starts serves as its number."""
    return None if examples is None else examples[..., 0]


def _folded(level: Level, x: Tensor, batch: int) -> Tensor:
    """`x`, with the examples of `vmap` joined to its batch."""
    return reshape(broadcast_to(level.show(x), (level.size, batch, *x.shape[1:])), (level.size * batch, *x.shape[1:]))


def _shared(level: Level, x: Tensor | None, batch: int) -> Tensor | None:
    """The same for a mask or segments, of which one row may serve all."""
    return x if x is None or (x.shape[0] == 1 and not level.holds(x)) else _folded(level, x, batch)


def _unfolded(level: Level, x: Tensor, batch: int) -> Tensor:
    return level.hide(reshape(x, (level.size, batch, *x.shape[1:])))


def from_products(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, segments: Tensor | None, dropout_p: float, scoring: Scoring
) -> Tensor:
    """The definition, which holds every score. It works in float32, where scores cannot overflow."""
    (batch, heads, queries, size), (_, key_heads, keys, value_size) = q.shape, v.shape
    grouped = (batch, key_heads, heads // max(key_heads, 1) * queries)
    with switched(autocast_mode, False):
        rows = reshape(wide(q), (*grouped, size))
        scores = reshape(rows @ wide(k).mT, (batch, heads, queries, keys)) * scoring.scale
        if scoring.softcap is not None:
            scores = tanh(scores / scoring.softcap) * scoring.softcap
        if mask is not None:
            scores = scores + mask
        if scoring.causal:
            places = {"query": layout.strided((queries, 1), (1, 0), scoring.offset), "key": layout.dense((keys,))}
            code, window = "key <= query && query - key < window", scoring.window or scoring.offset + queries
            scores = where(compute("attention_mask", code, dtypes.bool_, **places, window=window), scores, -math.inf)
        if segments is not None:
            is_same = segments[:, None, scoring.offset :, None] == segments[:, None, None, :]
            scores = where(is_same, scores, -math.inf)
        if (mask is None and scoring.window is None) or not keys:
            weights = softmax(scores)
        else:
            has_keys = (scores != -math.inf).any(axis=-1, keepdims=True)
            weights = where(has_keys, softmax(where(has_keys, scores, 0.0)), 0.0)
        out = reshape(dropout(weights, dropout_p), (*grouped, keys)) @ wide(v)
    return astype(reshape(out, (batch, heads, queries, value_size)), q.dtype, copy=False)
