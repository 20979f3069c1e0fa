"""Lets code hear of each instruction that its own thread queues."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

from wgtensor.stream import stream

#: Takes an instruction's label, its inputs (tensors and scalars) and its outputs, just before it is queued.
Observer: TypeAlias = Callable[[str, Sequence[Any], Sequence[Any]], None]

observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())
_open_blocks = 0


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    global _open_blocks
    with stream.lock:
        _open_blocks += 1
        stream.observer = _notify
    token = observers.set((*observers.get(), observer))
    try:
        yield
    finally:
        observers.reset(token)
        with stream.lock:
            _open_blocks -= 1
            if not _open_blocks:
                stream.observer = None


@contextmanager
def unobserved() -> Iterator[None]:
    """For the work of the observers themselves."""
    token = observers.set(())
    try:
        yield
    finally:
        observers.reset(token)


def _notify(label: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    for observer in observers.get():
        observer(label, inputs, outputs)
