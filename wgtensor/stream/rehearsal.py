"""Runs a program's Python and plans its work, on buffers that are only names, to learn what memory it needs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wgtensor.runtime.pool import Pool
from wgtensor.stream.queue import stream


class _Nowhere:
    """Takes the place of the device's commands and transfers. It has no way to read back, so that raises."""

    def __init__(self) -> None:
        self.ready: deque[object] = deque(maxlen=0)

    def drain(self) -> None: ...

    def upload(self, *what: object) -> None: ...


#: While there is a rehearsal: the device's own pool, commands and transfers.
_real_parts: list[tuple[Any, Any, Any]] = []


def _swap(parts: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    device = stream.device
    before = device.pool, device.commands, device.transfers
    device.pool, device.commands, device.transfers = parts
    stream.planner.pool = device.pool
    return before


@contextmanager
def rehearsing() -> Iterator[Pool]:
    """Gives the pool that counts. The block must neither use tensors from outside nor let its own out."""
    with stream.lock:
        stream.flush()
        before = stream.planner.dispatches, stream.expects_fault
        pool = Pool(lambda size: None, lambda buffers: None, None)
        _real_parts.append(_swap((pool, _Nowhere(), _Nowhere())))
        try:
            yield pool
        finally:
            try:
                stream.flush()
            finally:
                _swap(_real_parts.pop())
                stream.planner.dispatches, stream.expects_fault = before


@contextmanager
def for_real() -> Iterator[None]:
    """Suspends a rehearsal, if there is one. Set its queue aside first."""
    device = stream.device
    before = _swap(_real_parts[0]) if _real_parts else (device.pool, device.commands, device.transfers)
    try:
        yield
    finally:
        _swap(before)
