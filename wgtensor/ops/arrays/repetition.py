"""Copies that repeat, shift or extend a tensor's elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.graph.nodes import Variable
from wgtensor.kernels.core import ArrayLike, as_tensor, filled, overwrite
from wgtensor.layout import Axes
from wgtensor.ops.arrays.manipulation import concat, diagonal, narrow
from wgtensor.ops.batching import Level, writable_like
from wgtensor.ops.op import Op, Result, public_op
from wgtensor.ops.views import broadcast_to, copy, reshape
from wgtensor.ops.writes import assign

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["diag", "diff", "pad", "repeat", "roll", "tile"]

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _resized(shape: layout.Shape, axis: int, size: int) -> layout.Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _gathered(x: Tensor, axis: int, indices: np.ndarray) -> Tensor:
    return x[(*[slice(None)] * axis, indices)]


def _spread(x: Tensor, axes: Sequence[tuple[int, int]], shape: Sequence[int]) -> Tensor:
    """A copy, of `shape`, of `x` broadcast along new axes. `axes` has (size in x, size in the result) pairs."""
    # Axes of size 1 are left out, so that the new ones stay within the limit on rank.
    axes = [pair for pair in axes if pair[1] != 1]
    spread = broadcast_to(reshape(x, [own for own, _ in axes]), [full for _, full in axes])
    return reshape(spread, shape, copy=True)


@public_op
def repeat(x: ArrayLike, /, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    """Repeats each element along `axis`, or of the flattened tensor.

    `repeats` is one count, or one for each element. Counts in a tensor are read back, since they set the shape.

    >>> wg.repeat(wg.tensor([1, 2]), 2).tolist()
    [1, 1, 2, 2]
    """
    x = as_tensor(x, "repeat")
    if axis is None or x.ndim == 0:
        x = reshape(x, x.size)
    axis = layout.normalize_axis(0 if axis is None else axis, x.ndim, "repeat")
    counts, size = np.asarray(repeats), x.shape[axis]
    if counts.dtype.kind not in "iub" and counts.size:
        raise TypeError(f"repeat: repeats must be integers, not {counts.dtype}")
    if counts.shape not in ((), (1,), (size,)):
        raise ValueError(f"repeat: repeats has shape {counts.shape}, but axis {axis} has size {size}")
    if (counts < 0).any():
        raise ValueError(f"repeat: repeats must not be negative, but has {counts.min()}")
    if counts.size == 1:
        count, axes = int(counts.item()), [(each, each) for each in x.shape]
        axes.insert(axis + 1, (1, count))
        return _spread(x, axes, _resized(x.shape, axis, size * count))
    # This refuses a result past the limit before the indices are made.
    layout.dense((int(counts.sum(dtype=object)),))
    return _gathered(x, axis, np.repeat(np.arange(size, dtype=np.int32), counts.astype(np.intp)))


@public_op
def tile(x: ArrayLike, repetitions: int | Sequence[int], /) -> Tensor:
    """Repeats the whole tensor along each axis.

    >>> wg.tile(wg.tensor([1, 2]), (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    x, counts = as_tensor(x, "tile"), layout.as_shape(repetitions, "tile")
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, sizes, strict=True))
    axes = [axis for count, size in pairs for axis in ((1, count), (size, size))]
    return _spread(x, axes, [count * size for count, size in pairs])


@public_op
def roll(x: ArrayLike, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Shifts the elements along `axis`, or of the flattened tensor. Those that pass the end wrap around.

    >>> wg.roll(wg.tensor([1, 2, 3]), 1).tolist()
    [3, 1, 2]
    """
    x = as_tensor(x, "roll")
    if axis is None:
        return reshape(roll(reshape(x, x.size), shift, 0), x.shape)
    shifts, axes = layout.as_integers(shift, "roll", "shift"), layout.as_integers(axis, "roll", "axis")
    (count,) = layout.broadcast_shapes(((len(shifts),), (len(axes),)), "roll: shift and axis")
    out = x
    for index in range(count):
        along = layout.normalize_axis(axes[index % len(axes)], x.ndim, "roll")
        size = x.shape[along]
        if size and (cut := -shifts[index % len(shifts)] % size):
            out = concat([narrow(out, along, cut, size), narrow(out, along, 0, cut)], along)
    return copy(x) if out is x else out


def _pairs(values: Any, ndim: int, name: str) -> list[list[Any]]:
    try:
        return np.broadcast_to(np.asarray(values), (ndim, 2)).tolist()
    except ValueError:
        raise ValueError(f"pad: {name} must be one value, one pair, or {ndim} pairs, not {values!r}") from None


@public_op
def pad(x: ArrayLike, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """Extends each axis by (before, after) elements, with the first axis first, as in NumPy.

    Args:
        pad_width: One count, one pair, or a pair for each axis.
        mode: "constant", "edge", "reflect", "symmetric" or "wrap".
        constant_values: One number, one pair, or a pair for each axis.

    >>> wg.pad(wg.tensor([1, 2, 3]), (2, 1), mode="reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    x = as_tensor(x, "pad")
    if mode not in _PAD_MODES:
        raise ValueError(f"pad: mode must be one of {', '.join(_PAD_MODES)}, not {mode!r}")
    if isinstance(pad_width, dict):
        by_axis = {layout.normalize_axis(axis, x.ndim, "pad"): width for axis, width in pad_width.items()}
        pad_width = [_pairs(by_axis.get(axis, 0), 1, "pad_width")[0] for axis in range(x.ndim)]
    widths = [layout.as_integers(pair, "pad", "pad_width") for pair in _pairs(pad_width, x.ndim, "pad_width")]
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"pad: pad_width must not be negative, but is {pad_width!r}")
    padded = layout.dense(tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)))
    if isinstance(constant_values, Variable) and constant_values._graph_node() is not None:
        raise TypeError("pad: no gradient flows to constant_values; use concat")
    if mode == "constant" and np.ndim(constant_values) == 0:
        return _Frame(padded.shape, tuple(before for before, _ in widths), np.asarray(constant_values).item())(x)
    out = x
    for axis, (before, after) in enumerate(widths):
        size = x.shape[axis]
        if not before and not after:
            continue
        if mode == "constant":
            values = zip((before, after), _pairs(constant_values, x.ndim, "constant_values")[axis], strict=True)
            sides = [filled(_resized(out.shape, axis, width), value, x.dtype, "pad") for width, value in values]
        elif size == 0:
            raise ValueError(f"pad: mode {mode!r} cannot extend axis {axis} of shape {x.shape}, which is empty")
        else:
            sources = np.pad(np.arange(size, dtype=np.int32), (before, after), mode)  # type: ignore[call-overload]
            sides = [_gathered(out, axis, part) for part in (sources[:before], sources[before + size :])]
        out = concat([sides[0], out, sides[1]], axis)
    return copy(x) if out is x else out


class _Frame(Op):
    """A tensor of `shape` that holds `value`, but for the input, which begins at `starts`."""

    __slots__ = ("inside", "shape", "starts", "value")
    name, composes = "pad", True

    def __init__(self, shape: layout.Shape, starts: layout.Shape, value: dtypes.Scalar) -> None:
        self.shape, self.starts, self.value = shape, starts, value

    def forward(self, x: Tensor) -> Result:
        self.inside = (*(slice(start, start + size) for start, size in zip(self.starts, x.shape, strict=True)), ...)
        out = filled(self.shape, self.value, x.dtype, "pad")
        overwrite(out[self.inside], x)
        return out, ()

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (gradient[self.inside],)

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        return level.hide(_Frame((level.size, *self.shape), (0, *self.starts), self.value)(level.show(x)))


@public_op
def diff(x: ArrayLike, /, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None) -> Tensor:
    """The differences between neighbours along `axis`, taken `n` times. For booleans, whether they differ.

    >>> wg.diff(wg.tensor([1, 4, 9])).tolist()
    [3, 5]
    """
    x, n = as_tensor(x, "diff"), layout.as_integer(n, "diff", "n")
    if n < 0:
        raise ValueError(f"diff: n must not be negative, but is {n}")
    axis = layout.normalize_axis(axis, x.ndim, "diff")
    if n and (prepend is not None or append is not None):
        x = concat([_as_end(each, x, axis) for each in (prepend, x, append) if each is not None], axis)
    for _ in range(min(n, x.shape[axis])):
        size = x.shape[axis]
        later, earlier = narrow(x, axis, 1, size), narrow(x, axis, 0, size - 1)
        x = later != earlier if x.dtype is dtypes.bool_ else later - earlier
    return x


def _as_end(value: ArrayLike, x: Tensor, axis: int) -> Tensor:
    if type(value) in (bool, int, float):
        value = filled((), value, dtypes.promote_with_scalar(x.dtype, value), "diff")
    end = as_tensor(value, "diff")
    return end if end.ndim else broadcast_to(end, _resized(x.shape, axis, 1))


@public_op
def diag(x: ArrayLike, /, k: int = 0) -> Tensor:
    """A view of a matrix's `k`-th diagonal, or the matrix that has a vector there and zeros elsewhere."""
    x, k = as_tensor(x, "diag"), layout.as_integer(k, "diag", "k")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag: needs a vector or a matrix, not shape {x.shape}")
    out = writable_like(filled((x.size + abs(k),) * 2, 0, x.dtype), x)
    assign(diagonal(out, k), x, "diag")
    return out
