"""Reading, writing and adding to the parts of a tensor that integer indices choose.

The indexed `axes` of a table number its *rows*, in row-major order, and the other axes lie within a row. `rows` is
a dense int32 tensor of such numbers, in which -1 stands for no row. What it picks has the table's other axes, with
the axes of `rows` inserted at `position`.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.graph.backward import PartialGradient
from wgtensor.graph.nodes import Variable, needs_grad, record
from wgtensor.kernels.core import ArrayLike, allocate, as_tensor, compute, converted, dense, filled, with_layout
from wgtensor.kernels.reducer import sum_to_shape
from wgtensor.kernels.sorter import sort_pairs
from wgtensor.layout import Layout, Shape, ceil_div
from wgtensor.ops.views import assign, check_writable, reshape
from wgtensor.stream import Fault, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# Rows that one lane sums in turn. Longer runs are summed as a tree, which keeps rounding error small.
_CHUNK = 32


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
        return dense(indices)
    strides = layout.dense(table).strides
    starts = layout.strided((*table[:axis], 1, *table[axis + 1 :]), strides, 0)
    try:
        shape = layout.broadcast_shapes((starts.shape, indices.shape), op)
    except ValueError:
        raise IndexError(f"{op}: indices of shape {indices.shape} do not match {table} outside axis {axis}") from None
    code = "select(start + index * stride, -1, index < 0)"
    return compute(op, code, dtypes.int32, shape, start=starts, index=indices, stride=strides[axis])


def picked_shape(table: Shape, rows: Shape, axes: Shape, position: int) -> Shape:
    kept = tuple(size for axis, size in enumerate(table) if axis not in axes)
    return kept[:position] + rows + kept[position:]


@lru_cache(maxsize=4096)
def _split(table: Layout, axes: Shape, wants_vectors: bool) -> tuple[Layout, Layout, bool]:
    """Where each row starts, where its elements lie from there, and whether both count vectors of four."""
    kept = [axis for axis in range(len(table.shape)) if axis not in axes]
    shape, strides, offset = list(table.shape), list(table.strides), table.offset
    is_vector = (
        wants_vectors
        and bool(kept)
        and strides[kept[-1]] == 1
        and all(each % 4 == 0 for each in (shape[kept[-1]], offset, *strides[: kept[-1]], *strides[kept[-1] + 1 :]))
    )
    if is_vector:
        strides, offset = [stride // 4 for stride in strides], offset // 4
        shape[kept[-1]], strides[kept[-1]] = shape[kept[-1]] // 4, 1
    row = layout.strided(tuple(shape[axis] for axis in axes), tuple(strides[axis] for axis in axes), 0)
    within = layout.strided(tuple(shape[axis] for axis in kept), tuple(strides[axis] for axis in kept), offset)
    return row, within, is_vector


@lru_cache(maxsize=4096)
def _move_params(
    table: Layout, rows: Shape, axes: Shape, position: int, wants_vectors: bool
) -> tuple[dict[str, int | Layout], int, tuple[str, ...]]:
    after = len(table.shape) - len(axes) - position
    row, within, is_vector = _split(table, axes, wants_vectors and after > 0)
    shape = picked_shape(within.shape, rows, (), position)
    choice = layout.strided(shape, (0,) * position + layout.dense(rows).strides + (0,) * after, 0)
    within = layout.strided(shape, picked_shape(within.strides, (0,) * len(rows), (), position), within.offset)
    params: dict[str, int | Layout] = {"count": choice.size, "choice": choice, "row": row, "within": within}
    return params, ceil_div(choice.size, 256), ("table", "picked") if is_vector else ()


def read_rows(table: Tensor, rows: Tensor, axes: Shape = (0,), position: int = 0, label: str = "gather") -> Tensor:
    """What `rows` picks, with no gradient."""
    out = allocate(picked_shape(table.shape, rows.shape, axes, position), table.dtype)
    wants_vectors = out.size >= stream.caps.vector_threshold
    params, groups, vec4 = _move_params(table._layout, rows.shape, axes, position, wants_vectors)
    stage = kernel("index/move.wgsl", label, vec4=vec4, fuses="picked", gathers=True)
    stream.launch(stage, groups, reads={"table": table, "rows": rows}, writes={"picked": out}, params=params)
    return out


def write_rows(table: Tensor, rows: Tensor, values: Tensor, axes: Shape = (0,), position: int = 0) -> Tensor:
    """Overwrites what `rows` picks, in place and with no gradient. A repeated row must get the same values."""
    shape = picked_shape(table.shape, rows.shape, axes, position)
    values = with_layout(values, layout.broadcast(values._layout, shape, "assignment"))
    values = dense(values) if values.dtype is table.dtype else converted(values, table.dtype)
    wants_vectors = values.size >= stream.caps.vector_threshold
    params, groups, vec4 = _move_params(table._layout, rows.shape, axes, position, wants_vectors)
    stage = kernel("index/move.wgsl", "scatter", vec4=vec4, fuses="picked", gathers=False)
    stream.launch(stage, groups, reads={"picked": values, "rows": rows}, updates={"table": table}, params=params)
    return table


def add_to_rows(table: Tensor, rows: Tensor, values: Tensor, axes: Shape = (0,), position: int = 0) -> Tensor:
    """Adds `values` to what `rows` picks, in place and with no gradient, in an order that only `rows` decides."""
    if values.size == 0 or table.size == 0:
        return table
    row, within, is_vector = _split(table._layout, axes, values.size >= stream.caps.vector_threshold)
    leading = range(position, position + rows.ndim)
    order = (*leading, *(axis for axis in range(values.ndim) if axis not in leading))
    values = dense(with_layout(values, layout.permute(values._layout, order)))
    count, width, bits = rows.size, values.size // rows.size, (row.size - 1).bit_length()
    keys, flat = with_layout(rows, layout.dense((count,))), layout.dense((values.size,))
    # Single numbers travel with their keys. Wider rows stay where they are, and are fetched in sorted order.
    keys, payload = sort_pairs(keys, with_layout(values, flat) if width == 1 else None, bits)
    reads = {"keys": keys, "values": payload} if width == 1 else {"keys": keys, "values": values, "order": payload}
    params: dict[str, int | Layout] = {"width": within.size, "row_count": row.size, "row": row, "within": within}
    params["highest_key"] = (1 << layout.round_up(max(bits, 1), 8)) - 1
    while True:
        carried_count, writes = 2 * ceil_div(count, _CHUNK), {}
        if count > _CHUNK:
            writes["carried_keys"] = allocate((carried_count,), dtypes.int32)
            writes["carried"] = allocate(
                (carried_count, width), dtypes.float32 if dtypes.is_float(table.dtype) else table.dtype
            )
        stage = kernel(
            "index/add_runs.wgsl",
            "scatter_add",
            vec4=("table", "values", "carried") if is_vector else (),
            chunk=_CHUNK,
            is_indirect="order" in reads,
            carries=bool(writes),
        )
        groups = ceil_div(count * within.size, 256)
        stream.launch(
            stage, groups, reads=reads, writes=writes, updates={"table": table}, params=params | {"count": count}
        )
        if not writes:
            return table
        reads, count = {"keys": writes["carried_keys"], "values": writes["carried"]}, carried_count


def _last_occurrences(rows: Tensor, row_count: int) -> Tensor:
    """`rows`, with -1 in place of each row that appears again later."""
    flat = with_layout(rows, layout.dense((rows.size,)))
    keys, order = sort_pairs(flat, bits=row_count.bit_length())
    code = "select(-1, place, key == next)"
    repeated = compute("repeats", code, dtypes.int32, place=order[:-1], key=keys[:-1], next=keys[1:])
    return with_layout(write_rows(converted(flat), repeated, filled((), -1, dtypes.int32)), rows._layout)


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
    shape, dtype = table.shape, table.dtype

    def backward(gradient: Tensor, rows: Tensor) -> tuple[PartialGradient]:
        def add_to(total: Tensor | None) -> Tensor:
            if not is_unique:
                return add_to_rows(filled(shape, 0, dtype) if total is None else total, rows, gradient, axes, position)
            if total is None:
                return write_rows(filled(shape, 0, dtype), rows, gradient, axes, position)
            return write_rows(total, rows, read_rows(total, rows, axes, position) + gradient, axes, position)

        return (PartialGradient(add_to),)

    out = read_rows(table, rows, axes, position, op)
    return record(op, out, (table,), backward, (rows if learning_rows is None else learning_rows,))


def fitted(values: Tensor, shape: Shape, op: str) -> Tensor:
    """`values` without surplus leading axes of size 1, once it is known to broadcast to `shape`."""
    surplus = values.ndim - len(shape)
    if surplus > 0 and set(values.shape[:surplus]) == {1}:
        values = reshape(values, values.shape[surplus:])
    layout.broadcast(values._layout, shape, op)
    return values


def scatter(
    op: str, table: Tensor, rows: Tensor, values: Tensor, axes: Shape, position: int, *, is_unique: bool = False
) -> None:
    """Assigns `values` to what `rows` picks, with gradients. The last write to a repeated row wins."""
    check_writable(table, op)
    shape = picked_shape(table.shape, rows.shape, axes, position)
    values = fitted(values, shape, op)
    is_tracked = dtypes.has_gradients(table.dtype) and (needs_grad(table) or needs_grad(values))
    varies = any(layout.broadcast(values._layout, shape, op).strides[position : position + rows.ndim])
    if not is_unique and rows.size > 1 and table.size and (varies or is_tracked):
        rows = _last_occurrences(rows, _split(table._layout, axes, False)[0].size)
    if not is_tracked:
        write_rows(table, rows, values, axes, position)
        return
    values_shape = values.shape

    def backward(gradient: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        to_table = write_rows(converted(gradient), rows, filled((), 0, gradient.dtype), axes, position)
        return to_table, sum_to_shape(read_rows(gradient, rows, axes, position), values_shape)

    changed = write_rows(converted(table), rows, values, axes, position)
    assign(table, record(op, changed, (table, values), backward, (rows,)), op)


def accumulate(op: str, table: Tensor, rows: Tensor, values: Tensor, axis: int) -> Tensor:
    """A copy of `table` with `values` added to what `rows` picks along `axis`, with gradients."""
    values_shape, values_dtype = values.shape, values.dtype
    terms = with_layout(
        values, layout.broadcast(values._layout, picked_shape(table.shape, rows.shape, (axis,), axis), op)
    )
    if dtypes.kind_of(terms.dtype) != dtypes.kind_of(table.dtype):
        terms = converted(terms, dtypes.float32 if dtypes.is_float(table.dtype) else table.dtype)

    def backward(gradient: Tensor, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        if not dtypes.is_float(values_dtype):
            return gradient, None
        return gradient, sum_to_shape(read_rows(gradient, rows, (axis,), axis), values_shape, values_dtype)

    return record(op, add_to_rows(converted(table), rows, terms, (axis,), axis), (table, values), backward, (rows,))
