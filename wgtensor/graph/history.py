"""What a gradient needs in order to have history itself, and the nodes that only pass gradients on."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from wgtensor.graph.modes import grad_mode, switched
from wgtensor.graph.nodes import Node, Rule, Variable, recomputer, with_node, wrap
from wgtensor.graph.sums import Bundle, PartialGradient

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor
    from wgtensor.graph.backward import Pass


class History:
    """Gives a node's saved tensors their places in the graph again.

    A saved tensor is often a rearranged or narrowed copy of an input, or comes from a checkpoint's second run.
    So the node's own edges supply the history, and first-order training saves nothing for it.
    """

    __slots__ = ("_node", "_pass", "_wanted")

    def __init__(self, node: Node, running: Pass, wanted: Collection[Node]) -> None:
        self._node, self._pass, self._wanted = node, running, wanted

    def wants(self, index: int) -> bool:
        """Whether the pass has any use for the gradient of that input."""
        return self._node.parents[index] in self._wanted

    def input(self, index: int, values: Tensor) -> Tensor:
        """`values`, which equal that input and have its shape, with its history."""
        return with_node(values, self._node.parents[index])

    def output(self, values: Tensor, index: int = 0) -> Tensor:
        """The same for the result, or for one of several."""
        node = self._node
        return with_node(values, node.rule.output(node, index, values) if type(node.rule) is Several else node)

    def refusing(self, values: Tensor, reason: str, *sources: Tensor | None) -> Tensor:
        """`values`, which depend on the inputs and on `sources` in an unknown way. Differentiating them raises."""
        parents = [*self._node.parents, *(each._graph_node() for each in sources if each is not None)]
        return with_node(values, Node(Refusal(self._node.name, reason), values.shape, values.dtype, parents))

    def through(self, composite: Callable[..., Tensor], gradient: Tensor, *inputs: Tensor | None) -> list[Any]:
        """The gradients of the first `inputs`, from running `composite`, which is the op written in other ops."""
        twins = [x if x is None else alias(self.input(index, x)) for index, x in enumerate(inputs)]
        with switched(grad_mode, True), switched(recomputer, None):
            out = composite(*twins)._graph_node()
        targets = [x._node if x is not None and self.wants(index) else None for index, x in enumerate(twins)]
        found = self._pass.nested(out, gradient, [each for each in targets if each is not None]) if out else {}
        return [found.get(each) for each in targets] + [None] * (len(self._node.parents) - len(inputs))


class Identity(Rule):
    __slots__ = ()
    name, composes = "alias", True

    def backward(self, gradient: Any, /) -> Sequence[Any]:
        return (gradient,)


def alias(x: Tensor) -> Tensor:
    """The same memory under a new node, so that this use of `x` can be told from its others."""
    parent = x._graph_node()
    return x if parent is None else with_node(x, Node(Identity(), x.shape, x.dtype, (parent,)))


class Refusal(Rule):
    """Raises if a gradient ever gets this far."""

    __slots__ = ("_error", "_reason", "name")
    composes = True

    def __init__(self, name: str, reason: str, error: type[Exception] = RuntimeError) -> None:
        self.name, self._reason, self._error = name, reason, error

    def backward(self, gradient: Any, /, *saved: Any) -> Sequence[Any]:
        raise self._error(f"{self.name}: {self._reason}")


class Kept:
    """A tensor that only a composed backward needs. Changing it in place does not spoil a first-order pass."""

    __slots__ = ("_layout", "_storage", "_version")

    def __init__(self, x: Tensor) -> None:
        self._storage, self._layout, self._version = x._storage, x._layout, x._storage.version

    def get(self, op: str) -> Tensor:
        if self._storage.version != self._version:
            raise changed_in_place(op, self._layout.shape)
        return wrap(self._storage, self._layout)


def changed_in_place(op: str, shape: tuple[int, ...]) -> RuntimeError:
    return RuntimeError(
        f"backward: a tensor of shape {shape} that {op} saved for its gradient was changed in place afterwards; "
        "change a copy instead"
    )


class _OneOfSeveral(Rule):
    __slots__ = ("_count", "_index", "name")
    composes = True

    def __init__(self, name: str, index: int, count: int) -> None:
        self.name, self._index, self._count = name, index, count

    def backward(self, gradient: Any, /, *saved: Any) -> Sequence[Any]:
        def add_to(bundle: Bundle | None) -> Bundle:
            bundle = bundle or Bundle([None] * self._count)
            bundle[self._index] = gradient
            return bundle

        return (PartialGradient(add_to),)


class Several(Rule):
    """The rule of an op with several float results, whose own rule takes a list of their gradients."""

    __slots__ = ("_outputs", "_rule", "name")

    def __init__(self, rule: Rule, count: int) -> None:
        self.name, self._rule = rule.name, rule
        self._outputs: list[Callable[[], Node | None]] = [lambda: None] * count

    def output(self, shared: Node, index: int, values: Tensor) -> Node:
        node = self._outputs[index]()
        if node is None or node.rule is None:
            node = Node(_OneOfSeveral(self.name, index, len(self._outputs)), values.shape, values.dtype, (shared,))
            self._outputs[index] = weakref.ref(node)
        return node

    def backward(self, gradient: Any, /, *saved: Any) -> Sequence[Any]:
        return self._rule.backward(gradient, *saved)

    def composed_backward(self, history: History, gradient: Any, /, *saved: Any) -> Sequence[Any]:
        return self._rule.composed_backward(history, gradient, *saved)


def record_several(
    rule: Rule, outputs: Sequence[Tensor], inputs: Sequence[object], saved: Sequence[Tensor | None] = ()
) -> None:
    """As `record`, for float outputs that share a rule. Some of the gradients that it gets may be None."""
    parents = [x._graph_node() if isinstance(x, Variable) else None for x in inputs]
    if outputs and grad_mode.get() and any(parents):
        several = Several(rule, len(outputs))
        shared = Node(several, (), outputs[0].dtype, parents)
        shared.save(saved)
        for index, out in enumerate(outputs):
            out._node = several.output(shared, index, out)
