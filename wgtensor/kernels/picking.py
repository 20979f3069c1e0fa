"""Reading, writing and adding to the parts of a tensor that integer indices choose, with no gradient.

The indexed `axes` of a table number its *rows*, in row-major order, and the other axes lie within a row. `rows` is
a dense int32 tensor of such numbers, in which -1 stands for no row. What it picks has the table's other axes, with
the axes of `rows` inserted at `position`.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.kernels.core import allocate, compute, converted, dense, filled, with_layout
from wgtensor.kernels.sorter import sort_pairs
from wgtensor.layout import Layout, Shape, ceil_div
from wgtensor.stream import kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# Rows that one lane sums in turn. Longer runs are summed as a tree, which keeps rounding error small.
_CHUNK = 32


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
    stage = kernel("index/move.wgsl", label, vec4=vec4, fuses="picked", takes_complex=True, gathers=True)
    reads = {"table": table, "rows": rows}
    stream.launch(
        stage, groups, reads=reads, writes={"picked": out}, params=params, traffic=2 * out.nbytes + rows.nbytes
    )
    return out


def write_rows(table: Tensor, rows: Tensor, values: Tensor, axes: Shape = (0,), position: int = 0) -> Tensor:
    """Overwrites what `rows` picks, in place and with no gradient. A repeated row must get the same values."""
    shape = picked_shape(table.shape, rows.shape, axes, position)
    values = with_layout(values, layout.broadcast(values._layout, shape, "assignment"))
    values = dense(values) if values.dtype is table.dtype else converted(values, table.dtype)
    wants_vectors = values.size >= stream.caps.vector_threshold
    params, groups, vec4 = _move_params(table._layout, rows.shape, axes, position, wants_vectors)
    stage = kernel("index/move.wgsl", "scatter", vec4=vec4, fuses="picked", takes_complex=True, gathers=False)
    reads, traffic = {"picked": values, "rows": rows}, 2 * values.nbytes + rows.nbytes
    stream.launch(stage, groups, reads=reads, updates={"table": table}, params=params, traffic=traffic)
    return table


def add_to_rows(table: Tensor, rows: Tensor, values: Tensor, axes: Shape = (0,), position: int = 0) -> Tensor:
    """Adds `values` to what `rows` picks, in place and with no gradient, in an order that only `rows` decides."""
    if values.size == 0 or table.size == 0:
        return table
    is_real = table.dtype is not dtypes.complex64
    row, within, is_vector = _split(table._layout, axes, is_real and values.size >= stream.caps.vector_threshold)
    leading = range(position, position + rows.ndim)
    order = (*leading, *(axis for axis in range(values.ndim) if axis not in leading))
    values = dense(with_layout(values, layout.permute(values._layout, order)))
    count, width, bits = rows.size, values.size // rows.size, (row.size - 1).bit_length()
    keys, flat = with_layout(rows, layout.dense((count,))), layout.dense((values.size,))
    # Single numbers travel with their keys. Wider rows stay where they are, and are fetched in sorted order.
    travels = width == 1 and is_real
    keys, payload = sort_pairs(keys, with_layout(values, flat) if travels else None, bits)
    reads = {"keys": keys, "values": payload} if travels else {"keys": keys, "values": values, "order": payload}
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
            takes_complex=True,
            chunk=_CHUNK,
            is_indirect="order" in reads,
            carries=bool(writes),
        )
        groups = ceil_div(count * within.size, 256)
        stream.launch(
            stage,
            groups,
            reads=reads,
            writes=writes,
            updates={"table": table},
            params=params | {"count": count},
            traffic=12 * count * width,
        )
        if not writes:
            return table
        reads, count = {"keys": writes["carried_keys"], "values": writes["carried"]}, carried_count


def last_occurrences(rows: Tensor, row_count: int) -> Tensor:
    """`rows`, with -1 in place of each row that appears again later."""
    flat = with_layout(rows, layout.dense((rows.size,)))
    keys, order = sort_pairs(flat, bits=row_count.bit_length())
    code = "select(-1, place, key == next)"
    repeated = compute("repeats", code, dtypes.int32, place=order[:-1], key=keys[:-1], next=keys[1:])
    return with_layout(write_rows(converted(flat), repeated, filled((), -1, dtypes.int32)), rows._layout)
