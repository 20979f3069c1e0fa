"""Sorts a call's arguments into tensors, whose contents may change, and a key for everything else."""

from __future__ import annotations

from typing import Any

import numpy as np

from wgtensor._tensor import Tensor
from wgtensor.graph.modes import autocast_mode, grad_mode
from wgtensor.graph.trees import map_leaves
from wgtensor.kernels.core import as_tensor
from wgtensor.stream import Storage, stream

_DATA = (Tensor, np.ndarray)


def describe(tensor: Tensor | None) -> tuple[Any, ...] | None:
    """All that a recording assumes of a tensor whose contents may change."""
    if tensor is None:
        return None
    place = tensor._layout
    return place.shape, place.strides, place.offset, tensor._storage.value.dtype, tensor._storage.value.size


class _Identity:
    """Compares an argument by identity, and keeps it alive so that no other object takes its id."""

    def __init__(self, target: object) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.target is self.target


def split_arguments(args: Any, kwargs: Any) -> tuple[Any, list[Tensor], Any]:
    """The arguments with arrays uploaded, the tensors that are inputs, and a key for all the rest."""
    inputs: list[Tensor] = []
    storages: dict[Storage, int] = {}
    key: list[Any] = [grad_mode.get(), autocast_mode.get(), stream.caps]

    def note(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            leaf = as_tensor(leaf, "capture")
        if not isinstance(leaf, Tensor):
            key.append(_key_of_setting(leaf))
        elif (node := leaf._graph_node()) is not None and node.leaf is not None:
            key.append(_Identity(leaf))
        else:
            inputs.append(leaf)
            key.append((describe(leaf), node is None, storages.setdefault(leaf._storage, len(storages))))
        return leaf

    if not kwargs and all(isinstance(each, _DATA) for each in args):
        return (tuple(map(note, args)), kwargs), inputs, key
    arguments = map_leaves(note, (args, kwargs), _DATA)
    key.append(repr(map_leaves(lambda leaf: None, arguments)))
    return arguments, inputs, key


def _key_of_setting(setting: Any) -> Any:
    if isinstance(setting, float | np.floating):
        return type(setting), repr(setting)
    if type(setting) is slice:
        return slice, *map(_key_of_setting, (setting.start, setting.stop, setting.step))
    if type(setting).__hash__ is not None:
        return type(setting), setting
    if hasattr(type(setting), "__dataclass_fields__"):
        return type(setting), repr(setting)
    raise TypeError(f"capture: arguments must be tensors, arrays or hashable settings, not {type(setting).__name__}")
