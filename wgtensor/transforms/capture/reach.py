"""Finds all the Python state that a running function can reach, and puts it under watch.

Code reaches a global or an attribute only by mentioning its name. So the search starts from the function and its
arguments, and goes further each time that new code is about to run, before that code can change anything.
"""

from __future__ import annotations

import array
import collections
import functools
import gc
import operator
import pickle
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wgtensor.graph.nodes import Variable
from wgtensor.stream import Storage
from wgtensor.stream.recorder import contents
from wgtensor.stream.settings import Settings
from wgtensor.transforms.capture import origins
from wgtensor.transforms.capture.attributes import Attributes
from wgtensor.transforms.capture.mentions import Mentions
from wgtensor.transforms.capture.origins import Origin
from wgtensor.transforms.capture.watch import CONSTANTS, MISSING, Watch, is_constant

#: Past these, the check before a replay would cost as much as the Python that it saves.
MAX_VALUES = 100_000
MAX_BYTES = 4 << 20

_INERT = (
    *(type(NotImplemented), types.CodeType, types.GenericAlias, types.UnionType, np.ufunc),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
)
_INERT_NAMES = frozenset({"_abc_data", "_lru_list_elem", "_tuplegetter", "Struct", "timezone"})
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)
_COLLECTIONS = (list, set, collections.deque)
#: Built-in objects that only refer to others, for good.
_HOLDERS: tuple[type, ...] = (
    *(tuple, frozenset, slice, property, staticmethod, classmethod, functools.partial, types.MethodType),
    *(types.MappingProxyType, types.MethodWrapperType, operator.itemgetter, operator.attrgetter, operator.methodcaller),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
_HOLDER_NAMES = frozenset({"_lru_cache_wrapper"})
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
_RESEEDING_NAMES = ("seed", "set_state", "bit_generator")
_BUFFERS = (bytearray, array.array, memoryview)
_ONLY_ATTRIBUTES = (object, types.SimpleNamespace, types.ModuleType, threading.local)
#: The engine and its dependencies read the attributes of objects from these packages, but of no others.
_READ_BY_LIBRARIES = ("wgtensor", "weakref", "collections", "numpy")
_class_of = operator.attrgetter("__class__")


class BlindSpot(NamedTuple):
    name: str
    problem: str
    is_iterator: bool = False


def _bytes_in(value: Any) -> tuple[Any, ...]:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, np.ndarray.tobytes(value)
    return (bytes(value),)


def _random_state(source: Any) -> bytes:
    if isinstance(source, np.random.RandomState):
        return pickle.dumps(source.get_state(legacy=False))
    if isinstance(source, random.Random):
        return pickle.dumps(random.Random.getstate(source))
    bits = getattr(source, "bit_generator", source)
    return pickle.dumps((bits.state, getattr(bits.seed_seq, "n_children_spawned", 0)))


@dataclass(slots=True)
class _View:
    """A container's items as its built-in class gives them, whatever a subclass would do."""

    lister: Callable[[Any], Iterable[Any]]
    container: Any

    def __iter__(self) -> Iterator[Any]:
        return iter(self.lister(self.container))


class Reach:
    def __init__(self) -> None:
        self.watch = Watch()
        self.blind_spots: list[BlindSpot] = []
        #: The storages of the tensors that were reached.
        self.storages: set[Storage] = set()
        self._seen: dict[int, Any] = {}
        self._queue: collections.deque[tuple[str, Any, Any]] = collections.deque()
        self._values = self._bytes = 0
        self._attributes = Attributes(self.watch)
        self._globals: set[tuple[int, str]] = set()
        #: By the id of their code: functions that have not run, and codes that have.
        self._waiting: dict[int, list[types.FunctionType]] = collections.defaultdict(list)
        self._run: dict[int, types.CodeType] = {}
        self._generators: list[tuple[str, Any, bytes]] = []
        self._native_bases: dict[type, type] = {}

    def add_roots(self, roots: Iterable[tuple[str, Any]]) -> None:
        for name, value in roots:
            self._reach(name, value)
        self._search()

    def has_reached(self, value: object) -> bool:
        return id(value) in self._seen

    def watches(self, table_id: int, key: str) -> bool:
        """Whether an entry of a dict, or of an object's `__dict__`, is watched."""
        if table_id in self._seen:
            return not isinstance(self._seen[table_id], Settings)
        return self._attributes.watches(table_id, key)

    def drawn_from(self) -> str | None:
        """The name of a random generator that has moved since it was reached."""
        return next((name for name, source, state in self._generators if _random_state(source) != state), None)

    def may_reseed(self) -> str | None:
        """The name of a generator that may have been put back where it was, which `drawn_from` cannot see."""
        is_possible = self._generators and self._attributes.user_mentions(_RESEEDING_NAMES)
        return self._generators[0][0] if is_possible else None

    def will_run(self, code: types.CodeType) -> bool:
        """Watches the closures and defaults of the functions that have this code. False if none was reached."""
        self._run[id(code)] = code
        functions = self._waiting.pop(id(code), [])
        for function in functions:
            self._watch_function(function)
        self._search()
        return bool(functions)

    def add_attributes(self, names: frozenset[str], is_users: bool) -> None:
        self._attributes.mention(names, is_users)
        self._search()

    def add_every_attribute(self, of: Iterable[object] | None = None) -> None:
        self._attributes.mention_all(of)
        self._search()

    def add_globals(self, frame: types.FrameType, mentioned: Mentions) -> None:
        for name in sorted(mentioned.globals):
            for table in (frame.f_globals, frame.f_builtins):
                value = dict.get(table, name, MISSING)
                if (id(table), name) not in self._globals:
                    self._globals.add((id(table), name))
                    self.watch.add(name, value, dict.get, table, name, MISSING)
                    self._reach(name, value)
                if value is not MISSING:
                    break
        package = str(frame.f_globals.get("__package__") or "").split(".")
        for name in sorted(mentioned.modules):
            relative = [".".join([*package[:depth], name]).strip(".") for depth in range(len(package) + 1)]
            for path in (name.partition(".")[0], *relative):
                self._reach(path, sys.modules.get(path))
        self._search()

    def _reach(self, name: str, value: Any, handle: Any = None) -> None:
        """`handle` is what the watch holds in place of `value`, which must not be kept alive."""
        self._values += 1
        if not is_constant(value) and value is not MISSING and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._queue.append((name, value, value if handle is None else handle))

    def _search(self) -> None:
        found = self._attributes.found
        while self._queue or found:
            for each in found:
                self._reach(*each)
            found.clear()
            if self._queue:
                self._look_safely(*self._queue.popleft())

    def _look_safely(self, name: str, value: Any, handle: Any) -> None:
        try:
            if self._has_room(name):
                self._look_into(name, value, handle)
        except Exception as error:
            # An object may answer any question with code of its own.
            self.blind_spots.append(BlindSpot(name, f"cannot be inspected ({type(error).__name__})"))

    def _has_room(self, name: str, values: int = 0, nbytes: int = 0) -> bool:
        if self._values + values > MAX_VALUES or self._bytes + nbytes > MAX_BYTES:
            self.blind_spots.append(BlindSpot(name, "is too large to watch"))
            return False
        self._bytes += nbytes
        return True

    def _native_base(self, kind: type) -> type:
        """The class that decides what an object holds besides its attributes."""
        if kind not in self._native_bases:
            stateful = (each for each in kind.__mro__ if each.__basicsize__ > object.__basicsize__)
            self._native_bases[kind] = next(filter(origins.is_native, stateful), object)
        return self._native_bases[kind]

    def _look_into(self, name: str, value: Any, handle: Any) -> None:
        kind = type(value)
        if issubclass(kind, type):
            self._look_into_class(name, value)
        elif issubclass(kind, Variable):
            self._look_into_tensor(name, value)
        elif kind is Settings:
            # It guards each of its values itself, and only once that is read.
            self.watch.add_size(name, value)
            self._reach_items(name, contents(value).items())
        elif origins.is_core(kind):
            if "__wrapped__" in getattr(value, "__dict__", ()):
                self._reach(name, value.__wrapped__)
                self._attributes.add_dict(name, value, vars(value))
        elif kind is types.FunctionType:
            self._look_into_function(name, value)
        elif kind in weakref.ProxyTypes or issubclass(kind, weakref.ref):
            self._look_into_weak(name, value)
        elif self._look_into_native(name, value, self._native_base(kind)):
            self._look_into_attributes(name, value, handle)

    def _look_into_native(self, name: str, value: Any, base: Any) -> bool:
        """Watches what a built-in class holds. Returns whether the object's attributes can matter too."""
        if base in _MAPPINGS or base in _COLLECTIONS:
            if self._has_room(name, values=base.__len__(value)):
                self._look_into_container(name, value, base)
        elif issubclass(base, _HOLDERS) or base.__name__ in _HOLDER_NAMES:
            self._look_into_holder(name, value)
        elif (base is np.ndarray and not value.dtype.hasobject) or base in _BUFFERS:
            if self._has_room(name, nbytes=value.nbytes if base is np.ndarray else memoryview(value).nbytes):
                self.watch.add(name, _bytes_in(value), _bytes_in, value, by_equality=True)
        elif issubclass(base, types.BuiltinFunctionType):
            if value.__module__ is None:
                self._reach(name, value.__self__)
            return False
        elif base is ContextVar:
            self.watch.add(name, value.get(MISSING), ContextVar.get, value, MISSING)
            self._reach(name, value.get(MISSING))
        elif base is types.CellType:
            self._look_into_cell(name, value)
        elif issubclass(type(value), _GENERATORS):
            self._generators.append((name, value, _random_state(value)))
            return False
        elif _is_inert(value):
            return False
        elif base not in _ONLY_ATTRIBUTES and not issubclass(base, (*CONSTANTS, BaseException)):
            is_iterator = hasattr(base, "__next__") and not hasattr(base, "write")
            problem = "is an iterator" if is_iterator else f"cannot be watched ({type(value).__name__})"
            self.blind_spots.append(BlindSpot(name, problem, is_iterator))
            return False
        return True

    def _look_into_container(self, name: str, value: Any, base: Any) -> None:
        if base is collections.defaultdict:
            self._reach_held(name, [value.default_factory])
        if base in _COLLECTIONS:
            view = value if type(value) is base else _View(base.__iter__, value)
            self.watch.add_items(name, view)
            self._reach_items(name, enumerate(list(view)))
        elif base.__len__(value) or type(value) is not base:
            self.watch.add_items(name, base.keys(value))
            self.watch.add_items(name, base.values(value))
            self._reach_items(name, list(base.items(value)))
        else:
            self.watch.add_size(name, value)

    def _look_into_cell(self, name: str, cell: types.CellType) -> None:
        if held := gc.get_referents(cell):
            self.watch.add(name, held[0], getattr, cell, "cell_contents", MISSING)
            self._reach(name, held[0])
        else:
            self.watch.add_items(name, _View(gc.get_referents, cell))

    def _look_into_holder(self, name: str, value: Any) -> None:
        if type(value) is types.MethodType:
            self._reach("self" if type(value.__func__) is types.FunctionType else name, value.__self__)
            self._reach(name, value.__func__)
        elif isinstance(value, tuple | frozenset):
            if self._has_room(name, values=len(value)):
                self._reach_items(name, enumerate(value))
        else:
            self._reach_held(name, gc.get_referents(value))
            if isinstance(value, operator.attrgetter | operator.methodcaller):
                self._attributes.mention_all()

    def _reach_held(self, name: str, held: Iterable[Any]) -> None:
        """For what a built-in object holds and may call, which nothing would hear of."""
        for each in held:
            if isinstance(each, types.BuiltinFunctionType) and (called := origins.impurity(each)):
                self.blind_spots.append(BlindSpot(name, f"calls {called}"))
            self._reach(name, each)

    def _reach_items(self, name: str, items: Iterable[tuple[Any, Any]]) -> None:
        for key, item in items:
            self._reach(name, key)
            self._reach(f"{name}[{key!r}]" if type(key) in (int, str) and not is_constant(item) else name, item)

    def _look_into_weak(self, name: str, value: Any) -> None:
        try:
            is_proxy = type(value) in weakref.ProxyTypes
            target = value.__getattribute__.__self__ if is_proxy else weakref.ref.__call__(value)
        except (ReferenceError, AttributeError):
            return
        if target is not None:
            handle = weakref.proxy(target)
            self.watch.add(name, type(target), _class_of, handle)
            self._reach(name, target, handle)

    def _look_into_tensor(self, name: str, tensor: Any) -> None:
        """Replays follow a tensor's elements and its gradient by themselves."""
        node = tensor._graph_node()
        self.storages.add(tensor._storage)
        for slot in ("_storage", "_layout", "_node"):
            self.watch.add(name, getattr(tensor, slot), getattr, tensor, slot, MISSING)
        self._reach(name, tensor._base)
        if node is not None:
            self.watch.add(f"the hooks of {name}", node.hooks, getattr, node, "hooks", MISSING)
            self._reach(f"the hooks of {name}", node.hooks)
        if type(tensor).__dictoffset__:
            self._attributes.add_dict(name, tensor, vars(tensor))
            self._reach(type(tensor).__name__, type(tensor))

    def _look_into_function(self, name: str, function: types.FunctionType) -> None:
        if origins.origin_of(function.__globals__) is Origin.USER:
            self._attributes.add_dict(name, function, vars(function))
        if id(function.__code__) in self._run:
            self._watch_function(function)
        else:
            self._waiting[id(function.__code__)].append(function)

    def _watch_function(self, function: types.FunctionType) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._reach(name, cell)
        if origins.origin_of(function.__globals__) is Origin.USER:
            for slot in ("__code__", "__defaults__", "__kwdefaults__"):
                name, value = f"{function.__name__}.{slot}", getattr(function, slot)
                self.watch.add(name, value, getattr, function, slot, MISSING)
                self._reach(name, value)

    def _look_into_class(self, name: str, kind: type) -> None:
        if origins.is_native(kind) or origins.is_core(kind) or origins.is_dependency(kind.__module__):
            return
        (table,) = gc.get_referents(vars(kind))
        self._attributes.add_dict(kind.__name__, kind, table, is_read_by_engine=True)
        for each in (*kind.__mro__[1:], type(kind)):
            self._reach(name, each)

    def _look_into_attributes(self, name: str, value: Any, handle: Any) -> None:
        kind = type(value)
        if kind is types.ModuleType and value.__name__ == "numpy.random":
            self._reach("numpy.random", value.mtrand._rand)
        if origins.is_dependency(kind.__module__) and not issubclass(kind, np.ndarray):
            return
        homes = {str(each.__module__).partition(".")[0] for each in kind.__mro__}
        is_read_by_engine = not homes.isdisjoint(_READ_BY_LIBRARIES)
        if kind.__dictoffset__ or issubclass(kind, threading.local):
            self.watch.add(name, vars(value), vars, handle)
            self._attributes.add_dict(name, value, vars(value), is_read_by_engine)
        if not origins.is_native(kind):
            # A lazy object may answer `__class__` with code of its own, so only a weak handle is asked for that.
            self.watch.add(name, kind, type if handle is value else _class_of, handle)
            self._reach(name, kind)
            self._attributes.add_slots(name, value, handle, is_read_by_engine)


def _is_inert(value: Any) -> bool:
    """Whether a built-in object never changes, as NumPy's compiled functions do not."""
    kind = type(value)
    if issubclass(kind, _INERT) or kind.__name__ in _INERT_NAMES or kind.__module__ == "typing":
        return True
    return callable(value) and origins.is_dependency(getattr(value, "__module__", None))
