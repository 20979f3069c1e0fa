"""The backward pass. It is iterative, and frees each node's saved tensors as soon as they are used."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from wgtensor.graph.history import History, changed_in_place
from wgtensor.graph.modes import autocast_mode, grad_mode, switched
from wgtensor.graph.nodes import Node, Saved, Variable, wrap
from wgtensor.graph.observing import inspector
from wgtensor.graph.sums import InPlaceSums, PartialGradient, Sums
from wgtensor.stream import stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def ancestors(roots: Sequence[Node], oldest: int = 0) -> set[Node]:
    """The roots and all that they came from. The search does not go on behind a node older than `oldest`."""
    found = set(roots)
    stack = list(found)
    while stack:
        node = stack.pop()
        if node.order >= oldest:
            for parent in node.parents:
                if parent is not None and parent not in found:
                    found.add(parent)
                    stack.append(parent)
    return found


def _leading_to(roots: Sequence[Node], targets: Collection[Node]) -> set[Node]:
    """The nodes through which a gradient passes on its way to a target."""
    oldest = min(map(attrgetter("order"), targets))
    leading: set[Node] = set()
    for node in sorted(ancestors(roots, oldest), key=attrgetter("order")):
        # Where a freed node or a captured result came from is not known, and the pass will say so.
        is_lost = node.order > oldest and node.leaf is None and not node.parents
        if is_lost or any(parent in leading or parent in targets for parent in node.parents):
            leading.add(node)
    return leading


def _check(nodes: Collection[Node]) -> None:
    """Makes a pass that must fail do so before it changes any gradient."""
    recomputers = set()
    for node in nodes:
        if node.rule is None and node.leaf is None:
            raise RuntimeError(
                f"backward: the graph at {node.name} was freed by an earlier pass; give that pass retain_graph=True"
            )
        if node.saved:
            _check_unchanged(node, node.saved)
        elif node.recomputer is not None and node.recomputer not in recomputers:
            recomputers.add(node.recomputer)
            node.recomputer.check()


def _check_unchanged(node: Node, saved: Saved) -> None:
    for each in saved:
        if each is not None and each[0].version != each[2]:
            raise changed_in_place(node.name, each[1].shape)


def _saved_tensors(node: Node) -> list[Tensor | None]:
    saved = node.saved if node.recomputer is None else node.recomputer.recover(node)
    _check_unchanged(node, saved)
    return [None if each is None else wrap(each[0], each[1]) for each in saved]


def accumulate(tensor: Tensor, gradient: Tensor) -> None:
    if (total := tensor.grad) is None:
        tensor.grad = gradient
    elif grad_mode.get() or total._node is not None:
        tensor.grad = total + gradient
    else:
        total += gradient


class Pass:
    """One backward pass.

    Args:
        create_graph: The gradients get history.
        is_batched: The gradients that it starts from are batched by `vmap`.
        calls_hooks: False for a pass that only serves forward mode, on which hooks have no effect.
    """

    def __init__(
        self, retain_graph: bool = False, create_graph: bool = False, is_batched: bool = False, calls_hooks: bool = True
    ) -> None:
        self._retain_graph, self._create_graph, self._is_batched = retain_graph, create_graph, is_batched
        self._is_composed, self._calls_hooks = create_graph or is_batched, calls_hooks
        self._sums = Sums() if self._is_composed else InPlaceSums()
        self._wanted: Collection[Node] = ()

    def to_leaves(self, roots: Sequence[tuple[Node, Tensor]]) -> None:
        """Sends each root's gradient back through the graph, and adds what reaches each leaf to its `grad`."""
        nodes = ancestors([node for node, _ in roots])
        self._run(roots, nodes, nodes, None)

    def to_targets(self, roots: Sequence[tuple[Node, Tensor]], targets: Collection[Node]) -> dict[Node, Tensor]:
        """The gradient of each target that is reached. Only the nodes on the way to them are run."""
        found: dict[Node, Any] = dict.fromkeys(targets)
        if found:
            leading = _leading_to([node for node, _ in roots], found)
            self._run(roots, leading, leading.union(found), found)
        return {node: gradient for node, gradient in found.items() if gradient is not None}

    def nested(self, root: Node, gradient: Tensor, targets: Collection[Node]) -> dict[Any, Tensor]:
        return Pass(True, self._create_graph, self._is_batched).to_targets([(root, gradient)], targets)

    def _run(
        self, roots: Sequence[tuple[Node, Tensor]], running: set[Node], wanted: set[Node], found: dict[Node, Any] | None
    ) -> None:
        _check(running)
        self._wanted, sums, judge = wanted, self._sums, inspector.get()
        children = dict.fromkeys(wanted, 0)
        for node in running:
            for parent in node.parents:
                if parent in children:
                    children[parent] += 1
        # Leaves go first, so that adding to `grad` fuses with the kernel that made the gradient. Then the
        # newest node, which frees memory in the reverse of the order that it was taken.
        ready = [(node.leaf is None, -node.order, node) for node, count in children.items() if not count]
        heapq.heapify(ready)
        with switched(grad_mode, self._create_graph), switched(autocast_mode, False):
            for node, gradient in roots:
                if node in wanted:
                    sums.add(node, gradient, "backward")
            while ready:
                node = heapq.heappop(ready)[2]
                if node in sums.totals:
                    saved = _saved_tensors(node) if (node.saved or node.recomputer) and node in running else ()
                    if judge is None:
                        self._visit(node, saved, node in running, found)
                    else:
                        judge.run(node, functools.partial(self._visit_for_judging, node, saved, node in running, found))
                    del saved
                if node not in running:
                    continue
                for parent in node.parents:
                    if parent in children:
                        children[parent] -= 1
                        if not children[parent]:
                            heapq.heappush(ready, (parent.leaf is None, -parent.order, parent))
                if not self._retain_graph and node.leaf is None and not node.is_lasting:
                    node.rule, node.recomputer, node.saved = None, None, ()
                    if found is None:
                        node.parents = ()

    def _visit_for_judging(self, node: Node, *details: Any) -> list[Any]:
        self._visit(node, *details)
        return [self._sums.totals.get(parent) for parent in node.parents if parent is not None]

    def _visit(self, node: Node, saved: Sequence[Any], goes_on: bool, found: dict[Node, Any] | None) -> None:
        sums = self._sums
        gradient = sums.pop(node)
        if node.hooks and self._calls_hooks:
            gradient = self._hooked(node, gradient, found is None)
        if found is not None and node in found:
            found[node] = gradient = sums.exclusive(gradient)
            sums.hold(gradient)
        if not goes_on:
            return
        if (rule := node.rule) is not None:
            if self._is_composed:
                results = rule.composed_backward(History(node, self, self._wanted), gradient, *saved)
            else:
                gradient = sums.exclusive(gradient) if rule.consumes_gradient else gradient
                results = rule.backward(gradient, *saved)
            self._pass_on(node, gradient, results)
        elif node.leaf is not None and (leaf := node.leaf()) is not None and leaf._node is node:
            # Another thread's pass may be adding to the same leaf.
            with stream.lock:
                if leaf.grad is None:
                    gradient = sums.exclusive(gradient)
                    sums.hold(gradient)
                accumulate(leaf, gradient)

    def _pass_on(self, node: Node, gradient: Any, results: Sequence[Any]) -> None:
        sums, wanted = self._sums, self._wanted
        if PartialGradient not in map(type, results):
            for parent, result in zip(node.parents, results, strict=True):
                if result is not None and parent is not None and parent in wanted:
                    sums.add(parent, result, node.name)
            return
        # A partial gradient changes a total in place, so what it has still to read must count as in use.
        for result in (gradient, *results):
            sums.hold(result)
        for parent, result in zip(node.parents, results, strict=True):
            if result is not None and parent is not None and parent in wanted:
                sums.add(parent, result, node.name)
            sums.hold(result, -1)
        sums.hold(gradient, -1)

    def _hooked(self, node: Node, gradient: Tensor, fills_grad: bool) -> Tensor:
        sums = self._sums
        for key, hook in list((node.hooks or {}).items()):
            if key == "retain_grad" and not fills_grad:
                continue
            # The hook may change its argument in place, or hold on to it.
            gradient = sums.exclusive(gradient)
            sums.hold(gradient)
            if (replacement := hook(gradient)) is not None:
                if not isinstance(replacement, Variable) or replacement.shape != node.shape:
                    raise ValueError(f"register_hook: the hook must return None or a tensor of shape {node.shape}")
                gradient = replacement.astype(node.dtype, copy=False)
                sums.hold(gradient)
        return gradient
