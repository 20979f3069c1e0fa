"""Views, copies and changes of type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType
from wgtensor.graph.history import History
from wgtensor.graph.nodes import record
from wgtensor.graph.observing import interceptors
from wgtensor.graph.sums import PartialGradient
from wgtensor.kernels.core import (
    ArrayLike,
    as_asked,
    as_tensor,
    compute,
    converted,
    filled,
    overwrite,
    refuse_negative,
    with_layout,
)
from wgtensor.kernels.reducer import sum_to_shape
from wgtensor.layout import Layout, Shape
from wgtensor.ops.batching import Batched, Level, all_examples, innermost, on_all_examples
from wgtensor.ops.datatypes import check_device
from wgtensor.ops.op import Op, Result, public_op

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


class View(Op):
    """A tensor's storage through another layout. Writes through either tensor show in both, and in the graph."""

    __slots__ = ("name", "source_shape", "through")
    composes = True
    guard: ClassVar[Guard | None] = None

    def __init__(self, name: str, through: Layout) -> None:
        self.name, self.through = name, through

    def __call__(self, x: Tensor) -> Tensor:
        if interceptors and (level := innermost((x,))) is not None:
            return self.batch(level, x)
        self.source_shape = x._layout.shape
        out = record(self, with_layout(x, self.through), (x,))
        base = x if x._base is None else x._base
        if out._node is not None:
            out._node.is_lasting = base.is_leaf
        # Under no_grad, a view of a tensor with history is cut off from it, as by `detach`.
        if out._node is not None or base._node is None:
            out._base, out._base_node = base, base._node
        else:
            out._guard = "untracked"
        if (guard := self.guard or guard_of(x)) is not None:
            out._guard = guard
        return out

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        shown = level.show(x, len(self.through.shape) if self.guard else 0)
        through = layout.stacked(self.through, level.size, shown._layout.strides[0])
        return level.hide(self.changed(through=through, **self.batched_settings(level.size, x.size))(shown))

    def batched_settings(self, count: int, size: int) -> dict[str, Any]:
        """What else changes when the view is of `count` tensors of `size` elements."""
        return {}


class _Reshape(View):
    __slots__ = ()

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (reshape(gradient, self.source_shape),)


class _Permute(View):
    __slots__ = ("order",)

    def __init__(self, x: Tensor, order: Shape) -> None:
        self.name, self.through, self.order = "permute_dims", layout.permute(x._layout, order), order

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (_Permute(gradient, tuple(sorted(range(len(self.order)), key=self.order.__getitem__)))(gradient),)

    def batched_settings(self, count: int, size: int) -> dict[str, Any]:
        return {"order": (0, *layout.shifted(self.order))}


class _Broadcast(View):
    __slots__ = ()
    guard = "read-only"

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (unbroadcast(gradient, self.source_shape),)


class Window(View):
    """A view of some of a tensor's elements. `within` picks the same ones from a dense tensor of that shape."""

    __slots__ = ("within",)

    def __init__(self, name: str, through: Layout, within: Layout) -> None:
        self.name, self.through, self.within = name, through, within

    def backward(self, gradient: Tensor, /) -> tuple[PartialGradient]:
        return (placed(gradient, self.within, self.source_shape),)

    def composed_backward(self, history: History, gradient: Tensor, /) -> tuple[Tensor]:
        whole = layout.dense(self.source_shape)
        return (Relocate(whole.size, self.within, whole)(gradient),)

    def batched_settings(self, count: int, size: int) -> dict[str, Any]:
        return {"within": layout.stacked(self.within, count, size)}


class Relocate(Op):
    """Writes a tensor through one layout into `extent` zeros, and reads those through another."""

    __slots__ = ("extent", "read", "written")
    name, composes = "relocate", True

    def __init__(self, extent: int, written: Layout, read: Layout) -> None:
        self.extent, self.written, self.read = extent, written, read

    def forward(self, x: Tensor) -> Result:
        spread = filled((self.extent,), 0, x.dtype)
        overwrite(with_layout(spread, self.written), x)
        return with_layout(spread, self.read), ()

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (Relocate(self.extent, self.read, self.written)(gradient),)

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        written, read = (layout.stacked(each, level.size, self.extent) for each in (self.written, self.read))
        return level.hide(Relocate(level.size * self.extent, written, read)(level.show(x)))


class _Unbroadcast(Op):
    __slots__ = ("dtype", "shape", "source_shape")
    name, composes = "sum", True

    def __init__(self, shape: Shape, dtype: DType | None) -> None:
        self.shape, self.dtype = shape, dtype

    def forward(self, x: Tensor) -> Result:
        self.source_shape = x.shape
        return sum_to_shape(with_layout(x, x._layout), self.shape, self.dtype).detach(), ()

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (broadcast_to(gradient, self.source_shape),)

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        padded = (level.size, *[1] * (x.ndim - len(self.shape)), *self.shape)
        return level.hide(reshape(unbroadcast(level.show(x), padded, self.dtype), (level.size, *self.shape)))


def unbroadcast(x: Tensor, shape: Shape, dtype: DType | None = None) -> Tensor:
    """The gradient of a tensor of `shape` whose repeats got the gradient `x`."""
    if x._layout.shape == shape:
        return x
    return reshape(x, shape) if x.size == math.prod(shape) and x.size else _Unbroadcast(shape, dtype)(x)


class _Convert(Op):
    """A dense copy, perhaps of another type or under another shape."""

    __slots__ = ("dtype", "name", "shape", "source_shape")
    composes = True

    def __init__(self, name: str, dtype: DType, shape: Shape | None = None) -> None:
        self.name, self.dtype, self.shape = name, dtype, shape

    def forward(self, x: Tensor) -> Result:
        self.source_shape, out = x._layout.shape, converted(x, self.dtype)
        return out if self.shape is None else with_layout(out, layout.dense(self.shape)), ()

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (gradient if self.shape is None else reshape(gradient, self.source_shape),)

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        shape = None if self.shape is None else (level.size, *self.shape)
        return level.hide(_Convert(self.name, self.dtype, shape)(level.show(x)))


def guard_of(x: Tensor) -> Guard | None:
    return "read-only" if x._layout.is_broadcast else getattr(x, "_guard", None)


def detach(x: Tensor, /) -> Tensor:
    """The same memory, with no history."""
    if isinstance(x, Batched):
        return on_all_examples(detach, x)
    out = with_layout(x, x._layout)
    if guard_of(x) == "read-only":
        out._guard = "read-only"
    if hasattr(x, "_view_advice"):
        out._view_advice = x._view_advice
    return out


def placed(gradient: Tensor, within: Layout, shape: Shape) -> PartialGradient:
    """The gradient of a dense tensor of `shape`, of which the elements `within` got `gradient`."""

    def add_to(total: Tensor | None) -> Tensor:
        if total is None:
            total = filled(shape, 0, gradient.dtype)
            overwrite(with_layout(total, within), gradient)
        else:
            overwrite(with_layout(total, within), with_layout(total, within) + gradient)
        return total

    return PartialGradient(add_to)


@public_op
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
        beyond = compute("astype", f"-i32({_BEYOND_INT32[x.dtype]})", dtypes.int32, x=all_examples(x))
        refuse_negative(beyond, "astype", "astype: a number does not fit in int32, the widest integer", OverflowError)
    if not copy and x.dtype is dtype:
        return x
    out = _Convert("astype", dtype)(x)
    as_asked(all_examples(out), wanted)
    return out


@public_op
def copy(x: ArrayLike, /) -> Tensor:
    """A contiguous copy, through which gradients flow."""
    x = as_tensor(x, "copy")
    return _Convert("copy", x.dtype)(x)


@public_op
def ascontiguousarray(x: ArrayLike, /) -> Tensor:
    """`x` itself if its elements lie in order, and otherwise a copy."""
    x = as_tensor(x, "ascontiguousarray")
    return x if x._layout.is_contiguous else copy(x)


@public_op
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
    through = None if copy else layout.reshape(x._layout, new)
    if through is not None:
        return _Reshape("reshape", through)(x)
    if copy is False:
        raise ValueError(f"reshape: this view of shape {old} cannot become {new} without a copy")
    return _Convert("reshape", x.dtype, new)(x)


@public_op
def permute_dims(x: ArrayLike, /, axes: Sequence[int]) -> Tensor:
    """A view with the axes in the given order."""
    x = as_tensor(x, "permute_dims")
    order = layout.normalize_axes(axes, x.ndim, "permute_dims")
    if len(order) != x.ndim:
        raise ValueError(f"permute_dims: axes {order} do not match shape {x.shape}")
    return _Permute(x, order)(x)


@public_op
def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """A view with the last two axes swapped."""
    x = as_tensor(x, "matrix_transpose")
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: needs at least 2 dimensions, not shape {x.shape}")
    return permute_dims(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


@public_op
def broadcast_to(x: ArrayLike, /, shape: int | Sequence[int]) -> Tensor:
    """A read-only view that repeats `x` to fill `shape`."""
    x = as_tensor(x, "broadcast_to")
    through = layout.broadcast(x._layout, layout.as_shape(shape, "broadcast_to"), "broadcast_to")
    return _Broadcast("broadcast_to", through)(x)
