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
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wgtensor.graph.nodes import Variable
from wgtensor.stream import Storage
from wgtensor.stream.recorder import contents
from wgtensor.stream.settings import Settings
from wgtensor.transforms.capture import origins
from wgtensor.transforms.capture.mentions import Mentions
from wgtensor.transforms.capture.origins import Origin
from wgtensor.transforms.capture.watch import MISSING, Namespace, Watch, is_constant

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
_HOLDERS = (
    *(tuple, frozenset, slice, property, staticmethod, classmethod, functools.partial, types.MethodType),
    *(types.MappingProxyType, types.MethodWrapperType, operator.itemgetter, operator.attrgetter, operator.methodcaller),
    *(type(view) for view in ({}.keys(), {}.values(), {}.items())),
)
_HOLDER_NAMES = frozenset({"_lru_cache_wrapper"})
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


def _is_special(name: object) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


@dataclass(slots=True)
class _Wanted:
    """The attributes of one object that matter. They grow as more code runs."""

    names: set[str]
    #: Whether reflection has made them all matter, and whether it may.
    is_whole: bool
    may_be_whole: bool

    def __call__(self, name: str) -> bool:
        return name in self.names or (self.is_whole and self.may_be_whole and not _is_special(name))


class _Attributes(NamedTuple):
    namespace: Namespace
    wanted: _Wanted
    #: What they were when the object was first reached, and how to read one now.
    found: dict[str, Any]
    read: Callable[..., Any]
    holder: Any


class Reach:
    def __init__(self) -> None:
        self.watch = Watch()
        self.blind_spots: list[BlindSpot] = []
        #: The storages of the tensors that were reached.
        self.storages: set[Storage] = set()
        self._seen: dict[int, Any] = {}
        self._queue: collections.deque[tuple[str, Any, Any]] = collections.deque()
        self._values = self._bytes = 0
        #: The attributes that the user's code mentions; and with them, those that the engine's layers do.
        self._user_names: set[str] = set()
        self._all_names: set[str] = set()
        self._is_all_whole = False
        self._attributes: dict[int, list[_Attributes]] = collections.defaultdict(list)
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
        spaces = [each.namespace for group in self._attributes.values() for each in group]
        return any(id(each.table) == table_id and key in each.watched for each in spaces)

    def drawn_from(self) -> str | None:
        """The name of a random generator that has moved since it was reached."""
        return next((name for name, source, state in self._generators if _random_state(source) != state), None)

    def will_run(self, code: types.CodeType) -> bool:
        """Watches the closures and defaults of the functions that have this code. False if none was reached."""
        self._run[id(code)] = code
        functions = self._waiting.pop(id(code), [])
        for function in functions:
            self._watch_function(function)
        self._search()
        return bool(functions)

    def add_attributes(self, names: frozenset[str], is_users: bool) -> None:
        if names <= (self._user_names if is_users else self._all_names):
            return
        self._all_names |= names
        if is_users:
            self._user_names |= names
        for group in self._attributes.values():
            for each in group:
                if not names.isdisjoint(each.found):
                    self._watch_attributes(each)
        self._search()

    def add_every_attribute(self, of: Iterable[object] | None = None) -> None:
        """For code that reaches attributes by reflection: those of some objects, or else of all."""
        self._is_all_whole |= of is None
        for key in list(self._attributes) if of is None else map(id, of):
            for each in self._attributes.get(key, ()):
                if not each.wanted.is_whole:
                    each.wanted.is_whole = True
                    self._watch_attributes(each)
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
        while self._queue:
            name, value, handle = self._queue.popleft()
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
            self.watch.add_items(name, dict.keys, value)
            self._reach_items(name, contents(value).items())
        elif origins.is_core(kind):
            if "__wrapped__" in getattr(value, "__dict__", ()):
                self._reach(name, value.__wrapped__)
                self._add_namespace(name, value, vars(value), self._user_names)
        elif kind is types.FunctionType:
            self._look_into_function(name, value)
        elif kind in weakref.ProxyTypes or issubclass(kind, weakref.ref):
            self._look_into_weak(name, value)
        elif self._look_into_native(name, value, self._native_base(kind)):
            self._look_into_attributes(name, value, handle)

    def _look_into_native(self, name: str, value: Any, base: Any) -> bool:
        """Watches what a built-in class holds. Returns whether the object's attributes can matter too."""
        if base in _MAPPINGS:
            if self._has_room(name, values=2 * dict.__len__(value)):
                keys, values = (self.watch.add_items(name, lister, value) for lister in (base.keys, base.values))
                self._reach_items(name, zip(keys, values, strict=False))
                self._reach_held(name, [value.default_factory] if base is collections.defaultdict else [])
        elif base in _COLLECTIONS:
            if self._has_room(name, values=base.__len__(value)):
                self._reach_items(name, enumerate(self.watch.add_items(name, base.__iter__, value)))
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
            self._reach_items(name, enumerate(self.watch.add_items(name, gc.get_referents, value)))
        elif isinstance(value, random.Random | np.random.Generator | np.random.RandomState | np.random.BitGenerator):
            self._generators.append((name, value, _random_state(value)))
            return False
        elif _is_inert(value):
            return False
        elif base not in _ONLY_ATTRIBUTES and not issubclass(base, BaseException):
            is_iterator = hasattr(base, "__next__") and not hasattr(base, "write")
            problem = "is an iterator" if is_iterator else f"is a {type(value).__name__}, which cannot be watched"
            self.blind_spots.append(BlindSpot(name, problem, is_iterator))
            return False
        return True

    def _look_into_holder(self, name: str, value: Any) -> None:
        if type(value) is types.MethodType:
            self._reach("self", value.__self__)
            self._reach(name, value.__func__)
        elif isinstance(value, tuple | frozenset):
            if self._has_room(name, values=len(value)):
                self._reach_items(name, enumerate(value))
        else:
            self._reach_held(name, gc.get_referents(value))
            if isinstance(value, operator.attrgetter | operator.methodcaller):
                self.add_every_attribute()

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
            self._add_namespace(name, tensor, vars(tensor), self._user_names)
            self._reach(type(tensor).__name__, type(tensor))

    def _look_into_function(self, name: str, function: types.FunctionType) -> None:
        if origins.origin_of(function.__globals__) is Origin.USER:
            self._add_namespace(name, function, vars(function), self._user_names)
        if id(function.__code__) in self._run:
            self._watch_function(function)
        else:
            self._waiting[id(function.__code__)].append(function)

    def _watch_function(self, function: types.FunctionType) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._seen:
                self._seen[id(cell)] = cell
                for value in self.watch.add_items(name, gc.get_referents, cell):
                    self._reach(name, value)
        if origins.origin_of(function.__globals__) is Origin.USER:
            for slot in ("__code__", "__defaults__", "__kwdefaults__"):
                name, value = f"{function.__name__}.{slot}", getattr(function, slot)
                self.watch.add(name, value, getattr, function, slot, MISSING)
                self._reach(name, value)

    def _look_into_class(self, name: str, kind: type) -> None:
        if origins.is_native(kind) or origins.is_core(kind) or origins.is_dependency(kind.__module__):
            return
        (table,) = gc.get_referents(vars(kind))
        self._add_namespace(kind.__name__, kind, table, self._all_names)
        for each in (*kind.__mro__[1:], type(kind)):
            self._reach(name, each)

    def _look_into_attributes(self, name: str, value: Any, handle: Any) -> None:
        kind = type(value)
        if kind is types.ModuleType and value.__name__ == "numpy.random":
            self._reach("numpy.random", value.mtrand._rand)
        if origins.is_dependency(kind.__module__) and not isinstance(value, np.ndarray):
            return
        homes = {str(each.__module__).partition(".")[0] for each in kind.__mro__}
        names = self._user_names if homes.isdisjoint(_READ_BY_LIBRARIES) else self._all_names
        if kind.__dictoffset__ or isinstance(value, threading.local):
            self.watch.add(name, vars(value), vars, handle)
            self._add_namespace(name, value, vars(value), names)
        if not origins.is_native(kind):
            self.watch.add(name, value.__class__, _class_of, handle)
            self._reach(name, kind)
            slots = [each for base in kind.__mro__ if "__slots__" in vars(base) for each in vars(base).values()]
            keys = [each.__name__ for each in slots if type(each) is types.MemberDescriptorType]
            if found := {key: getattr(value, key, MISSING) for key in keys}:
                self._add_namespace(name, value, found, names, slots_of=handle)

    def _add_namespace(
        self, name: str, owner: Any, table: dict[str, Any], names: set[str], slots_of: Any = None
    ) -> None:
        wanted = _Wanted(names, self._is_all_whole, "__spec__" not in table or origins.origin_of(table) is Origin.USER)
        namespace = Namespace(name, table, wanted, frozenset(table))
        read, holder = (dict.get, table) if slots_of is None else (getattr, slots_of)
        attributes = _Attributes(namespace, wanted, contents(table), read, holder)
        self.watch.add_namespace(namespace)
        self._attributes[id(owner)].append(attributes)
        if isinstance(owner, type):
            # Syntax calls these without naming them.
            self._watch_keys(attributes, [key for key in table if _is_special(key) and hasattr(table[key], "__get__")])
        self._watch_attributes(attributes)

    def _watch_attributes(self, attributes: _Attributes) -> None:
        found, wanted = attributes.found, attributes.wanted
        keys = found.keys() & wanted.names
        if wanted.is_whole:
            # The classes and modules that a module imports would lead to the whole interpreter.
            skipped = (type, types.ModuleType) if "__spec__" in found else ()
            keys.update(key for key in filter(wanted, found) if not issubclass(type(found[key]), skipped))
        self._watch_keys(attributes, keys)

    def _watch_keys(self, attributes: _Attributes, keys: Iterable[str]) -> None:
        namespace = attributes.namespace
        for key in sorted(set(keys) - namespace.watched, key=str):
            namespace.watched.add(key)
            name, value = f"{namespace.name}.{key}", attributes.found[key]
            self.watch.add(name, value, attributes.read, attributes.holder, key, MISSING)
            self._reach(name, value)


def _is_inert(value: Any) -> bool:
    """Whether a built-in object never changes, as NumPy's compiled functions do not."""
    kind = type(value)
    if issubclass(kind, _INERT) or kind.__name__ in _INERT_NAMES or kind.__module__ == "typing":
        return True
    return callable(value) and origins.is_dependency(getattr(value, "__module__", None))
