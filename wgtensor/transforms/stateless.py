"""Calls a module as a function of its parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from wgtensor.graph.modes import switched
from wgtensor.kernels.core import as_tensor

if TYPE_CHECKING:
    from wgtensor.nn import Module

_OP = "functional_call"


class Swap(NamedTuple):
    """A module's members by name, and the tensors that stand in for them."""

    module: Module
    own: Mapping[str, Any]
    given: Mapping[str, Any]


#: The calls of `functional_call` that this thread is inside, from the outermost.
open_swaps: ContextVar[tuple[Swap, ...]] = ContextVar("open_swaps", default=())


@contextmanager
def swapped(swaps: tuple[Swap, ...]) -> Iterator[None]:
    """Has just these stand-ins in place. A checkpoint's second run comes after its `functional_call` has returned."""
    before = open_swaps.get()
    try:
        _exchange(before, swaps)
        with switched(open_swaps, swaps):
            yield
    finally:
        _exchange(swaps, before)


def _exchange(old: Sequence[Swap], new: Sequence[Swap]) -> None:
    for each in reversed(old):
        _put(each.module, each.own)
    for each in new:
        _put(each.module, each.given)


def _merged(dicts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for each in dicts:
        if not isinstance(each, Mapping):
            raise TypeError(f"{_OP}: needs dicts from names to tensors, not {type(each).__name__}")
        if repeated := sorted(merged.keys() & each.keys()):
            raise ValueError(f"{_OP}: {repeated} are in more than one of the dicts")
        merged |= {name: as_tensor(tensor, _OP) for name, tensor in each.items()}
    return merged


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls `module` with the given tensors in place of the parameters and buffers of those names.

    `args` is a tuple of arguments, or the only one. With `tie_weights`, a tensor that stands in for a tied weight
    does so under all of its names. A name that the module lacks is an error; with `strict`, so is one left out.
    If the module assigns a new tensor to a buffer that was given, that tensor goes into the dict.

    >>> layer = nn.Linear(2, 1, bias=False)
    >>> wg.func.functional_call(layer, {"weight": wg.ones((1, 2))}, wg.tensor([3.0, 4.0])).tolist()
    [7.0]
    """
    dicts = parameter_and_buffer_dicts
    dicts = dicts if isinstance(dicts, Sequence) else [dicts]
    given = _merged(dicts)
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    for name in given.keys() - own.keys():
        raise ValueError(f"{_OP}: {type(module).__name__} has no parameter or buffer {name!r}")
    if tie_weights:
        by_identity: dict[int, Any] = {}
        for name, tensor in given.items():
            if by_identity.setdefault(id(own[name]), tensor) is not tensor:
                raise ValueError(f"{_OP}: {name!r} is tied to a weight that was given another tensor; see tie_weights")
        given = {name: by_identity[id(each)] for name, each in own.items() if id(each) in by_identity}
    if strict and (missing := [name for name in own if name not in given]):
        raise RuntimeError(f"{_OP}: with strict=True, {missing} must be given too")
    with swapped((*open_swaps.get(), Swap(module, {name: own[name] for name in given}, given))):
        result = module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
        now = dict(module.named_buffers(remove_duplicate=False))
    for each in dicts:
        for name in each.keys() & now.keys():
            if now[name] is not given[name] and isinstance(each, MutableMapping):
                each[name] = now[name]
    return result


def _put(module: Module, tensors: Mapping[str, Any]) -> None:
    """Goes around `__setattr__`, which would refuse a plain tensor and retire the member."""
    for full_name, tensor in tensors.items():
        path, _, name = full_name.rpartition(".")
        owner = module.get_submodule(path)
        (owner._parameters if name in owner._parameters else owner._buffers)[name] = vars(owner)[name] = tensor
