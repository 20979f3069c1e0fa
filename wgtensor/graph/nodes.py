"""Graph nodes, and the base class that ties a tensor to its node."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

from wgtensor.dtypes import DType, has_gradients
from wgtensor.graph.modes import grad_mode
from wgtensor.layout import Layout, Shape
from wgtensor.stream import Storage, View

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

#: Takes the output's gradient and the saved tensors; returns a gradient, or None, for each input.
Backward: TypeAlias = Callable[..., Sequence[Any]]
Hook: TypeAlias = Callable[["Tensor"], "Tensor | None"]
#: (storage, layout, version) for each saved tensor.
Saved: TypeAlias = Sequence[tuple[Storage, Layout, int] | None]

_next_order = itertools.count().__next__


class Keeper(Protocol):
    """Stands in for nodes' saved tensors, and makes them again when backward asks."""

    def adopt(self, node: Node) -> None: ...

    def check(self) -> None: ...

    def recover(self, node: Node) -> Saved: ...


#: Set by `checkpoint`: adopts each new node that saves tensors.
keeper: ContextVar[Keeper | None] = ContextVar("keeper", default=None)
#: Set by `detect_anomaly`: describes the op and the user's line that are running.
locator: ContextVar[Callable[[], Any] | None] = ContextVar("locator", default=None)


class Node:
    """How one tensor's gradient reaches its inputs. It never refers to that tensor, so there is no cycle."""

    __slots__ = (
        "backward",
        "dtype",
        "hooks",
        "is_lasting",
        "keeper",
        "leaf",
        "name",
        "order",
        "origin",
        "parents",
        "saved",
        "shape",
    )

    def __init__(
        self, name: str, shape: Shape, dtype: DType, parents: Sequence[Node | None], backward: Backward | None
    ) -> None:
        self.name = name
        self.shape = shape
        self.dtype = dtype
        self.parents = parents
        #: None for a leaf, and for a node that a backward pass has freed.
        self.backward = backward
        self.saved: Saved = ()
        self.keeper: Keeper | None = None
        #: A view of a leaf holds no memory, so backward does not free its node.
        self.is_lasting = False
        self.hooks: dict[object, Hook] | None = None
        self.leaf: weakref.ref[Tensor] | None = None
        self.order = _next_order()
        self.origin = None if (locate := locator.get()) is None else locate()

    def save(self, tensors: Sequence[Tensor | None]) -> None:
        self.saved = [None if x is None else (x._storage, x._layout, x._storage.version) for x in tensors]
        if (adopter := keeper.get()) is not None:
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


def record(
    name: str, out: Tensor, inputs: Sequence[object], backward: Backward, saved: Sequence[Tensor | None] = ()
) -> Tensor:
    """Gives `out` a node if any input needs a gradient, and returns `out`.

    `backward(gradient, *saved)` returns one gradient for each input, with that input's shape. It must not
    close over tensors: pass them as `saved`, so that a later write to one is noticed.
    """
    if not grad_mode.get() or not has_gradients(out.dtype):
        return out
    parents = [x._graph_node() if isinstance(x, Variable) else None for x in inputs]
    if any(parents):
        node = out._node = Node(name, out._layout.shape, out.dtype, parents, backward)
        if saved:
            node.save(saved)
    return out


def make_leaf(tensor: Tensor) -> None:
    node = Node("leaf", tensor.shape, tensor.dtype, (), None)
    node.leaf = weakref.ref(tensor)
    tensor._node, tensor._base, tensor._base_node = node, None, None
