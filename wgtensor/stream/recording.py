"""Dispatches that were planned once, to be replayed.

A recording is planned on numbered slots, not on buffers. Each replay fills the slots: with the current
buffers of the storages that it reads, and with pool buffers for the rest, which go back afterwards.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wgtensor.dtypes import WGSL_TYPES, DType
from wgtensor.errors import format_bytes
from wgtensor.layout import dense
from wgtensor.runtime.commands import Dispatch
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.runtime.pool import Buffer, Pool
from wgtensor.stream.instructions import expression
from wgtensor.stream.queue import stream
from wgtensor.stream.values import Storage, Value, View

#: The slot of the device's fault record.
FAULT_SLOT = 0


@dataclass(slots=True)
class Port:
    """A storage that a recording uses but does not own."""

    #: The slot that holds it before a replay, or None if its old contents are not read.
    before: int | None
    #: The slot that holds it afterwards, or None if it is not written.
    after: int | None
    #: How far a replay advances its version.
    writes: int
    size: int
    dtype: DType
    capacity: int


class Recording:
    def __init__(
        self,
        dispatches: list[Dispatch],
        uses: list[tuple[int, ...]],
        slot_sizes: list[int],
        ports: list[Port],
        reports_faults: bool,
        kernels: int,
    ) -> None:
        self.dispatches = dispatches
        #: The slot behind each of each dispatch's buffers.
        self.uses = uses
        self.slot_sizes = slot_sizes
        self.ports = ports
        self.reports_faults = reports_faults
        self._kernels = kernels
        self._reads = [(number, port.before) for number, port in enumerate(ports) if port.before is not None]
        self._writes = [(number, port) for number, port in enumerate(ports) if port.after is not None]
        inputs = {port.before for port in ports}
        outputs = {port.after for port in ports}
        self._borrowed = [slot for slot in range(1, len(slot_sizes)) if slot not in inputs]
        self._returned = [slot for slot in self._borrowed if slot not in outputs]
        self._working_bytes = sum(slot_sizes[slot] for slot in self._borrowed)
        self._bound = [Buffer(size) for size in slot_sizes]
        self._users: list[list[int]] = [[] for _ in slot_sizes]
        for index, slots in enumerate(uses):
            for slot in slots:
                self._users[slot].append(index)
        # The old buffer of a written storage may end the replay as scratch, or as another port's.
        self._returned += [
            port.before for port in ports if port.before and port.after is not None and port.before not in outputs
        ]

    def check_budget(self, dropped: Iterable[View | None]) -> None:
        """Refuses a replay that would exceed the budget even once `dropped` have been freed."""
        pool = stream.device.pool
        if pool.budget is not None and pool.allocated + self._working_bytes > pool.budget:
            pool.collect()
            freed = sum(each._storage.value.capacity for each in dropped if each is not None)
            if pool.allocated - freed + self._working_bytes > pool.budget:
                raise self._refusal(pool.refusal(self._working_bytes))

    def _refusal(self, cause: MemoryError) -> MemoryError:
        return MemoryError(f"capture: the step needs {format_bytes(self._working_bytes)} to work in; {cause}")

    def replay(self, storages: Sequence[Storage]) -> None:
        """Makes all the dispatches ready for the next flush, or none. There is one storage for each port."""
        with stream.lock:
            stream.flush()
            if stream.planner.refusal is not None:
                self._spare_waiting_work(storages)
            device = stream.device
            buffers = self._bound.copy()
            buffers[FAULT_SLOT] = device.fault
            for number, slot in self._reads:
                buffers[slot] = storages[number].value.buffer or _buffer_of_empty(storages[number])
            with DeferredInterrupt():
                self._borrow(buffers, device.pool)
                self._bind(buffers)
                device.commands.ready.extend(self.dispatches)
                stream.planner.dispatches += self._kernels
                stream.expects_fault |= self.reports_faults
                self._hand_over(buffers, storages, device.pool)

    def _spare_waiting_work(self, storages: Sequence[Storage]) -> None:
        """Work that waits for memory may still read a buffer that a replay writes, so the replay gets a copy."""
        for storage in [storages[number] for number, port in self._writes if port.before is not None]:
            whole, version = View(storage, dense((storage.value.size,))), storage.version
            copy = expression("copy", "a", (("a", WGSL_TYPES[storage.value.dtype]),), storage.value.dtype)
            stream.step(copy, (whole,), whole, (whole._layout,), in_place=True)
            storage.version = version
        stream.flush()

    def _borrow(self, buffers: list[Buffer], pool: Pool) -> None:
        pool.collect()
        lacking = [slot for slot in self._borrowed if not pool.take_again(buffers[slot])]
        try:
            while lacking:
                buffers[lacking[-1]] = pool.take(self.slot_sizes[lacking[-1]])
                lacking.pop()
        except MemoryError as error:
            for slot in set(self._borrowed).difference(lacking):
                pool.give_back(buffers[slot])
            raise self._refusal(error) from None

    def _bind(self, buffers: list[Buffer]) -> None:
        if buffers == self._bound:
            return
        moved = [slot for slot, buffer in enumerate(buffers) if buffer is not self._bound[slot]]
        for index in {index for slot in moved for index in self._users[slot]}:
            self.dispatches[index].buffers = tuple([buffers[slot] for slot in self.uses[index]])
        self._bound = buffers

    def _hand_over(self, buffers: list[Buffer], storages: Sequence[Storage], pool: Pool) -> None:
        for number, port in self._writes:
            storage = storages[number]
            storage.version += port.writes
            if (slot := port.after) is not None and slot != port.before:
                value = storage.value if storage.value.buffer is None else storage.successor()
                value.buffer = buffers[slot]
                pool.lend(value.buffer, value)
                storage.value = value
        for slot in self._returned:
            pool.give_back(buffers[slot])


def _buffer_of_empty(storage: Storage) -> Buffer:
    value: Value = stream.settled(storage)
    pool = stream.device.pool
    value.buffer = pool.take(value.capacity)
    pool.lend(value.buffer, value)
    return value.buffer
