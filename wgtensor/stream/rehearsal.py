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


@contextmanager
def rehearsing() -> Iterator[Pool]:
    """Gives the pool that counts. The block must neither use tensors from outside nor let its own out."""
    with stream.lock:
        stream.flush()
        device: Any = stream.device
        planner = stream.planner
        before = device.pool, device.commands, device.transfers, planner.dispatches, stream.expects_fault
        device.pool = planner.pool = Pool(lambda size: None, lambda buffers: None, None)
        device.commands = device.transfers = _Nowhere()
        try:
            yield device.pool
        finally:
            try:
                stream.flush()
            finally:
                device.pool, device.commands, device.transfers, planner.dispatches, stream.expects_fault = before
                planner.pool = device.pool
