"""Holds Ctrl-C back while the engine's state is half updated."""

from __future__ import annotations

import signal
import threading
from types import FrameType
from typing import Any

# The public wrapper converts handlers to and from enums, which costs more than a small dispatch.
_raw_signal: Any = getattr(signal, "_signal", signal)


class DeferredInterrupt:
    """Within this block SIGINT only sets `pending`. Its usual handler runs when the block ends."""

    __slots__ = ("_handler", "pending")

    def __enter__(self) -> DeferredInterrupt:
        self.pending = False
        self._handler = None
        if threading.current_thread() is threading.main_thread():
            handler = _raw_signal.getsignal(signal.SIGINT)
            if callable(handler):
                self._handler = handler
                _raw_signal.signal(signal.SIGINT, self._note)
        return self

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.pending = True

    def __exit__(self, *exception: object) -> None:
        if self._handler is not None:
            _raw_signal.signal(signal.SIGINT, self._handler)
            if self.pending:
                self._handler(signal.SIGINT, None)
