"""What functions that NumPy also has mean in PyTorch. A keyword that only PyTorch has selects these."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.ops.arrays import indexing, manipulation, repetition, searching, selection, sorting
from wgtensor.ops.batching import levels_of
from wgtensor.ops.keywords import as_axis, in_pytorch
from wgtensor.ops.linalg import norms
from wgtensor.ops.math import calculus, elementwise, logic, rounding
from wgtensor.ops.neural import softmax
from wgtensor.ops.reducing import nans, reductions, statistics
from wgtensor.ops.views import astype, broadcast_to, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def with_axis(op: str, x: ArrayLike, dim: int) -> tuple[Tensor, int]:
    """PyTorch gives a scalar one axis wherever one is needed."""
    x = as_tensor(x, op)
    return x if x.ndim else reshape(x, 1), layout.normalize_axis(dim, x.ndim or 1, op)


def _chosen(
    op: str, x: ArrayLike, dim: int, keepdim: bool, choose: Callable[[Tensor, int], Tensor]
) -> ValuesAndIndices:
    """The elements at the indices that `choose` gives along an axis. Only they get a gradient, also in a tie."""
    x = as_tensor(x, op)
    line, axis = with_axis(op, x, dim)
    if not line.shape[axis]:
        raise ValueError(f"{op}: dim {dim} of shape {x.shape} is empty")
    indices = choose(line, axis)
    pair = indexing.take_along_axis(line, indices, axis), indices
    return ValuesAndIndices(*(each if keepdim and x.ndim else manipulation.squeeze(each, axis) for each in pair))


@in_pytorch(reductions.max)
def _max(x: ArrayLike, /, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return reductions.max(x, keepdims=keepdim)
    return _chosen("max", x, dim, keepdim, lambda x, axis: reductions.argmax(x, axis, keepdims=True))


@in_pytorch(reductions.min)
def _min(x: ArrayLike, /, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return reductions.min(x, keepdims=keepdim)
    return _chosen("min", x, dim, keepdim, lambda x, axis: reductions.argmin(x, axis, keepdims=True))


def _lower_middle(op: str, x: ArrayLike, dim: int | None, keepdim: bool, skips_nan: bool) -> Any:
    def choose(x: Tensor, axis: int) -> Tensor:
        # NaNs are sorted last.
        numbers = (~logic.isnan(x)).sum(axis, keepdims=True)
        middle = (numbers - 1).clip(0) // 2
        place = middle if skips_nan else logic.where(numbers < x.shape[axis], numbers, middle)
        return indexing.take_along_axis(sorting.argsort(x, axis), place, axis)

    if dim is None:
        return _chosen(op, manipulation.ravel(x), 0, False, choose).values
    return _chosen(op, x, dim, keepdim, choose)


@in_pytorch(statistics.median)
def median(x: ArrayLike, /, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the middle elements. With `dim`, `(values, indices)`."""
    return _lower_middle("median", x, dim, keepdim, skips_nan=False)


@in_pytorch(nans.nanmedian)
def _nanmedian(x: ArrayLike, /, dim: int | None = None, keepdim: bool = False) -> Any:
    return _lower_middle("nanmedian", x, dim, keepdim, skips_nan=True)


@in_pytorch(calculus.gradient)
def _gradient(x: ArrayLike, /, *, spacing: Any = 1.0, dim: layout.Axes = None, edge_order: int = 1) -> Any:
    spacings = spacing if isinstance(spacing, list | tuple) else [spacing]
    slopes = calculus.gradient(x, *spacings, axis=dim, edge_order=edge_order)
    return slopes if isinstance(slopes, tuple) else (slopes,)


@in_pytorch(repetition.tile)
def _tile(x: ArrayLike, /, dims: Sequence[int]) -> Tensor:
    return repetition.tile(x, dims)


@in_pytorch(manipulation.flip)
def flip(x: ArrayLike, /, dims: Sequence[int]) -> Tensor:
    x = as_tensor(x, "flip")
    axes = layout.normalize_axes(dims, x.ndim or 1, "flip")
    return manipulation.flip(x, axes if x.ndim else ()).copy()


@in_pytorch(repetition.diag)
def diag(x: ArrayLike, /, diagonal: int = 0) -> Tensor:
    """A copy of a matrix's diagonal, or the matrix that has a vector there and zeros elsewhere."""
    out = repetition.diag(x, diagonal)
    return out.copy() if out.ndim == 1 else out


@in_pytorch(searching.searchsorted)
def _searchsorted(x: ArrayLike, values: ArrayLike, /, *, right: bool, sorter: ArrayLike = None) -> Tensor:
    return searching.searchsorted(x, values, "right" if right else "left", sorter)


def _with_bessel(spread: Callable[..., Tensor]) -> None:
    @in_pytorch(spread)
    def meaning(
        x: ArrayLike,
        /,
        dim: layout.Axes = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Tensor:
        if unbiased is not None and correction is not None:
            raise TypeError(f"{spread.__name__}: give correction or unbiased, not both")
        correction = int(unbiased is None or bool(unbiased)) if correction is None else correction
        return spread(x, as_axis(dim, x, reduces=True), correction=correction, keepdims=keepdim)


_with_bessel(reductions.var)
_with_bessel(reductions.std)


def _with_dtype(normalize: Callable[..., Tensor]) -> None:
    @in_pytorch(normalize)
    def meaning(x: ArrayLike, /, dim: int = -1, *, dtype: Any) -> Tensor:
        return normalize(x if dtype is None else astype(x, dtype, copy=False), dim)


_with_dtype(softmax.softmax)
_with_dtype(softmax.log_softmax)


@in_pytorch(norms.matrix_norm)
def _matrix_norm(x: ArrayLike, /, ord: Any = "fro", dim: Sequence[int] = (-2, -1), keepdim: bool = False) -> Tensor:
    return norms.norm(x, ord, dim, keepdim)


@in_pytorch(sorting.sort)
def sort(x: ArrayLike, /, dim: int = -1, descending: bool = False, *, stable: bool = True) -> ValuesAndIndices:
    x = as_tensor(x, "sort")
    line, axis = with_axis("sort", x, dim)
    order = sorting.argsort(line, axis, descending=descending)
    return ValuesAndIndices(reshape(indexing.take_along_axis(line, order, axis), x.shape), reshape(order, x.shape))


@in_pytorch(manipulation.squeeze)
def _squeeze(x: ArrayLike, /, dim: int | Sequence[int]) -> Tensor:
    x = as_tensor(x, "squeeze")
    axes = layout.normalize_axes(dim, x.ndim or 1, "squeeze")
    return manipulation.squeeze(x, tuple(axis for axis in axes if x.shape[axis : axis + 1] == (1,)))


@in_pytorch(manipulation.transpose)
def transpose(x: ArrayLike, /, dim0: int, dim1: int) -> Tensor:
    return manipulation.swapaxes(x, dim0, dim1)


@in_pytorch(manipulation.split)
def split(x: ArrayLike, /, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim` of one size, but for the last, or of each of the given sizes."""
    x = as_tensor(x, "split")
    axis = layout.normalize_axis(dim, x.ndim, "split")
    length, sizes = x.shape[axis], layout.as_integers(split_size_or_sections, "split", "the size")
    if not layout.is_sequence(split_size_or_sections) and (size := sizes[0]) > 0:
        sizes = tuple(min(size, length - start) for start in range(0, length or 1, size))
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise ValueError(f"split: sizes {split_size_or_sections} cannot make up the {length} of dim {dim}")
    ends = list(itertools.accumulate(sizes, initial=0))
    return tuple(manipulation.narrow(x, axis, *each) for each in itertools.pairwise(ends))


@in_pytorch(searching.nonzero)
def _nonzero(x: ArrayLike, /, *, as_tuple: bool) -> Any:
    return searching.nonzero(manipulation.atleast_1d(x)) if as_tuple else searching.argwhere(x)


def leading_part(op: str, x: Tensor, shape: layout.Shape, whole_axis: int | None = None) -> Tensor:
    """A view of the first `shape` elements of `x`, and of all along `whole_axis`."""
    if len(shape) != x.ndim or any(shape[each] > x.shape[each] for each in range(x.ndim) if each != whole_axis):
        raise IndexError(f"{op}: an index of shape {shape} does not fit a tensor of shape {x.shape}")
    return x[tuple(slice(None if each == whole_axis else size) for each, size in enumerate(shape))]


def unwrapped(op: str, index: ArrayLike, size: int, dim: int) -> Tensor:
    """PyTorch refuses a negative index here, where NumPy would count it from the end."""
    return selection.checked(selection.integer_indices(index, op), size, op, f"dim {dim}", wraps=False)


def scattered(op: str, x: ArrayLike, dim: int, index: ArrayLike, source: ArrayLike, adds: bool) -> Tensor:
    x = as_tensor(x, op)
    out, axis = with_axis(op, x, dim)
    index = manipulation.atleast_1d(unwrapped(op, index, out.shape[axis], dim))
    if np.ndim(source):
        source = leading_part(op, as_tensor(source, op), index.shape)
    out = broadcast_to_examples(out, (index, source)).copy()
    part = leading_part(op, out, index.shape, axis)
    if adds:
        part[...] = indexing.scatter_add(part, index, broadcast_to(source, index.shape), axis)
    else:
        indexing.put_along_axis(part, index, source, axis)
    return reshape(out, x.shape)


def broadcast_to_examples(x: Tensor, others: Sequence[Any]) -> Tensor:
    """`x` for each example that `others` have, so that a copy of it can take their writes under `vmap`."""
    for level in {level for each in others for level in levels_of(each)}:
        x = level.hide(level.show(x))
    return x


@in_pytorch(indexing.scatter_add)
def scatter_add(x: ArrayLike, /, dim: int, index: ArrayLike, src: ArrayLike) -> Tensor:
    """A copy with each element of `src` added at the place along `dim` that `index` has for it."""
    return scattered("scatter_add", x, dim, index, src, adds=True)


@in_pytorch(elementwise.add)
def add(x: ArrayLike, other: ArrayLike, /, *, alpha: float = 1) -> Tensor:
    """`x + alpha * other`."""
    return elementwise.add(x, scaled(other, alpha))


@in_pytorch(elementwise.subtract)
def subtract(x: ArrayLike, other: ArrayLike, /, *, alpha: float = 1) -> Tensor:
    """`x - alpha * other`."""
    return elementwise.subtract(x, scaled(other, alpha))


def scaled(x: Any, factor: Any) -> Any:
    if isinstance(factor, int) and factor == 1:
        return x
    # A Python number stays one, and so takes the type of the tensor that it meets.
    return x * factor if isinstance(x, int | float | complex) else elementwise.multiply(x, factor)


@in_pytorch(elementwise.divide)
def _divide(x: ArrayLike, other: ArrayLike, /, *, rounding_mode: str | None) -> Tensor:
    if rounding_mode not in (None, "floor", "trunc"):
        raise ValueError(f"divide: rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    if rounding_mode != "trunc":
        return (elementwise.floor_divide if rounding_mode else elementwise.divide)(x, other)
    if dtypes.is_float((rest := elementwise.fmod(x, other)).dtype):
        return rounding.trunc(elementwise.divide(x, other))
    return elementwise.floor_divide(elementwise.subtract(x, rest), other)
