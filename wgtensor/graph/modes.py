"""Settings that change how ops run. Each thread has its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast, overload

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

grad_mode: ContextVar[bool] = ContextVar("grad_mode", default=True)
autocast_mode: ContextVar[bool] = ContextVar("autocast_mode", default=False)
#: Whether the running function is one that a transform in `func` will differentiate.
is_differentiated: ContextVar[bool] = ContextVar("is_differentiated", default=False)


@contextmanager
def switched(mode: ContextVar[T], enabled: T) -> Iterator[None]:
    # No token: a Ctrl-C could arrive between setting the mode and storing it.
    before = mode.get()
    try:
        mode.set(enabled)
        yield
    finally:
        mode.set(before)


class Switch:
    """Sets a mode inside a `with` block, or whenever a decorated function or generator is running.

    `check` runs on each entry, so that decorating a function does not open the device.
    """

    def __init__(self, mode: ContextVar[bool], enabled: bool, check: Callable[[], None] | None = None) -> None:
        self._mode, self._enabled, self._check = mode, enabled, check
        self._blocks: list[AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        self._blocks.append(self._block())
        self._blocks[-1].__enter__()

    def __exit__(self, *error: object) -> None:
        self._blocks.pop().__exit__(None, None, None)

    def _block(self) -> AbstractContextManager[None]:
        if self._check is not None:
            self._check()
        return switched(self._mode, self._enabled)

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._block():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The caller's own code runs between items, in the caller's mode.
            items = function(*args, **kwargs)
            resume, message = items.send, None
            while True:
                try:
                    with self._block():
                        item = resume(message)
                except StopIteration as end:
                    return end.value
                try:
                    resume, message = items.send, (yield item)
                except BaseException as error:
                    resume, message = items.throw, error

        return cast(Function, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


@overload
def no_grad() -> Switch: ...
@overload
def no_grad(function: Function, /) -> Function: ...
def no_grad(function: Any = None, /) -> Any:
    """Records no graph inside the block, or the decorated function or generator.

    >>> x = wg.tensor([1.0], requires_grad=True)
    >>> with wg.no_grad():
    ...     (x * 2).requires_grad
    False
    """
    return Switch(grad_mode, False) if function is None else Switch(grad_mode, False)(function)


@overload
def enable_grad() -> Switch: ...
@overload
def enable_grad(function: Function, /) -> Function: ...
def enable_grad(function: Any = None, /) -> Any:
    """Records the graph again inside `no_grad`."""
    return Switch(grad_mode, True) if function is None else Switch(grad_mode, True)(function)


def is_grad_enabled() -> bool:
    """Whether ops in this thread record the graph."""
    return grad_mode.get()
