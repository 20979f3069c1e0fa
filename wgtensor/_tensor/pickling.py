"""`pickle`, `copy.copy` and `copy.deepcopy` of tensors. A copy has no history, but keeps `requires_grad`."""

from __future__ import annotations

import copy
import copyreg
import weakref
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.graph.nodes import Variable, wrap
from wgtensor.kernels.core import converted, download, upload, with_layout
from wgtensor.kernels.packing import download_words, from_words
from wgtensor.stream import Storage

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_FORMAT_VERSION = 2


class _Contents:
    """Stands for a storage while it is pickled or copied, so that the tensors that share it still do after."""

    _live: ClassVar[weakref.WeakValueDictionary[int, _Contents]] = weakref.WeakValueDictionary()

    def __init__(self, storage: Storage) -> None:
        self._whole = wrap(storage, layout.dense((storage.value.size,)))

    @classmethod
    def of(cls, storage: Storage) -> _Contents:
        return cls._live.setdefault(storage.serial, cls(storage))

    def __reduce__(self) -> tuple[Any, ...]:
        whole = self._whole
        if not whole._storage.is_packed:
            return type(whole), (download(whole),)
        parts = whole._storage.value.dtype, whole.shape, download_words(whole._storage)
        # The state replaces the placeholder's contents.
        return type(whole), (0,), (_FORMAT_VERSION, parts, None)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        # Nothing can change a packed storage, so copies share it.
        return self._whole if self._whole._storage.is_packed else converted(self._whole)


def restore_contents(version: int, array: np.ndarray) -> Tensor:
    """Pickles of version 1 call this and `restore`."""
    return upload(dtypes.host_array(array, None, "pickle"))


def restore(cls: type[Tensor], *parts: Any) -> Tensor:
    out = object.__new__(cls)
    _fill(out, *parts)
    return out


def _fill(x: Tensor, source: Tensor, place: tuple[Any, ...], requires_grad: bool, is_view: bool) -> None:
    Variable._concrete.__init__(x, with_layout(source, layout.strided(*place)), requires_grad and not is_view)
    if is_view:
        x._base = source


def _packed(dtype: dtypes.DType, shape: layout.Shape, words: np.ndarray) -> Tensor:
    known = {each: each for each in dtypes.PACKED}
    if dtype not in known:
        raise ValueError(f"pickle: this tensor is quantised as {dtype}; upgrade wgtensor to read it")
    return from_words(upload(dtypes.host_array(words, None, "pickle")), shape, known[dtype])


def _parts(x: Tensor) -> tuple[Any, ...]:
    base, place = x._base, x._layout
    is_view = base is not None and base.requires_grad and base.is_leaf
    source: object = base
    if not is_view:
        # A part of a storage travels alone, so that a row does not bring the whole table.
        own = x if place.size == x._storage.value.size and not place.is_broadcast else converted(x)
        source, place = _Contents.of(own._storage), own._layout
    return source, (place.shape, place.strides, place.offset), x.requires_grad, is_view


def reduce_tensor(x: Tensor) -> tuple[Any, ...]:
    """Names nothing but the tensor's class, so that the pickle outlives any move of this file."""
    state = _FORMAT_VERSION, _parts(x), getattr(x, "__dict__", None)
    return copyreg.__newobj__, (type(x),), state  # type: ignore[attr-defined]


def set_state(x: Tensor, state: tuple[Any, ...] | dict[str, Any]) -> None:
    """The state of version 1 is only the attributes."""
    attributes = state
    if isinstance(state, tuple):
        if state[0] != _FORMAT_VERSION:
            raise ValueError(f"pickle: this tensor has format version {state[0]}; upgrade wgtensor to read it")
        _, parts, attributes = state
        if isinstance(parts[0], np.dtype):
            Variable._concrete.__init__(x, _packed(*parts))
        else:
            _fill(x, *parts)
    if attributes:
        vars(x).update(attributes)


def deep_copy(x: Tensor, memo: dict[int, Any]) -> Tensor:
    out = memo[id(x)] = restore(type(x), *copy.deepcopy(_parts(x), memo))
    if attributes := getattr(x, "__dict__", None):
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
