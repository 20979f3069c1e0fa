"""Settings that change how ops run. Each thread has its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

grad_mode: ContextVar[bool] = ContextVar("grad_mode", default=True)
autocast_mode: ContextVar[bool] = ContextVar("autocast_mode", default=False)


@contextmanager
def switched(mode: ContextVar[bool], enabled: bool) -> Iterator[None]:
    # No token: a Ctrl-C could arrive between setting the mode and storing it.
    before = mode.get()
    try:
        mode.set(enabled)
        yield
    finally:
        mode.set(before)


@contextmanager
def no_grad() -> Iterator[None]:
    """Records no graph inside the block or the decorated function.

    >>> x = wg.tensor([1.0], requires_grad=True)
    >>> with wg.no_grad():
    ...     (x * 2).requires_grad
    False
    """
    with switched(grad_mode, False):
        yield


@contextmanager
def enable_grad() -> Iterator[None]:
    """Records the graph again inside `no_grad`."""
    with switched(grad_mode, True):
        yield


def is_grad_enabled() -> bool:
    """Whether ops in this thread record the graph."""
    return grad_mode.get()
