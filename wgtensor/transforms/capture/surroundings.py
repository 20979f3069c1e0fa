"""Notices when Python values that a recorded function reads have changed, which a replay would ignore.

It follows the names in the user's code from the function's closure, globals and arguments, through attributes,
small containers and the user's other functions. That finds the usual cases, but cannot find all.
"""

from __future__ import annotations

import pickle
import random
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from wgtensor._tensor import Tensor
from wgtensor.stream import Storage
from wgtensor.transforms.capture.bytecode import names_in

_MAX_WATCHES = 4096
_MAX_ITEMS = 256
# Larger arrays are sampled.
_MAX_COMPARED_BYTES = 1 << 20
_SAMPLES = 1024
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, range)
_IMPLICIT_METHODS = frozenset({"__call__", "forward", "backward"})
_MISSING = object()
_NO_NAMES: frozenset[str] = frozenset()


def _is_users(module_name: object) -> bool:
    package = str(module_name).partition(".")[0]
    if package == "wgtensor" or package in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return "site-packages" not in path and "dist-packages" not in path


def _contents(array: np.ndarray) -> bytes:
    if array.nbytes <= _MAX_COMPARED_BYTES:
        return array.tobytes()
    return array.flat[:: array.size // _SAMPLES | 1].tobytes()


def _random_state(source: Any) -> bytes:
    if isinstance(source, np.random.Generator):
        return pickle.dumps(source.bit_generator.state)
    return pickle.dumps(source.getstate() if hasattr(source, "getstate") else source.get_state(legacy=False))


@dataclass(slots=True)
class Watch:
    #: The variable, attribute or key nearest to the value.
    name: str
    read: Callable[[], Any]
    value: Any

    def has_changed(self) -> bool:
        try:
            now = self.read()
        except (AttributeError, LookupError, ValueError):
            return True
        if now is self.value:
            return False
        # Comparing text tells 0.0 from -0.0, and finds NaN equal to itself.
        if type(now) is type(self.value) and isinstance(now, _PLAIN):
            return now != self.value if isinstance(now, bytes) else repr(now) != repr(self.value)
        return True


class Surroundings:
    """Made just before a function is recorded, and settled just after."""

    def __init__(self, function: Callable[..., Any], arguments: Iterable[Any]) -> None:
        #: The name of something that the function itself changes and uses, so that no two calls are alike.
        self.volatile: str | None = None
        self._watches: list[Watch] = []
        self._tensors: list[tuple[str, Callable[[], Any], weakref.ref[Storage], Any]] = []
        self._lists: list[tuple[str, list[Any], int]] = []
        self._random: list[Watch] = []
        self._loaded: set[str] = set()
        self._used: set[str] = set()
        self._seen: dict[tuple[int, frozenset[str] | None], Any] = {}
        self._queue: deque[tuple[Any, str, frozenset[str]]] = deque([(function, "the function", _NO_NAMES)])
        self._explore()
        names = frozenset(self._loaded)
        self._queue += [(each, "an argument", names) for each in arguments]
        self._explore()
        for module in (random, np.random) if "random" in self._loaded else ():
            self._random.append(Watch(module.__name__, partial(_random_state, module), _random_state(module)))
        self._seen.clear()
        self._queue.clear()

    def _explore(self) -> None:
        while self._queue and len(self._watches) < _MAX_WATCHES:
            value, name, names = self._queue.popleft()
            if not isinstance(value, (*_PLAIN, Tensor)) and (id(value), names) not in self._seen:
                self._seen[id(value), names] = value
                self._look_into(value, name, names)

    def _watch(self, name: str, read: Callable[[], Any], names: frozenset[str]) -> None:
        try:
            value = read()
        except (AttributeError, ValueError):
            return
        if isinstance(value, Tensor):
            self._tensors.append((name, read, weakref.ref(value._storage), value._layout))
        elif not isinstance(value, types.ModuleType):
            self._watches.append(Watch(name, read, value))
        self._queue.append((value, name, names))

    def _look_into(self, value: Any, name: str, names: frozenset[str]) -> None:
        if isinstance(value, np.ndarray):
            self._watches.append(Watch(name, partial(_contents, value), _contents(value)))
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            if not isinstance(value, random.SystemRandom):
                self._random.append(Watch(name, partial(_random_state, value), _random_state(value)))
        elif isinstance(value, types.FunctionType):
            self._look_into_function(value, ())
        elif isinstance(value, types.MethodType):
            self._look_into_function(value.__func__, (value.__self__,))
        elif isinstance(value, partial):
            self._look_into_function(value.func, (*value.args, *value.keywords.values()))
        elif isinstance(value, dict):
            named = [key for key in names if key in value]
            if not named:
                self._watches.append(Watch(name, value.__len__, len(value)))
            for key in named or list(value)[:_MAX_ITEMS]:
                self._watch(key if named else name, partial(value.get, key, _MISSING), names)
        elif isinstance(value, list):
            self._lists.append((name, value, len(value)))
            for index in range(min(len(value), _MAX_ITEMS)):
                self._watch(name, partial(value.__getitem__, index), names)
        elif isinstance(value, tuple):
            self._queue += [(each, name, names) for each in value[:_MAX_ITEMS]]
        elif hasattr(type(value), "__next__") and "next" in names and not hasattr(type(value), "write"):
            self.volatile = name
        elif not isinstance(value, types.ModuleType) or _is_users(value.__name__):
            self._look_into_object(value, name, names)

    def _look_into_function(self, function: Any, bound: tuple[Any, ...]) -> None:
        while hasattr(function, "__wrapped__") and not _is_users(getattr(function, "__globals__", {}).get("__name__")):
            function = function.__wrapped__
        names = _NO_NAMES
        if not isinstance(function, types.FunctionType):
            self._queue.append((function, "the function", names))
        elif _is_users(function.__globals__.get("__name__")):
            code = function.__code__
            names, used, globals_ = names_in(code)
            if (id(function), None) not in self._seen:
                self._seen[id(function), None] = function
                self._loaded |= names
                self._used |= used
                for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                    if name in names:
                        self._watch(name, partial(getattr, cell, "cell_contents"), names)
                for name in sorted(globals_ & function.__globals__.keys()):
                    self._watch(name, partial(function.__globals__.get, name, _MISSING), names)
                bound += function.__defaults__ or ()
        self._queue += [(each, "an argument", names) for each in bound]

    def _look_into_object(self, value: Any, name: str, names: frozenset[str]) -> None:
        is_class = isinstance(value, type)
        own = {} if is_class else getattr(value, "__dict__", {})
        for attribute in sorted(names & own.keys()):
            self._watch(attribute, partial(own.get, attribute, _MISSING), names)
        for owner in (value if is_class else type(value)).__mro__:
            if not _is_users(owner.__module__):
                continue
            for attribute in sorted((names | _IMPLICIT_METHODS) & vars(owner).keys() - own.keys()):
                member = vars(owner)[attribute]
                method = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
                if isinstance(method, types.FunctionType):
                    self._look_into_function(method, (value,))
                elif isinstance(member, types.MemberDescriptorType) or not hasattr(member, "__get__"):
                    self._watch(attribute, partial(getattr, value, attribute), names)
        if "_revision" in own:
            self._watch(f"the members of {name}", partial(own.get, "_revision"), names)
        # A user's subclass may inherit its forward method from a library.
        if callable(value) and not _is_users(getattr(getattr(type(value), "forward", type(value)), "__module__", "")):
            self._look_into_layer(own, name, names)

    def _look_into_layer(self, own: dict[str, Any], name: str, names: frozenset[str]) -> None:
        """A library's layer has options, such as a dropout rate, and may hold the user's own layers."""
        for attribute, each in own.items():
            if callable(each):
                self._queue.append((each, name, names))
            elif (
                isinstance(each, int | float | str | tuple | None)
                and not attribute.startswith("_")
                and attribute != "training"
            ):
                self._watch(attribute, partial(own.get, attribute, _MISSING), names)

    def settle(self, used: Container[Storage | None]) -> None:
        """Sorts out what the function itself has changed. `used` holds the existing storages that it read."""
        self._tensors = [each for each in self._tensors if each[2]() in used]
        # No result depends on a log, or on a counter that is only counted.
        idle = self._loaded - self._used
        logs = {name for name, items, length in self._lists if len(items) > length} & idle
        self._watches += [Watch(name, items.__len__, length) for name, items, length in self._lists]
        self._watches = [
            each for each in self._watches if each.name not in logs and not (each.name in idle and each.has_changed())
        ]
        self.volatile = self.volatile or next((each.name for each in self._random if each.has_changed()), None)
        self._lists, self._random = [], []

    def changed(self) -> Watch | None:
        return next(filter(Watch.has_changed, self._watches), None)

    def replaced_tensor(self) -> str | None:
        """The name of a variable that no longer holds the tensor that was recorded."""
        for name, read, storage, place in self._tensors:
            try:
                now = read()
                if now._storage is storage() and (now._layout is place or repr(now._layout) == repr(place)):
                    continue
            except (AttributeError, LookupError, ValueError):
                pass
            return name
        return None
