"""Recomputing activations in the backward pass.

The forward pass builds its usual graph, but the nodes give up the tensors that they saved. The first of them
that backward reaches runs the function again, and each takes the saved tensors of its twin from that run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from wgtensor import layout
from wgtensor.graph.modes import autocast_mode, grad_mode, switched
from wgtensor.graph.nodes import Node, Saved, Variable, recomputer, with_node, wrap
from wgtensor.graph.observing import observing, unobserved
from wgtensor.graph.trees import map_leaves
from wgtensor.kernels import generator
from wgtensor.kernels.core import converted, overwrite
from wgtensor.ops.batching import Batched, on_all_examples, only_inside, open_levels
from wgtensor.stream import Storage
from wgtensor.stream.values import next_serial
from wgtensor.transforms.stateless import open_swaps, swapped

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["checkpoint"]

P = ParamSpec("P")
R = TypeVar("R")


def _whole(storage: Storage) -> Tensor:
    return wrap(storage, layout.dense((storage.value.size,)))


class _Region:
    """One call of a checkpointed function."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        self._name = getattr(function, "__name__", type(function).__name__)
        args, kwargs = map_leaves(_as_it_is_now, arguments)
        self._call = functools.partial(function, *args, **kwargs)
        self._autocast, self._levels, self._swaps = autocast_mode.get(), open_levels.get(), open_swaps.get()
        self._random = generator.snapshot()
        self._generator = generator.state()._storage
        self._start = next_serial()
        #: Of the tensors that existed before: the version of each one read, and the old contents of each written.
        self._versions: dict[Storage, int] = {}
        self._originals: dict[Storage, Tensor] = {}
        #: By `Node.order`: what the node saved, and its twin's tensors from the second run.
        self._outlines: dict[int, Any] = {}
        self._recovered: dict[int, Saved] = {}
        self._twins: list[Node] | None = None

    @contextmanager
    def adopting(self) -> Iterator[None]:
        token = recomputer.set(self)
        try:
            yield
        finally:
            recomputer.reset(token)

    def observe(self, label: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        read = self._existing(inputs)
        for storage in read:
            self._versions.setdefault(storage, storage.version)
        for storage in self._existing(outputs):
            # A weight's float16 copy is a cache, which must not be rewound.
            is_cache = any(each.half_copy is not None and each.half_copy.storage is storage for each in read)
            if not is_cache and storage not in self._originals:
                with unobserved():
                    self._originals[storage] = converted(_whole(storage))

    def _existing(self, operands: Sequence[Any]) -> list[Storage]:
        storages = [each._storage for each in operands if isinstance(each, Variable)]
        return [each for each in storages if each.serial < self._start and each is not self._generator]

    def adopt(self, node: Node) -> None:
        if self._twins is not None:
            self._twins.append(node)
        else:
            self._outlines[node.order] = _outline(node)
            node.saved, node.recomputer = (), self

    def check(self) -> None:
        for storage, version in self._versions.items():
            if storage.version != version and storage not in self._originals:
                raise RuntimeError(
                    f"checkpoint: a tensor that {self._name} reads was changed in place before backward, so it "
                    "cannot be run again; change a copy instead"
                )

    def recover(self, node: Node) -> Saved:
        if node.order not in self._recovered:
            self._run_again()
        return self._recovered.pop(node.order)

    def _run_again(self) -> None:
        self.check()
        twins: list[Node] = []
        self._twins = twins
        try:
            with self._rewound(), generator.restored(self._random), self.adopting(), swapped(self._swaps):
                with switched(grad_mode, True), switched(autocast_mode, self._autocast), only_inside(self._levels):
                    self._call()
                saved = [[self._detached(each) for each in twin.saved] for twin in twins]
        finally:
            self._twins = None
        if [_outline(twin) for twin in twins] != list(self._outlines.values()):
            raise RuntimeError(f"checkpoint: {self._name} ran different ops the second time; it must repeat itself")
        self._recovered = dict(zip(self._outlines, saved, strict=True))

    def _detached(self, saved: Any) -> Any:
        """A saved tensor that stays as it is when `_rewound` ends."""
        if saved is None or saved[0] not in self._originals or saved[0].version != saved[2]:
            return saved
        storage = converted(_whole(saved[0]))._storage
        return storage, saved[1], storage.version

    @contextmanager
    def _rewound(self) -> Iterator[None]:
        """Shows the function the state that it first saw, such as running statistics, and undoes its writes."""
        present = [(storage, converted(_whole(storage)), storage.version) for storage in self._originals]
        try:
            for storage, original in self._originals.items():
                overwrite(_whole(storage), original)
            yield
        finally:
            for storage, contents, version in present:
                overwrite(_whole(storage), contents)
                storage.version = version


def _as_it_is_now(argument: Any) -> Any:
    """The caller may change an array later, and an in-place op in the function may give a tensor a new history."""
    if isinstance(argument, np.ndarray):
        return argument.copy()
    if isinstance(argument, Batched):
        return on_all_examples(_as_it_is_now, argument)
    if not isinstance(argument, Variable) or ((node := argument._graph_node()) is not None and node.leaf is not None):
        return argument
    return with_node(argument, node)  # type: ignore[arg-type]


def _outline(node: Node) -> tuple[Any, ...]:
    return node.name, node.shape, [each and (each[1].shape, each[0].value.dtype) for each in node.saved]


def checkpoint(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Returns `function(*args, **kwargs)`, but keeps none of its activations: backward runs it again.

    Gradients are the same as without it, for arguments and for tensors that the function reaches itself, such
    as a module's parameters. The second run draws the same random numbers, has the same `autocast` mode, and
    does not repeat writes to tensors. Its Python code does run twice.

    >>> x = wg.tensor([1.0, 2.0], requires_grad=True)
    >>> wg.checkpoint(lambda t: t * t * t, x).sum().backward()
    >>> x.grad.tolist()
    [3.0, 12.0]
    """
    if not callable(function):
        raise TypeError(f"checkpoint: needs a function, not {type(function).__name__}")
    if not grad_mode.get():
        return function(*args, **kwargs)
    region = _Region(function, (args, kwargs))
    with observing(region.observe), region.adopting():
        return function(*args, **kwargs)
