"""Reductions and scans that skip NaNs, made of other ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from wgtensor.dtypes import has_gradients, is_float
from wgtensor.kernels.core import ArrayLike, as_float, as_inexact, as_tensor
from wgtensor.layout import Axes
from wgtensor.ops.math.elementwise import sqrt
from wgtensor.ops.math.logic import isnan, where
from wgtensor.ops.op import public_op, wide
from wgtensor.ops.raw import require
from wgtensor.ops.reducing import reductions
from wgtensor.ops.reducing.scans import cumprod, cumsum
from wgtensor.ops.reducing.statistics import quantiles
from wgtensor.ops.views import astype

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = [
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanpercentile",
    "nanprod",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
]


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


def _first_extreme(
    op: str, find: Callable[..., Tensor], x: ArrayLike, loser: float, axis: Any, keepdims: bool
) -> Tensor:
    x = as_tensor(x, op)
    found = find(_nan_replaced(x, loser), axis, keepdims=keepdims)
    require(~reductions.all(isnan(x), axis), op, "a slice has only NaNs")
    return found


@public_op
def nanargmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """As `argmax`, with NaNs left out. Where nothing else is left, it raises ValueError by the next readback."""
    return _first_extreme("nanargmax", reductions.argmax, x, -math.inf, axis, keepdims)


@public_op
def nanargmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """As `argmin`, with NaNs left out. Where nothing else is left, it raises ValueError by the next readback."""
    return _first_extreme("nanargmin", reductions.argmin, x, math.inf, axis, keepdims)


@public_op
def nanprod(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """As `prod`, with NaNs left out."""
    return reductions.prod(_nan_replaced(as_tensor(x, "nanprod"), 1.0), axis, dtype, keepdims=keepdims)


@public_op
def nancumsum(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """As `cumsum`, with NaNs taken as 0."""
    return cumsum(_nan_replaced(as_tensor(x, "nancumsum"), 0.0), axis, dtype)


@public_op
def nancumprod(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """As `cumprod`, with NaNs taken as 1."""
    return cumprod(_nan_replaced(as_tensor(x, "nancumprod"), 1.0), axis, dtype)


def _spread(op: str, given: ArrayLike, axis: Axes, dtype: Any, ddof: float, correction: Any, keepdims: bool) -> Tensor:
    if correction is not None and ddof:
        raise ValueError(f"{op}: give ddof or correction, not both")
    given = as_float(given, op)
    x, is_number = wide(given), ~isnan(given)
    x, count = where(is_number, x, 0.0), reductions.sum(is_number, axis, keepdims=True)
    # The second pass removes the rounding error of the first mean.
    for _ in range(2):
        x = where(is_number, x - reductions.sum(x, axis, keepdims=True) / (count + (count == 0)), 0.0)
    freedom = reductions.sum(is_number, axis, keepdims=keepdims) - float(ddof if correction is None else correction)
    out = reductions.sum(x * x, axis, keepdims=keepdims) / where(freedom > 0, freedom, 1.0)
    if op == "nanstd":
        out = where(out == 0, 0.0, sqrt(where(out == 0, 1.0, out)))
    return astype(where(freedom > 0, out, math.nan), given.dtype if dtype is None else dtype, copy=False)


@public_op
def nanvar(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    correction: Any = None,
    keepdims: bool = False,
) -> Tensor:
    """As `var`, with NaNs left out. NaN where no more than `ddof` numbers are left."""
    return _spread("nanvar", x, axis, dtype, ddof, correction, keepdims)


@public_op
def nanstd(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    correction: Any = None,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `nanvar`."""
    return _spread("nanstd", x, axis, dtype, ddof, correction, keepdims)


@public_op
def nanmedian(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `median`, with NaNs left out. NaN where nothing else is left."""
    return quantiles("nanmedian", x, 0.5, 1, axis, keepdims, skips_nan=True)


@public_op
def nanquantile(x: ArrayLike, /, q: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `quantile`, with NaNs left out. NaN where nothing else is left."""
    return quantiles("nanquantile", x, q, 1, axis, keepdims, skips_nan=True)


@public_op
def nanpercentile(x: ArrayLike, /, q: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `nanquantile`, with `q` from 0 to 100."""
    return quantiles("nanpercentile", x, q, 100, axis, keepdims, skips_nan=True)
