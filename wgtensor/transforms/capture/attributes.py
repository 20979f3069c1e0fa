"""Watches the attributes of reached objects, each from the moment that running code mentions its name."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from wgtensor.stream.recorder import contents
from wgtensor.transforms.capture.origins import Origin, origin_of
from wgtensor.transforms.capture.watch import MISSING, Watch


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


@dataclass(slots=True)
class _Namespace:
    name: str
    wanted: _Wanted
    #: The attributes as they were when the object was reached, and the function and object that give one now.
    found: dict[str, Any]
    read: Callable[..., Any]
    holder: Any
    watched: set[str] = field(default_factory=set)


class Attributes:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        #: The name and value of each newly watched attribute, for the search to go on from.
        self.found: list[tuple[str, Any]] = []
        #: What the user's code mentions; and with it, what the engine's layers and libraries do.
        self._user_names: set[str] = set()
        self._all_names: set[str] = set()
        self._are_all_whole = False
        self._namespaces: dict[int, list[_Namespace]] = collections.defaultdict(list)

    def add_dict(self, name: str, owner: object, table: dict[str, Any], is_read_by_engine: bool = False) -> None:
        is_library = "__spec__" in table and origin_of(table) is not Origin.USER
        wanted = _Wanted(
            self._all_names if is_read_by_engine else self._user_names, self._are_all_whole, not is_library
        )
        self._watch.add_namespace(name, table, wanted)
        namespace = self._add(owner, _Namespace(name, wanted, contents(table), dict.get, table))
        if isinstance(owner, type):
            # Syntax calls these without naming them.
            self._watch_keys(namespace, [key for key in table if _is_special(key) and hasattr(table[key], "__get__")])

    def add_slots(self, name: str, owner: object, handle: object, is_read_by_engine: bool) -> None:
        members = [each for kind in type(owner).__mro__ if "__slots__" in vars(kind) for each in vars(kind).values()]
        keys = [each.__name__ for each in members if type(each) is types.MemberDescriptorType]
        if found := {key: getattr(owner, key, MISSING) for key in keys}:
            wanted = _Wanted(self._all_names if is_read_by_engine else self._user_names, self._are_all_whole, True)
            self._add(owner, _Namespace(name, wanted, found, getattr, handle))

    def mention(self, names: frozenset[str], is_users: bool) -> None:
        if names <= (self._user_names if is_users else self._all_names):
            return
        self._all_names |= names
        if is_users:
            self._user_names |= names
        for group in self._namespaces.values():
            for each in group:
                if not names.isdisjoint(each.found):
                    self._watch_wanted(each)

    def mention_all(self, of: Iterable[object] | None = None) -> None:
        """For code that reaches attributes by reflection: those of some objects, or else of all."""
        self._are_all_whole |= of is None
        for key in self._namespaces if of is None else map(id, of):
            for each in self._namespaces.get(key, ()):
                if not each.wanted.is_whole:
                    each.wanted.is_whole = True
                    self._watch_wanted(each)

    def user_mentions(self, names: Iterable[str]) -> bool:
        return not self._user_names.isdisjoint(names)

    def watches(self, table_id: int, key: str) -> bool:
        groups = self._namespaces.values()
        return any(id(each.holder) == table_id and key in each.watched for group in groups for each in group)

    def _add(self, owner: object, namespace: _Namespace) -> _Namespace:
        self._namespaces[id(owner)].append(namespace)
        self._watch_wanted(namespace)
        return namespace

    def _watch_wanted(self, namespace: _Namespace) -> None:
        found, wanted = namespace.found, namespace.wanted
        keys = found.keys() & wanted.names
        if wanted.is_whole:
            # The classes and modules that a module imports would lead to the whole interpreter.
            skipped = (type, types.ModuleType) if "__spec__" in found else ()
            keys.update(key for key in filter(wanted, found) if not issubclass(type(found[key]), skipped))
        self._watch_keys(namespace, keys)

    def _watch_keys(self, namespace: _Namespace, keys: Iterable[str]) -> None:
        for key in sorted(set(keys) - namespace.watched, key=str):
            namespace.watched.add(key)
            name, value = f"{namespace.name}.{key}", namespace.found[key]
            self._watch.add(name, value, namespace.read, namespace.holder, key, MISSING)
            self.found.append((name, value))
