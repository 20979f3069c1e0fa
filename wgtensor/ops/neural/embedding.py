"""Looking up rows of a table by id."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING

from wgtensor import dtypes
from wgtensor.kernels.core import ArrayLike
from wgtensor.ops.arrays.selection import checked, gather, integer_indices
from wgtensor.ops.op import public_op
from wgtensor.ops.raw import evaluate
from wgtensor.ops.row_blocks import RowBlocks, as_weight, placed_blocks

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


@public_op
def embedding(ids: ArrayLike, weight: ArrayLike, padding_idx: int | None = None) -> Tensor:
    """The row of `weight` for each id, with shape `(*ids.shape, width)`. Row `padding_idx` gets no gradient.

    The gradients of repeated ids are summed in a fixed order. An id that is negative or too large raises
    IndexError: at once if `ids` is on the host, or else by the next readback.

    >>> F.embedding([2, 0], wg.tensor([[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]])).tolist()
    [[4.0, 5.0], [0.0, 1.0]]
    """
    weight = as_weight(weight, "embedding")
    if weight.ndim != 2:
        raise ValueError(f"embedding: weight must have 2 dimensions, not shape {weight.shape}")
    size = weight.shape[0]
    if padding_idx is not None and not -size <= operator.index(padding_idx) < size:
        raise ValueError(f"embedding: padding_idx {padding_idx} is out of range for a table with size {size}")
    rows = checked(integer_indices(ids, "embedding"), size, "embedding", "a table", wraps=False)
    learning_rows = None
    if padding_idx is not None:
        code = "select(row, -1, row == padding)"
        learning_rows = evaluate("embedding", code, dtypes.int32, row=rows, padding=int(padding_idx) % size)
    if not isinstance(weight, RowBlocks):
        return gather("embedding", weight, rows, learning_rows=learning_rows)
    # A block gives zeros for the rows that it does not hold.
    parts = (
        gather(
            "embedding",
            block,
            _within(rows, at),
            learning_rows=None if learning_rows is None else _within(learning_rows, at),
        )
        for at, block in placed_blocks(weight)
    )
    return functools.reduce(operator.add, parts)


def _within(rows: Tensor, block: slice) -> Tensor:
    code = "select(-1, row - start, row >= start && row < stop)"
    return evaluate("embedding", code, dtypes.int32, row=rows, start=block.start, stop=block.stop)
