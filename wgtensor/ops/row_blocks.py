"""A frozen matrix that is too large for one tensor on this adapter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from wgtensor.dtypes import DType
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.ops.arrays.manipulation import concat

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


class RowBlocks:
    """A matrix as blocks of whole rows. `linear`, `embedding` and `linear_cross_entropy` take it as their weight."""

    ndim = 2

    @property
    def blocks(self) -> Sequence[Tensor]:
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, int]:
        return sum(block.shape[0] for block in self.blocks), self.blocks[0].shape[1]

    @property
    def dtype(self) -> DType:
        return self.blocks[0].dtype

    @property
    def requires_grad(self) -> bool:
        return any(block.requires_grad for block in self.blocks)

    def __getitem__(self, rows: slice) -> Tensor:
        """A copy of a range of rows."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise IndexError(f"a weight that is split into blocks takes only a range of rows, not {rows!r}")
        start, stop, _ = rows.indices(self.shape[0])
        parts = [block[max(start - at.start, 0) : max(stop - at.start, 0)] for at, block in placed_blocks(self)]
        return concat([part for part in parts if part.shape[0]] or parts[:1])


def as_weight(weight: ArrayLike, op: str) -> Tensor | RowBlocks:
    return weight if isinstance(weight, RowBlocks) else as_tensor(weight, op)


def placed_blocks(weight: Tensor | RowBlocks) -> Iterator[tuple[slice, Tensor]]:
    """Each block of a weight, with the rows that it holds. A tensor is its own only block."""
    start = 0
    for block in weight.blocks if isinstance(weight, RowBlocks) else (weight,):
        yield slice(start, start + block.shape[0]), block
        start += block.shape[0]
