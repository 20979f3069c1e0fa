"""Averages, medians, and reductions that skip NaNs, made of other ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.dtypes import float32, promote
from wgtensor.layout import Axes
from wgtensor.ops import reductions, sorting
from wgtensor.ops.core import ArrayLike, as_float, as_tensor
from wgtensor.ops.logic import isnan, where
from wgtensor.ops.manipulation import expand_dims, moveaxis
from wgtensor.ops.views import astype, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["average", "median", "nanmax", "nanmean", "nanmin", "nansum"]


def average(x: ArrayLike, /, axis: Axes = None, weights: ArrayLike = None, *, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, with `weights` that have the shape of `x`, or of those axes."""
    x = as_float(x, "average")
    if weights is None:
        return reductions.mean(x, axis, keepdims=keepdims)
    weights, axes = as_float(weights, "average"), layout.normalize_axes(axis, x.ndim, "average")
    dtype = promote(x.dtype, weights.dtype)
    if weights.shape != x.shape:
        if axis is None or weights.shape != tuple(x.shape[each] for each in axes):
            raise ValueError(f"average: weights of shape {weights.shape} do not fit axis {axis} of shape {x.shape}")
        weights = moveaxis(expand_dims(weights, range(len(axes), x.ndim)), range(len(axes)), axes)
    weights = astype(weights, float32, copy=False)
    total = reductions.sum(x * weights, axes, keepdims=keepdims)
    return astype(total / reductions.sum(weights, axes, keepdims=keepdims), dtype, copy=False)


def median(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle element over `axis`, or the mean of the middle two. NaN if there is one.

    >>> wg.median(wg.tensor([4, 1, 3, 9])).item()
    3.5
    """
    x = as_float(x, "median")
    axes = layout.normalize_axes(axis, x.ndim, "median")
    count = math.prod(x.shape[each] for each in axes)
    if not count:
        return reductions.mean(x, axes, keepdims=keepdims)
    rows = moveaxis(x, axes, range(-len(axes), 0))
    ordered = sorting.sort(reshape(rows, (*rows.shape[: x.ndim - len(axes)], count)), axis=-1)
    middle = reductions.mean(ordered[..., (count - 1) // 2 : count // 2 + 1], -1)
    # NaNs sort last.
    result = where(isnan(ordered[..., -1]), math.nan, middle)
    return expand_dims(result, axes) if keepdims else result


def _nan_replaced(x: Tensor, value: float) -> Tensor:
    return where(isnan(x), value, x) if x.dtype.kind == "f" else x


def nansum(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `sum`, with NaNs left out."""
    return reductions.sum(_nan_replaced(as_tensor(x, "nansum"), 0.0), axis, keepdims=keepdims)


def nanmean(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `mean`, with NaNs left out. NaN where nothing else is left."""
    x = as_float(x, "nanmean")
    total = nansum(astype(x, float32, copy=False), axis, keepdims=keepdims)
    return astype(total / reductions.sum(~isnan(x), axis, keepdims=keepdims), x.dtype, copy=False)


def _extreme_number(extreme: Callable[..., Tensor], x: Tensor, loser: float, axis: Axes, keepdims: bool) -> Tensor:
    result = extreme(_nan_replaced(x, loser), axis, keepdims=keepdims)
    if x.dtype.kind != "f":
        return result
    return where(reductions.all(isnan(x), axis, keepdims=keepdims), math.nan, result)


def nanmax(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `max`, with NaNs left out. NaN where nothing else is left."""
    return _extreme_number(reductions.max, as_tensor(x, "nanmax"), -math.inf, axis, keepdims)


def nanmin(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `min`, with NaNs left out. NaN where nothing else is left."""
    return _extreme_number(reductions.min, as_tensor(x, "nanmin"), math.inf, axis, keepdims)
