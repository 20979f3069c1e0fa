"""Averages, quantiles, and reductions that skip NaNs, made of other ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import layout
from wgtensor.dtypes import float32, has_gradients, is_float, promote
from wgtensor.kernels.core import ArrayLike, as_float, as_inexact, as_tensor
from wgtensor.layout import Axes
from wgtensor.ops.arrays import sorting
from wgtensor.ops.arrays.manipulation import expand_dims, moveaxis, stack
from wgtensor.ops.math.logic import isnan, where
from wgtensor.ops.op import public_op, wide
from wgtensor.ops.reducing import reductions
from wgtensor.ops.views import astype, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["average", "median", "nanmax", "nanmean", "nanmin", "nansum", "percentile", "quantile"]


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
    return _quantiles("median", x, 0.5, 1, axis, keepdims)


@public_op
def quantile(x: ArrayLike, /, q: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The value a fraction `q` of the way through the sorted elements, interpolated linearly.

    Several fractions give a new first axis. They are host numbers, and get no gradient.
    """
    return _quantiles("quantile", x, q, 1, axis, keepdims)


@public_op
def percentile(x: ArrayLike, /, q: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `quantile`, with `q` from 0 to 100."""
    return _quantiles("percentile", x, q, 100, axis, keepdims)


def _quantiles(op: str, x: ArrayLike, q: Any, whole: int, axis: Axes, keepdims: bool) -> Tensor:
    x, fractions = as_float(x, op), np.asarray(q, np.float64) / whole
    if fractions.ndim > 1 or not fractions.size or not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"{op}: q must be one number or a list of numbers from 0 to {whole}, not {q!r}")
    axes = layout.normalize_axes(axis, x.ndim, op)
    count = math.prod(x.shape[each] for each in axes)
    kept = [size for each, size in enumerate(x.shape) if each not in axes]
    rows = reshape(moveaxis(x, axes, range(-len(axes), 0)), [*kept, count])
    ordered = sorting.sort(rows, axis=-1)
    results = [_at_fraction(ordered, fraction) for fraction in fractions.ravel().tolist()]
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


def _nan_replaced(x: Tensor, value: float) -> Tensor:
    return where(isnan(x), value, x) if has_gradients(x.dtype) else x


@public_op
def nansum(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `sum`, with NaNs left out."""
    return reductions.sum(_nan_replaced(as_tensor(x, "nansum"), 0.0), axis, keepdims=keepdims)


@public_op
def nanmean(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `mean`, with NaNs left out. NaN where nothing else is left."""
    x = as_inexact(x, "nanmean")
    total = nansum(wide(x), axis, keepdims=keepdims)
    return astype(total / reductions.sum(~isnan(x), axis, keepdims=keepdims), x.dtype, copy=False)


def _extreme_number(extreme: Callable[..., Tensor], x: Tensor, loser: float, axis: Axes, keepdims: bool) -> Tensor:
    result = extreme(_nan_replaced(x, loser), axis, keepdims=keepdims)
    if not is_float(x.dtype):
        return result
    return where(reductions.all(isnan(x), axis, keepdims=keepdims), math.nan, result)


@public_op
def nanmax(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `max`, with NaNs left out. NaN where nothing else is left."""
    return _extreme_number(reductions.max, as_tensor(x, "nanmax"), -math.inf, axis, keepdims)


@public_op
def nanmin(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `min`, with NaNs left out. NaN where nothing else is left."""
    return _extreme_number(reductions.min, as_tensor(x, "nanmin"), math.inf, axis, keepdims)
