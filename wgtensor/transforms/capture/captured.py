"""A captured function: its recordings, and the choice at each call between replaying, recording and plain running."""

from __future__ import annotations

import functools
import types
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from wgtensor.graph.modes import is_differentiated
from wgtensor.graph.nodes import recomputer
from wgtensor.graph.observing import observers
from wgtensor.ops.batching import open_levels
from wgtensor.stream import Storage, replays, stream
from wgtensor.transforms.capture.arguments import Call, is_slice
from wgtensor.transforms.capture.attempt import Attempt
from wgtensor.transforms.capture.program import Program
from wgtensor.transforms.capture.watch import Watch

P = ParamSpec("P")
R = TypeVar("R")

MAX_RECORDINGS = 16
#: A recording's second call is an audit, and so is each call this many times further on, up to the longest gap.
_AUDIT_GROWTH = 3
_LONGEST_AUDIT_GAP = 1000
_REPLAYS_THAT_PAY_FOR_A_RECORDING = 8
_FIRST_OF_ITS_KIND = "it had no recording for these arguments and modes"


class _Allowance:
    """Recording costs several plain calls. So after `free` recordings that replays have not paid for, it gets rare."""

    def __init__(self, free: int) -> None:
        self._free, self._owed, self._calls = free, 0.0, 0

    def allows(self) -> bool:
        self._calls += 1
        return self._owed < self._free or self._calls >= 2 ** (self._owed - self._free + 3)

    def spend(self, recordings: int) -> None:
        self._owed, self._calls = min(self._owed + recordings, self._free + 6), 0

    def earn(self) -> None:
        if self._owed > 0:
            self._owed -= 1 / _REPLAYS_THAT_PAY_FOR_A_RECORDING


@dataclass(slots=True, eq=False)
class _Kind:
    """The calls that share a key."""

    allowance: _Allowance
    #: Why the last of them that was not replayed was not.
    reason: str = _FIRST_OF_ITS_KIND


@dataclass(slots=True, eq=False)
class _Entry:
    key: list[Any]
    objects: list[Any]
    pinned: dict[int, Storage]
    program: Program
    watch: Watch
    kind: _Kind
    calls: int = 1
    next_audit: int = 2
    #: How often in a row the watch has found a change.
    misses: int = 0

    def has_arguments_of(self, call: Call) -> bool:
        for mine, given in zip(self.objects, call.objects, strict=True):
            if mine is not given and not (type(mine) is types.MethodType and mine == given):
                return False
        return all(call.ports.get(storage) == port for port, storage in self.pinned.items())

    def note_audit(self) -> None:
        self.calls += 1
        self.next_audit = min(_AUDIT_GROWTH * self.calls, self.calls + _LONGEST_AUDIT_GAP)


class _Match(NamedTuple):
    entry: _Entry
    storages: list[Storage]


class _Miss(NamedTuple):
    reason: str
    #: The latest recording with the same key.
    nearest: Program | None


class Captured(Generic[P, R]):
    """What `capture` returns.

    Attributes:
        why_not_replaying: None if the latest call was replayed or passed an audit; else the reason, in words.
    """

    # `__dict__` is left to the function's name and to the user's own attributes, which are watched.
    __slots__ = (
        *("__dict__", "__weakref__", "function", "why_not_replaying", "_verdict", "_entries", "_kinds", "_new_kinds"),
        *("_copies_slices", "_has_run", "_has_warned", "_passes_arrays"),
    )

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.why_not_replaying: str | None = "it has not been called"
        #: Most recently used first.
        self._entries: list[_Entry] = []
        self._kinds: dict[tuple[Any, ...], _Kind] = {}
        self._new_kinds = _Allowance(MAX_RECORDINGS + 4)
        #: Why no call will be recorded again.
        self._verdict: str | None = None
        self._has_run = self._has_warned = self._copies_slices = self._passes_arrays = False

    @property
    def is_replaying(self) -> bool:
        """Whether the latest call was replayed, or passed an audit."""
        return self.why_not_replaying is None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return capture, (self.function,)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if (
            replays.is_recording()
            or observers.get()
            or recomputer.get()
            or open_levels.get()
            or is_differentiated.get()
        ):
            self.why_not_replaying = "it runs inside another captured function, func, checkpoint or detect_anomaly"
            return self.function(*args, **kwargs)
        if self._passes_arrays:
            return self.function(*args, **kwargs)
        if self._verdict is not None:
            return self._run_plainly(self._verdict, Call(args, kwargs, cuts_history=False))
        with stream.lock:
            call = self._sort(args, kwargs)
            found = self._find(call)
            if isinstance(found, _Match) and found.entry.calls + 1 < found.entry.next_audit:
                return self._replay(found, call)
        if isinstance(found, _Match):
            return self._audit(found.entry, call)
        if (kind := self._kind_of(call)) is None:
            return self._run_plainly(found.reason, call)
        if found.nearest is not None:
            kind.reason = found.reason
        if kind.allowance.allows():
            return self._record(kind, found.nearest, call)
        return self._run_plainly(kind.reason, call)

    def _sort(self, args: Any, kwargs: Any) -> Call:
        """A slice's offset is part of a recording, so each batch of `data[i : i + n]` would record again."""
        call, entries = Call(args, kwargs, copies_slices=self._copies_slices), self._entries
        if self._copies_slices or not entries or any(entry.key == call.key for entry in entries):
            return call
        if not any(map(is_slice, call.inputs)) or any(each.program.writes_arguments or each.pinned for each in entries):
            return call
        self._copies_slices = True
        return Call(args, kwargs, copies_slices=True)

    def _find(self, call: Call) -> _Match | _Miss:
        entries, miss = self._entries, _Miss(_FIRST_OF_ITS_KIND, None)
        for entry in entries.copy():
            if entry.key != call.key:
                continue
            if not entry.has_arguments_of(call):
                found: list[Storage] | str = "an argument is another object"
            elif changes := entry.watch.changes():
                found = f"{changes[0].name!r} has changed"
                entry.misses += 1
                if entry.misses > MAX_RECORDINGS or not all(change.may_return for change in changes):
                    entries.remove(entry)
            elif not isinstance(found := entry.program.bind(call), str):
                if entry is not entries[0]:
                    entries.insert(0, entries.pop(entries.index(entry)))
                entry.misses = 0
                return _Match(entry, found)
            if miss.nearest is None:
                miss = _Miss(str(found), entry.program)
        return miss

    def _kind_of(self, call: Call) -> _Kind | None:
        """None if so many kinds of call have come and gone that one more is not worth recording."""
        key = tuple(call.key)
        if key not in self._kinds:
            if not self._new_kinds.allows():
                if self._entries and not self._has_warned:
                    self._has_warned = True
                    self._warn(
                        "would be recorded again at every call, because the shapes or values of its arguments keep "
                        "changing, so it runs plainly. Pass what changes as an array of a fixed shape"
                    )
                return None
            self._new_kinds.spend(1)
            self._kinds = dict(list(self._kinds.items())[-4 * MAX_RECORDINGS :]) | {key: _Kind(_Allowance(4))}
        return self._kinds.get(key)

    def _replay(self, match: _Match, call: Call) -> Any:
        entry = match.entry
        result = entry.program.replay(match.storages)
        entry.calls += 1
        entry.kind.allowance.earn()
        self._new_kinds.earn()
        self.why_not_replaying = None
        if call.copies:
            call.write_back()
        return result

    def _record(self, kind: _Kind, nearest: Program | None, call: Call) -> Any:
        attempt = Attempt(call, nearest, refuses_readback=not self._has_run)
        result = self._run_attempt(attempt, call)
        kind.reason = self.why_not_replaying = attempt.obstacle or kind.reason
        kind.allowance.spend(1 if attempt.obstacle is None else 2)
        if (program := attempt.program) is not None:
            entry = _Entry(call.key, call.objects, attempt.pinned, program, attempt.watch, kind)
            if nearest is not None and program.difference_from(nearest) is None:
                entry.note_audit()
            with stream.lock:
                self._entries[:] = [entry, *self._entries[: MAX_RECORDINGS - 1]]
        return result

    def _audit(self, entry: _Entry, call: Call) -> Any:
        attempt = Attempt(call, entry.program, entry.watch)
        result = self._run_attempt(attempt, call)
        program, difference = attempt.program, attempt.obstacle
        if program is not None:
            difference = program.difference_from(entry.program) if program.choices == entry.program.choices else None
            entry.program = program
        entry.note_audit()
        self.why_not_replaying = None
        if difference is not None:
            self._give_up(f"an audit found that {difference}")
            self._warn(
                f"depends on something that cannot be watched: {difference}. This call gave the plain result, and "
                "so will all later ones, but replays since the last audit may have missed the change"
            )
        return result

    def _run_attempt(self, attempt: Attempt, call: Call) -> Any:
        try:
            result = attempt.run(self.function)
        finally:
            if attempt.has_run:
                self._has_run = True
                self._write_back(call)
        if attempt.has_run:
            return result
        self._pass_arrays_from_now_on()
        return self.function(*call.given[0], **call.given[1])

    def _run_plainly(self, reason: str, call: Call) -> Any:
        self.why_not_replaying = reason
        if not call.is_as_given:
            call = Call(*call.given, cuts_history=False)
        try:
            return self.function(*call.arguments[0], **call.arguments[1])
        finally:
            self._write_back(call)

    def _write_back(self, call: Call) -> None:
        if call.has_written_array():
            self._pass_arrays_from_now_on()
        call.write_back()

    def _pass_arrays_from_now_on(self) -> None:
        self._passes_arrays = True
        self._give_up("it changes an array argument in place")

    def _give_up(self, reason: str) -> None:
        with stream.lock:
            self._verdict = self.why_not_replaying = reason
            self._entries.clear()

    def _warn(self, message: str) -> None:
        name = getattr(self.function, "__name__", "the function")
        warnings.warn(f"capture: {name} {message}", RuntimeWarning, stacklevel=4)


def capture(function: Callable[P, R]) -> Captured[P, R]:
    """Records `function`, and replays its kernels without running its Python whenever that has the same effect.

    Tensor and array arguments may hold new data each time. Optimisers, schedules, gradients and random numbers
    carry on. If a Python value that it reads has changed, or if it has side effects, its Python runs. The result's
    `is_replaying` and `why_not_replaying` tell which. Call `backward` inside it: gradients do not cross its edge.

    >>> double = wg.capture(lambda x: x * 2)
    >>> [double(wg.tensor([value])).item() for value in (1.0, 4.0, 5.0)], double.is_replaying
    ([2.0, 8.0, 10.0], True)
    """
    if not callable(function):
        raise TypeError(f"capture: needs a function, not {type(function).__name__}")
    return Captured(function)
