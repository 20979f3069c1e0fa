"""Multi-head attention and rotary position embeddings."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.nn import functional as F
from wgtensor.nn import init
from wgtensor.nn.layers import Linear
from wgtensor.nn.module import Module
from wgtensor.nn.parameter import Parameter
from wgtensor.ops.arrays.creation import zeros
from wgtensor.ops.raw import evaluate
from wgtensor.ops.views import permute_dims

_NAME = "MultiheadAttention"


class MultiheadAttention(Module):
    """Attention with `num_heads` heads between learned projections.

    Args:
        kdim, vdim: The widths of the keys and values, if they are not `embed_dim`.
        batch_first: Batched inputs are (batch, length, width), not (length, batch, width).
        num_kv_heads: Fewer key and value heads, each shared by a group of neighbouring query heads.

    >>> attention, x = nn.MultiheadAttention(8, 2, batch_first=True), wg.ones((3, 5, 8))
    >>> attention(x, x, x, need_weights=False, is_causal=True)[0].shape
    (3, 5, 8)
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        num_kv_heads: int | None = None,
    ) -> None:
        super().__init__()
        self.num_kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"{_NAME}: embed_dim {embed_dim} must be a positive multiple of num_heads {num_heads}")
        if self.num_kv_heads < 1 or num_heads % self.num_kv_heads:
            raise ValueError(f"{_NAME}: num_heads {num_heads} must be a multiple of num_kv_heads {num_kv_heads}")
        if not 0 <= dropout <= 1:
            raise ValueError(f"{_NAME}: dropout must be between 0 and 1, not {dropout}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if each is None else each for each in (kdim, vdim))
        self.dropout, self.batch_first = dropout, batch_first

        shared = self.num_kv_heads * self.head_dim
        #: Each projection's rows in `in_proj_weight` and `in_proj_bias`.
        self._rows = slice(0, embed_dim), slice(embed_dim, embed_dim + shared), slice(embed_dim + shared, None)
        is_packed = self.kdim == self.vdim == embed_dim
        shapes = {"q": (embed_dim, embed_dim), "k": (shared, self.kdim), "v": (shared, self.vdim)}
        for name, shape in {"in": (embed_dim + 2 * shared, embed_dim), **shapes}.items():
            weight = Parameter(init.xavier_uniform_(zeros(shape))) if (name == "in") == is_packed else None
            self.register_parameter(f"{name}_proj_weight", weight)
        self.register_parameter("in_proj_bias", Parameter(zeros(embed_dim + 2 * shared)) if bias else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: ArrayLike,
        key: ArrayLike,
        value: ArrayLike,
        key_padding_mask: ArrayLike | None = None,
        need_weights: bool = True,
        attn_mask: ArrayLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result and, if `need_weights`, the attention weights. Without them it is faster and far smaller.

        For L queries and S keys, `key_padding_mask` is (batch, S), and `attn_mask` is (L, S) or
        (batch × heads, L, S). True in a bool mask hides a key; a float mask is added to the scores.
        `is_causal` hides later keys, with or without a mask.
        """
        inputs = [as_tensor(each, _NAME) for each in (query, key, value)]
        self._check(*inputs)
        is_batched, dropout = inputs[0].ndim == 3, self.dropout if self.dropout and self.training else 0.0
        is_plain = key_padding_mask is None and attn_mask is None and not need_weights
        weights = None
        if query is key is value and self.in_proj_weight is not None:
            packed = self._batch_major(F.linear(inputs[0], self.in_proj_weight, self.in_proj_bias))
            if is_plain and self.num_kv_heads == self.num_heads:
                merged = F.packed_self_attention(packed, self.num_heads, is_causal=is_causal, dropout_p=dropout)
                return self._result(merged, is_batched), None
            projected = [packed[..., rows] for rows in self._rows]
        else:
            projected = [self._batch_major(self._project(number, x)) for number, x in enumerate(inputs)]

        q, k, v = (self._split_heads(x) for x in projected)
        batch, heads, length, _ = q.shape
        scores_shape, is_grouped = (batch, heads, length, k.shape[2]), self.num_kv_heads != heads
        mask = _merged_mask(scores_shape, is_batched, attn_mask, key_padding_mask, is_causal and not is_plain)
        if need_weights:
            out, weights = _attend_with_weights(q, k, v, mask, dropout)
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if is_batched else weights[0]
        else:
            out = F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal and is_plain, enable_gqa=is_grouped)
        merged = permute_dims(out, (0, 2, 1, 3)).reshape((batch, length, self.embed_dim))
        return self._result(merged, is_batched), weights

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        widths, batch_axis = (self.embed_dim, self.kdim, self.vdim), 0 if self.batch_first else 1
        if (
            not query.ndim == key.ndim == value.ndim in (2, 3)
            or (query.shape[-1], key.shape[-1], value.shape[-1]) != widths
            or key.shape[:-1] != value.shape[:-1]
            or (query.ndim == 3 and query.shape[batch_axis] != key.shape[batch_axis])
        ):
            order = "batch, length" if self.batch_first else "length, batch"
            raise ValueError(
                f"{_NAME}: query, key and value must be ({order}, width) or (length, width), with widths {widths}, "
                f"one batch and as many keys as values, not {query.shape}, {key.shape} and {value.shape}"
            )

    def _project(self, number: int, x: Tensor) -> Tensor:
        rows, packed = self._rows[number], self.in_proj_weight
        weight = (
            (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)[number] if packed is None else packed[rows]
        )
        return F.linear(x, weight, None if self.in_proj_bias is None else self.in_proj_bias[rows])

    def _batch_major(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return x[None]
        return x if self.batch_first else permute_dims(x, (1, 0, 2))

    def _split_heads(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        return permute_dims(x.reshape((batch, length, width // self.head_dim, self.head_dim)), (0, 2, 1, 3))

    def _result(self, merged: Tensor, is_batched: bool) -> Tensor:
        return self.out_proj(self._batch_major(merged) if is_batched else merged[0])

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, {self.num_heads}, num_kv_heads={self.num_kv_heads}, batch_first={self.batch_first}"


def _additive(mask: ArrayLike, name: str, shapes: dict[layout.Shape, layout.Shape]) -> Tensor:
    """A mask as scores to add. `shapes` maps each shape that it may have to one that broadcasts with scores."""
    given = as_tensor(mask, _NAME)
    if given.shape not in shapes:
        raise ValueError(f"{_NAME}: {name} must have shape {' or '.join(map(str, shapes))}, not {given.shape}")
    if given.dtype is dtypes.bool_:
        given = evaluate("mask", "select(0.0, minus_infinity(), hidden != 0u)", dtypes.float32, hidden=given)
    elif not dtypes.is_float(given.dtype):
        raise TypeError(f"{_NAME}: {name} must be bool or float, not {given.dtype}")
    return given.reshape(shapes[given.shape])


def causal_mask(plane: layout.Shape) -> Tensor:
    """Scores to add, which hide from each query the keys that come after it."""
    row, column = layout.strided(plane, (1, 0), 0), layout.strided(plane, (0, 1), 0)
    return evaluate("mask", "select(0.0, minus_infinity(), j > i)", dtypes.float32, i=row, j=column)


def _merged_mask(
    shape: layout.Shape, is_batched: bool, pairs: ArrayLike | None, padding: ArrayLike | None, is_causal: bool
) -> Tensor | None:
    batch, heads, queries, keys = shape
    plane = (queries, keys)
    masks = []
    if pairs is not None:
        masks.append(_additive(pairs, "attn_mask", {plane: plane, (batch * heads, *plane): shape}))
    if padding is not None:
        expected = (batch, keys) if is_batched else (keys,)
        masks.append(_additive(padding, "key_padding_mask", {expected: (batch, 1, 1, keys)}))
    if is_causal:
        masks.append(causal_mask(plane))
    return functools.reduce(operator.add, masks) if masks else None


def _attend_with_weights(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float) -> tuple[Tensor, Tensor]:
    batch, heads, length, width = q.shape
    groups, keys = k.shape[1:3]
    # The query heads that share keys become one longer sequence.
    stacked = (batch, groups, heads // groups * length)
    scores = ((q * (1 / math.sqrt(width))).reshape((*stacked, width)) @ k.mT).reshape((batch, heads, length, keys))
    weights = F.dropout(F.softmax(scores if mask is None else scores + mask), dropout)
    return (weights.reshape((*stacked, keys)) @ v).reshape(q.shape), weights


class RotaryEmbedding(Module):
    """Rotates queries or keys of shape (..., T, dim) by their positions, pairing halves as Llama does.

    >>> nn.RotaryEmbedding(8)(wg.ones((2, 4, 5, 8)), offset=3).shape
    (2, 4, 5, 8)
    """

    def __init__(self, dim: int, max_seq_len: int = 4096, base: float = 10000.0) -> None:
        super().__init__()
        if dim < 2 or dim % 2 or max_seq_len < 1 or not base > 0:
            raise ValueError(
                f"RotaryEmbedding: needs an even dim and positive sizes, not {dim}, {max_seq_len} and {base}"
            )
        self.dim, self.max_seq_len, self.base = dim, max_seq_len, base
        # Constants, made on the host in float64: float32 angles are off by 1e-4 within 4096 positions.
        angles = np.outer(np.arange(max_seq_len), float(base) ** (-np.arange(0, dim, 2) / dim))
        self.register_buffer("cos", np.cos(angles), persistent=False)
        self.register_buffer("sin", np.sin(angles), persistent=False)

    def forward(self, x: ArrayLike, offset: int = 0) -> Tensor:
        """`offset` is the position of the first of the T rows."""
        x = as_tensor(x, "RotaryEmbedding")
        if x.ndim < 2 or x.shape[-1] != self.dim:
            raise ValueError(f"RotaryEmbedding: needs shape (..., T, {self.dim}), not {x.shape}")
        end = offset + x.shape[-2]
        if offset < 0 or end > self.max_seq_len:
            raise ValueError(f"RotaryEmbedding: positions {offset} to {end} do not fit max_seq_len {self.max_seq_len}")
        return F.rotary_embedding(x, self.cos[offset:end], self.sin[offset:end])

    def extra_repr(self) -> str:
        return f"{self.dim}, max_seq_len={self.max_seq_len}, base={self.base}"
