"""PyTorch's everyday functions that NumPy has no name for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.graph.nodes import Variable
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.ops import views
from wgtensor.ops.arrays import creation, indexing, manipulation, repetition
from wgtensor.ops.formula import Formula
from wgtensor.ops.keywords import as_axis
from wgtensor.ops.linalg import norms
from wgtensor.ops.math import elementwise, logic
from wgtensor.ops.neural import activations
from wgtensor.ops.op import public_op
from wgtensor.ops.products.matmul import matmul
from wgtensor.ops.pytorch import meanings
from wgtensor.ops.pytorch.meanings import leading_part, scaled, unwrapped, with_axis

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = [
    "addcdiv",
    "addcmul",
    "bmm",
    "cat",
    "cdist",
    "chunk",
    "clamp",
    "clone",
    "diag_embed",
    "div",
    "double",
    "eq",
    "flatten",
    "from_numpy",
    "gather",
    "ge",
    "gt",
    "half",
    "index_add",
    "index_select",
    "is_tensor",
    "le",
    "lerp",
    "long",
    "lt",
    "masked_select",
    "mm",
    "movedim",
    "mul",
    "narrow",
    "ne",
    "neg",
    "norm",
    "permute",
    "relu",
    "repeat_interleave",
    "rsqrt",
    "scatter",
    "sub",
    "take_along_dim",
    "unbind",
    "unflatten",
    "unsqueeze",
]

clamp, clone, permute, relu = elementwise.clip, views.copy, views.permute_dims, activations.relu
div, mul, neg, sub = elementwise.divide, elementwise.multiply, elementwise.negative, elementwise.subtract
eq, ne, lt, le, gt, ge = logic.equal, logic.not_equal, logic.less, logic.less_equal, logic.greater, logic.greater_equal
from_numpy, movedim, unsqueeze = creation.asarray, manipulation.moveaxis, manipulation.expand_dims
double, half, long = dtypes.float64, dtypes.float16, dtypes.int64

_RSQRT = Formula("rsqrt", "float_divide(1.0, opaque(float_sqrt(a)))", (lambda g, y: -0.5 * g * y * y * y,))


def is_tensor(value: object, /) -> bool:
    """Whether `value` is a `Tensor`."""
    return isinstance(value, Variable)


@public_op
def cat(tensors: Sequence[ArrayLike], dim: int = 0) -> Tensor:
    """As `concat`, but it passes over tensors of shape (0,), from which loops often start."""
    filled = [each for each in tensors if getattr(each, "shape", None) != (0,)]
    return manipulation.concat(filled or tensors, dim if filled else 0)


@public_op
def chunk(x: ArrayLike, /, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views along `dim`, of one size but for the last.

    >>> [each.tolist() for each in wg.chunk(wg.arange(5), 2)]
    [[0, 1, 2], [3, 4]]
    """
    x = as_tensor(x, "chunk")
    if (chunks := layout.as_integer(chunks, "chunk", "chunks")) < 1:
        raise ValueError(f"chunk: chunks must be 1 or more, not {chunks}")
    length = x.shape[layout.normalize_axis(dim, x.ndim, "chunk")]
    return meanings.split(x, layout.ceil_div(length, chunks) or [0] * chunks, dim)


@public_op
def unbind(x: ArrayLike, /, dim: int = 0) -> tuple[Tensor, ...]:
    """As `unstack`."""
    return manipulation.unstack(x, axis=dim)


@public_op
def narrow(x: ArrayLike, /, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` slices along `dim`, from `start`."""
    x = as_tensor(x, "narrow")
    size = x.shape[axis := layout.normalize_axis(dim, x.ndim, "narrow")]
    start, length = layout.as_integers((start, length), "narrow", "start and length")
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise IndexError(f"narrow: {length} slices from {start} do not fit dim {dim}, which has size {size}")
    return manipulation.narrow(x, axis, first, first + length)


def flattened_shape(shape: layout.Shape, start_dim: int, end_dim: int) -> layout.Shape:
    shape = shape or (1,)
    start, end = (layout.normalize_axis(axis, len(shape), "flatten") for axis in (start_dim, end_dim))
    if start > end:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])


@public_op
def flatten(x: ArrayLike, /, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """`x` with the axes from `start_dim` to `end_dim` as one. It is a view where `reshape` gives one."""
    x = as_tensor(x, "flatten")
    return views.reshape(x, flattened_shape(x.shape, start_dim, end_dim))


@public_op
def unflatten(x: ArrayLike, /, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with one axis as several. One of `sizes` may be -1."""
    x = as_tensor(x, "unflatten")
    axis, parts = layout.normalize_axis(dim, x.ndim, "unflatten"), layout.as_integers(sizes, "unflatten", "sizes")
    rest = x.shape[axis] // (abs(math.prod(parts)) or 1)
    shape = [rest if each == -1 else each for each in parts]
    if math.prod(shape) != x.shape[axis] or parts.count(-1) > 1 or min(shape, default=-1) < 0:
        raise ValueError(f"unflatten: sizes {parts} do not multiply to the {x.shape[axis]} of dim {dim}")
    return views.reshape(x, (*x.shape[:axis], *shape, *x.shape[axis + 1 :]))


@public_op
def repeat_interleave(
    x: ArrayLike, /, repeats: ArrayLike, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """As `repeat`. `output_size` is only checked."""
    out = repetition.repeat(x, repeats, dim)
    if output_size not in (None, size := out.shape[dim or 0]):
        raise ValueError(f"repeat_interleave: output_size is {output_size}, but the repeats add up to {size}")
    return out


@public_op
def gather(x: ArrayLike, /, dim: int, index: ArrayLike) -> Tensor:
    """For each element of `index`, the element of `x` at that place along `dim`. Nothing is broadcast.

    >>> wg.gather(wg.tensor([[1, 2, 3], [4, 5, 6]]), 1, [[2], [0]]).tolist()
    [[3], [4]]
    """
    x, axis = with_axis("gather", x, dim)
    index = unwrapped("gather", index, x.shape[axis], dim)
    lines = manipulation.atleast_1d(index)
    return views.reshape(
        indexing.take_along_axis(leading_part("gather", x, lines.shape, axis), lines, axis), index.shape
    )


@public_op
def take_along_dim(x: ArrayLike, /, indices: ArrayLike, dim: int | None = None) -> Tensor:
    """As `take_along_axis`, but with no `dim` both tensors are flattened."""
    return indexing.take_along_axis(x, manipulation.ravel(indices) if dim is None else indices, dim)


@public_op
def scatter(
    x: ArrayLike, /, dim: int, index: ArrayLike, src: ArrayLike = None, *, value: float | None = None
) -> Tensor:
    """A copy with `src`, or one `value`, written to the elements that `gather` would read. The last write wins."""
    if (src is None) == (value is None):
        raise TypeError("scatter: give either src or value")
    return meanings.scattered("scatter", x, dim, index, value if src is None else src, adds=False)


def _slices(op: str, x: ArrayLike, dim: int, index: ArrayLike) -> tuple[Tensor, Tensor, int]:
    x, axis = with_axis(op, x, dim)
    if (index := unwrapped(op, index, x.shape[axis], dim)).ndim > 1:
        raise IndexError(f"{op}: index must be a vector, not of shape {index.shape}")
    return x, manipulation.ravel(index), axis


@public_op
def index_select(x: ArrayLike, /, dim: int, index: ArrayLike) -> Tensor:
    """The slices along `dim` at a vector of indices."""
    return indexing.take(*_slices("index_select", x, dim, index))


@public_op
def index_add(x: ArrayLike, /, dim: int, index: ArrayLike, source: ArrayLike, *, alpha: float = 1) -> Tensor:
    """A copy with the slices of `alpha * source` added to those at a vector of indices, which may repeat."""
    x, index, axis = _slices("index_add", x, dim, index)
    return indexing.scatter_add(x, index, scaled(source, alpha), axis)


@public_op
def masked_select(x: ArrayLike, /, mask: ArrayLike) -> Tensor:
    """A vector of the elements where `mask` is true. The two broadcast, and the count is read back."""
    x, mask = manipulation.broadcast_arrays(x, mask)
    if mask.dtype is not dtypes.bool_:
        raise TypeError(f"masked_select: the mask must be bool, not {mask.dtype}")
    return x[mask]


@public_op
def rsqrt(x: ArrayLike, /) -> Tensor:
    """`1 / sqrt(x)`."""
    return _RSQRT(x)


@public_op
def lerp(start: ArrayLike, end: ArrayLike, weight: ArrayLike) -> Tensor:
    """`start + weight * (end - start)`, which is exactly `end` where the weight is 1."""
    gap: Any = elementwise.subtract(end, start)
    share: Any = weight if isinstance(weight, int | float) else as_tensor(weight, "lerp")
    from_start, from_end = start + gap * share, end - gap * (1 - share)
    if isinstance(share, int | float):
        return from_start if share < 0.5 else from_end
    return logic.where(share < 0.5, from_start, from_end)


@public_op
def addcmul(x: ArrayLike, /, tensor1: ArrayLike, tensor2: ArrayLike, *, value: float = 1) -> Tensor:
    """`x + value * tensor1 * tensor2`."""
    return elementwise.add(x, mul(scaled(tensor1, value), tensor2))


@public_op
def addcdiv(x: ArrayLike, /, tensor1: ArrayLike, tensor2: ArrayLike, *, value: float = 1) -> Tensor:
    """`x + value * tensor1 / tensor2`."""
    return elementwise.add(x, div(scaled(tensor1, value), tensor2))


def _product(op: str, a: ArrayLike, b: ArrayLike, rank: int) -> Tensor:
    a, b = as_tensor(a, op), as_tensor(b, op)
    if a.ndim != rank or b.ndim != rank or a.shape[:-2] != b.shape[:-2]:
        raise ValueError(f"{op}: needs {rank} axes a side and does not broadcast, but got {a.shape} and {b.shape}")
    return matmul(a, b)


@public_op
def mm(x: ArrayLike, /, mat2: ArrayLike) -> Tensor:
    """The product of two matrices."""
    return _product("mm", x, mat2, 2)


@public_op
def bmm(x: ArrayLike, /, mat2: ArrayLike) -> Tensor:
    """The products of two equally long stacks of matrices."""
    return _product("bmm", x, mat2, 3)


@public_op
def norm(x: ArrayLike, /, p: Any = "fro", dim: layout.Axes = None, keepdim: bool = False) -> Tensor:
    """The `p`-norm of the elements along `dim`, or of all of them. "fro" is 2, and "nuc" is the nuclear norm."""
    if p == "nuc":
        return norms.norm(x, p, dim, keepdim)
    return norms.vector_norm(x, axis=as_axis(dim, x, True), keepdims=keepdim, ord=2 if p in ("fro", None) else p)


@public_op
def cdist(x1: ArrayLike, x2: ArrayLike, p: float = 2.0) -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`. It holds all their differences at once."""
    x1, x2 = as_tensor(x1, "cdist"), as_tensor(x2, "cdist")
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"cdist: needs matrices with equally long rows, not shapes {x1.shape} and {x2.shape}")
    return norms.vector_norm(x1[..., None, :] - x2[..., None, :, :], axis=-1, ord=p)


@public_op
def diag_embed(x: ArrayLike, /, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A matrix for each vector along the last axis, with that vector on a diagonal and zeros elsewhere."""
    x = repetition.pad(x, [(0, 0)] * (as_tensor(x, "diag_embed").ndim - 1) + [(0, abs(offset))])
    square = logic.where(creation.eye(x.shape[-1], k=abs(offset), dtype=dtypes.bool_), x[..., None], x.new_zeros(()))
    return manipulation.moveaxis(square if offset >= 0 else square.mT, (-2, -1), (dim1, dim2))
