"""Finding and counting elements. Results whose shape depends on the data wait for one readback."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.dtypes import WGSL_TYPES, int32
from wgtensor.graph.nodes import Variable
from wgtensor.kernels.core import (
    ArrayLike,
    allocate,
    as_asked,
    as_float,
    as_tensor,
    compute,
    converted,
    dense,
    filled,
    with_layout,
)
from wgtensor.kernels.picking import write_rows
from wgtensor.kernels.scanner import scan
from wgtensor.layout import Axes
from wgtensor.ops.arrays.manipulation import moveaxis, stack
from wgtensor.ops.arrays.selection import accumulate, checked, gather, host_or_device, integer_indices
from wgtensor.ops.batching import Level, on_all_examples
from wgtensor.ops.op import Op, Result, public_op
from wgtensor.ops.reducing import reductions
from wgtensor.stream import kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["argwhere", "bincount", "count_nonzero", "flatnonzero", "nonzero", "searchsorted"]


@public_op
def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, over `axis` or over everything."""
    x = as_tensor(x, "count_nonzero")
    axes = layout.normalize_axes(axis, x.ndim, "count_nonzero")
    return reductions.sum(x.astype(dtypes.bool_), axes, keepdims=keepdims)


@public_op
def flatnonzero(x: ArrayLike, /) -> Tensor:
    """The indices, in the flattened tensor, of the elements that are not zero."""
    x = as_tensor(x, "flatnonzero")
    flat = layout.dense((x.size,))
    flags = with_layout(converted(converted(x, dtypes.bool_), int32), flat)
    counts = scan(flags, "sum", 0)
    out = allocate((counts[-1].item() if x.size else 0,), int32)
    if out.size == 0:
        return out
    places = compute("nonzero", "select(-1, count - 1, flag != 0)", int32, count=counts, flag=flags)
    return write_rows(out, places, compute("nonzero", "position", int32, position=flat))


@public_op
def nonzero(x: ArrayLike, /) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements that are not zero, in row-major order.

    >>> [each.tolist() for each in wg.nonzero(wg.tensor([[0, 7], [3, 0]]))]
    [[0, 1], [1, 0]]
    """
    x = as_tensor(x, "nonzero")
    if x.ndim == 0:
        raise ValueError("nonzero: needs at least one dimension; use atleast_1d")
    flat = flatnonzero(x)
    return tuple(
        compute("nonzero", "u32(i) / stride % size", int32, i=flat, stride=np.uint32(stride), size=np.uint32(size))
        for size, stride in zip(x.shape, layout.dense(x.shape).strides, strict=True)
    )


@public_op
def argwhere(x: ArrayLike, /) -> Tensor:
    """The indices of the elements that are not zero, one element to a row."""
    x = as_tensor(x, "argwhere")
    return stack(nonzero(x), axis=1) if x.ndim else allocate((flatnonzero(x).size, 0), int32)


def comparable(x: ArrayLike, op: str) -> Tensor:
    """`x` as a tensor with no history. Host integers that are too large for int32 become uint32."""
    if not isinstance(x, Variable):
        array = np.asarray(x)
        if array.dtype.kind in "iu" and array.size and array.max() > np.iinfo(int32).max:
            x = dtypes.host_array(x, dtypes.uint32, op)
    return on_all_examples(lambda each: with_layout(each, each._layout), as_tensor(x, op))


class _Search(Op):
    """The leading axes of `ordered`, which only `vmap` gives it, are those of the queries too."""

    __slots__ = ("is_right",)
    name = "searchsorted"

    def __init__(self, is_right: bool) -> None:
        self.is_right = is_right

    def forward(self, ordered: Tensor, queries: Tensor) -> Result:
        out = allocate(queries.shape, int32)
        stream.launch(
            kernel(
                "sort/search.wgsl",
                self.name,
                fuses="queries",
                sorted_type=WGSL_TYPES[ordered.dtype],
                query_type=WGSL_TYPES[queries.dtype],
            ),
            layout.ceil_div(out.size, 256),
            reads={"sorted": dense(ordered), "queries": dense(queries)},
            writes={"out": out},
            params={
                "count": out.size,
                "length": ordered.shape[-1],
                "per_row": math.prod(queries.shape[ordered.ndim - 1 :]),
                "right": int(self.is_right),
            },
        )
        return out, ()

    def batch(self, level: Level, /, ordered: Tensor, queries: Tensor) -> Tensor:
        if level.holds(ordered):
            return level.hide(self(level.show(ordered), level.show(queries)))
        place = ordered.ndim - 1
        return level.hide(self(ordered, moveaxis(level.show(queries), 0, place)), place)


@public_op
def searchsorted(x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike | None = None) -> Tensor:
    """Where each of `x2` would go in the sorted vector `x1`: before its equals, or with `side="right"` after them.

    `sorter`, if given, holds the indices that sort `x1`.

    >>> wg.searchsorted(wg.tensor([1, 3, 3, 8]), wg.tensor([3, 9]), side="right").tolist()
    [3, 4]
    """
    op = "searchsorted"
    if side not in ("left", "right"):
        raise ValueError(f"{op}: side must be 'left' or 'right', not {side!r}")
    ordered, queries = comparable(x1, op), comparable(x2, op)
    if ordered.ndim != 1:
        raise ValueError(f"{op}: the sorted tensor must have one dimension, not shape {ordered.shape}")
    if sorter is not None:
        order = integer_indices(sorter, op)
        if order.shape != ordered.shape:
            raise ValueError(f"{op}: sorter has shape {order.shape}, but the tensor has {ordered.shape}")
        ordered = gather(op, ordered, checked(order, ordered.size, op, "a tensor"))
    return _Search(side == "right")(ordered, queries)


@public_op
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs in the vector `x`, or the sum of the `weights` of its occurrences.

    >>> wg.bincount([0, 2, 2], minlength=4).tolist()
    [1, 0, 2, 0]
    """
    op = "bincount"
    bins: Any = host_or_device(x, op)
    bins = bins.astype(int32) if bins.dtype.kind == "b" else integer_indices(bins, op)
    (size,) = layout.as_shape((minlength,), op)
    if bins.ndim != 1:
        raise ValueError(f"{op}: needs one dimension, not shape {bins.shape}")
    terms = filled((), 1, int32) if weights is None else as_float(weights, op)
    if weights is not None and terms.shape != bins.shape:
        raise ValueError(f"{op}: weights have shape {terms.shape}, but the integers have {bins.shape}")
    if bins.size:
        if (lowest := bins.min().item()) < 0:
            raise ValueError(f"{op}: integers must not be negative, but one is {lowest}")
        size = max(size, bins.max().item() + 1)
    # Counts cannot wrap around, so they need no check.
    totals = as_asked(filled((size,), 0, int32 if weights is None else dtypes.float32), int32)
    return accumulate(op, totals, checked(bins, size, op, "a result"), terms, 0)
