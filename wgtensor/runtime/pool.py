"""Owns every tensor buffer and lends each one whole.

Of the free buffers of a size, the oldest goes first. So each step of a loop gets the buffers that the last one had,
and finds its bind groups made.
"""

from __future__ import annotations

import itertools
import weakref
from bisect import bisect_left, insort
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from wgtensor.errors import format_bytes
from wgtensor.runtime.interrupts import DeferredInterrupt

_SMALLEST = 256
_ALWAYS_CACHED = 256 << 20
_SHARED_FROM = 1 << 20
# Past this much more than was ever needed at once, a request may take a larger buffer, or replace smaller ones.
_SLACK, _SLACK_BYTES = 0.1, 64 << 20
_LOOSEST_FIT = 4

_next_number = itertools.count().__next__
_priority = attrgetter("priority")


def size_class(nbytes: int) -> int:
    """The buffer size for `nbytes`: sixteen sizes to each doubling, so at most 6% is wasted."""
    step = max(_SMALLEST, 1 << max(nbytes.bit_length() - 5, 0))
    return max(-(-nbytes // step), 1) * step


class Buffer:
    __slots__ = ("handle", "loan", "priority", "size", "used")

    def __init__(self, size: int, handle: Any = None) -> None:
        self.size = size
        self.handle = handle
        #: The bytes that were asked for, while it is taken.
        self.used = size
        self.priority = -_next_number()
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
        largest_shared: int = 0,
    ) -> None:
        """No buffer past `largest_shared` bytes serves a smaller request, since each must fit one binding."""
        self._largest_shared = largest_shared
        self.budget = budget
        self.allocated = self.reserved = self.peak_allocated = self.peak_reserved = 0
        self.buffers: set[Buffer] = set()
        self._create = create
        self._destroy = destroy
        self._free: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._ended: deque[_Loan] = deque()
        self._end_loan = self._ended.append
        self._most_needed = 0

    def take(self, size: int) -> Buffer:
        """A buffer to pass to `lend` or `give_back`."""
        if self._ended:
            self.collect()
        free = self._free[size]
        buffer = free.pop() if free else self._find(size)
        buffer.used = size
        self._count(size)
        return buffer

    def take_all(self, sizes: Sequence[int], peak: int) -> list[Buffer] | None:
        """Buffers for work that adds at most `peak` bytes at once to what is in use, or None if there is no room."""
        self.collect()
        start, all_free, taken = self.allocated, self._free, []
        try:
            for size in sizes:
                buffer = all_free[size].pop() if all_free[size] else self._find(size)
                buffer.used = size
                self.allocated += size
                taken.append(buffer)
        except MemoryError:
            for buffer in taken:
                self.give_back(buffer)
            return None
        self.peak_allocated = max(self.peak_allocated, start + peak)
        return taken

    def take_again(self, buffer: Buffer) -> bool:
        """Takes this very buffer if it is free, which keeps its bind groups useful."""
        free = self._free[buffer.size]
        place = bisect_left(free, buffer.priority, key=_priority)
        if place == len(free) or free[place] is not buffer:
            return False
        del free[place]
        buffer.used = buffer.size
        self._count(buffer.size)
        return True

    def lend(self, buffer: Buffer, borrower: object) -> None:
        """The buffer returns when `borrower` is freed. Any earlier loan of it is void."""
        loan = buffer.loan = _Loan(borrower, self._end_loan)
        loan.buffer = buffer

    def give_back(self, buffer: Buffer) -> None:
        buffer.loan = None
        self.allocated -= buffer.used
        insort(self._free[buffer.size], buffer, key=_priority)

    def collect(self) -> None:
        while self._ended:
            loan = self._ended.popleft()
            if loan.buffer.loan is loan:
                self.give_back(loan.buffer)

    def release_cached(self) -> None:
        with DeferredInterrupt():
            self.collect()
            self._release(list(self._free))
            self._most_needed = 0

    def _release(self, sizes: Sequence[int]) -> None:
        cached = [buffer for size in sizes for buffer in self._free[size]]
        self._destroy(cached)
        for size in sizes:
            del self._free[size]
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

    def _find(self, size: int) -> Buffer:
        """A buffer for a size of which none is free. Lengths that vary soon settle on one set of buffers."""
        needed = self._most_needed = max(self._most_needed, self.peak_allocated, self.allocated + size)
        # Near the budget, the unused ends of larger buffers would be missed.
        has_room = self.budget is None or 2 * needed <= self.budget
        if has_room and size <= self._largest_shared and self.reserved + size > (1 + _SLACK) * needed + _SLACK_BYTES:
            near = [
                each for each, free in self._free.items() if free and size / _LOOSEST_FIT <= each <= size * _LOOSEST_FIT
            ]
            if larger := [each for each in near if size < each <= self._largest_shared]:
                return self._free[min(larger)].pop()
            # The new buffer can serve whatever these would have.
            smaller = [each for each in near if each < size]
            if sum(each * len(self._free[each]) for each in smaller) >= _SLACK_BYTES // 4:
                with DeferredInterrupt():
                    self._release(smaller)
        return self._grow(size)

    def _grow(self, size: int) -> Buffer:
        # Shapes that keep changing would otherwise fill the cache with sizes that never return.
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

    def give_back(self, buffer: Buffer) -> None:
        # The latest to come back goes first, as it is the likeliest to be in the device's cache.
        buffer.priority = _next_number()
        super().give_back(buffer)
