"""Adds up the gradients that reach each node during a backward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wgtensor.graph.nodes import Node, Variable, wrap
from wgtensor.stream.values import next_serial


class PartialGradient:
    """A gradient that is zero nearly everywhere, as a slice's or a lookup's is.

    `add_to(total)` adds it in place to a dense tensor and returns that. Given None, it starts from zeros.
    """

    __slots__ = ("add_to",)

    def __init__(self, add_to: Callable[[Any], Any]) -> None:
        self.add_to = add_to


class Bundle(list[Any]):
    """The gradient of each output of an op that has several; None for one that the pass did not reach."""


class Sums:
    """Totals in ordinary ops, for a pass whose gradients have history or are batched."""

    def __init__(self) -> None:
        self.totals: dict[Node, Any] = {}

    def hold(self, gradient: Any, change: int = 1) -> None:
        """Notes that something else has `gradient`, or with a negative `change` has it no longer."""

    def exclusive(self, gradient: Any) -> Any:
        """`gradient`, or a copy if it is not a dense tensor that only this pass knows."""
        return gradient if gradient is None or type(gradient) is Bundle else gradient.copy()

    def pop(self, node: Node) -> Any:
        total = self.totals.pop(node, None)
        self.hold(total, -1)
        return total

    def add(self, node: Node, gradient: Any, source: str) -> None:
        total = self.pop(node) if node in self.totals else None
        if type(gradient) is PartialGradient:
            total = gradient.add_to(self.exclusive(total))
        else:
            if gradient._layout.shape != node.shape:
                raise RuntimeError(f"{source}: backward gave shape {gradient.shape} for an input of {node.shape}")
            if gradient.dtype is not node.dtype:
                # A real input moves only along the real axis.
                gradient = gradient.real.astype(node.dtype)
            total = gradient if total is None else total + gradient
        self.totals[node] = total
        self.hold(total)


class InPlaceSums(Sums):
    """Knows which gradients nothing else can see, so that they can be changed or handed over with no copy."""

    def __init__(self) -> None:
        super().__init__()
        self._start = next_serial()
        #: How many totals each storage is in, counting for good those that a leaf or a hook has kept.
        self._users: dict[int, int] = {}

    def hold(self, gradient: Any, change: int = 1) -> None:
        if isinstance(gradient, Variable):
            serial = gradient._storage.serial
            self._users[serial] = self._users.get(serial, 0) + change
        elif type(gradient) is Bundle:
            for each in gradient:
                self.hold(each, change)

    def exclusive(self, gradient: Any) -> Any:
        if not isinstance(gradient, Variable):
            return gradient
        storage, layout = gradient._storage, gradient._layout
        is_whole = layout.is_dense and layout.size == storage.value.size
        if is_whole and storage.serial > self._start and not self._users.get(storage.serial):
            return wrap(storage, layout)
        return wrap(storage, layout).copy()
