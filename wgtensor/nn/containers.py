"""Modules that hold other modules or parameters."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from wgtensor._tensor import Tensor
from wgtensor.nn.module import Module
from wgtensor.nn.parameter import Parameter


class _Container(Module):
    @property
    def _table(self) -> dict[str, Any]:
        return self._modules

    def _add(self, name: str, member: Any) -> None:
        self.add_module(name, member)

    def __len__(self) -> int:
        return len(self._table)


class _OfParameters(_Container):
    @property
    def _table(self) -> dict[str, Any]:
        return self._parameters

    def _add(self, name: str, member: Any) -> None:
        is_plain = isinstance(member, Tensor) and not isinstance(member, Parameter)
        self.register_parameter(name, Parameter(member) if is_plain else member)


class _Numbered(_Container):
    """Members that are reached by position."""

    def __init__(self, members: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if members is None else members)

    def _name_at(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{type(self).__name__}: index {index} is out of range for {len(self)} members")
        return list(self._table)[index]

    def _renumber(self, names: list[str]) -> None:
        members = [self._table[name] for name in names]
        for name in names:
            del self._table[name], vars(self)[name]
        self.extend(members)

    def _part(self, named: list[tuple[str, Any]]) -> Any:
        return type(self)([member for _, member in named])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._table.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part(list(self._table.items())[index])
        return self._table[self._name_at(index)]

    def __setitem__(self, index: int, member: Any) -> None:
        self._add(self._name_at(index), member)

    def __delitem__(self, index: int | slice) -> None:
        for name in list(self._table)[index] if isinstance(index, slice) else [self._name_at(index)]:
            delattr(self, name)
        self._renumber(list(self._table))

    def __iadd__(self, members: Iterable[Any]) -> Self:
        return self.extend(members)

    def append(self, member: Any) -> Self:
        """Adds a member at the end."""
        number = len(self)
        while str(number) in self._table:
            number += 1
        self._add(str(number), member)
        return self

    def extend(self, members: Iterable[Any]) -> Self:
        """Adds members at the end."""
        for member in list(members):
            self.append(member)
        return self

    def insert(self, index: int, member: Any) -> Self:
        """Adds a member before position `index`."""
        index = operator.index(index)
        *names, newest = self.append(member)._table
        names.insert(index, newest)
        self._renumber(names)
        return self

    def pop(self, index: int = -1) -> Any:
        """Removes a member, and returns it."""
        member = self[index]
        del self[index]
        return member


class ModuleList(_Numbered):
    """A list whose modules count as children."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(modules)


class ParameterList(_OfParameters, _Numbered):
    """A list of `Parameter`s that count as the module's own. Any other tensor becomes one."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__(values)


class Sequential(_Numbered):
    """Feeds each module's result to the next. Give it the modules, or one dict that names them.

    >>> model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    >>> model(wg.ones((5, 4))).shape
    (5, 2)
    """

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(modules)

    def _part(self, named: list[tuple[str, Any]]) -> Sequential:
        return Sequential(dict(named))

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x


class _Named(_Container):
    """Members that are reached by name."""

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __contains__(self, key: str) -> bool:
        return key in self._table

    def __getitem__(self, key: str) -> Any:
        return self._table[key]

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._table.keys()

    def values(self) -> ValuesView[Any]:
        """The members."""
        return self._table.values()

    def items(self) -> ItemsView[str, Any]:
        """The (name, member) pairs."""
        return self._table.items()

    def pop(self, key: str) -> Any:
        """Removes a member, and returns it."""
        member = self[key]
        delattr(self, key)
        return member

    def clear(self) -> None:
        """Removes every member."""
        for key in list(self):
            del self[key]

    def _update(self, members: Any) -> None:
        for name, member in dict(() if members is None else members).items():
            self._add(name, member)


class ModuleDict(_Named):
    """A dict whose modules count as children."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self._update(modules)

    def __setitem__(self, key: str, module: Module) -> None:
        self._add(key, module)

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Adds or replaces modules."""
        self._update(modules)


class ParameterDict(_OfParameters, _Named):
    """A dict of `Parameter`s that count as the module's own. Any other tensor becomes one."""

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def __setitem__(self, key: str, parameter: Tensor) -> None:
        self._add(key, parameter)

    def update(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]]) -> None:
        """Adds or replaces parameters. As in PyTorch, those of a plain dict come in the order of their names."""
        self._update(sorted(parameters.items(), key=lambda pair: pair[0]) if type(parameters) is dict else parameters)

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter of that name, or `default`."""
        return self._table.get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The parameter of that name, which is first set to `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]
