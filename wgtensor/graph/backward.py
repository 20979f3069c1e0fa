"""The backward pass. It is iterative, and frees each node's saved tensors as soon as they are used."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

from wgtensor.graph.modes import autocast_mode, grad_mode, switched
from wgtensor.graph.nodes import Backward, Node, Saved, Variable, wrap
from wgtensor.stream import stream
from wgtensor.stream.values import next_serial

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

#: The node whose backward function is running, for `detect_anomaly`.
running_node: ContextVar[Node | None] = ContextVar("running_node", default=None)
Receiver: TypeAlias = Callable[["Tensor", "Tensor"], None]


class PartialGradient:
    """A gradient that is zero nearly everywhere, as a slice's or a lookup's is.

    `add_to(total)` adds it in place to a dense tensor and returns that. Given None, it starts from zeros.
    """

    __slots__ = ("add_to",)

    def __init__(self, add_to: Callable[[Any], Any]) -> None:
        self.add_to = add_to


class _Bundle(list[Any]):
    """The gradient of each output of an op that has several; None for one that the pass did not reach."""


def record_several(
    name: str, outputs: Sequence[Tensor], inputs: Sequence[object], backward: Backward, saved: Sequence[Tensor | None]
) -> None:
    """As `record`, for float outputs that share `backward(gradients, *saved)`. Some gradients may be None."""
    parents = [x._graph_node() if isinstance(x, Variable) else None for x in inputs]
    if not (outputs and grad_mode.get() and any(parents)):
        return
    shared, count = Node(name, (), outputs[0].dtype, parents, backward), len(outputs)
    shared.save(saved)

    def pass_on(index: int, gradient: Tensor) -> tuple[PartialGradient]:
        def add_to(bundle: _Bundle | None) -> _Bundle:
            bundle = bundle or _Bundle([None] * count)
            bundle[index] = gradient
            return bundle

        return (PartialGradient(add_to),)

    for index, out in enumerate(outputs):
        out._node = Node(name, out.shape, out.dtype, (shared,), functools.partial(pass_on, index))


class _Sums:
    """The gradients that have reached each node so far."""

    def __init__(self) -> None:
        self._totals: dict[Node, Any] = {}
        self._start = next_serial()
        #: How many totals each storage is in, counting for good those that a leaf or a hook has kept.
        self._users: dict[int, int] = {}

    def keep(self, gradient: Any, change: int = 1) -> None:
        if isinstance(gradient, Variable):
            serial = gradient._storage.serial
            self._users[serial] = self._users.get(serial, 0) + change
        elif type(gradient) is _Bundle:
            for each in gradient:
                self.keep(each, change)

    def exclusive(self, gradient: Any) -> Any:
        """`gradient`, or a copy if it is not a dense tensor that only this pass knows."""
        if not isinstance(gradient, Variable):
            return gradient
        storage, layout = gradient._storage, gradient._layout
        is_whole = layout.is_dense and layout.size == storage.value.size
        if is_whole and storage.serial > self._start and not self._users.get(storage.serial):
            return wrap(storage, layout)
        return wrap(storage, layout).copy()

    def pop(self, node: Node) -> Any:
        total = self._totals.pop(node, None)
        self.keep(total, -1)
        return total

    def add(self, node: Node, gradient: Any, source: str) -> None:
        total = self.pop(node)
        if isinstance(gradient, PartialGradient):
            total = gradient.add_to(self.exclusive(total))
        else:
            if gradient.shape != node.shape:
                raise RuntimeError(f"{source}: backward gave shape {gradient.shape} for an input of {node.shape}")
            gradient = gradient.astype(node.dtype, copy=False)
            total = gradient if total is None else total + gradient
        self._totals[node] = total
        self.keep(total)


def _count_children(roots: Sequence[Node]) -> dict[Node, int]:
    """Also checks the whole graph, so that a pass that must fail does so before it changes any gradient."""
    children = dict.fromkeys(roots, 0)
    stack = list(children)
    keepers = set()
    while stack:
        node = stack.pop()
        if node.backward is None and node.leaf is None:
            raise RuntimeError(
                f"backward: the graph at {node.name} was freed by an earlier pass; give that pass retain_graph=True"
            )
        _check_unchanged(node, node.saved)
        if node.keeper is not None and node.keeper not in keepers:
            keepers.add(node.keeper)
            node.keeper.check()
        for parent in node.parents:
            if parent is not None:
                if parent not in children:
                    stack.append(parent)
                children[parent] = children.get(parent, 0) + 1
    return children


def _check_unchanged(node: Node, saved: Saved) -> None:
    for each in saved:
        if each is not None and each[0].version != each[2]:
            raise RuntimeError(
                f"backward: a tensor of shape {each[1].shape} that {node.name} saved for its gradient was "
                "changed in place afterwards; change a copy instead"
            )


def _saved_tensors(node: Node) -> list[Tensor | None]:
    saved = node.saved if node.keeper is None else node.keeper.recover(node)
    _check_unchanged(node, saved)
    return [None if each is None else wrap(each[0], each[1]) for each in saved]


def accumulate(leaf: Tensor, gradient: Tensor) -> None:
    if (total := leaf.grad) is None:
        leaf.grad = gradient
    else:
        total += gradient


def run_backward(
    roots: Sequence[tuple[Node, Tensor]], retain_graph: bool = False, receive: Receiver = accumulate
) -> None:
    """Sends each root's gradient back through the graph, and calls `receive(leaf, gradient)` once a leaf."""
    children = _count_children([node for node, _ in roots])
    sums = _Sums()
    # Leaves go first, so that adding to `grad` fuses with the kernel that made the gradient. Then the
    # newest node, which frees memory in the reverse of the order that it was taken.
    ready = [(node.leaf is None, -node.order, node) for node, count in children.items() if not count]
    heapq.heapify(ready)
    token = running_node.set(None)
    try:
        with switched(grad_mode, False), switched(autocast_mode, False):
            for node, gradient in roots:
                sums.add(node, gradient, "backward")
            while ready:
                node = heapq.heappop(ready)[2]
                running_node.set(node)
                _run_node(node, sums, receive)
                for parent in node.parents:
                    if parent is not None:
                        children[parent] -= 1
                        if not children[parent]:
                            heapq.heappush(ready, (parent.leaf is None, -parent.order, parent))
                if not retain_graph and node.leaf is None and not node.is_lasting:
                    node.backward, node.keeper, node.saved, node.parents = None, None, (), ()
    finally:
        running_node.reset(token)


def _run_node(node: Node, sums: _Sums, receive: Receiver) -> None:
    gradient = sums.pop(node)
    if gradient is None:
        return
    for hook in list(node.hooks.values()) if node.hooks else ():
        # The hook may change its argument in place, or hold on to it.
        gradient = sums.exclusive(gradient)
        sums.keep(gradient)
        if (replacement := hook(gradient)) is not None:
            if not isinstance(replacement, Variable) or replacement.shape != node.shape:
                raise ValueError(f"register_hook: the hook must return None or a tensor of shape {node.shape}")
            gradient = replacement.astype(node.dtype, copy=False)
            sums.keep(gradient)
    if node.backward is not None:
        results = node.backward(gradient, *_saved_tensors(node))
        # Results may be views of one another, so all count as in use until each has found its place.
        for result in results:
            sums.keep(result)
        has_partial = any(isinstance(result, PartialGradient) for result in results)
        sums.keep(gradient, has_partial)
        for parent, result in zip(node.parents, results, strict=True):
            if parent is not None and result is not None:
                sums.add(parent, result, node.name)
            sums.keep(result, -1)
        sums.keep(gradient, -has_partial)
    elif node.leaf is not None and (leaf := node.leaf()) is not None and leaf._node is node:
        # Another thread's pass may be adding to the same leaf.
        with stream.lock:
            if receive is not accumulate or leaf.grad is None:
                gradient = sums.exclusive(gradient)
                sums.keep(gradient)
            receive(leaf, gradient)
