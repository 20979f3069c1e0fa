"""Sorts a call's arguments into tensors, whose contents may change, objects to watch, and a key for the rest."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections import OrderedDict
from typing import Any

import numpy as np

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor.errors import CaptureError
from wgtensor.graph.history import Refusal
from wgtensor.graph.modes import autocast_mode, grad_mode
from wgtensor.graph.nodes import Node, wrap
from wgtensor.kernels import generator
from wgtensor.kernels.core import as_tensor, converted, overwrite
from wgtensor.layout import Layout
from wgtensor.stream import Storage, stream
from wgtensor.transforms.capture.watch import is_constant

_NO_GRADIENT = Refusal(
    "capture",
    "gradients cannot flow into or out of a captured function; call backward inside it, or detach() "
    "its arguments and results",
    CaptureError,
)


def describe(tensor: Tensor | None) -> tuple[Any, ...] | None:
    """All that a recording assumes of a tensor whose contents may change."""
    if tensor is None:
        return None
    place, value = tensor._layout, tensor._storage.value
    return place.shape, place.strides, place.offset, value.dtype, value.size


def at_edge(storage: Storage, layout: Layout, has_history: bool) -> Tensor:
    """An argument or a result. Its history is not carried over, so a gradient that reaches it must not vanish."""
    tensor = wrap(storage, layout)
    if has_history:
        tensor._node = Node(_NO_GRADIENT, layout.shape, tensor.dtype, ())
    return tensor


def is_slice(tensor: Tensor) -> bool:
    return not (tensor.requires_grad or tensor._layout.is_broadcast) and tensor.size < tensor._storage.value.size


def _modes() -> tuple[Any, ...]:
    return grad_mode.get(), autocast_mode.get(), generator.current(), stream.caps


def _parts(tree: Any) -> dict[Any, Any] | None:
    """What a tuple, list, dict or dataclass holds; None for anything else."""
    kind = type(tree)
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return dict(enumerate(tree))
    if kind is dict or kind is OrderedDict:
        return dict(tree)
    if hasattr(kind, "__dataclass_fields__") and not isinstance(tree, dict | list):
        fields = {each.name: getattr(tree, each.name, None) for each in dataclasses.fields(tree)}
        return fields | getattr(tree, "__dict__", {})
    return None


def _fill(container: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(container, list):
        container[:] = parts.values()
    elif isinstance(container, dict):
        container.clear()
        container.update(parts)
    else:
        for name, each in parts.items():
            object.__setattr__(container, name, each)
    return container


def _identity_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor._storage, tensor._layout, tensor._graph_node(), tensor._grad


class Call:
    """One call's arguments, with arrays uploaded. Containers are passed as they are, unless they held an array.

    Args:
        cuts_history: Whether a tensor that ops made is passed without its history, as a recording needs it.
        copies_slices: Whether a slice is passed as a copy, so that its offset is no part of the key.
    """

    def __init__(self, args: Any, kwargs: Any, cuts_history: bool = True, copies_slices: bool = False) -> None:
        self.given = args, kwargs
        self._cuts_history, self._copies_slices = cuts_history, copies_slices
        self.key: list[Any] = [_modes()]
        self.inputs: list[Tensor] = []
        #: The inputs' storages, each once, with their ports.
        self.ports: dict[Storage, int] = {}
        self.objects: list[Any] = []
        #: (given, passed, its version) for each array and each copied slice.
        self.copies: list[tuple[Any, Tensor, int]] = []
        #: (given, passed, its parts) for each container that could change.
        self._containers: list[tuple[Any, Any, dict[Any, Any]]] = []
        #: Each tensor that is no copy, and what it was apart from its elements.
        self.identities: list[tuple[Tensor, tuple[Any, ...]]] = []
        #: Whether every tensor is passed as it was given.
        self.is_as_given = True
        self.key.append((len(args), *kwargs))
        self.arguments = [self._pass(each) for each in args], {key: self._pass(each) for key, each in kwargs.items()}

    def _pass(self, given: Any) -> Any:
        kind = type(given)
        if isinstance(given, Tensor):
            return self._pass_tensor(given)
        if (kind is np.ndarray or kind is np.memmap) and dtypes.kind_of(given.dtype) in "biufc":
            return self._pass_copy(given, as_tensor(given, "capture"))
        if is_constant(given) or (kind is slice and all(map(is_constant, (given.start, given.stop, given.step)))):
            self.key.append((kind, given if isinstance(given, int | str | bytes) else repr(given)))
        elif (parts := _parts(given)) is not None:
            return self._pass_container(given, parts)
        else:
            self.key.append(kind)
            self.objects.append(given)
        return given

    def _pass_tensor(self, given: Tensor) -> Tensor:
        node = given._graph_node()
        if (node is not None and node.leaf is not None) or type(given) is not Tensor:
            self.key.append(type(given))
            self.objects.append(given)
            return given
        if self._copies_slices and is_slice(given):
            self.is_as_given = False
            passed = converted(given)
            passed._storage.wraps_silently = given._storage.wraps_silently
            return self._pass_copy(given, passed)
        passed = at_edge(given._storage, given._layout, True) if node is not None and self._cuts_history else given
        self.is_as_given &= passed is given
        self.identities.append((passed, _identity_of(passed)))
        return self._add_input(passed)

    def _pass_copy(self, given: Any, passed: Tensor) -> Tensor:
        self.copies.append((given, passed, passed._storage.version))
        return self._add_input(passed)

    def _add_input(self, tensor: Tensor) -> Tensor:
        self.inputs.append(tensor)
        port = self.ports.setdefault(tensor._storage, len(self.ports))
        self.key.append((describe(tensor), tensor._node is None, tensor._storage.wraps_silently, port))
        return tensor

    def _pass_container(self, given: Any, parts: dict[Any, Any]) -> Any:
        kind = type(given)
        self.key.append((kind, *parts))
        if kind not in (tuple, list, dict, OrderedDict):
            self.objects.append(kind)
        passed, new = given, {key: self._pass(each) for key, each in parts.items()}
        if not all(map(operator.is_, parts.values(), new.values())):
            is_tuple = isinstance(given, tuple)
            passed = tuple.__new__(kind, new.values()) if is_tuple else _fill(copy.copy(given), new)
        if not isinstance(given, tuple):
            self._containers.append((given, passed, new))
        return passed

    def _changed_containers(self) -> list[tuple[Any, Any, dict[Any, Any]]]:
        found = [(given, passed, parts, _parts(passed) or {}) for given, passed, parts in self._containers]
        return [
            (given, passed, now)
            for given, passed, parts, now in found
            if list(now) != list(parts) or not all(map(operator.is_, now.values(), parts.values()))
        ]

    def side_effect(self) -> str | None:
        """What the function has changed about its arguments, other than their elements."""
        if _modes() != self.key[0]:
            return "it leaves a mode switched"
        is_altered = any(
            not all(map(operator.is_, _identity_of(tensor), identity)) for tensor, identity in self.identities
        )
        return "it changes an argument" if is_altered or self._changed_containers() else None

    def has_written_array(self) -> bool:
        arrays = [each for each in self.copies if isinstance(each[0], np.ndarray)]
        return any(passed._storage.version != version for _, passed, version in arrays)

    def write_back(self) -> None:
        """Shows the caller what the function has done to copies of its arguments."""
        for given, passed, version in self.copies:
            if passed._storage.version == version:
                continue
            if isinstance(given, Tensor):
                overwrite(given, passed)
            else:
                new = passed.numpy()
                np.copyto(given, new, casting="unsafe", where=new != given.astype(new.dtype))
        if any(given is not passed for given, passed, _ in self._containers):
            originals = {id(passed): given for given, passed, _ in (*self.copies, *self._containers)}
            for given, passed, parts in self._changed_containers():
                if given is not passed:
                    _fill(given, {key: originals.get(id(each), each) for key, each in parts.items()})
