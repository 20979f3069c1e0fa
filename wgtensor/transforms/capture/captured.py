"""A captured function and its cache of recordings."""

from __future__ import annotations

import functools
import types
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

from wgtensor._tensor import Tensor
from wgtensor.graph.observing import observers
from wgtensor.graph.trees import map_leaves
from wgtensor.kernels.core import converted, overwrite
from wgtensor.stream import Storage, stream
from wgtensor.transforms.capture.arguments import split_arguments
from wgtensor.transforms.capture.trace import Trace

P = ParamSpec("P")
R = TypeVar("R")

MAX_RECORDINGS = 16
_MISSES_BEFORE_WARNING = 2 * MAX_RECORDINGS


@dataclass(slots=True, eq=False)
class _Entry:
    key: Any
    trace: Trace
    #: False if the function made state on its first use, which the next call must find as an input.
    is_final: bool


def _is_slice(leaf: Any) -> bool:
    if not isinstance(leaf, Tensor) or leaf.requires_grad or leaf._layout.is_broadcast:
        return False
    return leaf.size < leaf._storage.value.size


class Captured(Generic[P, R]):
    """What `capture` returns."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        #: Most recently used first.
        self._entries: list[_Entry] = []
        self._misses = 0
        self._copies_slices = False

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        with stream.lock:
            if stream.recorder is not None or observers.get():
                return self.function(*args, **kwargs)
            if not self._copies_slices:
                arguments, inputs, key = split_arguments(args, kwargs)
                if not self._are_slices_moving(key, inputs):
                    return self._trace_for(key, arguments, inputs).run(inputs)
                self._copies_slices = True
            return self._call_with_copies(args, kwargs)

    def _are_slices_moving(self, key: Any, inputs: list[Tensor]) -> bool:
        """A slice's offset is part of a recording, so each batch of `data[i : i + n]` would record again."""
        entries = self._entries
        if not entries or any(entry.key == key for entry in entries):
            return False
        return any(map(_is_slice, inputs)) and not any(entry.trace.writes_arguments for entry in entries)

    def _call_with_copies(self, args: Any, kwargs: Any) -> Any:
        copies: list[tuple[Tensor, Tensor]] = []

        def copied(leaf: Any) -> Any:
            if not _is_slice(leaf):
                return leaf
            copies.append((converted(leaf), leaf))
            return copies[-1][0]

        arguments, inputs, key = split_arguments(*map_leaves(copied, (args, kwargs)))
        sources: dict[Storage, Storage] = {copy._storage: source._storage for copy, source in copies}
        result = self._trace_for(key, arguments, inputs).run(inputs, sources)
        for copy, source in copies:
            if copy._storage.version:
                overwrite(source, copy)
        return result

    def _trace_for(self, key: Any, arguments: Any, inputs: list[Tensor]) -> Trace:
        entries, is_second = self._entries, False
        reason = "its arguments' shapes or values, or a setting, keep changing"
        for entry in entries.copy():
            trace = entry.trace
            if entry.key != key or not trace.is_current():
                continue
            changed = trace.surroundings.changed()
            if changed is None and entry.is_final and trace.surroundings.volatile is None:
                if entry is not entries[0]:
                    entries.insert(0, entries.pop(entries.index(entry)))
                self._misses = 0
                return trace
            trace.check_for_replacements()
            is_second |= not entry.is_final
            if name := trace.surroundings.volatile if changed is None else changed.name:
                reason = f"the Python value {name!r} keeps changing"
            # A flag may well change back.
            if changed is None or not isinstance(changed.value, bool | str):
                entries.remove(entry)

        trace = Trace(self.function, arguments, inputs)
        entries.insert(0, _Entry(key, trace, is_second or not trace.made_state))
        del entries[MAX_RECORDINGS:]
        self._misses += 1
        if self._misses == _MISSES_BEFORE_WARNING:
            message = f"capture: {trace.name} is recorded again at every call, which is slow, because {reason}"
            warnings.warn(f"{message}. Pass what changes as an array of a fixed shape", RuntimeWarning, stacklevel=3)
        return trace


def capture(function: Callable[P, R]) -> Captured[P, R]:
    """Records `function` on its first call, and from then on replays its kernels without running it.

    Tensor and array arguments may hold new data each time. Another shape, type or non-tensor argument
    records again; the last 16 recordings are kept. Results equal the plain function's. Optimisers, schedules,
    gradients and random numbers carry on. Call `backward` inside the function: gradients do not cross its edge.

    >>> double = wg.capture(lambda x: x * 2)
    >>> double(wg.tensor([1.0])).tolist(), double(wg.tensor([4.0])).tolist()
    ([2.0], [8.0])
    """
    if not callable(function):
        raise TypeError(f"capture: needs a function, not {type(function).__name__}")
    return Captured(function)
