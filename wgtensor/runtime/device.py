"""An open device: its buffers, its signals, and whether it still works."""

from __future__ import annotations

import itertools
import os
import time
from typing import Any

import numpy as np

from wgtensor.errors import DeviceError
from wgtensor.runtime import backend, hardware
from wgtensor.runtime.adapters import Adapter
from wgtensor.runtime.commands import PARAMS_BYTES, Commands
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.runtime.pipelines import Pipelines
from wgtensor.runtime.pool import Buffer, Pool
from wgtensor.runtime.tally import Tally
from wgtensor.runtime.transfers import FAULT_BYTES, Transfers

_FEATURES = {
    "shader-f16",
    "subgroup",
    "subgroups",
    "subgroup-size-control",
    "timestamp-query",
    "chromium-experimental-subgroup-matrix",
}
_DEFAULT_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-workgroups-per-dimension": 65535,
    "min-uniform-buffer-offset-alignment": 256,
}
# Sleeping takes longer than most waits for a GPU, so those spin first.
_SPIN_SECONDS = 0.002


class Signal:
    """The end of some device work. `status` is None until then."""

    __slots__ = ("finished_at", "status")

    def __init__(self) -> None:
        self.status: int | None = None
        #: By `time.perf_counter`, when the host first heard of it.
        self.finished_at = 0.0


def _request(api: backend.Backend, adapter: Adapter) -> Any:
    setting = os.environ.get("WGTENSOR_LIMITS", "")
    if setting not in ("", "default"):
        raise DeviceError(f'WGTENSOR_LIMITS must be "default" or unset, not {setting!r}')
    features = [] if setting else sorted(_FEATURES & adapter.features)
    limits = _DEFAULT_LIMITS if setting else {name: adapter.limits[name] for name in _DEFAULT_LIMITS}
    try:
        with backend.quiet_stderr():
            if api.name == "wgpu":
                return adapter._native.request_device_sync(required_features=features, required_limits=limits)
            # Dawn's index clamps can halve a kernel's speed, and can only be switched off for the whole device.
            # So built-in kernels stay in bounds by themselves, and `wg.kernel` adds clamps to users' source.
            return api.extras.request_device_sync(
                adapter._native,
                required_features=features,
                required_limits=limits,
                enable_toggles=["disable_robustness", "disable_workgroup_init"],
                disable_toggles=["timestamp_quantization", "enable_spirv_validation"],
            )
    except RuntimeError as error:
        raise DeviceError(f"cannot open {adapter}: {error}") from None


class Device:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.api = api = backend.load(adapter.runtime)
        self.native = _request(api, adapter)
        self.handle = self.native._internal
        self.queue = self.native.queue._internal
        self.caps = hardware.capabilities(adapter, self.native)
        self.failure: str | None = None
        self.staged_bytes = 0
        backend.keep_after_fork(self)
        self._listen_for_loss()

        self._signals: dict[int, Signal] = {}
        self._tickets = itertools.count(1)
        self._on_done = self._callback_info("WGPUQueueWorkDoneCallback")
        self._on_mapped = self._callback_info("WGPUBufferMapCallback")

        usage = api.package.BufferUsage
        self._storage_usage = usage.STORAGE | usage.COPY_SRC | usage.COPY_DST
        self.params = Buffer(PARAMS_BYTES, self._create_buffer(PARAMS_BYTES, usage.UNIFORM | usage.COPY_DST))
        #: Where kernels report a bad index: a flag, the op, the index and the limit.
        self.fault = Buffer(FAULT_BYTES, self._create_storage(FAULT_BYTES))
        self.no_fault = Buffer(FAULT_BYTES, self._create_storage(FAULT_BYTES))
        self.default_budget = hardware.default_budget(adapter)
        self.pool = Pool(self._create_storage, self._destroy, self.default_budget, self.caps.binding_bytes)
        self.pipelines = Pipelines(self)
        self.tally = Tally(self) if adapter.backend == "Metal" else None
        self.commands = Commands(self)
        self.transfers = Transfers(self)

    def fail(self, reason: str) -> None:
        self.failure = self.failure or reason

    def check(self) -> None:
        if self.failure is not None:
            raise DeviceError(self.failure)

    def _listen_for_loss(self) -> None:
        """Both runtimes only log a lost device. This listens ahead of the log, which a program may switch off."""
        log_error = self.api.error_handler.log_error

        def listen(message: str) -> None:
            if "device was lost" in message:
                self.fail(f"{self.adapter.name} was lost, and its tensors with it; restart the program. {message}")
            else:
                log_error(message)

        self.api.error_handler.log_error = listen

    def _create_buffer(self, size: int, usage: int) -> Any:
        api = self.api
        self.check()
        descriptor = api.ffi.new("WGPUBufferDescriptor *", {"usage": usage, "size": size})
        try:
            handle = api.checked.wgpuDeviceCreateBuffer(self.handle, descriptor)
        except api.package.GPUError as error:
            self.check()
            raise MemoryError(f"the device refused a buffer of {size:,} bytes: {error.message}") from None
        self.check()
        return handle

    def _create_storage(self, size: int) -> Any:
        return self._create_buffer(size, self._storage_usage)

    def create_staging(self, size: int, write: bool) -> Buffer:
        usage = self.api.package.BufferUsage
        flags = usage.MAP_WRITE | usage.COPY_SRC if write else usage.MAP_READ | usage.COPY_DST
        owner = os.getpid()
        release = self.api.lib.wgpuBufferRelease
        handle = self._create_buffer(size, flags)
        return Buffer(size, self.api.ffi.gc(handle, lambda it: release(it) if os.getpid() == owner else None))

    def _destroy(self, buffers: list[Buffer]) -> None:
        # Submitting work whose buffer is destroyed aborts the process, and memory only returns once idle.
        self.commands.wait_until_idle()
        self.pipelines.forget_bind_groups()
        for buffer in buffers:
            self.api.lib.wgpuBufferDestroy(buffer.handle)
            self.api.lib.wgpuBufferRelease(buffer.handle)
            buffer.handle = None
        self.commands.wait_until_idle()

    def write(self, buffer: Buffer, offset: int, data: bytes) -> None:
        """Takes effect after submitted work, but before work that is only encoded."""
        self.check()
        self.api.checked.wgpuQueueWriteBuffer(self.queue, buffer.handle, offset, data, len(data))
        self.staged_bytes += max(len(data), 4096)

    def _callback_info(self, kind: str) -> tuple[Any, Any]:
        ffi = self.api.ffi

        def finish(status: int, message: Any, ticket: Any, unused: Any) -> None:
            signal = self._signals.pop(int(ffi.cast("uintptr_t", ticket)))
            signal.finished_at, signal.status = time.perf_counter(), status

        callback = ffi.callback(kind, finish)
        mode = self.api.lib.WGPUCallbackMode_AllowProcessEvents
        return ffi.new(f"{kind}Info *", {"mode": mode, "callback": callback}), callback

    def _new_signal(self, info: Any) -> Signal:
        ticket = next(self._tickets)
        info.userdata1 = self.api.ffi.cast("void *", ticket)
        signal = self._signals[ticket] = Signal()
        return signal

    def signal_when_done(self) -> Signal:
        info = self._on_done[0]
        signal = self._new_signal(info)
        # The driver may call back at once, and cffi swallows what a handler raises inside a callback.
        with DeferredInterrupt():
            self.api.lib.wgpuQueueOnSubmittedWorkDone(self.queue, info[0])
        return signal

    def map(self, buffer: Buffer, write: bool) -> Signal:
        lib, info = self.api.lib, self._on_mapped[0]
        signal = self._new_signal(info)
        mode = lib.WGPUMapMode_Write if write else lib.WGPUMapMode_Read
        self.api.checked.wgpuBufferMapAsync(buffer.handle, mode, 0, buffer.size, info[0])
        return signal

    def mapped_bytes(self, buffer: Buffer, write: bool) -> np.ndarray:
        lib = self.api.lib
        mapped_range = lib.wgpuBufferGetMappedRange if write else lib.wgpuBufferGetConstMappedRange
        return np.frombuffer(self.api.ffi.buffer(mapped_range(buffer.handle, 0, buffer.size), buffer.size), np.uint8)

    def wait(self, signal: Signal) -> None:
        """Polls rather than blocks, so that Ctrl-C gets through."""
        api, started = self.api, time.perf_counter()
        spin = 0.0 if self.caps.is_cpu else _SPIN_SECONDS
        while signal.status is None:
            with DeferredInterrupt() as interrupt:
                while signal.status is None and not interrupt.pending:
                    self.check()
                    if api.name == "wgpu":
                        api.lib.wgpuDevicePoll(self.handle, False, api.ffi.NULL)
                    else:
                        api.lib.wgpuInstanceProcessEvents(api.instance)
                    waited = time.perf_counter() - started
                    if signal.status is None and waited > spin:
                        time.sleep(min(waited / 500, 0.002))
        # Both kinds of signal use this number for success.
        if signal.status != api.lib.WGPUMapAsyncStatus_Success:
            self.fail(f"{self.adapter.name} did not finish its work, so it was probably lost")
        self.check()
