"""Records instructions instead of running them, plans them once, and replays the dispatches.

A recording is planned on numbered slots, not on buffers. Each replay fills the slots: with the current
buffers of the storages that it reads, and with pool buffers for the rest, which go back afterwards.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from wgtensor.dtypes import WGSL_TYPES, DType
from wgtensor.errors import format_bytes
from wgtensor.layout import dense
from wgtensor.runtime.commands import Dispatch
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.runtime.pool import Buffer, Pool, SlotPool
from wgtensor.stream.instructions import Instruction, Launch, expression
from wgtensor.stream.planner import Planner
from wgtensor.stream.queue import stream
from wgtensor.stream.values import Storage, Value, View, next_serial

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


@dataclass(slots=True)
class _Outsider:
    stand_in: Storage
    slot: Buffer
    version: int
    storage: weakref.ref[Storage]


class Recorder:
    """Collects a function's instructions. Storages from outside get stand-ins, so nothing real changes."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.actions: list[Callable[[], object]] = []
        #: Each takes back some host work, should the recording fail.
        self.undos: list[Callable[[], object]] = []
        self.guards: list[tuple[Callable[[], object], object]] = []
        #: Keeps alive what only the recording refers to, such as uploaded constants.
        self.constants: list[object] = []
        self._pool = SlotPool(stream.caps.binding_bytes)
        #: Held until planning: one that is overwritten unread would free its slot for another outsider.
        self._first_values: list[Value] = []
        self._start = next_serial()
        self._pauses: list[range] = []
        self._outsiders: dict[int, _Outsider] = {}
        self._insiders: weakref.WeakSet[Storage] = weakref.WeakSet()

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = next_serial()
        try:
            yield
        finally:
            self._pauses.append(range(start, next_serial()))

    def is_inside(self, storage: Storage) -> bool:
        """Whether the recorded function made this storage."""
        return storage.serial > self._start and not any(storage.serial in pause for pause in self._pauses)

    def has_written(self, storage: Storage) -> bool:
        outsider = self._outsiders.get(storage.serial)
        return self.is_inside(storage) or (outsider is not None and outsider.version != storage.version)

    def stand_in(self, storage: Storage) -> Storage:
        if storage.serial in self._outsiders:
            return self._outsiders[storage.serial].stand_in
        if self.is_inside(storage):
            self._insiders.add(storage)
            return storage
        real = storage.value
        stand_in = Storage(real.size, real.dtype, real.capacity)
        slot = stand_in.value.buffer = self._pool.take(real.capacity)
        self._pool.lend(slot, stand_in.value)
        self._first_values.append(stand_in.value)
        self._outsiders[storage.serial] = _Outsider(stand_in, slot, storage.version, weakref.ref(storage))
        return stand_in

    def outsiders(self) -> list[Storage | None]:
        """The existing storages that were used; None for each that has been freed since."""
        return [outsider.storage() for outsider in self._outsiders.values()]

    def survivors(self) -> list[Storage]:
        """The storages that the function made and that are still alive."""
        written = {
            value.home() for each in self.instructions if isinstance(each, Launch) for value in each.outputs.values()
        }
        alive = {each for each in (*self._insiders, *written) if each is not None and self.is_inside(each)}
        stand_ins = {outsider.stand_in for outsider in self._outsiders.values()}
        return sorted(alive - stand_ins, key=lambda storage: storage.serial)

    def abandon(self) -> None:
        """Undoes a recording that failed."""
        for storage in self.survivors():
            storage.error = "this tensor was made while recording a function that failed, so it has no value"
        for outsider in self._outsiders.values():
            if (real := outsider.storage()) is not None:
                real.version = outsider.version
        self.instructions.clear()
        while self.undos:
            self.undos.pop()()

    def finish(self, storages: Sequence[Storage]) -> Recording:
        """Plans the recording, with a port for each of `storages`: every outsider and survivor."""
        fault = Buffer(stream.device.fault.size)
        planner = Planner(stream.caps, self._pool, fault)
        planner.fusion = stream.planner.fusion
        reports_faults = any(isinstance(each, Launch) and each.fault for each in self.instructions)
        dispatches: list[Dispatch] = []
        self._first_values.clear()
        planner.plan(self.instructions, dispatches)

        slots = {fault: FAULT_SLOT}

        def number(buffer: Buffer | None) -> int | None:
            return None if buffer is None else slots.setdefault(buffer, len(slots))

        ports = []
        for storage in storages:
            outsider = self._outsiders.get(storage.serial)
            value = (outsider.stand_in if outsider else storage).value
            if outsider is None:
                before, after, writes = None, number(value.buffer), 1
                value.buffer = None
            else:
                writes, storage.version = storage.version - outsider.version, outsider.version
                is_written = writes or value.buffer is not outsider.slot
                before, after = number(outsider.slot), number(value.buffer) if is_written else None
            ports.append(Port(before, after, writes, value.size, value.dtype, value.capacity))
        uses = [tuple(slots.setdefault(each, len(slots)) for each in dispatch.buffers) for dispatch in dispatches]
        return Recording(dispatches, uses, [buffer.size for buffer in slots], ports, reports_faults, planner.dispatches)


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
        self._bound = [Buffer(size) for size in slot_sizes]
        self._users: list[list[int]] = [[] for _ in slot_sizes]
        for index, slots in enumerate(uses):
            for slot in slots:
                self._users[slot].append(index)
        # The old buffer of a written storage may end the replay as scratch, or as another port's.
        self._returned += [
            port.before for port in ports if port.before and port.after is not None and port.before not in outputs
        ]

    def replay(self, storages: Sequence[Storage]) -> None:
        """Runs the dispatches, with one storage for each port."""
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
            device.commands.drain()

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
            needed = sum(self.slot_sizes[slot] for slot in self._borrowed)
            for slot in set(self._borrowed).difference(lacking):
                pool.give_back(buffers[slot])
            raise MemoryError(f"capture: the step needs {format_bytes(needed)} to work in; {error}") from None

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
