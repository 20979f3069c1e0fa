"""The one queue of device work. Ops add to it, and it flushes on a readback or when a budget is spent."""

from __future__ import annotations

import os
import struct
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor.dtypes import BOUND_WHOLE, ELEMENTS, DType, complex64, device_bytes, not_for_complex
from wgtensor.errors import CaptureError, DeviceError, format_bytes
from wgtensor.runtime.adapters import advice, choose_adapter
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.device import Device
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.runtime.pool import size_class
from wgtensor.runtime.transfers import CHUNK_BYTES, Download
from wgtensor.stream.instructions import (
    WRAPAROUND,
    Expression,
    Fault,
    Instruction,
    Kernel,
    Launch,
    Operand,
    Param,
    Step,
)
from wgtensor.stream.planner import Planner
from wgtensor.stream.values import Storage, Value, View

if TYPE_CHECKING:
    from wgtensor.stream.recorder import Recorder

# The queue is flushed before a launch, where chains of steps end anyway, or else at the higher count.
_FLUSH_BEFORE_LAUNCH = 96
_FLUSH_BEFORE_STEP = 256
_NOTHING: Mapping[str, Any] = {}
_storage_of, _layout_of, _value_of = attrgetter("_storage"), attrgetter("_layout"), attrgetter("value")
_error_of, _capacity_of = attrgetter("error"), attrgetter("capacity")


class SoftwareAdapterWarning(UserWarning):
    """The work runs on the CPU, which is many times slower than any GPU."""


class Stream:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.recorder: Recorder | None = None
        #: Called with the label, inputs and outputs of each instruction, just before it is queued.
        self.observer: Callable[[str, Sequence[Any], Sequence[View]], None] | None = None
        #: Whether a queued kernel may have left a fault for the next readback.
        self.expects_fault = False
        #: Gives the capabilities that ops choose kernels by, once the device is open.
        self.first_caps: Callable[[Device], Capabilities] = lambda device: device.caps
        self._device: Device | None = None
        self._planner: Planner
        self._caps: Capabilities | None = None
        self._pending: list[Instruction] = []
        self._pending_bytes = 0
        #: False while instructions gather that may yet be taken back.
        self._may_flush = True
        self._stalled: list[Instruction] = []
        self._capacities: dict[tuple[int, DType], int] = {}
        self._largest_capacity = 0
        self._has_complex = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def open(self, wanted: int | str | None = None) -> Device:
        """Opens the adapter that `wanted` names. Once one is open, no other can be."""
        with self.lock:
            if self._device is not None and wanted is None:
                return self._device
            adapter, _ = choose_adapter(wanted)
            if self._device is not None:
                if adapter != self._device.adapter:
                    raise DeviceError(f"set_device: {self._device.adapter} is already in use; call it first")
                return self._device
            if adapter.kind == "software" and wanted is None and not os.environ.get("WGTENSOR_DEVICE"):
                message = f"running on the software adapter {adapter.name}, which is far slower than a GPU"
                message += f". {remedy}" if (remedy := advice(adapter)) else ""
                warnings.warn_explicit(message, SoftwareAdapterWarning, "wgtensor", 0)
            with DeferredInterrupt():
                device = Device(adapter)
                self._planner = Planner(device.caps, device.pool, device.fault)
                self._device, self._caps = device, self.first_caps(device)
            return device

    def _after_fork(self) -> None:
        self.lock = threading.RLock()
        if self._device is not None:
            self._device.fail('the device cannot be used after fork(); start processes with the "spawn" method')

    @property
    def device(self) -> Device:
        return self._device or self.open()

    @property
    def caps(self) -> Capabilities:
        while self._caps is None:
            self.open()
        return self._caps

    @property
    def planner(self) -> Planner:
        self.open()
        return self._planner

    def choose_by(self, caps: Capabilities) -> None:
        """Has ops choose their kernels by `caps`. It has the same limits, so queued work is planned as before."""
        self._caps = caps

    @contextmanager
    def limited(self, caps: Capabilities | None = None, **changes: Any) -> Iterator[None]:
        """Plans for lower limits than the device's: for tests, and for recordings that run elsewhere."""
        with self.lock:
            self.flush()
            before = self.caps
            self._caps = self._planner.caps = caps or before.changed(**changes)
            self._capacities.clear()
            try:
                yield
            finally:
                try:
                    self.flush()
                finally:
                    self._caps = self._planner.caps = before
                    self._capacities.clear()

    def allocate(self, size: int, dtype: DType) -> Storage:
        """A storage with no contents yet. Its buffer is borrowed when the first write to it is planned."""
        return Storage(size, dtype, self._capacities.get((size, dtype)) or self._capacity(size, dtype))

    def _capacity(self, size: int, dtype: DType) -> int:
        caps = self.caps
        nbytes = device_bytes(size, dtype)
        if nbytes > caps.buffer_bytes:
            raise MemoryError(
                f"a {dtype} tensor of {size:,} elements needs {format_bytes(nbytes)}; the limit for one "
                f"tensor on this adapter is {format_bytes(caps.buffer_bytes)}"
            )
        if len(self._capacities) > 65536:
            self._capacities.clear()
        capacity = self._capacities[size, dtype] = min(size_class(nbytes), caps.buffer_bytes)
        self._largest_capacity = max(self._largest_capacity, capacity)
        self._has_complex |= dtype is complex64
        return capacity

    def step(
        self,
        expression: Expression,
        inputs: Sequence[Any],
        out: View,
        layouts: Sequence[Any],
        in_place: bool = False,
    ) -> None:
        """Queues `expression` over all of `out`'s storage.

        Each input is a view read through its entry in `layouts`, the four bytes of a scalar, or None for
        the positions that its layout addresses.
        """
        with self.lock:
            if self.observer is not None:
                self.observer(expression.label, inputs, (out,))
            if len(self._pending) >= _FLUSH_BEFORE_STEP and self._may_flush:
                self.flush()
            operands: list[Operand] = []
            reads, form = [], [expression, in_place, *layouts]
            is_plain = self.recorder is None
            for source, layout in zip(inputs, layouts, strict=True):
                if source is None:
                    operands.append((None, layout))
                    form.append(len(operands))
                elif type(source) is bytes:
                    operands.append(source)
                    form.append(source)
                else:
                    storage = source._storage
                    value = (storage if is_plain and storage.error is None else self._resolve(storage)).value
                    reads.append(value)
                    operands.append((value, layout))
            storage = out._storage if is_plain and not in_place else self._resolve(out._storage)
            result = storage.successor() if in_place else storage.value
            if result.size:
                if self._largest_capacity > self._planner.caps.binding_bytes:
                    self._check_step_bindings(expression, operands, result)
                self._admit(result.capacity, expression.label)
                # No call from here on: a signal's handler may follow any, and would find the write half made.
                self._pending += (Step(expression, operands, reads, result, tuple(form)),)
            if in_place:
                storage.value = result
                out._storage.version += 1

    def launch(
        self,
        kernel: Kernel,
        groups: int,
        *,
        reads: Mapping[str, View] = _NOTHING,
        writes: Mapping[str, View] = _NOTHING,
        updates: Mapping[str, View] = _NOTHING,
        params: Mapping[str, Param] = _NOTHING,
        flops: float = 0.0,
        fault: Fault | None = None,
        traffic: float | None = None,
    ) -> None:
        """Queues `groups` workgroups of `kernel`. Accessors index a tensor's storage, from its start.

        Args:
            writes: New tensors, of which the kernel writes every element.
            updates: Tensors that the kernel may read, and changes in place.
            params: `params.name` in the kernel: an int is a u32 and a float an f32. A layout gives the
                function `name_at(i)`, the place of its i-th element.
            flops: The arithmetic, for profiles and for cutting long work into pieces.
            traffic: The bytes moved, for a kernel that touches only part of its tensors.
            fault: Lets the kernel call `report_fault`, which takes one more binding.
        """
        with self.lock:
            if self.observer is not None:
                both = list(updates.values())
                self.observer(kernel.label, [*reads.values(), *both, *params.values()], [*writes.values(), *both])
            if len(self._pending) >= _FLUSH_BEFORE_LAUNCH and self._may_flush:
                self.flush()
            views = [*reads.values(), *updates.values(), *writes.values()]
            storages, count = list(map(_storage_of, views)), len(reads) + len(updates)
            if self.recorder is not None or any(map(_error_of, storages)):
                storages[:count] = map(self._resolve, storages[:count])
            values, changed = list(map(_value_of, storages)), storages[len(reads) : count]
            if changed:
                if len(set(changed)) < len(changed):
                    raise ValueError(f"{kernel.label}: two of the tensors that it changes share memory")
                values[count:count] = map(Storage.successor, changed)
            if self._has_complex and not kernel.takes_complex and any(x.dtype is complex64 for x in values):
                raise not_for_complex(kernel.label)
            if not groups:
                return
            # To a user's kernel, 0.0 and -0.0 may differ.
            numbers = params.values() if kernel.source is None else map(repr, params.values())
            tensors = tuple(reads), tuple(updates), tuple(writes), tuple(map(_layout_of, views))
            launch = Launch((kernel, groups, flops, traffic, fault, *tensors, *params, *numbers), values, params)
            caps = self._planner.caps
            if self._largest_capacity > caps.binding_bytes or len(views) >= caps.max_bindings:
                self._check_launch_bindings(kernel, launch.inputs | launch.outputs, fault is not None)
            self._admit(sum(map(_capacity_of, values[count:])), kernel.label)
            self.expects_fault |= fault is not None
            changes = len(changed)
            # No call from here on, as in `step`.
            self._pending += (launch,)
            place = count
            for storage in changed:
                storage.value = values[place]
                views[place - changes]._storage.version += 1
                place += 1

    def all_or_nothing(self, queue_work: Callable[[], object], written: Iterable[Storage]) -> None:
        """Calls `queue_work`, which changes only `written` in place. If it raises, none of its work is queued."""
        with self.lock:
            before = [(storage, storage.value, storage.version) for storage in written]
            # No flush can follow for a while, so the device gets its work now, and memory that waits for one is freed.
            if self._may_flush and len(self._pending) >= _FLUSH_BEFORE_LAUNCH // 4:
                self.flush()
            self._make_room(sum([value.capacity for _, value, _ in before]))
            with DeferredInterrupt():
                count, may_flush, self._may_flush = len(self._pending), self._may_flush, False
                try:
                    queue_work()
                except BaseException:
                    if self.recorder is None:
                        del self._pending[count:]
                        for storage, value, version in before:
                            storage.value, storage.version = value, version
                    raise
                finally:
                    self._may_flush = may_flush

    def _resolve(self, storage: Storage) -> Storage:
        if storage.error is not None:
            raise CaptureError(storage.error)
        return storage if self.recorder is None else self.recorder.stand_in(storage)

    def _check_step_bindings(self, expression: Expression, operands: list[Operand], result: Value) -> None:
        reads = [each for each in operands if not isinstance(each, bytes)]
        whole = [
            value
            for value, layout in reads
            if value is not None and (value.dtype in BOUND_WHOLE or not (layout.is_dense and layout.size > 1))
        ]
        self._check_bindings(
            expression.label,
            whole,
            len(reads) - len(whole) + (self.caps.parts(result.capacity) if result.dtype in BOUND_WHOLE else 1),
        )

    def _check_launch_bindings(self, kernel: Kernel, values: dict[str, Value], reports_faults: bool) -> None:
        whole = [value for name, value in values.items() if name not in kernel.streams or value.dtype in BOUND_WHOLE]
        self._check_bindings(kernel.label, whole, len(values) - len(whole) + reports_faults)

    def _check_bindings(self, label: str, whole: list[Value], others: int) -> None:
        caps = self.caps
        needed = others + sum(caps.parts(value.capacity) for value in whole)
        if needed > caps.max_bindings:
            raise MemoryError(
                f"{label}: its tensors need {needed} bindings of up to {format_bytes(caps.binding_bytes)}; the "
                f"limit on this adapter is {caps.max_bindings}. Work on smaller pieces"
            )

    def _admit(self, nbytes: int, label: str) -> None:
        """Refuses at the user's call what could exceed the budget, so that a flush never has to."""
        device = self._device or self.open()
        if device.failure is not None:
            device.check()
        pool = device.pool
        if pool.budget is not None and pool.allocated + self._pending_bytes + nbytes > pool.budget:
            self._make_room(nbytes)
            if (0 if self.recorder else pool.allocated) + nbytes > pool.budget:
                raise MemoryError(f"{label}: {pool.refusal(nbytes)}")
        self._pending_bytes += nbytes

    def _make_room(self, nbytes: int) -> None:
        pool = self.device.pool
        if pool.budget is not None and pool.allocated + self._pending_bytes + nbytes > pool.budget:
            if self._may_flush:
                self.flush()
            with DeferredInterrupt():
                pool.collect()

    def flush(self) -> None:
        """Submits all queued work, without waiting for it."""
        with self.lock:
            self._refuse_while_recording("waiting for the device")
            device = self.device
            device.check()
            waiting = len(self._stalled)
            if self._pending or self._stalled:
                with DeferredInterrupt():
                    self._pending[:0] = self._stalled
                    self._stalled, self._pending_bytes = [], 0
                    try:
                        self._stalled = self._planner.plan_flush(self._pending, device.commands.ready)
                    except Exception as error:
                        device.fail(f"queued work was lost to an error: {error!r}")
                        raise
            device.commands.drain()
            # Work that the device had no room for stays queued, and runs once memory is freed.
            if len(self._stalled) > waiting:
                raise MemoryError(str(self._planner.refusal))

    def synchronize(self) -> None:
        """Waits for all queued work, and raises any fault that it met."""
        with self.lock:
            self.flush()
            if self.expects_fault:
                self._download(None, 0, np.empty(0, np.uint8))
            else:
                self.device.commands.wait_until_idle()

    def upload(self, storage: Storage, array: np.ndarray) -> None:
        """Replaces all of `storage` with a C-ordered array. Not for use while recording."""
        with self.lock:
            device, value = self.device, storage.successor()
            data = np.asarray(array, ELEMENTS[value.dtype].stored).reshape(-1).view(np.uint8)
            self._admit(value.capacity, "upload")
            with DeferredInterrupt():
                self._pending_bytes -= value.capacity
                value.buffer = device.pool.take(value.capacity)
                device.pool.lend(value.buffer, value)
            device.transfers.upload(value.buffer, data)
            storage.value = value
            storage.version += 1

    def read(self, view: View, out: np.ndarray | None = None) -> np.ndarray:
        """The elements of a dense view, as a flat array. `out` must have the stored type."""
        with self.lock:
            value = self._value_to_read(view)
            if out is None:
                out = np.empty(view._layout.size, ELEMENTS[value.dtype].stored)
            self._download(value, 0, out.reshape(-1).view(np.uint8))
            return out.astype(value.dtype, copy=False)

    def read_later(self, view: View) -> Callable[[], np.ndarray]:
        """Starts to read a small dense view. The result waits only for the work queued before this call."""
        with self.lock:
            value = self._value_to_read(view)
            array = np.empty(view._layout.size, ELEMENTS[value.dtype].stored)
            if array.nbytes > CHUNK_BYTES or value.buffer is None:
                array = self.read(view)
                return lambda: array
            running = [Download(self.device.transfers, value.buffer, 0, array.nbytes, self.expects_fault)]
            dtype = value.dtype

        def result() -> np.ndarray:
            with self.lock:
                if running:
                    fault = running[0].finish(array.view(np.uint8))
                    running.clear()
                    _raise_fault(fault)
                return array.astype(dtype, copy=False)

        return result

    def _value_to_read(self, view: View) -> Value:
        self._refuse_while_recording("reading a tensor back (item, numpy, print, or a test of its truth)")
        assert view._layout.is_dense
        self.flush()
        return self.settled(view._storage)

    def settled(self, storage: Storage) -> Value:
        """The value of a storage after a flush, or the reason that it has none."""
        value = self._resolve(storage).value
        if value.buffer is None and value.size:
            raise MemoryError(str(self._planner.refusal or "this tensor was never computed"))
        return value

    def _download(self, value: Value | None, offset: int, target: np.ndarray) -> None:
        device = self.device
        source = value.buffer if value is not None and value.buffer is not None else device.no_fault
        fault = device.transfers.download(source, offset, target, self.expects_fault)
        self.expects_fault = False
        _raise_fault(fault)

    def _refuse_while_recording(self, action: str) -> None:
        if self.recorder is not None and not self.recorder.give_way():
            raise CaptureError(
                f"capture: {action} is not possible while a function is recorded, because replays would "
                "not repeat the readback. Return the tensor, and read it outside the function"
            )

    def redirect(self, recorder: Recorder | None) -> None:
        """Sends instructions to `recorder` from now on; with None, to the device. Hold the lock, and flush first."""
        self.recorder, self._may_flush, self._pending_bytes = recorder, recorder is None, 0
        self._pending = [] if recorder is None else recorder.instructions

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Gives the block a queue of its own, and drops what it leaves there. Hold the lock, outside any recording."""
        before = self._pending, self._pending_bytes, self._may_flush
        try:
            self.redirect(None)
            yield
        finally:
            self._pending, self._pending_bytes, self._may_flush = before


def _raise_fault(record: bytes) -> None:
    raised, site, value, limit = struct.unpack("<IIiI", record)
    if raised & 1:
        fault = Fault.at(site)
        raise fault.error(fault.message.format(value=value, limit=limit))
    if raised:
        warnings.warn_explicit(WRAPAROUND.message, RuntimeWarning, "wgtensor", 0)


stream = Stream()
