"""Runs checks in the middle of a program's op, or of its recording, in a way that the program cannot notice."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from wgtensor.graph.modes import switched
from wgtensor.kernels import tuning
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream import replays, stream
from wgtensor.stream.rehearsal import for_real

T = TypeVar("T")


@contextmanager
def setting(owner: object, **values: Any) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in values}
    try:
        for name, value in values.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


def chosen_by(caps: Capabilities, work: Callable[[], T]) -> T:
    """Queues `work` on the kernels that `caps` allows."""
    before = stream.caps
    try:
        stream.choose_by(caps)
        return work()
    finally:
        stream.choose_by(before)


def aside(work: Callable[[], T]) -> T:
    """Runs `work` with none of the program's modes. Its queue, faults, profile, budget and counts stay as they are."""

    def run() -> T:
        device, planner = stream.device, stream.planner
        with stream.set_aside(), for_real(), switched(tuning.searching, False):
            pool = device.pool
            # A kernel that does not compile takes its whole batch with it, so none of the program's may be there.
            stream.flush()
            if planner.refusal is not None:
                raise MemoryError(str(planner.refusal))
            with (
                setting(stream, expects_fault=False),
                setting(planner, dispatches=0, poison=False, refusal=None),
                setting(device.commands, timer=None),
                setting(pool, budget=device.default_budget, peak_allocated=0, peak_reserved=0),
            ):
                result = work()
                pool.release_cached()
                return result

    return replays.outside(lambda: contextvars.Context().run(run))
