"""Turns Ctrl-C, SIGTERM and a closed terminal into a request, so that the run can save first."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

# Launchers often pass one Ctrl-C on twice.
_ECHO_SECONDS = 1.0


@contextmanager
def handling(names: Iterable[str], handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Handles those of the signals that this system has. A hang-up stays ignored under nohup."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in names if is_main and hasattr(signal, name)]
    numbers = [each for each in numbers if each.name != "SIGHUP" or signal.getsignal(each) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, signal.SIG_DFL if previous is None else previous)


class StopRequest:
    def __init__(self, acknowledge: Callable[[], object]) -> None:
        #: The signal that came first, or zero.
        self.signal = 0
        self._time, self._acknowledge = 0.0, acknowledge

    def listening(self) -> AbstractContextManager[None]:
        """A second Ctrl-C raises KeyboardInterrupt as usual."""
        return handling(("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"), self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if not self.signal:
            self.signal, self._time = number, time.monotonic()
            self._acknowledge()
        elif number == signal.SIGINT and time.monotonic() - self._time > _ECHO_SECONDS:
            raise KeyboardInterrupt
