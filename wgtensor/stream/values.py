"""Who owns tensor data: a view looks at a storage, which points at a value, which borrows a buffer."""

from __future__ import annotations

import itertools
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from wgtensor.dtypes import PACKED, DType, float32
from wgtensor.layout import Layout
from wgtensor.runtime.pool import Buffer

if TYPE_CHECKING:
    from wgtensor.stream.fusion import Group

next_serial = itertools.count().__next__


class Value:
    """Elements that are written once. An in-place op makes a new value, so queued readers keep the old."""

    __slots__ = ("__weakref__", "buffer", "capacity", "dtype", "group", "home", "readers", "size")

    def __init__(self, size: int, dtype: DType, capacity: int, home: weakref.ref[Storage]) -> None:
        self.size = size
        self.dtype = dtype
        self.capacity = capacity
        self.home = home
        self.buffer: Buffer | None = None
        #: During a flush: reads that are still to be planned, and the open group that computes the value.
        self.readers = 0
        self.group: Group | None = None

    def is_held(self) -> bool:
        """Whether a live tensor still points at this value."""
        storage = self.home()
        return storage is not None and storage.value is self


class Storage:
    __slots__ = ("__weakref__", "dtype", "error", "half_copy", "serial", "value", "version", "wraps_silently")

    def __init__(self, size: int, dtype: DType, capacity: int) -> None:
        self.value = Value(size, dtype, capacity, weakref.ref(self))
        #: The type of its tensors. It differs from the value's only where that is packed.
        self.dtype = float32 if dtype in PACKED else dtype
        self.serial = next_serial()
        #: Counts writes, for backward to notice that a saved tensor has changed.
        self.version = 0
        #: Why the storage will never have contents.
        self.error: str | None = None
        #: The user asked for int32 itself, not for a wider type that it stands for. See `kernels.wraparound`.
        self.wraps_silently = False
        self.half_copy: HalfCopy | None = None

    @property
    def is_packed(self) -> bool:
        return self.dtype is not self.value.dtype

    def successor(self) -> Value:
        old = self.value
        if old.dtype is not self.dtype:
            raise TypeError("a quantised weight cannot be changed; copy() gives a float32 tensor that can")
        return Value(old.size, old.dtype, old.capacity, old.home)


@dataclass(slots=True)
class HalfCopy:
    """All of a float32 storage in float16, kept for reuse. It is current while both versions advance together."""

    storage: Storage
    lag: int = 0

    def is_current(self, master: Storage) -> bool:
        return master.version - self.storage.version == self.lag

    def mark_current(self, master: Storage) -> None:
        self.lag = master.version - self.storage.version


class View:
    """All that the stream needs of a tensor."""

    __slots__ = ("__weakref__", "_layout", "_storage")
    #: Whether the storage is read so often between writes that it should keep its `HalfCopy`.
    _keeps_half_copy: ClassVar[bool] = False

    def __init__(self, storage: Storage, layout: Layout) -> None:
        self._storage = storage
        self._layout = layout
