"""Owns every tensor buffer and lends each one whole."""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from wgtensor.errors import format_bytes
from wgtensor.runtime.interrupts import DeferredInterrupt

_SMALLEST = 256
_ALWAYS_CACHED = 256 << 20
_SHARED_FROM = 1 << 20


def size_class(nbytes: int) -> int:
    """The buffer size for `nbytes`: sixteen sizes to each doubling, so at most 6% is wasted."""
    step = max(_SMALLEST, 1 << max(nbytes.bit_length() - 5, 0))
    return max(-(-nbytes // step), 1) * step


class Buffer:
    __slots__ = ("handle", "loan", "size")

    def __init__(self, size: int, handle: Any = None) -> None:
        self.size = size
        self.handle = handle
        self.loan: _Loan | None = None


class _Loan(weakref.ref[Any]):
    """Ends when the borrower is freed. There is no `__del__`, where Python would swallow a Ctrl-C."""

    __slots__ = ("buffer",)
    buffer: Buffer


class Pool:
    def __init__(
        self,
        create: Callable[[int], Any],
        destroy: Callable[[list[Buffer]], None],
        budget: int | None,
    ) -> None:
        self.budget = budget
        self.allocated = self.reserved = self.peak_allocated = self.peak_reserved = 0
        self.buffers: set[Buffer] = set()
        self._create = create
        self._destroy = destroy
        self._free: defaultdict[int, dict[Buffer, None]] = defaultdict(dict)
        self._ended: deque[_Loan] = deque()
        self._end_loan = self._ended.append
        self._most_needed = 0

    def take(self, size: int) -> Buffer:
        """A buffer to pass to `lend` or `give_back`."""
        if self._ended:
            self.collect()
        free = self._free[size]
        buffer = free.popitem()[0] if free else self._grow(size)
        self._count(size)
        return buffer

    def take_again(self, buffer: Buffer) -> bool:
        """Takes this very buffer if it is free, which keeps its bind groups useful."""
        free = self._free[buffer.size]
        if buffer not in free:
            return False
        del free[buffer]
        self._count(buffer.size)
        return True

    def lend(self, buffer: Buffer, borrower: object) -> None:
        """The buffer returns when `borrower` is freed. Any earlier loan of it is void."""
        loan = buffer.loan = _Loan(borrower, self._end_loan)
        loan.buffer = buffer

    def give_back(self, buffer: Buffer) -> None:
        buffer.loan = None
        self.allocated -= buffer.size
        self._free[buffer.size][buffer] = None

    def collect(self) -> None:
        while self._ended:
            loan = self._ended.popleft()
            if loan.buffer.loan is loan:
                self.give_back(loan.buffer)

    def release_cached(self) -> None:
        with DeferredInterrupt():
            self.collect()
            cached = [buffer for free in self._free.values() for buffer in free]
            self._destroy(cached)
            self._free.clear()
            self.buffers.difference_update(cached)
            self.reserved -= sum(buffer.size for buffer in cached)

    def refusal(self, size: int) -> MemoryError:
        limit = "the device is full"
        if self.budget is not None and self.allocated + size > self.budget:
            limit = f"the memory budget is {format_bytes(self.budget)}"
        return MemoryError(
            f"cannot allocate {format_bytes(size)}: {format_bytes(self.allocated)} is in use and {limit}"
        )

    def _count(self, size: int) -> None:
        self.allocated += size
        if self.allocated > self.peak_allocated:
            self.peak_allocated = self.allocated

    def _grow(self, size: int) -> Buffer:
        # Shapes that keep changing would otherwise fill the cache with sizes that never return.
        self._most_needed = max(self._most_needed, self.peak_allocated, self.allocated + size)
        ceiling = 2 * self._most_needed + _ALWAYS_CACHED
        if self.budget is not None:
            if self.allocated + size > self.budget:
                raise self.refusal(size)
            ceiling = min(ceiling, self.budget)
        if self.reserved + size > ceiling:
            self.release_cached()
        try:
            handle = self._create(size)
        except MemoryError:
            self.release_cached()
            try:
                handle = self._create(size)
            except MemoryError:
                raise self.refusal(size) from None
        buffer = Buffer(size, handle)
        self.buffers.add(buffer)
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return buffer


class SlotPool(Pool):
    """Buffers that are only names, on which a recording plans its memory.

    It also lends a larger buffer than was asked for, so that gradients take the place of activations. The real
    pool does not, because what borrows from it may stay for good.
    """

    def __init__(self, binding_bytes: int) -> None:
        super().__init__(lambda size: None, lambda buffers: None, None)
        self._binding_bytes = binding_bytes

    def take(self, size: int) -> Buffer:
        self.collect()
        if size >= _SHARED_FROM:
            most = min(3 * size, self._binding_bytes)
            size = min((each for each, free in self._free.items() if free and size <= each <= most), default=size)
        return super().take(size)
