"""Holds signal handlers back while the engine's state is half updated, or while a driver may call back.

Python runs a handler in the main thread whichever thread the signal reaches, so masking signals would not do.
"""

from __future__ import annotations

import signal
import threading
import traceback
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, TypeAlias

Handler: TypeAlias = Callable[[int, FrameType | None], object]

# The public wrapper converts handlers to and from enums, which costs more than a small dispatch.
_raw_signal: Any = getattr(signal, "_signal", signal)
_NUMBERS = tuple(map(int, signal.valid_signals()))

_outermost: DeferredInterrupt | None = None
#: Every signal's handler when last asked, and (number, handler, stand-in) for those that are Python's to run.
_known: tuple[list[object], list[tuple[int, Handler, Handler]]] = [], []


def _stand_in(handler: Handler, number: int, frame: FrameType | None) -> None:
    if _outermost is None:
        handler(number, frame)
    else:
        _outermost.pending[number] = partial(handler, number, frame)


def _python_handlers() -> list[tuple[int, Handler, Handler]]:
    global _known
    handlers = list(map(_raw_signal.getsignal, _NUMBERS))
    if handlers != _known[0]:
        numbered = zip(_NUMBERS, handlers, strict=True)
        _known = handlers, [(number, each, partial(_stand_in, each)) for number, each in numbered if callable(each)]
    return _known[1]


def is_from_handler(error: BaseException) -> bool:
    """Whether a signal's handler raised this, so that it could have come at any moment."""
    codes = [getattr(each, "__code__", None) for _, each, _ in _python_handlers()]
    codes.append(DeferredInterrupt._deliver.__code__)
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


class DeferredInterrupt:
    """Within this block a signal is only noted. Its handler runs when the outermost such block ends.

    The outermost block costs a few microseconds, so keep it out of the path of each op. One inside it is nearly free.
    """

    __slots__ = ("_handlers", "pending")

    def __enter__(self) -> DeferredInterrupt:
        global _outermost
        #: The handlers that would run if this block ended now.
        self.pending: dict[int, Callable[[], object]] = {}
        if _outermost is None and threading.current_thread() is threading.main_thread():
            self._handlers = _python_handlers()
            try:
                _outermost = self
                for number, _, stand_in in self._handlers:
                    _raw_signal.signal(number, stand_in)
            except BaseException:
                # From a handler whose turn had not yet come.
                self.__exit__()
                raise
        return self

    def __exit__(self, *exception: object) -> None:
        global _outermost
        if _outermost is not self:
            return
        try:
            self._restore()
        except BaseException:
            self._restore()
            raise
        finally:
            _outermost = None
            if self.pending:
                self._deliver()

    def _deliver(self) -> None:
        """Each handler runs, even if an earlier one raises."""
        try:
            self.pending.pop(next(iter(self.pending)))()
        finally:
            if self.pending:
                self._deliver()

    def _restore(self) -> None:
        for number, handler, _ in self._handlers:
            _raw_signal.signal(number, handler)
