"""Reductions over any axes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.dtypes import bool_, complex64, int32
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.kernels.reducer import Combine
from wgtensor.kernels.wraparound import numpy_widens
from wgtensor.layout import Axes, Shape
from wgtensor.ops.arrays.manipulation import concat, diagonal, moveaxis
from wgtensor.ops.complexes import by_parts
from wgtensor.ops.op import public_op
from wgtensor.ops.reducing.rules import Extreme, FirstExtreme, LogSumExp, Mean, Product, Spread, Sum, Total
from wgtensor.ops.views import astype

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "logsumexp",
    "max",
    "mean",
    "min",
    "prod",
    "ptp",
    "std",
    "sum",
    "trace",
    "var",
]


def _complex_product(z: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    """Multiplies one half of the factors by the other, until one is left."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(z.shape) if keepdims or axis not in axes)
    z = moveaxis(z, axes, tuple(range(len(axes)))).reshape(math.prod(z.shape[axis] for axis in axes), math.prod(shape))
    if not len(z):
        return z.sum(0).reshape(shape) + 1
    while (half := len(z) // 2) > 0:
        products = z[:half] * z[half : 2 * half]
        z = concat([products, z[-1:]]) if len(z) % 2 else products
    return z.reshape(shape).copy()


def _total(kind: type[Total], op: Combine, given: ArrayLike, axis: Axes, dtype: Any, keepdims: bool) -> Tensor:
    x = given = as_tensor(given, op)
    if dtype is not None:
        x = astype(x, dtypes.canonical(dtype, op), copy=False)
    elif x.dtype is bool_:
        x = astype(x, int32)
    axes = layout.normalize_axes(axis, x.ndim, op)
    if x.dtype is complex64 and op == "prod":
        return _complex_product(x, axes, keepdims)
    return kind(op, axes, keepdims, numpy_widens(given, dtype))(x)


@public_op
def sum(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or over everything. Booleans count as int32. Integers wrap at 32 bits, with a warning.

    >>> wg.sum(wg.tensor([[1, 2], [3, 4]]), axis=0).tolist()
    [4, 6]
    """
    return _total(Sum, "sum", x, axis, dtype, keepdims)


@public_op
def mean(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The average over `axis`, or over everything.

    >>> wg.mean(wg.tensor([1, 2])).item()
    1.5
    """
    x = as_tensor(x, "mean")
    if dtype is not None and dtypes.canonical(dtype, "mean") is complex64:
        x = astype(x, complex64, copy=False)
    if x.dtype is complex64:
        dtypes.check_keeps_imaginary(dtypes.canonical(x.dtype if dtype is None else dtype, "mean"), "mean")
        return by_parts(lambda part: mean(part, axis, keepdims=keepdims), x)
    x = as_float(x, "mean")
    dtype = x.dtype if dtype is None else dtypes.canonical(dtype, "mean")
    return Mean("mean", layout.normalize_axes(axis, x.ndim, "mean"), keepdims, dtype)(x)


@public_op
def prod(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The product over `axis`, or over everything. Its gradient is right where `x` has zeros too."""
    return _total(Product, "prod", x, axis, dtype, keepdims)


def _refuse_empty(op: str, x: Tensor, axes: Shape) -> None:
    if 0 in [x.shape[axis] for axis in axes]:
        raise ValueError(f"{op}: there is nothing to choose from along axes {axes} of shape {x.shape}")


def _extreme(op: Combine, x: ArrayLike, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(x, op)
    axes = layout.normalize_axes(axis, x.ndim, op)
    _refuse_empty(op, x, axes)
    return Extreme(op, axes, keepdims)(x)


@public_op
def max(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element over `axis`, or NaN if there is one. Ties share the gradient equally.

    >>> wg.max(wg.tensor([[1, 5], [3, 2]]), axis=1).tolist()
    [5, 3]
    """
    return _extreme("max", x, axis, keepdims)


@public_op
def min(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element over `axis`, or NaN if there is one. Ties share the gradient equally."""
    return _extreme("min", x, axis, keepdims)


@public_op
def amax(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `max`, but it gives only the values with `dim` too."""
    return max(x, axis, keepdims=keepdims)


@public_op
def amin(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `min`, but it gives only the values with `dim` too."""
    return min(x, axis, keepdims=keepdims)


@public_op
def ptp(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element minus the smallest, over `axis`."""
    x = as_tensor(x, "ptp")
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def _first_extreme(op: str, x: ArrayLike, axis: int | None, keepdims: bool) -> Tensor:
    x = as_tensor(x, op)
    axes = tuple(range(x.ndim)) if axis is None else (layout.normalize_axis(axis, x.ndim, op),)
    _refuse_empty(op, x, axes)
    return FirstExtreme(op, axes, keepdims)(x)


@public_op
def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element, or first NaN, along `axis` or in the flattened tensor.

    >>> wg.argmax(wg.tensor([2.0, 7.0, 7.0])).item()
    1
    """
    return _first_extreme("argmax", x, axis, keepdims)


@public_op
def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element, or first NaN, along `axis` or in the flattened tensor."""
    return _first_extreme("argmin", x, axis, keepdims)


def _truth(op: str, combine: Combine, x: ArrayLike, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(x, op)
    axes = layout.normalize_axes(axis, x.ndim, op)
    return Extreme(combine, axes, keepdims)(astype(x, bool_, copy=False))


@public_op
def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element over `axis` is true, that is, not zero."""
    return _truth("all", "min", x, axis, keepdims)


@public_op
def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element over `axis` is true, that is, not zero."""
    return _truth("any", "max", x, axis, keepdims)


def _spread(op: str, x: ArrayLike, axis: Axes, dtype: Any, ddof: float, correction: Any, keepdims: bool) -> Tensor:
    if isinstance(axis, bool):
        raise TypeError(f"{op}: axis must be an integer, not {axis}; give PyTorch's unbiased by name")
    x = as_tensor(x, op)
    if correction is not None and ddof:
        raise ValueError(f"{op}: give ddof or correction, not both")
    if x.dtype is complex64:
        real, imaginary = (_spread("var", part, axis, None, ddof, correction, keepdims) for part in (x.real, x.imag))
        spread = real + imaginary
        if op == "std":
            # The root's slope at zero is infinite, and this keeps it out of the gradient.
            spread = (spread + (spread == 0)).sqrt() * (spread != 0)
        return spread if dtype is None else astype(spread, dtype, copy=False)
    x = as_float(x, op)
    dtype = x.dtype if dtype is None else dtypes.canonical(dtype, op)
    axes = layout.normalize_axes(axis, x.ndim, op)
    return Spread(op, axes, keepdims, dtype, float(ddof if correction is None else correction))(x)


@public_op
def var(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    correction: float | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The variance over `axis`. It divides by the count minus `correction` (or `ddof`), which is 0 unless given.

    >>> wg.var(wg.tensor([1.0, 3.0]), correction=1).item()
    2.0
    """
    return _spread("var", x, axis, dtype, ddof, correction, keepdims)


@public_op
def std(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    correction: float | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `var`. Where it is zero, so is its gradient."""
    return _spread("std", x, axis, dtype, ddof, correction, keepdims)


@public_op
def logsumexp(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over `axis`, without overflow. Where it is -inf, its gradient is zero.

    >>> wg.logsumexp(wg.tensor([1000.0, 0.0])).item()
    1000.0
    """
    x = as_float(x, "logsumexp")
    return LogSumExp("logsumexp", layout.normalize_axes(axis, x.ndim, "logsumexp"), keepdims)(x)


@public_op
def trace(x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum along a diagonal, as `diagonal` picks it."""
    return sum(diagonal(x, offset, axis1, axis2), -1, dtype)
