"""Where the tokens being processed stand: in a text, among packed examples, or after those in a cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import wgtensor as wg
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike
from wgtensor.layout import Shape
from wgtensor.nn import functional as F
from wgtensor.ops.neural.cached_attention import cached_attention


class LayerCache(NamedTuple):
    entries: Tensor
    start: Tensor | int

    def attend(self, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
        """Stores `k` and `v`, and returns causal attention over all that is stored. Shapes are (B, H, T, D)."""
        return cached_attention(q, k, v, self.entries, self.start, **options)


class Places(NamedTuple):
    #: Both (B, T). There are positions wherever there are segments.
    segments: Tensor | None = None
    positions: Tensor | None = None
    #: For each layer, the keys and values of earlier tokens: (2, B, key-value heads, capacity, D).
    cache: Sequence[Tensor] | None = None
    #: How many tokens the cache holds. For one new token it may be on the device, for each row or for all.
    start: Tensor | int = 0
    #: (B, 1): the length of each text, where some rows end in padding.
    lengths: Tensor | None = None

    @classmethod
    def checked(cls, segments: ArrayLike, positions: ArrayLike, shape: Shape, limit: int, op: str) -> Places:
        """For ids of that shape. Values are checked where the host has them."""
        segments, positions = (
            _integers(each, name, shape, op) for name, each in (("segments", segments), ("positions", positions))
        )
        if isinstance(segments, np.ndarray) and (segments[:, 1:] < segments[:, :-1]).any():
            raise ValueError(f"{op}: segments must never fall along a row; give padding a last number of its own")
        if isinstance(positions, np.ndarray) and (outside := positions[(positions < 0) | (positions >= limit)]).size:
            raise IndexError(f"{op}: position {outside[0]} is out of range for the model's limit of {limit}")
        segments, positions = (each if each is None else wg.asarray(each, wg.int32) for each in (segments, positions))
        if segments is not None and positions is None:
            positions = wg.arange(segments.size, dtype=wg.int32).reshape(segments.shape) - _edges(segments, "left")
        return cls(segments, positions)

    def layer_cache(self, index: int) -> LayerCache | None:
        return None if self.cache is None else LayerCache(self.cache[index], self.start)

    def positions_of(self, count: int) -> Tensor:
        """The positions of `count` tokens a row, as (T,) where the rows agree."""
        if self.positions is not None:
            return self.positions
        if isinstance(self.start, int):
            return wg.arange(self.start, self.start + count, dtype=wg.int32)
        return self.start.reshape(-1, 1)

    def text_lengths(self, positions: Tensor) -> Tensor:
        """The length of the text or example that each token is part of. It broadcasts with `positions`."""
        if self.lengths is not None:
            return self.lengths
        if self.segments is None:
            return positions.max(axis=-1, keepdims=True) + 1
        return positions.reshape(-1)[_edges(self.segments, "right") - 1] + 1

    def rows_of(self, table: Tensor, count: int) -> Tensor:
        """The rows of a table of positions that belong to the tokens being processed."""
        if self.positions is None and isinstance(self.start, int):
            return table[self.start : self.start + count]
        return F.embedding(self.positions_of(count), table)


def _integers(given: ArrayLike, name: str, shape: Shape, op: str) -> Any:
    if given is None:
        return None
    values = given if isinstance(given, Tensor) else np.asarray(given)
    if values.shape != shape:
        raise ValueError(f"{op}: ids have shape {shape}, but {name} have {values.shape}")
    if values.dtype.kind not in "iu":
        raise TypeError(f"{op}: {name} must be integers, not {values.dtype}")
    return values.reshape(-1, shape[-1])


def _edges(segments: Tensor, side: str) -> Tensor:
    """For each token, the flat index at which its example begins ("left") or after which it has ended ("right")."""
    begins = (segments != wg.roll(segments, 1, axis=1)) | (wg.arange(segments.shape[1]) == 0)
    examples = wg.cumulative_sum(begins.astype(wg.int32).reshape(-1), dtype=wg.int32)
    return wg.searchsorted(examples, examples, side=side).reshape(segments.shape)


def split_heads(x: Tensor, head_dim: int) -> Tensor:
    """(B, T, H × D) viewed as (B, H, T, D)."""
    return x.reshape(*x.shape[:2], -1, head_dim).transpose(0, 2, 1, 3)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)
