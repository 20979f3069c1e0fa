"""Graph nodes, and the base class that ties a tensor to its node."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

from wgtensor.dtypes import DType, has_gradients
from wgtensor.graph.modes import grad_mode
from wgtensor.graph.observing import inspector, interceptors
from wgtensor.layout import Layout, Shape
from wgtensor.stream import Storage, View

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor
    from wgtensor.graph.history import History

Hook: TypeAlias = Callable[["Tensor"], "Tensor | None"]
#: (storage, layout, version) for each saved tensor.
Saved: TypeAlias = Sequence[tuple[Storage, Layout, int] | None]

#: A node is always newer than its parents.
next_order = itertools.count().__next__


class Rule:
    """How gradients pass back through one call of an op. It holds no tensor: those are saved in the node."""

    __slots__ = ()

    name: str
    #: `backward` changes its gradient in place, and so gets one that nothing else holds.
    consumes_gradient = False
    #: `backward` is made of differentiable ops, in which the saved tensors are constants.
    composes = False

    def backward(self, gradient: Any, /, *saved: Any) -> Sequence[Any]:
        """A gradient, or None, for each input, with that input's shape. It may launch kernels directly."""
        raise NotImplementedError

    def composed_backward(self, history: History, gradient: Any, /, *saved: Any) -> Sequence[Any]:
        """As `backward`, but in ops that can be differentiated and batched. `history` ties `saved` to the graph."""
        if self.composes:
            return self.backward(gradient, *saved)
        raise NotImplementedError(f"{self.name}: its gradient cannot be differentiated or batched")


class Recomputer(Protocol):
    """Stands in for nodes' saved tensors, and makes them again when backward asks."""

    def adopt(self, node: Node) -> None: ...

    def check(self) -> None: ...

    def recover(self, node: Node) -> Saved: ...


#: Set by `checkpoint`: adopts each new node that saves tensors.
recomputer: ContextVar[Recomputer | None] = ContextVar("recomputer", default=None)


class Node:
    """How one tensor's gradient reaches its inputs. It never refers to that tensor, so there is no cycle."""

    __slots__ = (
        "__weakref__",
        "dtype",
        "hooks",
        "is_lasting",
        "leaf",
        "name",
        "order",
        "origin",
        "parents",
        "recomputer",
        "rule",
        "saved",
        "shape",
    )

    def __init__(self, rule: Rule | None, shape: Shape, dtype: DType, parents: Sequence[Node | None]) -> None:
        self.name = "leaf" if rule is None else rule.name
        self.shape = shape
        self.dtype = dtype
        self.parents = parents
        #: None for a leaf, and for a node that a backward pass has freed.
        self.rule = rule
        self.saved: Saved = ()
        self.recomputer: Recomputer | None = None
        #: A view of a leaf holds no memory, so backward does not free its node.
        self.is_lasting = False
        self.hooks: dict[object, Hook] | None = None
        self.leaf: weakref.ref[Tensor] | None = None
        self.order = next_order()
        self.origin = None if not interceptors or (judge := inspector.get()) is None else judge.origin()

    def save(self, tensors: Sequence[Tensor | None]) -> None:
        self.saved = [None if x is None else (x._storage, x._layout, x._storage.version) for x in tensors]
        if (adopter := recomputer.get()) is not None:
            adopter.adopt(self)


class Variable(View):
    """The part of `Tensor` that ops and the backward pass need, which keeps them from importing it."""

    __slots__ = ("_base", "_base_node", "_grad", "_node", "dtype")

    _concrete: ClassVar[Any] = None
    #: Set by `capture`: hears of each read (False) and write (True) of a tensor's gradient.
    _grad_watcher: ClassVar[Callable[[Any, bool], None] | None] = None

    dtype: DType
    _node: Node | None
    #: For a view: the tensor that it looks into, and that tensor's node when `_node` was derived from it.
    _base: Tensor | None
    _base_node: Node | None
    _grad: Tensor | None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Variable._concrete = Variable._concrete or cls

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._layout.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._layout.size

    def _graph_node(self) -> Node | None:
        """The node, or None for a tensor that needs no gradient."""
        base = self._base
        if base is not None and base._node is not self._base_node:
            self._follow_base()
        return self._node

    def _follow_base(self) -> None:
        """Derives a view's node again, after a write has changed the history of its base."""
        raise NotImplementedError


def wrap(storage: Storage, layout: Layout, cls: Any = None) -> Tensor:
    """A tensor with no history."""
    tensor = object.__new__(cls or Variable._concrete)
    tensor._storage = storage
    tensor._layout = layout
    tensor.dtype = storage.dtype
    tensor._node = tensor._base = tensor._base_node = tensor._grad = None
    return tensor


def needs_grad(x: object) -> bool:
    """Whether an op that is called now must pass a gradient to `x`, which may be anything."""
    return isinstance(x, Variable) and grad_mode.get() and x._graph_node() is not None


def with_node(x: Tensor, node: Node | None) -> Tensor:
    """The same memory, as a tensor whose gradient goes to `node`."""
    twin = wrap(x._storage, x._layout)
    twin._node = node
    return twin


def record(rule: Rule, out: Tensor, inputs: Sequence[object], saved: Sequence[Tensor | None] = ()) -> Tensor:
    """Gives `out` a node if any input needs a gradient, and returns `out`."""
    if not grad_mode.get() or not has_gradients(out.dtype):
        return out
    parents = [x._graph_node() if isinstance(x, Variable) else None for x in inputs]
    if any(parents):
        node = out._node = Node(rule, out._layout.shape, out.dtype, parents)
        if saved:
            node.save(saved)
    return out


def make_leaf(tensor: Tensor) -> None:
    node = Node(None, tensor.shape, tensor.dtype, ())
    node.leaf = weakref.ref(tensor)
    tensor._node, tensor._base, tensor._base_node = node, None, None
