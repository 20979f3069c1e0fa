"""The keys and values that generation keeps, so that each new token attends without recomputing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from wgtensor._tensor import Tensor
from wgtensor.nn import functional as F
from wgtensor.ops.neural.cached_attention import cached_attention


class KeyValueCache(NamedTuple):
    #: For each layer, (2, B, key-value heads, capacity, D).
    layers: Sequence[Tensor]
    #: On the device, the position of the one new token. None for a prompt, which starts at 0.
    position: Tensor | None


class LayerCache(NamedTuple):
    entries: Tensor
    position: Tensor | None

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Stores `k` and `v`, and returns causal attention over all that is stored. Shapes are (B, H, T, D)."""
        if self.position is not None:
            return cached_attention(q, k, v, self.entries, self.position)
        self.entries[0, :, :, : k.shape[2]] = k
        self.entries[1, :, :, : v.shape[2]] = v
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def rows_at(table: Tensor, length: int, cache: KeyValueCache | None) -> Tensor:
    """The rows of a table of positions that belong to the tokens being processed."""
    if cache is None or cache.position is None:
        return table[:length]
    return F.embedding(cache.position.reshape(1), table)


def split_heads(x: Tensor, head_dim: int) -> Tensor:
    """(B, T, H × D) viewed as (B, H, T, D)."""
    return x.reshape(*x.shape[:2], -1, head_dim).transpose(0, 2, 1, 3)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)
