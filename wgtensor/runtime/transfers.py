"""Moves bytes between host and device, through staging buffers that are mapped again and again."""

from __future__ import annotations

import os
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from wgtensor.layout import next_power_of_two, round_up
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.runtime.pool import Buffer

if TYPE_CHECKING:
    from wgtensor.runtime.device import Device, Signal

CHUNK_BYTES = 16 << 20
FAULT_BYTES = 16
_CHUNKS_IN_FLIGHT = 3
_DIRECT_WRITE_BYTES = 1 << 20
_MAX_STAGED_BYTES = 64 << 20
_COPY_THREADS = min(4, os.cpu_count() or 1)


@cache
def _copy_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_COPY_THREADS, thread_name_prefix="wgtensor-copy")


def _copy_bytes(target: np.ndarray, source: np.ndarray) -> None:
    """One core cannot keep up with the bus, least of all into fresh pages."""
    if len(source) < 4 << 20 or _COPY_THREADS < 4:
        target[:] = source
    else:
        pieces = np.array_split(target, _COPY_THREADS), np.array_split(source, _COPY_THREADS)
        list(_copy_threads().map(np.copyto, *pieces))


class Download:
    """At most one chunk on its way to the host, followed by the device's fault record if asked for."""

    def __init__(self, transfers: Transfers, source: Buffer, offset: int, size: int, with_fault: bool) -> None:
        self._transfers = transfers
        self._size = size
        self._with_fault = with_fault
        device = transfers.device
        with DeferredInterrupt():
            self._staging = transfers.read_staging(size)
            copies = [(source, offset, self._staging, FAULT_BYTES, round_up(size, 4))] if size else []
            if with_fault:
                # Clearing in the same submission makes each fault surface exactly once.
                copies.append((device.fault, 0, self._staging, 0, FAULT_BYTES))
                copies.append((device.no_fault, 0, device.fault, 0, FAULT_BYTES))
            device.commands.copy(copies)
            self._mapped = device.map(self._staging, write=False)

    def finish(self, target: np.ndarray) -> bytes:
        """Waits, fills `target` and returns the fault record. If interrupted, it can be called again."""
        device = self._transfers.device
        device.wait(self._mapped)
        with DeferredInterrupt():
            mapped = device.mapped_bytes(self._staging, write=False)
            _copy_bytes(target, mapped[FAULT_BYTES : FAULT_BYTES + self._size])
            fault = mapped[:FAULT_BYTES].tobytes() if self._with_fault else bytes(FAULT_BYTES)
            device.api.lib.wgpuBufferUnmap(self._staging.handle)
            self._transfers.idle_read_staging[self._staging.size].append(self._staging)
        return fault


class Transfers:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.idle_read_staging: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._write_staging: deque[tuple[Buffer, Signal]] = deque()

    def upload(self, target: Buffer, data: np.ndarray) -> None:
        """Writes the bytes in `data` after all the work planned so far, and is done with `data` on return."""
        device = self.device
        device.commands.drain()
        if len(data) > _DIRECT_WRITE_BYTES:
            for start in range(0, len(data), CHUNK_BYTES):
                self._upload_chunk(target, start, data[start : start + CHUNK_BYTES])
        elif len(data):
            device.write(target, 0, data.tobytes() + bytes(-len(data) % 4))
            if device.staged_bytes > _MAX_STAGED_BYTES:
                # The driver's own staging memory is only freed by a submission.
                device.commands.wait_until_idle()

    def _upload_chunk(self, target: Buffer, offset: int, data: np.ndarray) -> None:
        device, ring = self.device, self._write_staging
        if not ring or (len(ring) < _CHUNKS_IN_FLIGHT and ring[0][1].status is None):
            staging = device.create_staging(CHUNK_BYTES, write=True)
            ring.appendleft((staging, device.map(staging, write=True)))
        device.wait(ring[0][1])
        with DeferredInterrupt():
            staging, _ = ring.popleft()
            _copy_bytes(device.mapped_bytes(staging, write=True)[: len(data)], data)
            device.api.lib.wgpuBufferUnmap(staging.handle)
            device.commands.copy([(staging, 0, target, offset, round_up(len(data), 4))])
            ring.append((staging, device.map(staging, write=True)))

    def download(self, source: Buffer, offset: int, target: np.ndarray, with_fault: bool) -> bytes:
        """Fills the bytes in `target`, copying each chunk out while the next ones cross the bus."""
        self.device.commands.drain()
        running: deque[tuple[Download, np.ndarray]] = deque()
        starts = range(0, max(len(target), 1), CHUNK_BYTES)
        for start in starts:
            if len(running) == _CHUNKS_IN_FLIGHT:
                Download.finish(*running.popleft())
            piece = target[start : start + CHUNK_BYTES]
            last = start == starts[-1]
            running.append((Download(self, source, offset + start, len(piece), with_fault and last), piece))
        return [download.finish(piece) for download, piece in running][-1]

    def read_staging(self, size: int) -> Buffer:
        capacity = max(next_power_of_two(size), 4096) + FAULT_BYTES
        idle = self.idle_read_staging[capacity]
        return idle.pop() if idle else self.device.create_staging(capacity, write=False)

    def release_staging(self) -> None:
        """Call this with the device idle."""
        self.idle_read_staging.clear()
        self._write_staging.clear()
