"""Reductions over any axes. Floats accumulate in float32, whatever their type."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType, bool_, float32, int32
from wgtensor.graph.nodes import record
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor, compute, converted, with_layout
from wgtensor.kernels.reducer import Combine, reduce
from wgtensor.kernels.wraparound import check_totals, numpy_widens
from wgtensor.layout import Axes, Shape
from wgtensor.ops.arrays.manipulation import diagonal
from wgtensor.ops.views import astype, broadcast_to, reshape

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

_IS_EXTREME = "order_key(x) == order_key(extreme) || is_nan(x)"


def _shaped(kept: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    if keepdims:
        return kept
    return with_layout(kept, layout.dense(tuple(size for axis, size in enumerate(kept.shape) if axis not in axes)))


def _count(x: Tensor, axes: Shape) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _total(op: Combine, given: ArrayLike, axis: Axes, dtype: Any) -> tuple[Tensor, Shape, Tensor]:
    """The input in the type that a sum or product has, the axes, and the result with those axes kept."""
    x = given = as_tensor(given, op)
    if dtype is not None:
        x = astype(x, dtypes.canonical(dtype, op), copy=False)
    elif x.dtype is bool_:
        x = converted(x, int32)
    axes = layout.normalize_axes(axis, x.ndim, op)
    kept = reduce(x, "max" if x.dtype is bool_ and op == "sum" else op, axes)
    if numpy_widens(given, dtype):
        check_totals(kept, reduce(converted(x, float32), op, axes))
    return x, axes, kept


def _quotient(label: str, total: Tensor, count: float, dtype: DType) -> Tensor:
    # Multiplying by 1 / count would make the mean of 41 ones 0.99999994.
    return compute(label, "float_divide(total, count)", dtype, total=total, count=float(count) if count > 0 else 0.0)


def sum(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or over everything. Booleans count as int32. Integers wrap at 32 bits, with a warning.

    >>> wg.sum(wg.tensor([[1, 2], [3, 4]]), axis=0).tolist()
    [4, 6]
    """
    x, axes, kept = _total("sum", x, axis, dtype)
    shape, kept_shape = x.shape, kept.shape

    def backward(gradient: Tensor) -> tuple[Tensor]:
        return (broadcast_to(reshape(gradient, kept_shape), shape),)

    return record("sum", _shaped(kept, axes, keepdims), (x,), backward)


def mean(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The average over `axis`, or over everything.

    >>> wg.mean(wg.tensor([1, 2])).item()
    1.5
    """
    x = as_float(x, "mean")
    dtype = x.dtype if dtype is None else dtypes.canonical(dtype, "mean")
    axes = layout.normalize_axes(axis, x.ndim, "mean")
    kept = _quotient("mean", reduce(x, "sum", axes, float32), _count(x, axes), dtype)
    shape, kept_shape, scale, source = x.shape, kept.shape, 1 / (_count(x, axes) or 1), x.dtype

    def backward(gradient: Tensor) -> tuple[Tensor]:
        share = compute("mean_backward", "g * scale", source, g=reshape(gradient, kept_shape), scale=scale)
        return (broadcast_to(share, shape),)

    return record("mean", _shaped(kept, axes, keepdims), (x,), backward)


def prod(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The product over `axis`, or over everything. Its gradient is right where `x` has zeros too."""
    x, axes, kept = _total("prod", x, axis, dtype)

    def backward(gradient: Tensor, x: Tensor) -> tuple[Tensor]:
        label, is_zero = "prod_backward", "magnitude_bits(x) == 0u"
        zeros = reduce(compute(label, is_zero, int32, x=x), "sum", axes)
        rest = reduce(compute(label, f"select(x, 1.0, {is_zero})", float32, x=x), "prod", axes)
        code = f"g * select(0.0, quotient(rest, select(x, 1.0, {is_zero})), zeros == i32({is_zero}))"
        return (compute(label, code, x.dtype, g=reshape(gradient, rest.shape), x=x, rest=rest, zeros=zeros),)

    return record("prod", _shaped(kept, axes, keepdims), (x,), backward, (x,))


def _refuse_empty(op: str, x: Tensor, axes: Shape) -> None:
    if not _count(x, axes):
        raise ValueError(f"{op}: there is nothing to choose from along axes {axes} of shape {x.shape}")


def _extreme(op: Combine, x: ArrayLike, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(x, op)
    axes = layout.normalize_axes(axis, x.ndim, op)
    _refuse_empty(op, x, axes)
    kept = reduce(x, op, axes)

    def backward(gradient: Tensor, x: Tensor, extreme: Tensor) -> tuple[Tensor]:
        label, g = f"{op}_backward", reshape(gradient, extreme.shape)
        ties = reduce(compute(label, _IS_EXTREME, int32, x=x, extreme=extreme), "sum", axes)
        code = f"select(0.0, g / f32(ties), {_IS_EXTREME})"
        return (compute(label, code, x.dtype, g=g, ties=ties, x=x, extreme=extreme),)

    return record(op, _shaped(kept, axes, keepdims), (x,), backward, (x, kept))


def max(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element over `axis`, or NaN if there is one. Ties share the gradient equally.

    >>> wg.max(wg.tensor([[1, 5], [3, 2]]), axis=1).tolist()
    [5, 3]
    """
    return _extreme("max", x, axis, keepdims)


def min(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element over `axis`, or NaN if there is one. Ties share the gradient equally."""
    return _extreme("min", x, axis, keepdims)


amax = max
amin = min


def ptp(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element minus the smallest, over `axis`."""
    x = as_tensor(x, "ptp")
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def _first_extreme(combine: Combine, x: ArrayLike, axis: int | None, keepdims: bool) -> Tensor:
    op = f"arg{combine}"
    x = as_tensor(x, op)
    if axis is None:
        axes, index = tuple(range(x.ndim)), layout.dense(x.shape)
    else:
        axes = (layout.normalize_axis(axis, x.ndim, op),)
        index = layout.strided(x.shape, tuple(int(each in axes) for each in range(x.ndim)), 0)
    _refuse_empty(op, x, axes)
    code = f"select(0x7fffffff, index, {_IS_EXTREME if dtypes.is_float(x.dtype) else 'x == extreme'})"
    places = compute(op, code, int32, x=x, extreme=reduce(x, combine, axes), index=index)
    return _shaped(reduce(places, "min", axes), axes, keepdims)


def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element, or first NaN, along `axis` or in the flattened tensor.

    >>> wg.argmax(wg.tensor([2.0, 7.0, 7.0])).item()
    1
    """
    return _first_extreme("max", x, axis, keepdims)


def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element, or first NaN, along `axis` or in the flattened tensor."""
    return _first_extreme("min", x, axis, keepdims)


def _truth(op: str, combine: Combine, x: ArrayLike, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(x, op)
    axes = layout.normalize_axes(axis, x.ndim, op)
    return _shaped(reduce(astype(x, bool_, copy=False), combine, axes), axes, keepdims)


def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element over `axis` is true, that is, not zero."""
    return _truth("all", "min", x, axis, keepdims)


def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element over `axis` is true, that is, not zero."""
    return _truth("any", "max", x, axis, keepdims)


def _spread(op: str, x: ArrayLike, axis: Axes, dtype: Any, ddof: float, correction: Any, keepdims: bool) -> Tensor:
    x = as_float(x, op)
    dtype = x.dtype if dtype is None else dtypes.canonical(dtype, op)
    if correction is not None and ddof:
        raise ValueError(f"{op}: give ddof or correction, not both")
    axes = layout.normalize_axes(axis, x.ndim, op)
    freedom = float(_count(x, axes) - (ddof if correction is None else correction))
    centre = _quotient(op, reduce(x, "sum", axes, float32), _count(x, axes), float32)
    squares = reduce(compute(op, "(x - centre) * (x - centre)", float32, x=x, centre=centre), "sum", axes)
    spread = _quotient(op, squares, freedom, float32)
    if op == "std":
        spread = compute(op, "float_sqrt(x)", float32, x=spread)

    def backward(gradient: Tensor, x: Tensor, centre: Tensor, spread: Tensor) -> tuple[Tensor]:
        slope = "2.0 * (x - centre)" if op == "var" else "share_of(x - centre, spread)"
        operands = {"g": reshape(gradient, centre.shape), "x": x, "centre": centre, "spread": spread}
        scale = 1 / freedom if freedom > 0 else math.nan
        return (compute(f"{op}_backward", f"{slope} * scale * g", x.dtype, scale=scale, **operands),)

    return record(op, _shaped(converted(spread, dtype), axes, keepdims), (x,), backward, (x, centre, spread))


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


def logsumexp(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over `axis`, without overflow. Where it is -inf, its gradient is zero.

    >>> wg.logsumexp(wg.tensor([1000.0, 0.0])).item()
    1000.0
    """
    x = as_float(x, "logsumexp")
    axes = layout.normalize_axes(axis, x.ndim, "logsumexp")
    peak = reduce(x, "max", axes, float32)
    term = (
        "select(float_exp(x - peak), f32(order_key(x) > order_key(minus_infinity())), order_key(x) == order_key(peak))"
    )
    total = reduce(compute("logsumexp", term, float32, x=x, peak=peak), "sum", axes)
    kept = compute(
        "logsumexp", "select(peak, peak + float_log(total), is_finite(peak))", x.dtype, peak=peak, total=total
    )

    def backward(gradient: Tensor, x: Tensor, peak: Tensor, total: Tensor) -> tuple[Tensor]:
        code = f"g * {term} / float_max(total, 1.0)"
        return (
            compute("logsumexp_backward", code, x.dtype, g=reshape(gradient, peak.shape), x=x, peak=peak, total=total),
        )

    return record("logsumexp", _shaped(kept, axes, keepdims), (x,), backward, (x, peak, total))


def trace(x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum along a diagonal, as `diagonal` picks it."""
    return sum(diagonal(x, offset, axis1, axis2), -1, dtype)
