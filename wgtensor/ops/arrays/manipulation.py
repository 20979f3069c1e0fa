"""Views that rearrange axes, and splitting and joining along them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.kernels.core import ArrayLike, as_tensor, filled, overwrite, with_layout
from wgtensor.layout import Axes, Layout, Shape
from wgtensor.ops.batching import Level
from wgtensor.ops.formula import promoted
from wgtensor.ops.op import Op, Result, public_op
from wgtensor.ops.views import View, Window, astype, broadcast_to, permute_dims, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = [
    "append",
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_shapes",
    "column_stack",
    "concat",
    "concatenate",
    "diagonal",
    "dstack",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "hsplit",
    "hstack",
    "moveaxis",
    "ravel",
    "rot90",
    "split",
    "squeeze",
    "stack",
    "swapaxes",
    "transpose",
    "unstack",
    "vsplit",
    "vstack",
]


def _picked(name: str, x: Tensor, pick: Callable[[Layout], Layout]) -> Tensor:
    return Window(name, pick(x._layout), pick(layout.dense(x.shape)))(x)


def narrow(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    """A view of `start:stop` along a non-negative axis. Both must be within range."""
    return _picked("split", x, lambda source: layout.narrow(source, axis, start, stop))


@public_op
def expand_dims(x: ArrayLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """A view with an axis of size 1 at each of the given places in the result."""
    x = as_tensor(x, "expand_dims")
    added = layout.as_integers(axis, "expand_dims", "axis")
    ndim, sizes = x.ndim + len(added), iter(x.shape)
    added = layout.normalize_axes(added, ndim, "expand_dims")
    return reshape(x, [1 if place in added else next(sizes) for place in range(ndim)])


@public_op
def squeeze(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """A view without the given axes of size 1, or without all such axes."""
    x = as_tensor(x, "squeeze")
    axes = layout.normalize_axes(axis, x.ndim, "squeeze")
    if axis is not None and any(x.shape[each] != 1 for each in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have size 1")
    return reshape(x, [size for each, size in enumerate(x.shape) if size != 1 or each not in axes])


@public_op
def ravel(x: ArrayLike, /) -> Tensor:
    """The elements along one axis: a view if `x` is contiguous, and otherwise a copy."""
    x = as_tensor(x, "ravel")
    return reshape(x, x.size, copy=not x._layout.is_contiguous)


@public_op
def transpose(x: ArrayLike, /, axes: Sequence[int] | None = None) -> Tensor:
    """A view with the axes in the given order, or reversed. To exchange two axes, use `swapaxes`."""
    x = as_tensor(x, "transpose")
    order = layout.normalize_axes(range(x.ndim)[::-1] if axes is None else axes, x.ndim, "transpose")
    if len(order) != x.ndim:
        raise ValueError(f"transpose: axes {order} do not match shape {x.shape}; swapaxes exchanges two axes")
    return permute_dims(x, order)


@public_op
def swapaxes(x: ArrayLike, /, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    x = as_tensor(x, "swapaxes")
    first, second = (layout.normalize_axis(axis, x.ndim, "swapaxes") for axis in (axis1, axis2))
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return permute_dims(x, order)


@public_op
def moveaxis(x: ArrayLike, /, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with the axes `source` at the places `destination`, and the others in their order."""
    x = as_tensor(x, "moveaxis")
    sources, places = (layout.normalize_axes(axes, x.ndim, "moveaxis") for axes in (source, destination))
    if len(sources) != len(places):
        raise ValueError(f"moveaxis: source {source} and destination {destination} differ in length")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


class _Flip(View):
    __slots__ = ("axes",)

    def __init__(self, x: Tensor, axes: Shape) -> None:
        self.name, self.through, self.axes = "flip", layout.flip(x._layout, axes), axes

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (flip(gradient, self.axes),)

    def batched_settings(self, count: int, size: int) -> dict[str, Any]:
        return {"axes": layout.shifted(self.axes)}


@public_op
def flip(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """A view with the elements reversed along `axis`, or along every axis."""
    x = as_tensor(x, "flip")
    return _Flip(x, layout.normalize_axes(axis, x.ndim, "flip"))(x)


@public_op
def fliplr(x: ArrayLike, /) -> Tensor:
    """A view with the columns reversed."""
    return flip(x, 1)


@public_op
def flipud(x: ArrayLike, /) -> Tensor:
    """A view with the rows reversed."""
    return flip(x, 0)


@public_op
def rot90(x: ArrayLike, /, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """A view turned `k` quarter turns, from the first of two axes towards the second."""
    x, turns = as_tensor(x, "rot90"), layout.as_integer(k, "rot90", "k") % 4
    plane = layout.normalize_axes(axes, x.ndim, "rot90")
    if len(plane) != 2:
        raise ValueError(f"rot90: needs two axes, not {axes}")
    flipped = flip(x, [(), plane[1:], plane, plane[:1]][turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


@public_op
def diagonal(x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A view of the elements `[i, i + offset]` of two axes, which become one last axis."""
    x = as_tensor(x, "diagonal")
    rows, columns = layout.normalize_axes((axis1, axis2), x.ndim, "diagonal")
    shift = layout.as_integer(offset, "diagonal", "offset")
    return _picked("diagonal", x, lambda source: layout.diagonal(source, rows, columns, shift))


@public_op
def broadcast_shapes(*shapes: int | Sequence[int]) -> Shape:
    """The shape that tensors of these shapes broadcast to."""
    return layout.broadcast_shapes(tuple(layout.as_shape(s, "broadcast_shapes") for s in shapes), "broadcast_shapes")


@public_op
def broadcast_arrays(*arrays: ArrayLike) -> list[Tensor]:
    """Views of the arguments, all broadcast to one shape."""
    tensors = [as_tensor(each, "broadcast_arrays") for each in arrays]
    shape = layout.broadcast_shapes(tuple(each.shape for each in tensors), "broadcast_arrays")
    return [each if each.shape == shape else broadcast_to(each, shape) for each in tensors]


def _at_least(op: str, arrays: Sequence[ArrayLike], new_axes: Sequence[Shape]) -> Any:
    tensors = [as_tensor(each, op) for each in arrays]
    results = tuple(expand_dims(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x for x in tensors)
    return results[0] if len(results) == 1 else results


@public_op
def atleast_1d(*arrays: ArrayLike) -> Any:
    """The argument, or a tuple of the arguments, with a scalar made a vector."""
    return _at_least("atleast_1d", arrays, [(0,)])


@public_op
def atleast_2d(*arrays: ArrayLike) -> Any:
    """The argument, or a tuple of the arguments, with a scalar or vector made a row."""
    return _at_least("atleast_2d", arrays, [(0, 1), (0,)])


@public_op
def atleast_3d(*arrays: ArrayLike) -> Any:
    """The argument, or a tuple of the arguments, with (N,) made (1, N, 1) and (M, N) made (M, N, 1)."""
    return _at_least("atleast_3d", arrays, [(0, 1, 2), (0, 2), (2,)])


def _split(op: str, x: ArrayLike, sections: int | Sequence[int], axis: int) -> list[Tensor]:
    x = as_tensor(x, op)
    axis = layout.normalize_axis(axis, x.ndim, op)
    size, cuts = x.shape[axis], layout.as_integers(sections, op, "indices_or_sections")
    if not layout.is_sequence(sections):
        (count,) = cuts
        if count <= 0:
            raise ValueError(f"{op}: the number of sections must be positive, not {count}")
        each, extra = divmod(size, count)
        if extra and op == "split":
            raise ValueError(f"split: {size} elements do not divide into {count} equal sections; array_split allows it")
        cuts = tuple(index * each + min(index, extra) for index in range(1, count))
    spans = (range(size)[start:stop] for start, stop in itertools.pairwise((0, *cuts, size)))
    return [narrow(x, axis, span.start, span.start + len(span)) for span in spans]


@public_op
def split(x: ArrayLike, /, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Views of that many equal sections along `axis`, or of the pieces between the given indices.

    >>> [piece.tolist() for piece in wg.split(wg.tensor([1, 2, 3, 4]), [1, 3])]
    [[1], [2, 3], [4]]
    """
    return _split("split", x, indices_or_sections, axis)


@public_op
def array_split(x: ArrayLike, /, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """As `split`, but the sections may differ in size by one."""
    return _split("array_split", x, indices_or_sections, axis)


@public_op
def vsplit(x: ArrayLike, /, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
    """As `split`, along the first axis."""
    return split(x, indices_or_sections, 0)


@public_op
def hsplit(x: ArrayLike, /, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
    """As `split`, along the second axis, or the only one."""
    x = as_tensor(x, "hsplit")
    return split(x, indices_or_sections, int(x.ndim > 1))


@public_op
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view for each index along `axis`, without that axis."""
    x = as_tensor(x, "unstack")
    axis = layout.normalize_axis(axis, x.ndim, "unstack")
    picks = (functools.partial(layout.select, axis=axis, index=index) for index in range(x.shape[axis]))
    return tuple(_picked("unstack", x, pick) for pick in picks)


def _tensors(arrays: Iterable[ArrayLike], op: str) -> list[Tensor]:
    if not layout.is_sequence(arrays):
        raise TypeError(f"{op}: needs a sequence of tensors, not {type(arrays).__name__}")
    tensors = [as_tensor(each, op) for each in arrays]
    if not tensors:
        raise ValueError(f"{op}: needs at least one tensor")
    return tensors


class _Join(Op):
    __slots__ = ("axis", "name", "spans")
    composes = True

    def __init__(self, name: str, axis: int) -> None:
        self.name, self.axis = name, axis

    def forward(self, *tensors: Tensor) -> Result:
        axis, shape = self.axis, tensors[0].shape
        self.spans = list(itertools.pairwise(itertools.accumulate((each.shape[axis] for each in tensors), initial=0)))
        out = filled((*shape[:axis], self.spans[-1][1], *shape[axis + 1 :]), 0, tensors[0].dtype)
        for each, span in zip(tensors, self.spans, strict=True):
            overwrite(with_layout(out, layout.narrow(out._layout, axis, *span)), each, self.name)
        return out, ()

    def backward(self, gradient: Tensor, /) -> list[Tensor]:
        return [narrow(gradient, self.axis, *span) for span in self.spans]

    def batch(self, level: Level, /, *tensors: Tensor) -> Tensor:
        return level.hide(_Join(self.name, self.axis + 1)(*map(level.show, tensors)))


def _joined(op: str, tensors: Sequence[Tensor], axis: int, dtype: Any = None) -> Tensor:
    first = tensors[0].shape
    if not first:
        raise ValueError(f"{op}: zero-dimensional tensors cannot be joined; use stack")
    axis = layout.normalize_axis(axis, len(first), op)
    before, after = first[:axis], first[axis + 1 :]
    for index, each in enumerate(tensors):
        if each.ndim != len(first) or (each.shape[:axis], each.shape[axis + 1 :]) != (before, after):
            raise ValueError(f"{op}: shapes {first} and {each.shape} (at index {index}) differ outside axis {axis}")
    if dtype is None:
        dtype = functools.reduce(dtypes.promote, (each.dtype for each in tensors))
        tensors = [promoted(each, dtype, op) for each in tensors]
    else:
        tensors = [astype(each, dtype, copy=False) for each in tensors]
    return _Join(op, axis)(*tensors)


@public_op
def concat(arrays: Sequence[ArrayLike], /, axis: int | None = 0, *, dtype: Any = None) -> Tensor:
    """Joins tensors along an existing axis. With `axis=None` they are flattened first.

    >>> wg.concat([wg.tensor([1, 2]), wg.tensor([3])]).tolist()
    [1, 2, 3]
    """
    tensors = _tensors(arrays, "concat")
    if axis is None:
        tensors, axis = [reshape(each, each.size) for each in tensors], 0
    return _joined("concat", tensors, axis, dtype)


concatenate = concat


@public_op
def append(x: ArrayLike, /, values: ArrayLike, axis: int | None = None) -> Tensor:
    """A new tensor with `values` after `x`, along `axis` or flattened."""
    return concat([x, values], axis)


@public_op
def stack(arrays: Sequence[ArrayLike], /, axis: int = 0, *, dtype: Any = None) -> Tensor:
    """Joins tensors of one shape along a new axis.

    >>> wg.stack([wg.tensor([1, 2]), wg.tensor([3, 4])], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    tensors = _tensors(arrays, "stack")
    for index, each in enumerate(tensors):
        if each.shape != tensors[0].shape:
            raise ValueError(f"stack: shapes {tensors[0].shape} and {each.shape} (at index {index}) differ")
    axis = layout.normalize_axis(axis, tensors[0].ndim + 1, "stack")
    return _joined("stack", [expand_dims(each, axis) for each in tensors], axis, dtype)


@public_op
def vstack(arrays: Sequence[ArrayLike], /) -> Tensor:
    """Joins tensors along the first axis, with vectors as rows."""
    return _joined("vstack", [atleast_2d(each) for each in _tensors(arrays, "vstack")], 0)


@public_op
def hstack(arrays: Sequence[ArrayLike], /) -> Tensor:
    """Joins tensors along the second axis, or vectors end to end."""
    tensors = [atleast_1d(each) for each in _tensors(arrays, "hstack")]
    return _joined("hstack", tensors, 0 if tensors[0].ndim == 1 else 1)


@public_op
def dstack(arrays: Sequence[ArrayLike], /) -> Tensor:
    """Joins tensors along the third axis, after `atleast_3d`."""
    return _joined("dstack", [atleast_3d(each) for each in _tensors(arrays, "dstack")], 2)


@public_op
def column_stack(arrays: Sequence[ArrayLike], /) -> Tensor:
    """Joins tensors along the second axis, with vectors as columns."""
    tensors = [x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in _tensors(arrays, "column_stack")]
    return _joined("column_stack", tensors, 1)
