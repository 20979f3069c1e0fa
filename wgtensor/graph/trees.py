"""Arguments and results that nest tensors in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

from wgtensor.graph.nodes import Variable


def map_leaves(function: Callable[[Any], Any], tree: Any, wanted: Any = Variable) -> Any:
    """`tree` with `function` applied to each leaf. A dataclass that holds nothing `wanted` is a leaf."""
    kind = type(tree)
    if isinstance(tree, wanted):
        return function(tree)
    if kind is tuple or kind is list:
        return kind([map_leaves(function, each, wanted) for each in tree])
    if kind is dict or kind is OrderedDict:
        return kind({key: map_leaves(function, each, wanted) for key, each in tree.items()})
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return kind(*(map_leaves(function, each, wanted) for each in tree))
    if hasattr(kind, "__dataclass_fields__"):
        fields = {field.name: getattr(tree, field.name, None) for field in dataclasses.fields(tree)}
        if tensors_in(fields, wanted):
            tree = copy.copy(tree)
            for name, each in fields.items():
                object.__setattr__(tree, name, map_leaves(function, each, wanted))
            return tree
    return function(tree)


def tensors_in(tree: Any, wanted: Any = Variable) -> list[Any]:
    return [leaf for leaf in leaves_of(tree, wanted) if isinstance(leaf, wanted)]


def leaves_of(tree: Any, wanted: Any = Variable) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree, wanted)
    return found


def with_leaves(tree: Any, leaves: Iterable[Any], wanted: Any = Variable) -> Any:
    rest = iter(leaves)
    return map_leaves(lambda _: next(rest), tree, wanted)


def matched(tree: Any, other: Any, what: str, wanted: Any = Variable) -> list[Any]:
    """For each leaf of `tree`, what stands in its place in `other`, where one leaf may stand for a whole branch."""
    given = _branches(other)
    if given is None:
        return [other] * len(leaves_of(tree, wanted))
    own = _branches(tree)
    if own is None or own.keys() != given.keys():
        needed = "no container" if own is None else f"the keys or places {list(own)}"
        raise ValueError(f"{what} do not have the right structure: found {list(given)} where {needed} should be")
    return [leaf for key, each in own.items() for leaf in matched(each, given[key], what, wanted)]


def _branches(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if dataclasses.is_dataclass(tree):
        return {field.name: getattr(tree, field.name, None) for field in dataclasses.fields(tree)}
    return tree if isinstance(tree, dict) else None
