"""GPU time for each dispatch, from timestamp queries."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wgtensor.errors import DeviceError
from wgtensor.runtime.commands import Dispatch

if TYPE_CHECKING:
    from wgtensor.runtime.device import Device

_QUERIES_PER_SET = 4096


class Span(NamedTuple):
    """One dispatch. `start` counts seconds from the first."""

    label: str
    start: float
    seconds: float
    flops: float
    traffic: float
    groups: int
    is_timed: bool


@contextmanager
def timed(device: Device, lock: AbstractContextManager[object]) -> Iterator[list[Span]]:
    """Times what is submitted within the block, and fills the list at its end."""
    spans: list[Span] = []
    timer, outer = Timer(device), device.commands.timer
    device.commands.timer = timer
    try:
        yield spans
    finally:
        device.commands.timer = outer
    with lock:
        device.commands.wait_until_idle()
        spans += timer.results()


class Timer:
    """While it is `Commands.timer`, each dispatch runs in a pass of its own between two timestamps."""

    def __init__(self, device: Device) -> None:
        if "timestamp-query" not in device.native.features:
            raise DeviceError(f"profile: {device.adapter.name} was opened without timestamp queries")
        self._device = device
        self._dispatches: list[Dispatch] = []
        self._query_sets: list[Any] = []
        self._writes = device.api.ffi.new("WGPUPassTimestampWrites *")
        self._descriptor = device.api.ffi.new("WGPUComputePassDescriptor *")
        self._descriptor.timestampWrites = self._writes

    def timed_pass(self, dispatch: Dispatch) -> Any:
        query = 2 * len(self._dispatches) % _QUERIES_PER_SET
        if query == 0:
            self._query_sets.append(self._device.native.create_query_set(type="timestamp", count=_QUERIES_PER_SET))
        self._dispatches.append(dispatch)
        self._writes.querySet = self._query_sets[-1]._internal
        self._writes.beginningOfPassWriteIndex, self._writes.endOfPassWriteIndex = query, query + 1
        return self._descriptor

    def results(self) -> list[Span]:
        """Call it with the device idle."""
        device = self._device
        nanoseconds = device.api.lib.wgpuQueueGetTimestampPeriod(device.queue) if device.api.name == "wgpu" else 1
        ticks = self._ticks()
        # Metal may leave timestamps at zero. Such a dispatch takes no time, where the one before it ended.
        is_missing = np.repeat((ticks.reshape(-1, 2) <= 0).any(axis=1), 2)
        origin = ticks[~is_missing][:1].sum()
        ticks = np.where(is_missing, np.maximum.accumulate(np.where(is_missing, origin, ticks)), ticks)
        seconds = ((ticks - origin) * (nanoseconds * 1e-9)).tolist()
        return [
            Span(each.pipeline.label, start, max(end - start, 0.0), each.flops, each.traffic, each.groups, not missing)
            for each, start, end, missing in zip(
                self._dispatches, seconds[::2], seconds[1::2], is_missing[::2], strict=True
            )
        ]

    def _ticks(self) -> np.ndarray:
        native = self._device.native
        ticks = np.empty(2 * len(self._dispatches), np.int64)
        for number, query_set in enumerate(self._query_sets):
            piece = ticks[number * _QUERIES_PER_SET :][:_QUERIES_PER_SET]
            resolved = native.create_buffer(size=piece.nbytes, usage="QUERY_RESOLVE|COPY_SRC")
            encoder = native.create_command_encoder()
            encoder.resolve_query_set(query_set, 0, len(piece), resolved, 0)
            native.queue.submit([encoder.finish()])
            piece[:] = np.frombuffer(native.queue.read_buffer(resolved), np.int64)
        return ticks
