"""Reading and assigning with NumPy's indices, and the functions that take indices along one axis."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType
from wgtensor.graph.nodes import Variable, needs_grad
from wgtensor.graph.trees import tensors_in
from wgtensor.kernels.core import ArrayLike, allocate, as_tensor, filled
from wgtensor.kernels.picking import picked_shape
from wgtensor.layout import Shape
from wgtensor.ops.arrays import selection
from wgtensor.ops.arrays.creation import asarray
from wgtensor.ops.arrays.searching import flatnonzero
from wgtensor.ops.arrays.selection import checked, fitted, gather, integer_indices, scatter
from wgtensor.ops.arrays.subscripts import Subscript, parse, view_layouts
from wgtensor.ops.batching import all_examples, levels_of
from wgtensor.ops.math.logic import where
from wgtensor.ops.op import public_op
from wgtensor.ops.raw import evaluate
from wgtensor.ops.views import Window, astype, copy, reshape
from wgtensor.ops.writes import assign, check_writable

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["put_along_axis", "scatter_add", "take", "take_along_axis"]


@public_op
def getitem(self: Tensor, key: Any) -> Tensor:
    """`x[key]`, as in NumPy. Slices give views; arrays, masks, and an integer for every axis give copies."""
    subscript = parse(key, self._layout.shape)
    through, within = view_layouts(self._layout, subscript.basic)
    if not subscript.arrays:
        out = Window("indexing", through, within)(self)
        # NumPy gives a scalar here, on which `x[0], x[1] = x[1], x[0]` relies.
        if not through.shape and Ellipsis not in subscript.basic:
            out = copy(out)
            out._view_advice = "x[i] is a copy of one element, as in NumPy; write x[i, ...] or x[i : i + 1] for a view"
        return out
    table = self if through is self._layout else Window("indexing", through, within)(self)
    rows, axes, is_unique = _rows(subscript, table.shape, "indexing")
    return gather("indexing", table, rows, axes, subscript.position, is_unique=is_unique)


@public_op
def setitem(self: Tensor, key: Any, value: ArrayLike) -> None:
    """`x[key] = value`, as in NumPy. Where an index is repeated, the last value wins."""
    op = "assignment"
    subscript = parse(key, self._layout.shape)
    through, within = view_layouts(self._layout, subscript.basic)
    check_writable(self, op)
    target = self if through is self._layout else Window("indexing", through, within)(self)
    values = _stored_as(value, self.dtype, op)
    if not subscript.arrays:
        if not _is_same_view(target, values):
            assign(target, values)
    elif not _fill_masked(target, subscript, values):
        rows, axes, is_unique = _rows(subscript, target.shape, op)
        scatter(op, target, rows, values, axes, subscript.position, is_unique=is_unique)


def _stored_as(value: ArrayLike, dtype: DType, op: str) -> Tensor:
    """Host data goes straight to `dtype`, so that nothing is lost to a narrower type on the way."""
    if type(value) in (bool, int, float):
        return filled((), value, dtype, op)
    if isinstance(value, Variable):
        return as_tensor(value, op)
    if isinstance(value, list | tuple) and tensors_in(value):
        return asarray(value, dtype)
    return as_tensor(dtypes.host_array(value, dtype, op), op)


def _is_same_view(target: Tensor, values: Tensor) -> bool:
    """Whether this is the store that ends `x[i] += y`, which has already changed `x` through a view."""
    if levels_of(target) != levels_of(values):
        return False
    target, values = all_examples(target), all_examples(values)
    if values._storage is not target._storage or values._layout is not target._layout:
        return False
    base = target if target._base is None else target._base
    return values._base is base or not (needs_grad(target) or needs_grad(values))


def _fill_masked(target: Tensor, subscript: Subscript, values: Tensor) -> bool:
    """Assigns through a lone mask with no readback, if every element that it picks gets the same values."""
    (mask, axes, _), *others = subscript.arrays
    if others or mask.dtype.kind != "b" or mask.size == 0:
        return False
    after = target.ndim - axes[-1] - 1
    if values.size == 1:
        values = reshape(values, ())
    elif subscript.position != axes[0] or (values.ndim > after and values.shape[-after - 1] != 1):
        return False
    else:
        values = fitted(values, picked_shape(target.shape, (1,), axes, axes[0]), "assignment")
        if values.ndim > after:
            split = values.ndim - after
            values = reshape(values, values.shape[:split] + (1,) * (len(axes) - 1) + values.shape[split:])
    # The gradient keeps a copy of the mask, which the caller is then free to change.
    spread = reshape(mask, mask.shape + (1,) * after, copy=True)
    assign(target, where(spread, astype(values, target.dtype, copy=False), target))
    return True


def _rows(subscript: Subscript, shape: Shape, op: str) -> tuple[Tensor, Shape, bool]:
    """The rows that the arrays pick together, the axes that those number, and whether none can repeat."""
    parts: list[Any] = []
    for array, _, _ in subscript.arrays:
        if array.dtype.kind == "b":
            array = np.flatnonzero(array) if isinstance(array, np.ndarray) else flatnonzero(array)
        parts.append(array)
    axes = tuple(axis for each in subscript.arrays for axis in each.axes)
    try:
        common = layout.broadcast_shapes(tuple(part.shape for part in parts), op)
    except ValueError as error:
        raise IndexError(str(error).replace("shapes", "index arrays of shapes", 1)) from None
    if 0 in common:
        return allocate(common, dtypes.int32), axes, True
    rows = None
    is_unique = False
    for part, (given, own_axes, given_axis) in zip(parts, subscript.arrays, strict=True):
        size = math.prod(shape[axis] for axis in own_axes)
        if given.dtype.kind == "b":
            part, is_unique = as_tensor(part, op), is_unique or part.shape == common
        else:
            part = checked(part, size, op, f"axis {given_axis}")
        code = "select(outer * size + inner, -1, outer < 0 || inner < 0)"
        rows = part if rows is None else evaluate(op, code, dtypes.int32, outer=rows, size=size, inner=part)
    assert rows is not None
    return rows, axes, is_unique or rows.size == 1


def _along(op: str, x: ArrayLike, indices: ArrayLike, axis: int | None) -> tuple[Tensor, Tensor, int]:
    """The tensor, which no axis flattens, the checked indices and the axis."""
    x = as_tensor(x, op)
    if axis is None:
        x, axis = reshape(x, x.size), 0
    axis = layout.normalize_axis(axis, x.ndim, op)
    return x, checked(integer_indices(indices, op), x.shape[axis], op, f"axis {axis}"), axis


@public_op
def take(x: ArrayLike, indices: ArrayLike, /, axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along `axis`, or the elements of the flattened tensor.

    >>> wg.take(wg.tensor([[1, 2, 3], [4, 5, 6]]), [2, -3], axis=1).tolist()
    [[3, 1], [6, 4]]
    """
    x, rows, axis = _along("take", x, indices, axis)
    return gather("take", x, rows, (axis,), axis)


@public_op
def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> Tensor:
    """Picks from each line along `axis` by that line's own indices, like `torch.gather`. Other axes broadcast.

    >>> wg.take_along_axis(wg.tensor([[1, 2, 3], [4, 5, 6]]), [[2], [0]], axis=1).tolist()
    [[3], [4]]
    """
    op = "take_along_axis"
    x, indices, axis = _along(op, x, indices, axis)
    return gather(op, x, selection.elements_along(x.shape, indices, axis, op), tuple(range(x.ndim)))


@public_op
def put_along_axis(x: Tensor, indices: ArrayLike, values: ArrayLike, /, axis: int | None) -> None:
    """Writes `values`, in place, to the elements that `take_along_axis` would read. The last write wins."""
    op = "put_along_axis"
    if not isinstance(x, Variable):
        raise TypeError(f"{op}: changes a tensor in place, but was given {type(x).__name__}")
    if axis is None:
        # A row's number over all the axes is its flat index, so this needs no flattened view.
        rows = checked(integer_indices(indices, op), x.size, op, "the flattened tensor")
    else:
        _, indices, axis = _along(op, x, indices, axis)
        rows = selection.elements_along(x.shape, indices, axis, op)
    scatter(op, x, rows, _stored_as(values, x.dtype, op), tuple(range(x.ndim)), 0)


@public_op
def scatter_add(x: ArrayLike, indices: ArrayLike, updates: ArrayLike, axis: int = 0) -> Tensor:
    """A copy of `x` with `updates` added to its slices at `indices` along `axis`, like `np.add.at`.

    `updates` broadcasts to the shape of `take(x, indices, axis)`. Every occurrence of a repeated index counts, and
    the sums are the same on every run. If `indices` has as many axes as `x` and the shape of `updates`, each index
    places one element instead, as in `take_along_axis` and `torch.scatter_add`.

    >>> wg.scatter_add(wg.zeros(3), [0, 2, 0], [1.0, 2.0, 4.0]).tolist()
    [5.0, 0.0, 2.0]
    """
    op = "scatter_add"
    x, rows, axis = _along(op, x, indices, axis)
    if not isinstance(updates, Variable):
        updates = np.asarray(updates)
    if updates.size and dtypes.kind_of(updates.dtype) not in {"b": "b", "f": "biuf", "c": "biufc"}.get(
        dtypes.kind_of(x.dtype), "biu"
    ):
        raise TypeError(f"{op}: cannot add {updates.dtype} updates to a {x.dtype} tensor")
    table = astype(x, dtypes.int32) if x.dtype is dtypes.bool_ else x
    updates = _stored_as(updates, dtypes.float32 if dtypes.is_float(x.dtype) else table.dtype, op)
    if x.ndim == rows.ndim > 1 and updates.shape == rows.shape:
        if any(size != x.shape[each] for each, size in enumerate(rows.shape) if each != axis):
            raise IndexError(f"{op}: indices of shape {rows.shape} do not match {x.shape} outside axis {axis}")
        elements = selection.elements_along(x.shape, rows, axis, op)
        out = reshape(selection.accumulate(op, reshape(table, x.size), elements, updates, 0), x.shape)
    else:
        out = selection.accumulate(op, table, rows, updates, axis)
    return astype(out, x.dtype, copy=False)
