"""Second names for arguments, where libraries disagree."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def _renamed(op: str, names: dict[str, str], keywords: dict[str, Any]) -> dict[str, Any]:
    if names.keys().isdisjoint(keywords):
        return keywords
    for other in names.keys() & keywords.keys():
        if names[other] in keywords:
            raise TypeError(f"{op}: give {names[other]} or {other}, not both")
    return {names.get(name, name): value for name, value in keywords.items()}


def also_named(**names: str) -> Callable[[Function], Function]:
    """Lets callers write each key of `names` for the parameter that is its value."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            return function(*args, **_renamed(function.__name__, names, keywords))

        return cast(Function, call)

    return decorate


#: PyTorch's name for an argument, and those that it may stand for. PyTorch itself takes `axis` and `keepdims` too.
_SYNONYMS = {
    "dim": ("axis", "axes"),
    "dims": ("axis", "axes"),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "keepdim": ("keepdims",),
    "diagonal": ("k",),
    "shifts": ("shift",),
    "size": ("shape",),
    "steps": ("num",),
    "axis": ("dim",),
    "keepdims": ("keepdim",),
}


class Spellings:
    """The keywords that one function takes beside its own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name, self._own = function.__name__, inspect.signature(function).parameters
        self._renamed = {
            other: name
            for other, names in _SYNONYMS.items()
            for name in names
            if name in self._own and other not in self._own
        }
        self._meaning: Callable[..., Any] | None = None
        self._meant: set[str] = set()
        self.keywords = set(self._renamed)

    def add_meaning(self, meaning: Callable[..., Any]) -> None:
        parameters = inspect.signature(meaning).parameters.values()
        self._meaning = meaning
        self._meant = {each.name for each in parameters if each.kind != each.POSITIONAL_ONLY} - self._own.keys()
        self.keywords |= self._meant

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], given: dict[str, Any]) -> Any:
        """Calls `function`, or PyTorch's of that name, with arguments of which some are among `keywords`."""
        if self._meaning is not None and (meant := self._meant & given.keys()):
            if mixed := {"axis", "ddof"} & given.keys():
                raise TypeError(
                    f"{self._name}: {min(mixed)} is NumPy's argument and {min(meant)} is PyTorch's, and the two "
                    "functions differ; use the names of only one"
                )
            return self._meaning(*args, **_renamed(self._name, {"keepdims": "keepdim"}, given))
        keywords = _renamed(self._name, self._renamed, given)
        for name in ("dim", "dims"):
            if name in given and self._renamed.get(name) == "axis":
                keywords["axis"] = as_axis(given[name], args[0] if args else None, "keepdims" in self._own)
        return function(*args, **keywords)


def as_axis(dim: Any, x: Any, reduces: bool) -> Any:
    """PyTorch reduces everything for an empty list of axes, and lets a scalar be reduced along its axis 0 or -1."""
    dims = list(dim) if isinstance(dim, list | tuple) else [dim]
    is_all = not dims or (getattr(x, "ndim", None) == 0 and dims in ([0], [-1]))
    return None if reduces and is_all else dim


def in_pytorch(op: Callable[..., Any]) -> Callable[[Function], Function]:
    """Marks what a public op means when it is given a keyword that only the marked function has."""

    def decorate(meaning: Function) -> Function:
        meaning.__name__ = meaning.__qualname__ = op.__name__
        vars(op)["spellings"].add_meaning(meaning)
        return meaning

    return decorate
