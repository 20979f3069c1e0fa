"""Views, and writes through them, with the gradients of both."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType
from wgtensor.graph.backward import PartialGradient
from wgtensor.graph.modes import grad_mode
from wgtensor.graph.nodes import Backward, Node, needs_grad, record
from wgtensor.kernels.core import (
    ArrayLike,
    as_tensor,
    compute,
    converted,
    dense,
    filled,
    overwrite,
    refuse_negative,
    with_layout,
)
from wgtensor.kernels.reducer import sum_to_shape
from wgtensor.layout import Layout, Shape
from wgtensor.ops.datatypes import check_device

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["ascontiguousarray", "astype", "broadcast_to", "copy", "matrix_transpose", "permute_dims", "reshape"]

#: What a view inherits about writes. Part of a broadcast view may not look broadcast, yet is still read-only.
#: An untracked view was taken under no_grad, so the history of its base would miss a write to it.
Guard: TypeAlias = Literal["read-only", "untracked"]

_BEYOND_INT32 = {
    dtypes.uint32: "x > 0x7fffffffu",
    dtypes.float32: "is_finite(x) && (x >= 0x1p31f || x < -0x1p31f)",
}


def view(name: str, x: Tensor, through: Layout, backward: Backward) -> Tensor:
    """`x`'s storage through another layout. Writes through either tensor show in both, and in the graph."""
    out = record(name, with_layout(x, through), (x,), backward)
    base = x if x._base is None else x._base
    if out._node is not None:
        out._node.is_lasting = base.is_leaf
    # Under no_grad, a view of a tensor with history is cut off from it, as by `detach`.
    if out._node is not None or base._node is None:
        out._base, out._base_node = base, base._node
    else:
        out._guard = "untracked"
    if (guard := _guard(x)) is not None:
        out._guard = guard
    return out


def _guard(x: Tensor) -> Guard | None:
    return "read-only" if x._layout.is_broadcast else getattr(x, "_guard", None)


def detach(x: Tensor, /) -> Tensor:
    """The same memory, with no history."""
    out = with_layout(x, x._layout)
    if _guard(x) == "read-only":
        out._guard = "read-only"
    return out


def window(name: str, x: Tensor, through: Layout, within: Layout) -> Tensor:
    """A view of some of `x`'s elements. `within` picks the same ones from a dense tensor of `x`'s shape."""
    shape, dtype = x.shape, x.dtype
    return view(name, x, through, lambda gradient: (_placed(gradient, within, shape, dtype),))


def _placed(gradient: Tensor, within: Layout, shape: Shape, dtype: DType) -> PartialGradient:
    def add_to(total: Tensor | None) -> Tensor:
        if total is None:
            total = filled(shape, 0, dtype)
            overwrite(with_layout(total, within), gradient)
        else:
            overwrite(with_layout(total, within), with_layout(total, within) + gradient)
        return total

    return PartialGradient(add_to)


def follow_base(x: Tensor) -> None:
    """Gives a view the node that takes its gradient straight to its base's current node."""
    base = x._base
    assert base is not None
    x._node, x._base_node = None, base._node
    if base._node is None:
        return
    mine, theirs, extent = x._layout, base._layout, x._storage.value.size
    sizes = tuple(min(size, 1) if stride == 0 else size for size, stride in zip(mine.shape, mine.strides, strict=True))
    distinct = layout.strided(sizes, mine.strides, mine.offset)

    def backward(gradient: Tensor) -> tuple[Tensor]:
        if theirs.is_broadcast:
            # Its elements share memory, so a place in memory does not say which of them the view took.
            raise RuntimeError("backward: take views of a broadcast tensor after it requires a gradient, not before")
        spread = filled((extent,), 0, gradient.dtype)
        overwrite(with_layout(spread, distinct), sum_to_shape(gradient, sizes))
        return (with_layout(spread, theirs),)

    x._node = Node("view", x.shape, x.dtype, (base._node,), backward)
    x._node.is_lasting = base.is_leaf


def check_writable(target: Tensor, op: str) -> None:
    guard = _guard(target)
    if guard == "read-only":
        raise ValueError(f"{op}: a broadcast view is read-only; write to a copy of it")
    if guard == "untracked" and grad_mode.get():
        raise RuntimeError(f"{op}: this view was taken under no_grad(), so it can only be changed under no_grad()")
    base = target if target._base is None else target._base
    if grad_mode.get() and base._node is not None and base._node.leaf is not None:
        raise RuntimeError(f"{op}: a leaf that requires a gradient can only be changed in place under no_grad()")


def assign(target: Tensor, source: Tensor, op: str = "assignment") -> None:
    """`target[...] = source`, recorded in the history of `target`'s base."""
    check_writable(target, op)
    base = target if target._base is None else target._base
    if source.ndim > target.ndim and set(source.shape[: source.ndim - target.ndim]) == {1}:
        source = reshape(source, source.shape[source.ndim - target.ndim :])
    tracked = dtypes.has_gradients(target.dtype) and (needs_grad(base) or needs_grad(source))
    parents = (base._node, source._graph_node())
    overwrite(target, source, op)
    if not tracked:
        return
    written, whole, extent, shape = target._layout, base._layout, base._storage.value.size, source.shape
    if written is whole:
        base._node = Node(op, base.shape, base.dtype, parents[1:], lambda each: (sum_to_shape(each, shape),))
        return

    def backward(gradient: Tensor) -> tuple[Tensor, Tensor]:
        spread = filled((extent,), 0, gradient.dtype)
        overwrite(with_layout(spread, whole), gradient)
        to_source = converted(with_layout(spread, written))
        overwrite(with_layout(spread, written), filled((), 0, gradient.dtype))
        return with_layout(spread, whole), sum_to_shape(to_source, shape)

    base._node = Node(op, base.shape, base.dtype, parents, backward)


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


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """`x` converted to `dtype`. With `copy=False`, `x` itself if it has that type.

    A 64-bit integer type gives int32, and a number that does not fit raises OverflowError by the next readback.

    >>> wg.astype(wg.tensor([1.7, -1.7]), wg.int32).tolist()
    [1, -1]
    """
    x = as_tensor(x, "astype")
    if device is not None:
        check_device(device, "astype")
    if not copy and x.dtype is dtype:
        return x
    wanted, dtype = dtype, dtypes.canonical(dtype, "astype")
    if x.dtype in _BEYOND_INT32 and dtypes.is_narrowed_integer(wanted):
        beyond = compute("astype", f"-i32({_BEYOND_INT32[x.dtype]})", dtypes.int32, x=x)
        refuse_negative(beyond, "astype", "astype: a number does not fit in int32, the widest integer", OverflowError)
    if not copy and x.dtype is dtype:
        return x
    return record("astype", converted(x, dtype), (x,), _unchanged)


def copy(x: ArrayLike, /) -> Tensor:
    """A contiguous copy, through which gradients flow."""
    x = as_tensor(x, "copy")
    return record("copy", converted(x), (x,), _unchanged)


def ascontiguousarray(x: ArrayLike, /) -> Tensor:
    """`x` itself if its elements lie in order, and otherwise a copy."""
    x = as_tensor(x, "ascontiguousarray")
    return x if x._layout.is_contiguous else copy(x)


def _unchanged(gradient: Tensor) -> tuple[Tensor]:
    return (gradient,)


def reshape(x: ArrayLike, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """The same elements under another shape, in which one size may be -1. A view where that is possible.

    >>> wg.reshape(wg.tensor([1, 2, 3, 4]), (2, -1)).tolist()
    [[1, 2], [3, 4]]
    """
    x = as_tensor(x, "reshape")
    old, new = x.shape, layout.as_integers(shape, "reshape", "shape")
    known = -math.prod(new)
    if new.count(-1) == 1 and known > 0 and x.size % known == 0:
        new = tuple(x.size // known if size == -1 else size for size in new)
    if math.prod(new) != x.size or min(new, default=0) < 0:
        raise ValueError(f"reshape: cannot reshape {old}, with {x.size} elements, to {new}")

    def backward(gradient: Tensor) -> tuple[Tensor]:
        return (reshape(gradient, old),)

    through = None if copy else layout.reshape(x._layout, new)
    if through is not None:
        return view("reshape", x, through, backward)
    if copy is False:
        raise ValueError(f"reshape: this view of shape {old} cannot become {new} without a copy")
    return record("reshape", with_layout(converted(x) if copy else dense(x), layout.dense(new)), (x,), backward)


def permute_dims(x: ArrayLike, /, axes: Sequence[int]) -> Tensor:
    """A view with the axes in the given order."""
    x = as_tensor(x, "permute_dims")
    order = layout.normalize_axes(axes, x.ndim, "permute_dims")
    if len(order) != x.ndim:
        raise ValueError(f"permute_dims: axes {order} do not match shape {x.shape}")

    def backward(gradient: Tensor) -> tuple[Tensor]:
        return (permute_dims(gradient, sorted(range(len(order)), key=order.__getitem__)),)

    return view("permute_dims", x, layout.permute(x._layout, order), backward)


def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """A view with the last two axes swapped."""
    x = as_tensor(x, "matrix_transpose")
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: needs at least 2 dimensions, not shape {x.shape}")
    return permute_dims(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def broadcast_to(x: ArrayLike, /, shape: int | Sequence[int]) -> Tensor:
    """A read-only view that repeats `x` to fill `shape`."""
    x = as_tensor(x, "broadcast_to")
    old = x.shape
    through = layout.broadcast(x._layout, layout.as_shape(shape, "broadcast_to"), "broadcast_to")
    out = view("broadcast_to", x, through, lambda gradient: (sum_to_shape(gradient, old),))
    out._guard = "read-only"
    return out
