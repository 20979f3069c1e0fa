"""Copies with elements chosen, put in or left out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.graph.nodes import Variable
from wgtensor.kernels.core import ArrayLike, as_tensor, filled
from wgtensor.ops.arrays.creation import asarray
from wgtensor.ops.arrays.indexing import take, take_along_axis
from wgtensor.ops.arrays.indices import bounded
from wgtensor.ops.arrays.manipulation import broadcast_arrays, concat, moveaxis, narrow, ravel, stack
from wgtensor.ops.arrays.repetition import tile
from wgtensor.ops.arrays.searching import flatnonzero
from wgtensor.ops.arrays.selection import gather, host_or_device
from wgtensor.ops.datatypes import result_type
from wgtensor.ops.math.logic import where
from wgtensor.ops.op import public_op
from wgtensor.ops.raw import evaluate
from wgtensor.ops.views import broadcast_to, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = [
    "block",
    "choose",
    "compress",
    "delete",
    "extract",
    "fill_diagonal",
    "insert",
    "resize",
    "select",
    "sliding_window_view",
    "trim_zeros",
]


def _along(op: str, x: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    x = as_tensor(x, op)
    return (ravel(x), 0) if axis is None else (x, layout.normalize_axis(axis, x.ndim, op))


def _promoted(op: str, given: Sequence[ArrayLike]) -> list[Tensor]:
    """In their common type, which Python scalars do not widen."""
    operands = [each if type(each) in (bool, int, float, complex) else as_tensor(each, op) for each in given]
    return [asarray(each, result_type(*operands)) for each in operands]


def _raised(x: Tensor, rank: int) -> Tensor:
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


@public_op
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Tensor:
    """At each element, the choice whose condition is the first to hold, or else `default`. All of them broadcast.

    >>> x = wg.arange(4)
    >>> wg.select([x < 1, x < 3], [10, x], -1).tolist()
    [10, 1, 2, -1]
    """
    conditions = [as_tensor(each, "select") for each in condlist]
    if not conditions or len(conditions) != len(choicelist):
        raise ValueError(f"select: needs as many choices as conditions, not {len(choicelist)} and {len(conditions)}")
    if any(each.dtype is not dtypes.bool_ for each in conditions):
        raise TypeError("select: conditions must be bool")
    *choices, out = _promoted("select", [*choicelist, default])
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        out = where(condition, choice, out)
    return out


@public_op
def choose(a: ArrayLike, choices: Sequence[ArrayLike], *, mode: str = "raise") -> Tensor:
    """At each element, the one of `choices` that the index in `a` names. All of them broadcast.

    `mode` says what an index out of range does: "raise", "wrap" or "clip".
    """
    op = "choose"
    if not len(choices):
        raise ValueError(f"{op}: needs at least one choice")
    table = choices if isinstance(choices, Variable) else stack(broadcast_arrays(*_promoted(op, choices)))
    indices, table = bounded(a, len(choices), mode, op), moveaxis(table, 0, -1)
    rank = max(indices.ndim + 1, table.ndim)
    return take_along_axis(_raised(table, rank), _raised(indices[..., None], rank))[..., 0]


@public_op
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None) -> Tensor:
    """The slices along `axis`, or the elements, where the vector `condition` is true. It may be the shorter."""
    (a, axis), mask = _along("compress", a, axis), host_or_device(condition, "compress")
    if mask.ndim != 1:
        raise ValueError(f"compress: condition must have one dimension, not shape {mask.shape}")
    return take(a, np.flatnonzero(mask) if isinstance(mask, np.ndarray) else flatnonzero(mask), axis)


@public_op
def extract(condition: ArrayLike, arr: ArrayLike) -> Tensor:
    """The elements where `condition` is true, with both flattened."""
    return compress(host_or_device(condition, "extract").reshape(-1), arr)


def _rearranged(op: str, edit: Any, count: int, places: Any, *values: Any) -> np.ndarray:
    """What NumPy's `edit` makes of the positions below `count`."""
    try:
        return edit(np.arange(count, dtype=np.int32), places, *values)
    except (IndexError, ValueError, TypeError) as error:
        raise type(error)(f"{op}: {error}") from None


def _on_host(places: Any, op: str) -> Any:
    return places if isinstance(places, slice) else np.asarray(host_or_device(places, op))


@public_op
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Tensor:
    """A copy without the slices along `axis`, or the elements, that an index, indices, a slice or a mask picks."""
    arr, axis = _along("delete", arr, axis)
    return take(arr, _rearranged("delete", np.delete, arr.shape[axis], _on_host(obj, "delete")), axis)


@public_op
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Tensor:
    """A copy with `values`, in the type of `arr`, before the indices `obj` along `axis` or in the flattened tensor.

    >>> wg.insert([1, 2, 3], [0, 2], [8, 9]).tolist()
    [8, 1, 2, 9, 3]
    """
    op = "insert"
    arr, axis = _along(op, arr, axis)
    size, places, values = arr.shape[axis], _on_host(obj, op), _raised(asarray(values, arr.dtype), arr.ndim)
    count = _rearranged(op, np.insert, size, places, 0).size - size
    if count == 1:
        # One place takes any number of slices.
        values = values if isinstance(places, slice) or places.ndim else moveaxis(values, 0, axis)
        count = values.shape[axis]
    shape = (*arr.shape[:axis], count, *arr.shape[axis + 1 :])
    layout.broadcast(values._layout, shape, op)
    order = _rearranged(op, np.insert, size, places, np.arange(size, size + count))
    return take(concat([arr, broadcast_to(values, shape)], axis), order, axis)


@public_op
def resize(a: ArrayLike, new_shape: int | Sequence[int]) -> Tensor:
    """A tensor of `new_shape`, filled with the elements of `a` in order, again and again if they are too few."""
    a, shape = ravel(as_tensor(a, "resize")), layout.as_shape(new_shape, "resize")
    if not a.size:
        return filled(shape, 0, a.dtype)
    size = math.prod(shape)
    return reshape(tile(a, layout.ceil_div(size, a.size))[:size], shape)


@public_op
def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: layout.Axes = None) -> Tensor:
    """A view without the slices of only zeros at the front ("f"), the back ("b") or both ends of each `axis`."""
    op = "trim_zeros"
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise ValueError(f'{op}: trim must be "f", "b" or "fb", not {trim!r}')
    out = x = as_tensor(filt, op)
    for along in layout.normalize_axes(axis, x.ndim, op):
        used = flatnonzero((x != 0).any(tuple(each for each in range(x.ndim) if each != along)))
        if not used.size:
            out = narrow(out, along, 0, 0)
            continue
        start = used[0].item() if "f" in trim.lower() else 0
        out = narrow(out, along, start, used[-1].item() + 1 if "b" in trim.lower() else x.shape[along])
    return out


@public_op
def block(arrays: Any) -> Tensor:
    """Joins nested lists of tensors: the innermost lists along the last axis, the next along the one before.

    >>> wg.block([[wg.eye(1), 2.0], [3.0, 4.0]]).tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """

    def joined(item: Any) -> tuple[Tensor, int]:
        if isinstance(item, tuple):
            raise TypeError("block: only lists arrange blocks, not tuples")
        if not isinstance(item, list):
            return as_tensor(item, "block"), 0
        parts = [joined(each) for each in item]
        if len({depth for _, depth in parts}) != 1:
            raise ValueError("block: lists must not be empty, and must be nested equally deep")
        depth = parts[0][1] + 1
        rank = max(depth, *(part.ndim for part, _ in parts))
        return concat([_raised(part, rank) for part, _ in parts], -depth), depth

    out, depth = joined(arrays)
    return out if depth else out.copy()


@public_op
def fill_diagonal(a: Tensor, val: ArrayLike, wrap: bool = False) -> None:
    """Writes `val`, repeated as needed, in place where all indices are equal. `wrap` goes on down a tall matrix."""
    op = "fill_diagonal"
    if not isinstance(a, Variable):
        raise TypeError(f"{op}: changes a tensor in place, but was given {type(a).__name__}")
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"{op}: needs a matrix, or more axes of one size, not shape {a.shape}")
    rows = np.arange(a.shape[0] if wrap else min(a.shape))
    rows = rows[rows % (a.shape[1] + 1) < a.shape[1]]
    if (values := asarray(val, a.dtype)).size:
        a[(rows, *[rows % (a.shape[1] + 1)] * (a.ndim - 1))] = resize(values, rows.size)


@public_op
def sliding_window_view(x: ArrayLike, window_shape: int | Sequence[int], axis: layout.Axes = None) -> Tensor:
    """Every window of that shape over `axis`, or over all axes. The windows' axes come last. It is a copy.

    >>> wg.sliding_window_view([1, 2, 3], 2).tolist()
    [[1, 2], [2, 3]]
    """
    op = "sliding_window_view"
    x, widths = as_tensor(x, op), layout.as_shape(window_shape, op)
    axes = range(x.ndim) if axis is None else layout.as_integers(axis, op, "axis")
    if len(axes) != len(widths):
        raise ValueError(f"{op}: window_shape {widths} needs a size for each of {len(axes)} axes")
    for each, width in zip([layout.normalize_axis(each, x.ndim, op) for each in axes], widths, strict=True):
        if width > x.shape[each]:
            raise ValueError(f"{op}: a window of {width} is longer than axis {each}, of {x.shape[each]}")
        places = layout.strided((x.shape[each] - width + 1, width), (1, 1), 0)
        x = moveaxis(gather(op, x, evaluate(op, "place", dtypes.int32, place=places), (each,), each), each + 1, -1)
    return x
