"""Writes in place, and how the history of a tensor and of its views follows them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.errors import warn
from wgtensor.graph.history import History, Identity
from wgtensor.graph.modes import grad_mode
from wgtensor.graph.nodes import Node, Rule, Variable, needs_grad
from wgtensor.graph.observing import interceptors
from wgtensor.graph.trees import map_leaves
from wgtensor.kernels.core import ArrayLike, as_tensor, converted, filled, overwrite, with_layout
from wgtensor.layout import Layout
from wgtensor.ops.batching import Level, all_examples, innermost
from wgtensor.ops.op import Op
from wgtensor.ops.raw import gate
from wgtensor.ops.views import Relocate, copy, guard_of, placed, reshape, unbroadcast
from wgtensor.stream import stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def _is_whole(place: Layout, extent: int) -> bool:
    return place.is_dense and place.size == extent


class _OfBase(Rule):
    """Takes a view's gradient straight to its base."""

    __slots__ = ("_distinct", "_extent", "_whole")
    name = "view"

    def __init__(self, view: Layout, whole: Layout, extent: int) -> None:
        sizes = tuple(size if stride else min(size, 1) for size, stride in zip(view.shape, view.strides, strict=True))
        self._distinct, self._whole, self._extent = layout.strided(sizes, view.strides, view.offset), whole, extent

    def backward(self, gradient: Tensor, /) -> tuple[Any]:
        if _is_whole(self._whole, self._extent):
            return (placed(unbroadcast(gradient, self._distinct.shape), self._distinct, self._whole.shape),)
        return self.composed_backward(None, gradient)

    def composed_backward(self, history: History | None, gradient: Tensor, /) -> tuple[Tensor]:
        if self._whole.is_broadcast:
            # Its elements share memory, so a place in memory does not say which of them the view took.
            raise RuntimeError("backward: take views of a broadcast tensor after it requires a gradient, not before")
        return (Relocate(self._extent, self._distinct, self._whole)(unbroadcast(gradient, self._distinct.shape)),)


def follow_base(x: Tensor) -> None:
    """Gives a view the node that takes its gradient to its base's current node."""
    base = x._base
    assert base is not None
    x._node, x._base_node = None, base._node
    if base._node is not None:
        x._node = Node(_OfBase(x._layout, base._layout, x._storage.value.size), x.shape, x.dtype, (base._node,))
        x._node.is_lasting = base.is_leaf


def check_writable(target: Tensor, op: str) -> None:
    target = all_examples(target)
    guard = guard_of(target)
    if guard == "read-only":
        raise ValueError(f"{op}: a broadcast view, or a part of a complex tensor, is read-only; write to a copy of it")
    if guard == "untracked" and grad_mode.get():
        raise RuntimeError(f"{op}: this view was taken under no_grad(), so it can only be changed under no_grad()")
    base = target if target._base is None else target._base
    if not grad_mode.get() or (node := base._node) is None:
        return
    if node.leaf is not None:
        raise RuntimeError(f"{op}: a leaf that requires a gradient can only be changed in place under no_grad()")
    if type(node.rule) is Identity:
        # It shares its memory with the caller's tensor, whose history would miss the write.
        raise RuntimeError(f"{op}: an argument that is being differentiated cannot be changed in place; change a copy")


def warn_if_not_a_view(target: Tensor, op: str) -> None:
    """For PyTorch's in-place functions, whose callers expect a write to reach what `target` was taken from."""
    if advice := getattr(target, "_view_advice", None) or getattr(target._base, "_view_advice", None):
        warn(f"{op} changes only a copy here: {advice}")


class Write(Op):
    """An op that changes its first input in place, and returns nothing. `forward` gives the target its history."""

    __slots__ = ()

    def __call__(self, target: Tensor, *inputs: Any) -> None:
        if interceptors and (level := innermost((target, *inputs))) is not None:
            check_batched(self.name, level, target)
            self.batch(level, target, *inputs)
        else:
            self.forward(target, *inputs)


def check_batched(op: str, level: Level, target: Tensor) -> None:
    if not level.holds(target):
        raise RuntimeError(
            f"vmap: {op} would write many examples into a tensor that is not batched; use an op that returns a new "
            "tensor, or make the target from a batched one, as with zeros_like"
        )


class _Assign(Write):
    __slots__ = ("_extent", "_source_shape", "_whole", "_written", "consumes_gradient", "name")

    def __init__(self, name: str) -> None:
        self.name = name

    def forward(self, target: Tensor, source: Tensor) -> Any:
        base = target if target._base is None else target._base
        is_tracked = dtypes.has_gradients(target.dtype) and (needs_grad(base) or needs_grad(source))
        parents = (base._node, source._graph_node())
        overwrite(target, source, self.name)
        if is_tracked:
            self._written, self._whole, self._extent = target._layout, base._layout, base._storage.value.size
            self._source_shape, is_partial = source.shape, self._written is not self._whole
            # Clearing the written part in place keeps a loop over rows linear.
            self.consumes_gradient = is_partial and _is_whole(self._whole, self._extent)
            base._node = Node(self, base.shape, base.dtype, parents if is_partial else (None, parents[1]))

    def backward(self, gradient: Tensor, /) -> Sequence[Tensor | None]:
        if not self.consumes_gradient:
            return self.composed_backward(None, gradient)
        part = with_layout(gradient, self._written)
        to_source = converted(part)
        overwrite(part, filled((), 0, gradient.dtype))
        return gradient, unbroadcast(to_source, self._source_shape)

    def composed_backward(self, history: History | None, gradient: Tensor, /) -> Sequence[Tensor | None]:
        if self._written is self._whole:
            return None, unbroadcast(gradient, self._source_shape)
        is_written = Relocate(self._extent, self._written, self._whole)(filled((), True, dtypes.bool_))
        to_base = gate(self.name, "select(g, 0.0, is_written != 0u)", gradient, is_written=is_written)
        return to_base, unbroadcast(Relocate(self._extent, self._whole, self._written)(gradient), self._source_shape)

    def batch(self, level: Level, /, target: Tensor, source: Tensor) -> None:
        layout.broadcast(source._layout, target.shape, self.name)
        _Assign(self.name)(level.show(target), level.aligned(source, target.ndim))


def assign(target: Tensor, source: Tensor, op: str = "assignment") -> None:
    """`target[...] = source`, recorded in the history of `target`'s base."""
    check_writable(target, op)
    if source.ndim > target.ndim and set(source.shape[: source.ndim - target.ndim]) == {1}:
        source = reshape(source, source.shape[source.ndim - target.ndim :])
    _Assign(op)(target, source)


def applied(op: str, function: Callable[[ArrayLike], Tensor], x: ArrayLike, inplace: bool) -> Tensor:
    """`function(x)`, which PyTorch's `inplace` has written back to `x`."""
    if not inplace:
        return function(x)
    x = as_tensor(x, op)
    # The gradient may need the old contents.
    result = function(copy(x))
    if result.dtype is not x.dtype:
        raise TypeError(f"{op}: cannot store a {result.dtype} result in a {x.dtype} tensor")
    assign(x, result, op)
    return x


def in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The op that writes a function's result to its first argument, such as `x += y` for `add`."""
    name = f"in-place {function.__name__}"

    def update(target: Tensor, /, *others: Any, **named: Any) -> Tensor:
        def unshared(other: Any) -> Any:
            is_shared = isinstance(other, Variable) and all_examples(other)._storage is all_examples(target)._storage
            return copy(other) if is_shared else other

        # The lock keeps another thread's update from landing between the read and the write.
        with stream.lock:
            check_writable(target, name)
            first = target
            if any(map(needs_grad, (target, *others, *named.values()))):
                # The gradient may need the old contents. A copy that nothing saves costs nothing once fused.
                first, (others, named) = copy(target), map_leaves(unshared, (others, named))
            result = function(first, *others, **named)
            if result.shape != target.shape:
                raise ValueError(f"{name}: the result has shape {result.shape}, but the target has {target.shape}")
            if result.dtype is not target.dtype and not dtypes.can_cast(result.dtype, target.dtype):
                raise TypeError(f"{name}: cannot store a {result.dtype} result in a {target.dtype} tensor")
            assign(target, result, name)
        return target

    return update
