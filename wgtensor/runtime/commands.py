"""Encodes planned dispatches and submits them in batches short enough for any driver's watchdog."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from wgtensor.errors import CompileError, DeviceError
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.runtime.pipelines import COMPILE_THREADS, Pipeline, Ranges
from wgtensor.runtime.pool import Buffer

if TYPE_CHECKING:
    from wgtensor.runtime.device import Device, Signal
    from wgtensor.runtime.timing import Timer

PARAMS_BYTES = 1 << 20
#: The estimated length of a submission, and so of any one dispatch.
MAX_SECONDS = 0.5
_MAX_BATCH = 512
# An idle GPU gets a short batch at once, and works on it while the next is encoded.
_FIRST_BATCH = 32
_MAX_SECONDS_IN_FLIGHT = 4 * MAX_SECONDS
_MAX_BATCHES_IN_FLIGHT = 32

_pipeline, _params, _seconds = attrgetter("pipeline"), attrgetter("params"), attrgetter("seconds")

Copy = tuple[Buffer, int, Buffer, int, int]


class Dispatch:
    __slots__ = ("buffers", "flops", "groups", "params", "pipeline", "ranges", "seconds", "traffic")

    def __init__(
        self,
        pipeline: Pipeline,
        buffers: tuple[Buffer, ...],
        ranges: Ranges | None,
        params: bytes,
        groups: int,
        seconds: float,
        flops: float,
        traffic: float,
    ) -> None:
        self.pipeline = pipeline
        self.buffers = buffers
        #: None binds each buffer whole.
        self.ranges = ranges
        self.params = params
        self.groups = groups
        self.seconds = seconds
        self.flops = flops
        self.traffic = traffic

    def with_buffers(self, buffers: tuple[Buffer, ...]) -> Dispatch:
        return Dispatch(
            self.pipeline, buffers, self.ranges, self.params, self.groups, self.seconds, self.flops, self.traffic
        )


class Commands:
    def __init__(self, device: Device) -> None:
        self._device = device
        #: Planned but not yet submitted. An interrupt leaves the rest here for the next `drain`.
        self.ready: deque[Dispatch] = deque()
        self.timer: Timer | None = None
        self._in_flight: deque[tuple[Signal, float]] = deque()
        #: What the parameter buffer holds. A short step that is replayed need not write it again.
        self._last_params = b""
        self._offset = device.api.ffi.new("uint32_t[1]")

    def drain(self) -> None:
        """Submits everything that is ready."""
        if not self.ready:
            return
        limit = _MAX_BATCH if self._throttle() else _FIRST_BATCH
        while True:
            if any(each.handle is None for each in set(map(_pipeline, islice(self.ready, limit)))):
                self._compile_ready()
            with DeferredInterrupt():
                self._submit_batch(limit)
            if not self.ready:
                return
            limit = min(2 * limit, _MAX_BATCH)
            self._throttle()

    def copy(self, copies: Iterable[Copy]) -> None:
        """Submits (source, offset, target, offset, size) copies. Call `drain` first."""
        lib = self._device.api.lib
        encoder = self._new_encoder()
        if self._device.tally is not None:
            # Otherwise a readback that never ran could pass with the count that the one before it left.
            self._encode_pass(encoder, self._device.api.ffi.NULL, [], 0)
        for source, source_offset, target, target_offset, size in copies:
            lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder, source.handle, source_offset, target.handle, target_offset, size
            )
        self._submit(encoder)

    def wait_until_idle(self) -> None:
        self.drain()
        with DeferredInterrupt():
            self.copy(())
            done = self._device.signal_when_done()
        self._device.wait(done)

    def _throttle(self) -> bool:
        """Keeps the host from running far ahead, so that Ctrl-C and exit are prompt. True if work is running."""
        flight = self._in_flight
        allowed = MAX_SECONDS / 2 if self._device.caps.is_cpu else _MAX_SECONDS_IN_FLIGHT
        while flight:
            if flight[0][0].status is None:
                if len(flight) < _MAX_BATCHES_IN_FLIGHT and sum(seconds for _, seconds in flight) <= allowed:
                    return True
                self._device.wait(flight[0][0])
            flight.popleft()
        return False

    def _compile_ready(self) -> None:
        """Compiles in waves, and lets Ctrl-C through between them."""
        missing = list(dict.fromkeys(each.pipeline for each in self.ready if each.pipeline.handle is None))
        for start in range(0, len(missing), 2 * COMPILE_THREADS):
            with DeferredInterrupt():
                try:
                    self._device.pipelines.compile(missing[start : start + 2 * COMPILE_THREADS])
                except CompileError as error:
                    raise self._give_up(error) from None

    def _give_up(self, error: Exception) -> DeviceError:
        """Tensors now point at buffers that will never be written, so nothing may be read again."""
        self.ready.clear()
        self._device.fail(f"the device refused a batch of work: {error}")
        return DeviceError(self._device.failure)

    def _take_batch(self, limit: int) -> tuple[list[Dispatch], float]:
        batch = list(islice(self.ready, limit))
        while True:
            seconds = sum(map(_seconds, batch))
            if len(batch) == 1 or (seconds <= MAX_SECONDS and sum(map(len, map(_params, batch))) <= PARAMS_BYTES):
                break
            del batch[(3 * len(batch)) // 4 :]
        for _ in batch:
            self.ready.popleft()
        return batch, seconds

    def _submit_batch(self, limit: int) -> None:
        device = self._device
        device.check()
        try:
            batch, seconds = self._take_batch(limit)
            params = b"".join(map(_params, batch))
            if params != self._last_params:
                device.write(device.params, 0, params)
                self._last_params = params
            encoder = self._new_encoder()
            if self.timer is None:
                self._encode_pass(encoder, device.api.ffi.NULL, batch, 0)
            else:
                offset = 0
                for dispatch in batch:
                    offset = self._encode_pass(encoder, self.timer.timed_pass(dispatch), [dispatch], offset)
            self._submit(encoder)
        except device.api.package.GPUError as error:
            raise self._give_up(error) from None
        self._in_flight.append((device.signal_when_done(), seconds))

    def _encode_pass(self, encoder: Any, descriptor: Any, batch: list[Dispatch], offset: int) -> int:
        lib, pipelines = self._device.api.lib, self._device.pipelines
        set_pipeline = lib.wgpuComputePassEncoderSetPipeline
        set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
        dispatch_groups = lib.wgpuComputePassEncoderDispatchWorkgroups
        cached_group, dynamic_offset = pipelines.bind_groups.get, self._offset
        compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
        current = None
        for dispatch in batch:
            pipeline = dispatch.pipeline
            if pipeline is not current:
                set_pipeline(compute, pipeline.handle)
                current = pipeline
            group = cached_group((pipeline.layout, dispatch.buffers, dispatch.ranges))
            if group is None:
                group = pipelines.create_bind_group(pipeline, dispatch.buffers, dispatch.ranges)
            dynamic_offset[0] = offset
            set_bind_group(compute, 0, group, 1, dynamic_offset)
            dispatch_groups(compute, dispatch.groups, 1, 1)
            offset += pipeline.params_bytes
        if self._device.tally is not None:
            self._device.tally.encode(compute)
        self._device.api.checked.wgpuComputePassEncoderEnd(compute)
        lib.wgpuComputePassEncoderRelease(compute)
        return offset

    def _new_encoder(self) -> Any:
        api = self._device.api
        self._device.check()
        return api.checked.wgpuDeviceCreateCommandEncoder(self._device.handle, api.ffi.NULL)

    def _submit(self, encoder: Any) -> None:
        device, api = self._device, self._device.api
        commands = api.checked.wgpuCommandEncoderFinish(encoder, api.ffi.NULL)
        api.lib.wgpuCommandEncoderRelease(encoder)
        # wgpu aborts the process if work is submitted to a lost device.
        device.check()
        api.checked.wgpuQueueSubmit(device.queue, 1, [commands])
        api.lib.wgpuCommandBufferRelease(commands)
        device.staged_bytes = 0
