"""Averages and quantiles, made of other ops."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import layout
from wgtensor.dtypes import float32, int32, promote
from wgtensor.kernels.core import ArrayLike, as_float, as_inexact
from wgtensor.layout import Axes
from wgtensor.ops.arrays import sorting
from wgtensor.ops.arrays.indexing import take_along_axis
from wgtensor.ops.arrays.manipulation import expand_dims, moveaxis, stack
from wgtensor.ops.math.elementwise import clip
from wgtensor.ops.math.logic import isnan, where
from wgtensor.ops.op import public_op, wide
from wgtensor.ops.raw import evaluate
from wgtensor.ops.reducing import reductions
from wgtensor.ops.views import astype, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["average", "median", "percentile", "quantile"]


@public_op
def average(x: ArrayLike, /, axis: Axes = None, weights: ArrayLike = None, *, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, with `weights` that have the shape of `x`, or of those axes."""
    x = as_inexact(x, "average")
    if weights is None:
        return reductions.mean(x, axis, keepdims=keepdims)
    weights, axes = as_inexact(weights, "average"), layout.normalize_axes(axis, x.ndim, "average")
    dtype = promote(x.dtype, weights.dtype)
    if weights.shape != x.shape:
        if axis is None or weights.shape != tuple(x.shape[each] for each in axes):
            raise ValueError(f"average: weights of shape {weights.shape} do not fit axis {axis} of shape {x.shape}")
        weights = moveaxis(expand_dims(weights, range(len(axes), x.ndim)), range(len(axes)), axes)
    weights = wide(weights)
    total = reductions.sum(x * weights, axes, keepdims=keepdims)
    return astype(total / reductions.sum(weights, axes, keepdims=keepdims), dtype, copy=False)


@public_op
def median(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle element over `axis`, or the mean of the middle two. NaN if there is one.

    >>> wg.median(wg.tensor([4, 1, 3, 9])).item()
    3.5
    """
    return quantiles("median", x, 0.5, 1, axis, keepdims)


@public_op
def quantile(x: ArrayLike, /, q: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The value a fraction `q` of the way through the sorted elements, interpolated linearly.

    Several fractions give a new first axis. They are host numbers, and get no gradient.
    """
    return quantiles("quantile", x, q, 1, axis, keepdims)


@public_op
def percentile(x: ArrayLike, /, q: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `quantile`, with `q` from 0 to 100."""
    return quantiles("percentile", x, q, 100, axis, keepdims)


def quantiles(op: str, x: ArrayLike, q: Any, whole: int, axis: Axes, keepdims: bool, skips_nan: bool = False) -> Tensor:
    x, fractions = as_float(x, op), np.asarray(q, np.float64) / whole
    if fractions.ndim > 1 or not fractions.size or not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"{op}: q must be one number or a list of numbers from 0 to {whole}, not {q!r}")
    axes = layout.normalize_axes(axis, x.ndim, op)
    count = math.prod(x.shape[each] for each in axes)
    kept = [size for each, size in enumerate(x.shape) if each not in axes]
    rows = reshape(moveaxis(x, axes, range(-len(axes), 0)), [*kept, count])
    ordered = sorting.sort(rows, axis=-1)
    pick = _at_fraction_of_numbers if skips_nan and count else _at_fraction
    results = [pick(ordered, fraction) for fraction in fractions.ravel().tolist()]
    if keepdims:
        results = [expand_dims(each, axes) for each in results]
    return stack(results) if fractions.ndim else results[0]


def _at_fraction(ordered: Tensor, fraction: float) -> Tensor:
    if not ordered.shape[-1]:
        return reductions.mean(ordered, -1)
    below, weight = divmod(fraction * (ordered.shape[-1] - 1), 1)
    value = astype(ordered[..., int(below)], float32, copy=False)
    if weight:
        above = ordered[..., int(below) + 1]
        # Rounding must not move the result away from two equal neighbours.
        mixed = value * (1 - weight) + astype(above, float32, copy=False) * weight
        value = where(value == above, value, mixed)
    # NaNs sort last.
    return astype(where(isnan(ordered[..., -1]), math.nan, value), ordered.dtype, copy=False)


def _at_fraction_of_numbers(ordered: Tensor, fraction: float) -> Tensor:
    """Of the elements before the NaNs. Each row has its own count of those, so the place is found on the device."""
    last = clip(reductions.sum(~isnan(ordered), -1, keepdims=True) - 1, 0)
    # In fixed point, since float32 cannot hold a place in a long row together with its fraction.
    high, low = divmod(math.ceil(fraction * 2**63), 2**32)
    code = "wide_sum(wide_product(2u * u32(last), high), vec2u(wide_product(2u * u32(last), low).y, 0u))"
    operands: dict[str, Any] = {"last": last, "high": np.uint32(high), "low": np.uint32(low)}
    below = evaluate("nanquantile", f"{code}.y", int32, **operands)
    weight = evaluate("nanquantile", f"f32({code}.x) * 0x1p-32f", float32, **operands)
    value, above = (wide(take_along_axis(ordered, each)) for each in (below, below + (weight > 0)))
    mixed = where(value == above, value, value * (1 - weight) + above * weight)
    return astype(mixed[..., 0], ordered.dtype, copy=False)
