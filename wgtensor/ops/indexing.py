"""Reading and assigning with NumPy's indices."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from wgtensor import layout
from wgtensor.layout import Layout
from wgtensor.ops.core import ArrayLike, as_tensor
from wgtensor.ops.views import assign, window

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__: list[str] = []


def _sliced(source: Layout, key: tuple[Any, ...]) -> Layout:
    consumed = sum(each is not None and each is not Ellipsis for each in key)
    if consumed > len(source.shape):
        raise IndexError(f"indexing: {consumed} indices are too many for shape {source.shape}")
    shape, strides, offset, axis = [], [], source.offset, 0
    for each in key if any(each is Ellipsis for each in key) else (*key, Ellipsis):
        if each is None:
            shape.append(1)
            strides.append(0)
        elif each is Ellipsis:
            end = axis + len(source.shape) - consumed
            shape += source.shape[axis:end]
            strides += source.strides[axis:end]
            axis = end
        else:
            size, stride = source.shape[axis], source.strides[axis]
            if isinstance(each, slice):
                picked = range(size)[each]
                shape.append(len(picked))
                strides.append(stride * picked.step)
                offset += stride * picked.start
            elif -size <= (index := operator.index(each)) < size:
                offset += stride * (index % size)
            else:
                raise IndexError(f"indexing: index {index} is out of range for axis {axis} with size {size}")
            axis += 1
    return layout.strided(tuple(shape), tuple(strides), offset)


def getitem(x: Tensor, key: Any) -> Tensor:
    key = key if isinstance(key, tuple) else (key,)
    return window("indexing", x, _sliced(x._layout, key), _sliced(layout.dense(x.shape), key))


def setitem(x: Tensor, key: Any, value: ArrayLike) -> None:
    assign(getitem(x, key), as_tensor(value, "assignment"))
