"""What the engine's own Python must tell a recording, since a replay will not run it.

This is the one way to the recorder from outside `stream` and `capture`. With no recording in progress, each of
these does the plain thing, or nothing.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.stream.queue import stream
from wgtensor.stream.values import Storage

T = TypeVar("T")


def is_recording() -> bool:
    """Whether this thread's instructions are being recorded."""
    if stream.recorder is None:
        return False
    with stream.lock:
        return stream.recorder is not None


def is_dry_run() -> bool:
    """Whether what is being recorded will not run here, as in an export. Its new tensors then never get values."""
    with stream.lock:
        return stream.recorder is not None and stream.recorder.is_dry_run


def allows_readback() -> bool:
    """Whether tensors can be read now. A recording that may give way to plain running does so."""
    with stream.lock:
        return stream.recorder is None or stream.recorder.give_way()


def outside(function: Callable[[], T]) -> T:
    """Runs `function` for real, once. A recording treats the tensors that it makes as existing state."""
    with stream.lock:
        if (recorder := stream.recorder) is None:
            return function()
        with DeferredInterrupt(), recorder.paused():
            stream.redirect(None)
            try:
                return function()
            finally:
                try:
                    stream.flush()
                finally:
                    stream.redirect(recorder)


def on_replay(action: Callable[[], object]) -> None:
    """Has each later replay call `action` first: for host work that must not freeze."""
    with stream.lock:
        if stream.recorder is not None:
            stream.recorder.actions.append(action)


def now_and_on_replay(action: Callable[[], object], entries: Callable[[], Iterable[tuple[Any, str]]]) -> None:
    """For host work that gives `entries`, each a dict and a key, other values every time."""
    with stream.lock:
        if (recorder := stream.recorder) is not None:
            for table, key in outside(lambda: list(entries())):
                recorder.will_change(table)
                recorder.varying.add((id(table), key))
        on_replay(action)
        outside(action)


def guard(name: str, read: Callable[[], object]) -> None:
    """Makes the recording valid only as long as `read` gives what it gives now."""
    with stream.lock:
        if stream.recorder is not None:
            stream.recorder.guards.append((name, read, read()))


def note_new_state(owner: object) -> None:
    """For making an object whose state lies `outside`. A replay would go on with it, and not start from a new one."""
    with stream.lock:
        if stream.recorder is not None:
            stream.recorder.new_state = type(owner).__name__


def note_choice(choice: object) -> None:
    """Says that the engine chose among ways to the same result, so that an audit may find other kernels."""
    with stream.lock:
        if stream.recorder is not None:
            stream.recorder.choices.append(choice)


def keep_constant(tensor: object, contents: np.ndarray) -> None:
    """Keeps a tensor that only the recording refers to. Audits compare its contents."""
    with stream.lock:
        if (recorder := stream.recorder) is not None:
            recorder.constants.append(tensor)
            checksum = zlib.crc32(np.ascontiguousarray(contents).reshape(-1).view(np.uint8).data)
            recorder.host_values.append((f"an array of shape {contents.shape}", checksum))


def depend_on(storage: Storage) -> None:
    """Ties the recording to a storage that none of its kernels may read."""
    with stream.lock:
        if stream.recorder is not None:
            stream.recorder.stand_in(storage)


def has_written(storage: Storage) -> bool:
    """Whether the recording has made or changed a storage, whose real contents are then out of date."""
    with stream.lock:
        return stream.recorder is not None and stream.recorder.has_written(storage)
