"""What goes between square brackets: split into the part that makes a view, and the arrays that choose from it."""

from __future__ import annotations

import operator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from wgtensor import layout
from wgtensor.graph.nodes import Variable
from wgtensor.layout import Layout, Shape
from wgtensor.ops.arrays.selection import host_or_device

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

#: Integers, None, Ellipsis, and a (start, stop, step) for each slice, since slices cannot be hashed.
BasicKey: TypeAlias = tuple[Any, ...]

_WHOLE_AXIS = (None, None, None)
_PLAIN = frozenset({int, type(None)})


class IndexArray(NamedTuple):
    """Integers that index one axis of the view, or a mask that covers one or more."""

    array: Tensor | np.ndarray
    axes: Shape
    #: The first of those axes as the user counts it, for messages.
    given_axis: int


class Subscript(NamedTuple):
    basic: BasicKey
    arrays: tuple[IndexArray, ...] = ()
    #: Where the arrays' common shape goes among the axes that they leave.
    position: int = 0


def parse(key: Any, shape: Shape) -> Subscript:
    items, has_arrays = [], False
    for item in key if isinstance(key, tuple) else (key,):
        if type(item) is slice:
            item = item.start, item.stop, item.step
            if not _PLAIN.issuperset(map(type, item)):
                item = tuple(map(_slice_bound, item))
        elif type(item) not in _PLAIN and item is not Ellipsis:
            item = _integer_or_array(item)
            has_arrays = has_arrays or type(item) is not int
        items.append(item)
    return _with_arrays(items, shape) if has_arrays else Subscript(tuple(items))


def _slice_bound(bound: Any) -> int | None:
    try:
        return None if bound is None else operator.index(bound)
    except TypeError:
        raise TypeError(f"indexing: the bounds of a slice must be integers or None, not {bound!r}") from None


def _integer_or_array(item: Any) -> int | Tensor | np.ndarray:
    if not isinstance(item, Variable | np.ndarray | bool | np.bool_) and hasattr(item, "__index__"):
        return operator.index(item)
    array = host_or_device(item, "indexing")
    if array.dtype.kind not in "iub":
        raise IndexError(
            "indexing: an index must be an integer, a slice, None, an ellipsis, or an array of integers or booleans, "
            f"not {array.dtype if array.ndim else type(item).__name__}"
        )
    return array


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return 1 if type(item) in (int, tuple) or item.dtype.kind != "b" else item.ndim


def _axes_left(items: Any, shape: Shape) -> int:
    """How many axes the ellipsis stands for."""
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("indexing: an index can have only one ellipsis")
    used = sum(map(_axes_used, items))
    if used > len(shape):
        raise IndexError(f"indexing: too many indices: {used} for shape {shape}")
    return len(shape) - used


def _with_arrays(items: list[Any], shape: Shape) -> Subscript:
    left = _axes_left(items, shape)
    basic: list[Any] = []
    arrays = []
    # Beside arrays, NumPy counts plain integers as arrays too when it decides where their axes go.
    advanced = []
    axis = view_axis = 0
    for number, item in enumerate(items):
        used = made = _axes_used(item)
        if item is Ellipsis:
            used = made = left
            basic.append(item)
        elif item is None or type(item) is tuple:
            made = 1
            basic.append(item)
        elif type(item) is int:
            made = 0
            basic.append(item)
            advanced.append(number)
        else:
            covered = zip(item.shape, shape[axis:], strict=False) if item.dtype.kind == "b" else ()
            if any(own not in (size, 0) for own, size in covered):
                raise IndexError(f"indexing: a mask of shape {item.shape} does not match {shape} from axis {axis}")
            # A mask with no axes picks from a new axis of size 1.
            made = max(used, 1)
            basic += [_WHOLE_AXIS] * used or [None]
            arrays.append(IndexArray(item, tuple(range(view_axis, view_axis + made)), axis))
            advanced.append(number)
        axis, view_axis = axis + used, view_axis + made
    is_adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    return Subscript(tuple(basic), tuple(arrays), arrays[0].axes[0] if is_adjacent else 0)


@lru_cache(maxsize=8192)
def view_layouts(source: Layout, key: BasicKey) -> tuple[Layout, Layout]:
    """What `key` picks from `source`, and from a dense tensor of the same shape."""
    return _sliced(source, key), _sliced(layout.dense(source.shape), key)


def _sliced(source: Layout, key: BasicKey) -> Layout:
    left = _axes_left(key, source.shape)
    shape, strides, offset, axis = [], [], source.offset, 0
    for item in key if Ellipsis in key else (*key, Ellipsis):
        if item is None:
            shape.append(1)
            strides.append(0)
        elif item is Ellipsis:
            shape += source.shape[axis : axis + left]
            strides += source.strides[axis : axis + left]
            axis += left
        else:
            size, stride = source.shape[axis], source.strides[axis]
            if type(item) is tuple:
                if item[2] == 0:
                    raise ValueError("indexing: the step of a slice cannot be zero")
                picked = range(size)[slice(*item)]
                shape.append(len(picked))
                strides.append(stride * picked.step if len(picked) > 1 else stride)
                offset += stride * picked.start
            elif -size <= item < size:
                offset += stride * (item % size)
            else:
                raise IndexError(f"indexing: index {item} is out of range for axis {axis} with size {size}")
            axis += 1
    return layout.strided(tuple(shape), tuple(strides), offset)
