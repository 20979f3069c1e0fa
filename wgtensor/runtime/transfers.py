"""Moves bytes between host and device, through staging buffers that are mapped again and again."""

from __future__ import annotations

import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wgtensor.layout import ceil_div, next_power_of_two, round_up
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.runtime.pool import Buffer
from wgtensor.runtime.tally import TALLY_BYTES

if TYPE_CHECKING:
    from wgtensor.runtime.device import Device, Signal

CHUNK_BYTES = 16 << 20
CHUNKS_IN_FLIGHT = 3
FAULT_BYTES = 16
_TRAILER_BYTES = TALLY_BYTES + FAULT_BYTES
_DIRECT_WRITE_BYTES = 1 << 20
_MAX_STAGED_BYTES = 64 << 20
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_COPY_THREADS = min(8, _CORES)
# A huge page. Less is not worth waking a thread for.
_BYTES_PER_THREAD = 2 << 20


class Span(NamedTuple):
    """Part of a buffer. In a chunk, each span but the last has a multiple of 4 bytes."""

    buffer: Buffer
    offset: int
    size: int


def total_bytes(spans: Iterable[Span]) -> int:
    return sum([span.size for span in spans])


def split_into_chunks(spans: Iterable[Span]) -> list[list[Span]]:
    """Cuts and packs the spans, in order, so that every chunk but the last is full."""
    chunks: list[list[Span]] = []
    room = 0
    for buffer, offset, size in spans:
        end = offset + size
        while offset < end:
            if not room:
                chunks.append([])
                room = CHUNK_BYTES
            taken = min(room, end - offset)
            chunks[-1].append(Span(buffer, offset, taken))
            offset, room = offset + taken, room - taken
    return chunks


def _placed(spans: Iterable[Span]) -> Iterator[tuple[Buffer, int, int, int]]:
    """The buffer, the offset in it, the offset in staging, and the padded size of each span."""
    place = 0
    for buffer, offset, size in spans:
        if size:
            yield buffer, offset, place, round_up(size, 4)
            place += size


@cache
def _copy_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_COPY_THREADS - 1, thread_name_prefix="wgtensor-copy")


def _copy_bytes(target: np.ndarray, source: np.ndarray) -> None:
    """One core cannot keep up with the bus, least of all into fresh pages."""
    count = min(_COPY_THREADS, len(source) // _BYTES_PER_THREAD)
    # Once the main thread has ended, as in an atexit handler, a pool takes no more work.
    if count < 2 or not threading.main_thread().is_alive():
        target[:] = source
        return
    step = round_up(ceil_div(len(source), count), 4096)
    others = [
        _copy_threads().submit(np.copyto, target[start : start + step], source[start : start + step])
        for start in range(step, len(source), step)
    ]
    target[:step] = source[:step]
    for other in others:
        other.result()


class Gather:
    """At most one chunk on its way to the host, followed by the device's fault record if asked for."""

    def __init__(self, transfers: Transfers, spans: Sequence[Span], with_fault: bool = False) -> None:
        self._transfers = transfers
        self._size = total_bytes(spans)
        self._with_fault = with_fault
        device = transfers.device
        with DeferredInterrupt():
            staging = self._staging = transfers.read_staging(self._size)
            copies = [(buffer, offset, staging, place, size) for buffer, offset, place, size in _placed(spans)]
            if with_fault:
                # Clearing in the same submission makes each fault surface exactly once.
                copies.append((device.fault, 0, staging, staging.size - FAULT_BYTES, FAULT_BYTES))
                copies.append((device.no_fault, 0, device.fault, 0, FAULT_BYTES))
            if device.tally is not None:
                copies.append((device.tally.buffer, 0, staging, staging.size - _TRAILER_BYTES, TALLY_BYTES))
            device.commands.copy(copies)
            self._tally = 0 if device.tally is None else device.tally.expected
            self._mapped = device.map(staging, write=False)

    def finish(self, target: np.ndarray) -> bytes:
        """Waits, fills `target` and returns the fault record. If interrupted, it can be called again."""
        device = self._transfers.device
        device.wait(self._mapped)
        with DeferredInterrupt():
            mapped = device.mapped_bytes(self._staging, write=False)
            if device.tally is not None:
                device.tally.verify(mapped[-_TRAILER_BYTES:][:TALLY_BYTES].tobytes(), self._tally)
            _copy_bytes(target, mapped[: self._size])
            fault = mapped[-FAULT_BYTES:].tobytes() if self._with_fault else bytes(FAULT_BYTES)
            device.api.lib.wgpuBufferUnmap(self._staging.handle)
            self._transfers.idle_read_staging[self._staging.size].append(self._staging)
        return fault


class Download(Gather):
    """A chunk from a single buffer."""

    def __init__(self, transfers: Transfers, source: Buffer, offset: int, size: int, with_fault: bool) -> None:
        super().__init__(transfers, [Span(source, offset, size)], with_fault)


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
                piece = data[start : start + CHUNK_BYTES]
                self.upload_chunk([Span(target, start, len(piece))], piece)
        elif len(data):
            device.write(target, 0, data.tobytes() + bytes(-len(data) % 4))
            if device.staged_bytes > _MAX_STAGED_BYTES:
                # The driver's own staging memory is only freed by a submission.
                device.commands.wait_until_idle()

    def upload_chunk(self, spans: Sequence[Span], data: np.ndarray) -> None:
        """Deals at most one chunk of bytes out to `spans`, after the work submitted so far."""
        device, ring = self.device, self._write_staging
        if not ring or (len(ring) < CHUNKS_IN_FLIGHT and ring[0][1].status is None):
            with DeferredInterrupt():
                staging = device.create_staging(CHUNK_BYTES, write=True)
                ring.appendleft((staging, device.map(staging, write=True)))
        device.wait(ring[0][1])
        with DeferredInterrupt():
            staging, _ = ring.popleft()
            _copy_bytes(device.mapped_bytes(staging, write=True)[: len(data)], data)
            device.api.lib.wgpuBufferUnmap(staging.handle)
            device.commands.copy(
                [(staging, place, buffer, offset, size) for buffer, offset, place, size in _placed(spans)]
            )
            ring.append((staging, device.map(staging, write=True)))

    def download(self, source: Buffer, offset: int, target: np.ndarray, with_fault: bool) -> bytes:
        """Fills the bytes in `target`, copying each chunk out while the next ones cross the bus."""
        self.device.commands.drain()
        running: deque[tuple[Download, np.ndarray]] = deque()
        starts = range(0, max(len(target), 1), CHUNK_BYTES)
        for start in starts:
            if len(running) == CHUNKS_IN_FLIGHT:
                Download.finish(*running.popleft())
            piece = target[start : start + CHUNK_BYTES]
            last = start == starts[-1]
            running.append((Download(self, source, offset + start, len(piece), with_fault and last), piece))
        return [download.finish(piece) for download, piece in running][-1]

    def read_staging(self, size: int) -> Buffer:
        capacity = max(next_power_of_two(size), 4096) + _TRAILER_BYTES
        idle = self.idle_read_staging[capacity]
        return idle.pop() if idle else self.device.create_staging(capacity, write=False)

    def release_staging(self) -> None:
        """Call this with the device idle."""
        with DeferredInterrupt():
            self.idle_read_staging.clear()
            self._write_staging.clear()
