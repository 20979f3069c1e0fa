"""Lets code hear of each instruction that its own thread queues, and of each op that it calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias, TypeVar

from wgtensor.stream import stream

#: Takes an instruction's label, its inputs (tensors and scalars) and its outputs, just before it is queued.
#: A readback is told as an instruction with no outputs, and so is a check.
Observer: TypeAlias = Callable[[str, Sequence[Any], Sequence[Any]], None]

observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())
_open_blocks = 0

T = TypeVar("T")


class Inspector(Protocol):
    """Judges each op, and each node of a backward pass, as a whole."""

    def run(self, subject: Any, work: Callable[[], T]) -> T:
        """Calls `work`, which is all of the op that `subject` names, or of the node that it is."""

    def origin(self) -> Any:
        """What a node that is made now should remember of the op and the user's line."""


inspector: ContextVar[Inspector | None] = ContextVar("inspector", default=None)
#: Not empty while any thread needs op calls looked at, so that otherwise they pay one test for all of that.
interceptors: list[None] = []


@contextmanager
def intercepting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Sets a variable that ops look at only while there are `interceptors`."""
    before = variable.get()
    interceptors.append(None)
    try:
        variable.set(value)
        yield
    finally:
        variable.set(before)
        interceptors.pop()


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
