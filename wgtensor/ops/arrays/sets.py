"""Unique elements and membership. The unique elements come sorted, and finding them waits for one readback."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from wgtensor import dtypes, layout
from wgtensor.dtypes import int32
from wgtensor.kernels.core import ArrayLike, allocate, as_tensor, compute, converted, filled, with_layout
from wgtensor.kernels.picking import read_rows, write_rows
from wgtensor.kernels.scanner import scan
from wgtensor.kernels.sorter import sort_keys, sort_pairs
from wgtensor.ops.arrays.manipulation import concat, moveaxis, ravel, stack
from wgtensor.ops.arrays.searching import comparable, flatnonzero, searchsorted
from wgtensor.ops.arrays.selection import gather
from wgtensor.ops.arrays.sorting import sort
from wgtensor.ops.math.logic import isnan, not_equal, where
from wgtensor.ops.op import public_op
from wgtensor.ops.views import reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = [
    "intersect1d",
    "isin",
    "setdiff1d",
    "setxor1d",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _unique(op: str, x: ArrayLike, axis: int | None = None, equal_nan: bool = False) -> UniqueAll:
    """Finds everything; the queue drops the work behind any result that the caller does not keep."""
    x = as_tensor(x, op)
    if axis is None:
        inverse_shape, x, axis = x.shape, ravel(x), 0
    else:
        axis = layout.normalize_axis(axis, x.ndim, op)
        inverse_shape = (x.shape[axis],)
    count = x.shape[axis]
    slices = moveaxis(with_layout(x, x._layout), axis, 0)
    slices = reshape(slices, (count, math.prod(slices.shape[1:])))
    if x.dtype is dtypes.complex64:
        # NumPy orders by the real part first, and puts every NaN last.
        known = where(isnan(slices), complex(math.nan, math.nan), slices)
        slices = reshape(stack([known.real, known.imag], axis=-1), (count, 2 * slices.shape[1]))
    keys = sort_keys(slices)

    # Stable sorts from the last column to the first leave the slices in dictionary order.
    order = compute(op, "position", int32, position=layout.dense((count,)))
    for column in reversed(range(keys.shape[1])):
        order = sort_pairs(read_rows(keys[:, column], order), order)[1]
    keys = read_rows(keys, order)
    differs = not_equal(keys[1:], keys[:-1])
    if dtypes.is_float(slices.dtype) and not (equal_nan and x.ndim == 1):
        differs = differs | isnan(read_rows(slices, order)[1:])
    is_first = concat([filled((min(count, 1),), True, dtypes.bool_), differs.any(axis=1)])

    starts = flatnonzero(is_first)
    indices = read_rows(order, starts)
    groups = scan(converted(is_first, int32), "sum", 0) - 1
    inverse = with_layout(write_rows(allocate((count,), int32), order, groups), layout.dense(inverse_shape))
    counts = concat([starts[1:], filled((min(count, 1),), count, int32)]) - starts
    return UniqueAll(gather(op, x, indices, (axis,), axis, is_unique=True), converted(indices), inverse, counts)


@public_op
def unique_all(x: ArrayLike, /) -> UniqueAll:
    """The unique `values`, the `indices` where they first occur, `inverse_indices` that rebuild `x`, and `counts`.

    Each NaN is a value of its own.
    """
    return _unique("unique_all", x)


@public_op
def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    """The unique `values`, and their `counts`. Each NaN is a value of its own."""
    found = _unique("unique_counts", x)
    return UniqueCounts(found.values, found.counts)


@public_op
def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    """The unique `values`, and the `inverse_indices` that rebuild `x` from them. Each NaN is a value of its own."""
    found = _unique("unique_inverse", x)
    return UniqueInverse(found.values, found.inverse_indices)


@public_op
def unique_values(x: ArrayLike, /) -> Tensor:
    """The unique elements. Each NaN is a value of its own."""
    return _unique("unique_values", x).values


@public_op
def unique(
    x: ArrayLike,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """The unique elements, or slices along `axis`, followed by whichever other results are asked for.

    >>> values, counts = wg.unique(wg.tensor([3, 1, 3]), return_counts=True)
    >>> values.tolist(), counts.tolist()
    ([1, 3], [1, 2])
    """
    wanted = (True, return_index, return_inverse, return_counts)
    found = _unique("unique", x, axis, equal_nan)
    results = tuple(each for each, is_wanted in zip(found, wanted, strict=True) if is_wanted)
    return results if len(results) > 1 else results[0]


@public_op
def isin(x1: ArrayLike, x2: ArrayLike, /, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals any element of `x2`, or with `invert` none. It needs no readback.

    >>> wg.isin(wg.tensor([1, 2, 3]), [3, 1]).tolist()
    [True, False, True]
    """
    elements, members = comparable(x1, "isin"), sort(comparable(x2, "isin"), axis=None)
    found = (searchsorted(members, elements) < searchsorted(members, elements, "right")) & ~isnan(elements)
    return ~found if invert else found


@public_op
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Tensor:
    """The unique elements that are in either tensor, sorted."""
    return unique(concat([ar1, ar2], axis=None))


@public_op
def intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """The unique elements that are in both tensors, sorted. `return_indices` adds where each first occurs in each."""
    first, second = (_unique("intersect1d", each) for each in (ar1, ar2))
    shared = flatnonzero(isin(first.values, second.values))
    values = first.values[shared]
    places = second.indices[searchsorted(second.values, values)]
    values = values.astype(dtypes.promote(values.dtype, second.values.dtype), copy=False)
    return (values, first.indices[shared], places) if return_indices else values


@public_op
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor:
    """The unique elements of `ar1` that are not in `ar2`: sorted, or with `assume_unique` in their own order."""
    values = ravel(ar1) if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]


@public_op
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor:
    """The unique elements that are in just one of the tensors, sorted."""
    return sort(concat([setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)]))
