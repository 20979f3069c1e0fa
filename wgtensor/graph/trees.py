"""Arguments and results that nest tensors in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict
from collections.abc import Callable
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
    found: list[Any] = []
    map_leaves(lambda leaf: found.append(leaf) if isinstance(leaf, wanted) else None, tree, wanted)
    return found
