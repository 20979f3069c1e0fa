"""Python values as they were when a function was recorded, and a quick check that they still are."""

from __future__ import annotations

import datetime
import decimal
import operator
import pathlib
import re
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from itertools import chain, compress, count
from typing import Any, NamedTuple

import numpy as np

from wgtensor.runtime.interrupts import is_from_handler

MISSING = object()
#: Values that cannot change, and of which equal ones serve alike.
CONSTANTS = (
    *(type(None), type(...), bool, int, float, complex, str, bytes, range, np.number, np.bool_, np.dtype),
    *(np.datetime64, datetime.date, datetime.timedelta, decimal.Decimal, pathlib.PurePath, re.Pattern),
)


def is_constant(value: object) -> bool:
    return issubclass(type(value), CONSTANTS) and not type(value).__dictoffset__


def is_same(first: Any, second: Any) -> bool:
    """Whether no code could tell two values apart, short of asking for their identity."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if type(first) is tuple:
        return len(first) == len(second) and all(map(is_same, first, second))
    # The text tells 0.0 from -0.0, and finds NaN equal to itself.
    return is_constant(first) and (first == second if isinstance(first, int | bytes) else repr(first) == repr(second))


class Change(NamedTuple):
    name: str
    #: Whether only constants were replaced, which a flag or a phase may well put back.
    may_return: bool = False
    #: Whether a container has only gained items.
    has_grown: bool = False


class _Column:
    """Values that one built-in function reads, so that checking them all runs no Python."""

    def __init__(self, read: Callable[..., Any], differs: Callable[[Any, Any], Any]) -> None:
        self._read, self._differs = read, differs
        self._names: list[str] = []
        self._values: list[Any] = []
        self._arguments: list[list[Any]] = []

    def add(self, name: str, value: Any, arguments: tuple[Any, ...]) -> None:
        self._names.append(name)
        self._values.append(value)
        self._arguments = self._arguments or [[] for _ in arguments]
        for column, argument in zip(self._arguments, arguments, strict=True):
            column.append(argument)

    def changes(self) -> list[Change]:
        found = []
        for index in compress(count(), map(self._differs, map(self._read, *self._arguments), self._values)):
            old, new = self._values[index], self._read(*[column[index] for column in self._arguments])
            if is_same(old, new):
                self._values[index] = new
            else:
                found.append(Change(self._names[index], is_constant(old)))
        return found


class _Containers:
    """The items of many containers, end to end."""

    def __init__(self) -> None:
        self._names: list[str] = []
        #: Each is followed by a marker, so that an item that moves to the next container is noticed.
        self._views: list[Iterable[Any]] = []
        self._items: list[Any] = []
        self._ends: list[int] = []

    def add(self, name: str, view: Iterable[Any]) -> None:
        self._names.append(name)
        self._views += view, (MISSING,)
        self._items += [*view, MISSING]
        self._ends.append(len(self._items))

    def changes(self) -> list[Change]:
        now = list(chain.from_iterable(self._views))
        if len(now) == len(self._items) and all(map(operator.is_, now, self._items)):
            return []
        found, start = [], 0
        for name, view, end in zip(self._names, self._views[::2], self._ends, strict=True):
            old, new, start = self._items[start : end - 1], list(view), end
            replaced = [was for was, item in zip(old, new, strict=False) if was is not item and not is_same(was, item)]
            if replaced or len(old) != len(new):
                may_return = len(old) == len(new) and all(map(is_constant, replaced))
                found.append(Change(name, may_return, has_grown=not replaced and len(new) > len(old)))
        if not found and len(now) == len(self._items):
            self._items = now
        return found


class _Namespace(NamedTuple):
    name: str
    present: frozenset[str]
    matters: Callable[[str], bool]


class Watch:
    def __init__(self) -> None:
        self._columns: dict[Callable[..., Any], _Column] = {}
        self._containers = _Containers()
        self._namespaces: list[_Namespace] = []
        self._tables: list[dict[str, Any]] = []
        self._sizes: list[int] = []
        self._excused: set[str] = set()
        self._lasting: list[Change] = []

    def add(self, name: str, value: Any, read: Callable[..., Any], *arguments: Any, by_equality: bool = False) -> None:
        """`read(*arguments)` must go on giving `value`."""
        if read not in self._columns:
            self._columns[read] = _Column(read, operator.ne if by_equality else operator.is_not)
        self._columns[read].add(name, value, arguments)

    def add_items(self, name: str, view: Iterable[Any]) -> None:
        """Each pass over `view` must go on giving the same items."""
        self._containers.add(name, view)

    def add_size(self, name: str, container: Sized) -> None:
        self.add(name, len(container), len, container, by_equality=True)

    def add_namespace(self, name: str, table: dict[str, Any], matters: Callable[[str], bool]) -> None:
        """`table` must gain no key that matters."""
        self._namespaces.append(_Namespace(name, frozenset(table), matters))
        self._tables.append(table)
        self._sizes.append(len(table))

    def changes(self) -> list[Change]:
        if self._lasting:
            return self._lasting
        try:
            found = [change for column in self._columns.values() for change in column.changes()]
        except (ReferenceError, ValueError) as error:
            if is_from_handler(error):
                raise
            return [Change("a variable that was deleted, or an object that was freed")]
        found += self._containers.changes()
        if (sizes := list(map(len, self._tables))) != self._sizes:
            for index in compress(count(), map(operator.ne, sizes, self._sizes)):
                name, present, matters = self._namespaces[index]
                added = [Change(f"{name}.{key}") for key in self._tables[index].keys() - present if matters(key)]
                found += added
                if not added:
                    self._sizes[index] = sizes[index]
        return found

    @contextmanager
    def excusing(self) -> Iterator[None]:
        """What changes inside the block is state that the engine makes once, and so is not among the `writes`."""
        before = {change.name for change in self.changes()}
        try:
            yield
        finally:
            self._excused |= {change.name for change in self.changes()} - before

    def settle(self) -> None:
        """Ends a call. If that made state, it is not the call to repeat, even should the state be taken away."""
        self._lasting = [Change(name) for name in sorted(self._excused)]

    def writes(self) -> list[Change]:
        return [change for change in self.changes() if change.name not in self._excused]
