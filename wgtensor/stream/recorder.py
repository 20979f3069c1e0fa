"""Collects instructions instead of running them, and plans them as a `Recording`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

from wgtensor.errors import CaptureError
from wgtensor.runtime.commands import Dispatch
from wgtensor.runtime.pool import Buffer, SlotPool
from wgtensor.stream.instructions import Instruction, Launch
from wgtensor.stream.planner import Planner
from wgtensor.stream.queue import stream
from wgtensor.stream.recording import FAULT_SLOT, Port, Recording
from wgtensor.stream.values import Storage, Value, next_serial

Table: TypeAlias = dict[Any, Any]


def contents(table: Table) -> Table:
    """A plain copy of a dict, of which no recording hears."""
    return dict(dict.items(table))


def restore(saved: Iterable[tuple[Table, Table]]) -> None:
    for table, entries in saved:
        dict.clear(table)
        dict.update(table, entries)


@dataclass(slots=True)
class _Existing:
    """A storage from before the recording."""

    storage: Storage
    version: int
    stand_in: Storage
    slot: Buffer


class Recorder:
    """Storages that exist already get stand-ins, so no real tensor changes. Ops talk to it through `replays`."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.is_dry_run = False
        #: Whether the instructions have been planned or dropped.
        self.is_spent = False
        self.actions: list[Callable[[], object]] = []
        #: A name, the function that reads it, and its value.
        self.guards: list[tuple[str, Callable[[], object], object]] = []
        self.constants: list[object] = []
        #: For audits: what the host supplied besides instructions, by name; and what the engine chose.
        self.host_values: list[tuple[str, object]] = []
        self.choices: list[object] = []
        #: The name of a class, such as an optimiser's, of which the function has made an object with state.
        self.new_state: str | None = None
        #: By id, each dict that `actions` change, and what it held at first.
        self.tables: dict[int, tuple[Table, Table]] = {}
        #: Entries, as a dict's id and a key, that are guarded or set; and those that differ on each replay.
        self.known: set[tuple[int, Any]] = set()
        self.varying: set[tuple[int, Any]] = set()
        #: Called before a readback. It may run what has been recorded and end the recording, and says if it has.
        self.give_way: Callable[[], bool] = lambda: False
        self.during_pause: Callable[[], AbstractContextManager[object]] = nullcontext
        self._pool = SlotPool(stream.caps.binding_bytes)
        #: By serial. Held until planning: one that is overwritten unread would free its slot for another.
        self.first_values: dict[int, Value] = {}
        self._start = next_serial()
        self._pauses: list[range] = []
        self._existing: dict[int, _Existing] = {}
        # Not a WeakSet, whose callbacks would swallow an exception from a signal's handler.
        self._made: set[weakref.ref[Storage]] = set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = next_serial()
        try:
            with self.during_pause():
                yield
        finally:
            self._pauses.append(range(start, next_serial()))

    def will_change(self, table: Table) -> None:
        if id(table) not in self.tables:
            self.tables[id(table)] = table, contents(table)

    def is_older(self, storage: Storage) -> bool:
        return storage.serial < self._start

    def has_made(self, storage: Storage) -> bool:
        """Whether the recorded function made this storage."""
        return storage.serial > self._start and not any(storage.serial in pause for pause in self._pauses)

    def has_written(self, storage: Storage) -> bool:
        return self.has_made(storage) or self.writes_to(storage) > 0

    def writes_to(self, storage: Storage) -> int:
        """How often the function has changed a storage that existed."""
        existing = self._existing.get(storage.serial)
        return 0 if existing is None else storage.version - existing.version

    def stand_in(self, storage: Storage) -> Storage:
        if storage.serial in self._existing:
            return self._existing[storage.serial].stand_in
        if self.has_made(storage):
            self._made.add(weakref.ref(storage))
            return storage
        real = storage.value
        stand_in = Storage(real.size, real.dtype, real.capacity)
        slot = stand_in.value.buffer = self._pool.take(real.capacity)
        self._pool.lend(slot, stand_in.value)
        self.first_values[storage.serial] = stand_in.value
        self._existing[storage.serial] = _Existing(storage, storage.version, stand_in, slot)
        return stand_in

    def existing(self) -> list[Storage]:
        """The storages that the function used but did not make."""
        return [each.storage for each in self._existing.values()]

    def survivors(self) -> list[Storage]:
        """The storages that the function made and that are still alive."""
        launches = [each for each in self.instructions if isinstance(each, Launch)]
        self._made.update([value.home for each in launches for value in each.outputs.values() if value.home()])
        alive = {storage for each in self._made if (storage := each()) is not None and self.has_made(storage)}
        stand_ins = {each.stand_in for each in self._existing.values()}
        return sorted(alive - stand_ins, key=lambda storage: storage.serial)

    def rewind(self) -> None:
        """Drops the instructions, and takes back the writes that they counted."""
        for each in self._existing.values():
            each.storage.version = each.version
        self.instructions.clear()
        self.is_spent = True

    def abandon(self) -> None:
        """Undoes a recording that failed."""
        for storage in self.survivors():
            storage.error = "this tensor was made while recording a function that failed, so it has no value"
        self.rewind()
        restore(self.tables.values())

    def finish(self, storages: Sequence[Storage]) -> Recording:
        """Plans the recording, with a port for each of `storages`: all that are existing or survivors."""
        if self.is_spent:
            raise CaptureError("capture: the function went on after an error that had undone its work")
        fault = Buffer(stream.device.fault.size)
        planner = Planner(stream.caps, self._pool, fault)
        planner.fusion = stream.planner.fusion
        reports_faults = any(isinstance(each, Launch) and each.fault for each in self.instructions)
        dispatches: list[Dispatch] = []
        self.first_values.clear()
        planner.plan(self.instructions, dispatches)

        slots = {fault: FAULT_SLOT}

        def number(buffer: Buffer | None) -> int | None:
            return None if buffer is None else slots.setdefault(buffer, len(slots))

        ports = []
        for storage in storages:
            existing, writes = self._existing.get(storage.serial), self.writes_to(storage)
            value = (existing.stand_in if existing else storage).value
            if existing is None:
                before, after = None, number(value.buffer)
                value.buffer = None
            else:
                is_written = writes or value.buffer is not existing.slot
                before, after = number(existing.slot), number(value.buffer) if is_written else None
            ports.append(Port(before, after, writes, value.size, value.dtype, value.capacity))
        self.rewind()
        uses = [tuple(slots.setdefault(each, len(slots)) for each in dispatch.buffers) for dispatch in dispatches]
        return Recording(dispatches, uses, [buffer.size for buffer in slots], ports, reports_faults, planner.dispatches)
