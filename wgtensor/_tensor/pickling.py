"""`pickle`, `copy.copy` and `copy.deepcopy` of tensors. A copy has no history, but keeps `requires_grad`."""

from __future__ import annotations

import copy
import weakref
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.graph.nodes import wrap
from wgtensor.kernels.core import converted, download, upload
from wgtensor.stream import Storage

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_FORMAT_VERSION = 1


class _Contents:
    """Stands for a storage while it is pickled or copied, so that the tensors that share it still do after."""

    _live: ClassVar[weakref.WeakValueDictionary[int, _Contents]] = weakref.WeakValueDictionary()

    def __init__(self, storage: Storage) -> None:
        self._whole = wrap(storage, layout.dense((storage.value.size,)))

    @classmethod
    def of(cls, storage: Storage) -> _Contents:
        return cls._live.setdefault(storage.serial, cls(storage))

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_contents, (_FORMAT_VERSION, download(self._whole))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return converted(self._whole)


def restore_contents(version: int, array: np.ndarray) -> Tensor:
    """Pickles name this function and `restore`, so both must stay where they are."""
    if version != _FORMAT_VERSION:
        raise ValueError(f"pickle: this tensor has format version {version}; upgrade wgtensor to read it")
    return upload(dtypes.host_array(array, None, "pickle"))


def restore(cls: type, source: Tensor, place: tuple[Any, ...], requires_grad: bool, is_view: bool) -> Tensor:
    out = wrap(source._storage, layout.strided(*place), cls)
    if is_view:
        out._base = source
        return out
    return out.requires_grad_(requires_grad)


def reduce_tensor(x: Tensor) -> tuple[Any, ...]:
    base, place = x._base, x._layout
    is_view = base is not None and base.requires_grad and base.is_leaf
    source: object = base
    if not is_view:
        # A part of a storage travels alone, so that a row does not bring the whole table.
        own = x if place.size == x._storage.value.size and not place.is_broadcast else converted(x)
        source, place = _Contents.of(own._storage), own._layout
    arguments = (type(x), source, (place.shape, place.strides, place.offset), x.requires_grad, is_view)
    return restore, arguments, getattr(x, "__dict__", None) or None


def deep_copy(x: Tensor, memo: dict[int, Any]) -> Tensor:
    _, arguments, attributes = reduce_tensor(x)
    out = memo[id(x)] = restore(*copy.deepcopy(arguments, memo))
    if attributes:
        vars(out).update(copy.deepcopy(attributes, memo))
    if (gradient := x.grad) is not None:
        out.grad = converted(gradient)
    return out


def shallow_copy(x: Tensor) -> Tensor:
    """As in NumPy, this copies the elements too."""
    own = converted(x)
    out = wrap(own._storage, own._layout, type(x)).requires_grad_(x.requires_grad)
    if attributes := getattr(x, "__dict__", None):
        vars(out).update(attributes)
    return out
