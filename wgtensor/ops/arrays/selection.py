"""Checked indices, and the ops that read, write and add to the rows that they pick. See `kernels.picking`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.graph.history import History
from wgtensor.graph.nodes import Node, Variable, needs_grad
from wgtensor.graph.sums import PartialGradient
from wgtensor.kernels.core import ArrayLike, allocate, as_tensor, converted, dense, filled, with_layout
from wgtensor.kernels.picking import add_to_rows, last_occurrences, picked_shape, read_rows, write_rows
from wgtensor.kernels.wraparound import check_totals, may_wrap
from wgtensor.layout import Shape, ceil_div
from wgtensor.ops.arrays.manipulation import moveaxis
from wgtensor.ops.batching import Level, on_all_examples
from wgtensor.ops.op import Op, Result
from wgtensor.ops.raw import evaluate
from wgtensor.ops.views import copy, reshape, unbroadcast
from wgtensor.ops.writes import Write, assign, check_writable
from wgtensor.stream import Fault, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def host_or_device(indices: ArrayLike, op: str) -> Tensor | np.ndarray:
    """A tensor as it is, and anything else as an array. An empty list counts as integers."""
    if isinstance(indices, np.ma.MaskedArray):
        raise TypeError(f"{op}: a masked array would lose its mask; pass indices.filled(value)")
    if isinstance(indices, Variable | np.ndarray):
        return indices  # type: ignore[return-value]
    try:
        array = np.asarray(indices)
    except ValueError as error:
        raise ValueError(f"{op}: {error}") from None
    if array.dtype.kind == "O" and array.size and all(isinstance(each, int) for each in array.flat):
        raise IndexError(f"{op}: index {max(array.flat, key=abs)} is out of range")
    return array if array.size else array.astype(np.int32)


def integer_indices(indices: ArrayLike, op: str) -> Tensor | np.ndarray:
    indices = host_or_device(indices, op)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{op}: indices must be integers, not {indices.dtype}")
    return indices


def checked(indices: Tensor | np.ndarray, size: int, op: str, place: str, wraps: bool = True) -> Tensor:
    """Indices into `size` rows, as `rows`. With `wraps`, negative ones count from the end.

    One that is out of range raises IndexError: now if it is on the host, or else by the next readback.
    """
    if indices.size == 0:
        return allocate(indices.shape, dtypes.int32)
    message = f"{op}: index {{value}} is out of range for {place} with size {{limit}}"
    if isinstance(indices, np.ndarray):
        lowest, highest = int(indices.min()), int(indices.max())
        if highest >= size or lowest < (-size if wraps else 0):
            raise IndexError(message.format(value=highest if highest >= size else lowest, limit=size))
        indices = indices.astype(np.int32)
        return as_tensor(np.where(indices < 0, indices + size, indices) if lowest < 0 else indices, op)
    if size == 0:
        raise IndexError(f"{op}: every index is out of range for {place} with size 0")
    if indices.dtype is dtypes.uint32:
        # Only a fault's limit is unsigned, so the kernel reports the two the other way round.
        message = message.format(value="{limit}", limit="{value}")
    return on_all_examples(lambda each: _checked_on_device(each, size, wraps, message), indices)


def _checked_on_device(indices: Tensor, size: int, wraps: bool, message: str) -> Tensor:
    out = allocate(indices.shape, dtypes.int32)
    stream.launch(
        kernel("index/check.wgsl", "check_indices", fuses="indices", span=1024, streams=("indices", "out")),
        ceil_div(out.size, 1024),
        reads={"indices": dense(indices)},
        writes={"out": out},
        params={"count": out.size, "size": size, "wrap": size if wraps else 0},
        fault=Fault(IndexError, message),
    )
    return out


def elements_along(table: Shape, indices: Tensor, axis: int, op: str) -> Tensor:
    """Rows over all of a table's axes, from checked indices along one of them."""
    if indices.ndim != len(table):
        raise ValueError(f"{op}: indices of shape {indices.shape} must have as many dimensions as shape {table}")
    if indices.ndim == 1:
        return indices
    strides = layout.dense(table).strides
    starts = layout.strided((*table[:axis], 1, *table[axis + 1 :]), strides, 0)
    try:
        shape = layout.broadcast_shapes((starts.shape, indices.shape), op)
    except ValueError:
        raise IndexError(f"{op}: indices of shape {indices.shape} do not match {table} outside axis {axis}") from None
    code = "select(start + index * stride, -1, index < 0)"
    return evaluate(op, code, dtypes.int32, shape, start=starts, index=indices, stride=strides[axis])


class _Picks(NamedTuple):
    """How `rows` picks from a table."""

    axes: Shape
    position: int
    #: No row is picked twice.
    is_unique: bool = False

    def batched(self, level: Level, table: Shape, rows: Tensor) -> tuple[_Picks, Tensor]:
        """The same for every example's table at once. The examples lie at `position` in what is picked."""
        starts = layout.strided((level.size, *[1] * rows.ndim), (self.row_count(table), *[0] * rows.ndim), 0)
        code, shown = "select(start + row, -1, row < 0)", level.show(rows)
        return self._replace(axes=(0, *layout.shifted(self.axes))), evaluate(
            "rows", code, dtypes.int32, start=starts, row=shown
        )

    def shown(self, level: Level, values: Tensor, table: Shape, rows: Shape) -> Tensor:
        """Every example's `values`, arranged as what `batched` picks."""
        return moveaxis(level.show(values, len(picked_shape(table, rows, self.axes, self.position))), 0, self.position)

    def row_count(self, table: Shape) -> int:
        return math.prod(table[axis] for axis in self.axes)


class _Gather(Op):
    __slots__ = ("name", "picks", "shape")

    def __init__(self, name: str, picks: _Picks) -> None:
        self.name, self.picks = name, picks

    def forward(self, table: Tensor, rows: Tensor, learning_rows: Tensor | None) -> Result:
        self.shape, rows = table.shape, dense(rows)
        out = read_rows(table, rows, self.picks.axes, self.picks.position, self.name)
        return out, (rows if learning_rows is None else dense(learning_rows),)

    def backward(self, gradient: Tensor, /, rows: Tensor) -> Sequence[Any]:
        shape, (axes, position, is_unique) = self.shape, self.picks

        def add_to(total: Tensor | None) -> Tensor:
            is_first, total = total is None, filled(shape, 0, gradient.dtype) if total is None else total
            if not is_unique:
                return add_to_rows(total, rows, gradient, axes, position)
            values = gradient if is_first else read_rows(total, rows, axes, position) + gradient
            return write_rows(total, rows, values, axes, position)

        return PartialGradient(add_to), None, None

    def composed_backward(self, history: History, gradient: Tensor, /, rows: Tensor) -> Sequence[Any]:
        return _Accumulate(self.name, self.picks)(filled(self.shape, 0, gradient.dtype), rows, gradient), None, None

    def batch(self, level: Level, /, table: Tensor, rows: Tensor, learning_rows: Tensor | None) -> Tensor:
        axes, position, _ = self.picks
        if not level.holds(table):
            picks, rows = _Picks(axes, position), level.show(rows)
            learning_rows = None if learning_rows is None else level.show(learning_rows)
        elif not level.holds(rows):
            picks = self.picks._replace(axes=layout.shifted(axes), position=position + 1)
            table, position = level.show(table), 0
        else:
            if learning_rows is not None:
                _, learning_rows = self.picks.batched(level, table.shape, learning_rows)
            picks, rows = self.picks.batched(level, table.shape, rows)
            table = level.show(table)
        return level.hide(_Gather(self.name, picks)(table, rows, learning_rows), position)


def gather(
    op: str,
    table: Tensor,
    rows: Tensor,
    axes: Shape = (0,),
    position: int = 0,
    *,
    is_unique: bool = False,
    learning_rows: Tensor | None = None,
) -> Tensor:
    """What `rows` picks. The gradient goes to `learning_rows`, if that leaves some of them out."""
    return _Gather(op, _Picks(axes, position, is_unique))(table, rows, learning_rows)


def fitted(values: Tensor, shape: Shape, op: str) -> Tensor:
    """`values` without surplus leading axes of size 1, once it is known to broadcast to `shape`."""
    surplus = values.ndim - len(shape)
    if surplus > 0 and set(values.shape[:surplus]) == {1}:
        values = reshape(values, values.shape[surplus:])
    layout.broadcast(values._layout, shape, op)
    return values


class _Scatter(Write):
    __slots__ = ("_values_shape", "name", "picks")
    consumes_gradient = True

    def __init__(self, name: str, picks: _Picks) -> None:
        self.name, self.picks = name, picks

    def forward(self, table: Tensor, rows: Tensor, values: Tensor) -> Any:
        (axes, position, is_unique), rows = self.picks, dense(rows)
        is_tracked = dtypes.has_gradients(table.dtype) and (needs_grad(table) or needs_grad(values))
        spread = layout.broadcast(values._layout, picked_shape(table.shape, rows.shape, axes, position), self.name)
        varies = any(spread.strides[position : position + rows.ndim])
        if not is_unique and rows.size > 1 and table.size and (varies or is_tracked):
            rows = last_occurrences(rows, self.picks.row_count(table.shape))
        if not is_tracked:
            write_rows(table, rows, values, axes, position)
            return
        # Only a tensor that is no view can take the new history itself.
        target = table if table._base is None else copy(table)
        self._values_shape, parents = values.shape, (target._graph_node(), None, values._graph_node())
        write_rows(target, rows, values, axes, position)
        target._node = Node(self, target.shape, target.dtype, parents)
        target._node.save((rows,))
        if target is not table:
            assign(table, target, self.name)

    def backward(self, gradient: Tensor, /, rows: Tensor) -> Sequence[Any]:
        to_values = unbroadcast(_Gather(self.name, self.picks)(gradient, rows, None), self._values_shape)
        _Scatter(self.name, self.picks._replace(is_unique=True))(gradient, rows, filled((), 0, gradient.dtype))
        return gradient, None, to_values

    def composed_backward(self, history: History, gradient: Tensor, /, rows: Tensor) -> Sequence[Any]:
        return self.backward(copy(gradient), rows)

    def batch(self, level: Level, /, table: Tensor, rows: Tensor, values: Tensor) -> None:
        picks, all_rows = self.picks.batched(level, table.shape, rows)
        _Scatter(self.name, picks)(
            level.show(table), all_rows, self.picks.shown(level, values, table.shape, rows.shape)
        )


def scatter(
    op: str, table: Tensor, rows: Tensor, values: Tensor, axes: Shape, position: int, *, is_unique: bool = False
) -> None:
    """Assigns `values` to what `rows` picks, with gradients. The last write to a repeated row wins."""
    check_writable(table, op)
    values = fitted(values, picked_shape(table.shape, rows.shape, axes, position), op)
    _Scatter(op, _Picks(axes, position, is_unique))(table, rows, values)


class _Accumulate(Op):
    __slots__ = ("_values_dtype", "_values_shape", "name", "picks")
    composes = True

    def __init__(self, name: str, picks: _Picks) -> None:
        self.name, self.picks = name, picks

    def forward(self, table: Tensor, rows: Tensor, values: Tensor) -> Result:
        (axes, position, _), rows = self.picks, dense(rows)
        self._values_shape, self._values_dtype = values.shape, values.dtype
        shape = picked_shape(table.shape, rows.shape, axes, position)
        terms = with_layout(values, layout.broadcast(values._layout, shape, self.name))
        if dtypes.kind_of(terms.dtype) != dtypes.kind_of(table.dtype):
            terms = converted(terms, dtypes.float32 if dtypes.is_float(table.dtype) else table.dtype)
        out = add_to_rows(converted(table), rows, terms, axes, position)
        if may_wrap(table):
            wide_table, wide_terms = (converted(each, dtypes.float32) for each in (table, terms))
            check_totals(out, add_to_rows(wide_table, rows, wide_terms, axes, position))
        return out, (rows,)

    def backward(self, gradient: Tensor, /, rows: Tensor) -> Sequence[Any]:
        if not dtypes.has_gradients(self._values_dtype):
            return gradient, None, None
        picked = _Gather(self.name, self.picks)(gradient, rows, None)
        return gradient, None, unbroadcast(picked, self._values_shape, self._values_dtype)

    def batch(self, level: Level, /, table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        layout.broadcast(values._layout, picked_shape(table.shape, rows.shape, *self.picks[:2]), self.name)
        picks, all_rows = self.picks.batched(level, table.shape, rows)
        values = self.picks.shown(level, values, table.shape, rows.shape)
        return level.hide(_Accumulate(self.name, picks)(level.show(table), all_rows, values))


def accumulate(op: str, table: Tensor, rows: Tensor, values: Tensor, axis: int) -> Tensor:
    """A copy of `table` with `values` added to what `rows` picks along `axis`, with gradients."""
    return _Accumulate(op, _Picks((axis,), axis))(table, rows, values)
