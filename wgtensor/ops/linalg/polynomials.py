"""Polynomials, whose coefficients run from the highest power down."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.ops.arrays.creation import zeros
from wgtensor.ops.arrays.manipulation import flip, unstack
from wgtensor.ops.linalg.base import EPSILON, binary_scale, linalg_op
from wgtensor.ops.linalg.norms import vector_norm
from wgtensor.ops.linalg.ranks import lstsq, pinv
from wgtensor.ops.math.logic import where
from wgtensor.ops.op import public_op, wide
from wgtensor.ops.reducing.scans import cumulative_prod

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["polyfit", "polyval", "vander"]


@public_op
def polyval(p: ArrayLike, x: ArrayLike) -> Tensor:
    """The polynomial with the coefficients `p`, from the highest power down, at `x`.

    >>> wg.polyval([1, 0, -2], [0, 3]).tolist()
    [-2, 7]
    """
    p, x = as_tensor(p, "polyval"), as_tensor(x, "polyval")
    if not p.ndim:
        raise TypeError("polyval: p must be a sequence of coefficients, not one number")
    dtype = dtypes.promote(p.dtype, x.dtype)
    x = wide(x) if dtypes.has_gradients(dtype) else x
    out = zeros(x.shape, x.dtype)
    for coefficient in unstack(p):
        out = out * x + coefficient
    return out.astype(dtype, copy=False) if dtypes.is_half(dtype) else out


@public_op
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """The powers of the vector `x` in columns, from `N - 1` down to 0, or `increasing`. By default it is square."""
    x = as_tensor(x, "vander")
    if x.ndim != 1:
        raise ValueError(f"vander: needs a vector, not shape {x.shape}")
    (count,) = layout.as_shape((x.size if N is None else N,), "vander")
    factors = (wide(x) if dtypes.is_half(x.dtype) else x)[:, None].expand(x.size, max(count - 1, 0))
    powers = cumulative_prod(factors, axis=1, include_initial=True)[:, :count]
    return (powers if increasing else flip(powers, 1)).copy()


def _expansion(centre: Tensor, reach: Tensor, count: int) -> Tensor:
    """The matrix that turns the coefficients of `(x - centre) / reach` into those of `x`."""
    powers = np.arange(count)[::-1]
    ways = np.array([[float(math.comb(given, wanted)) for given in powers] for wanted in powers])
    shifts = vander(-centre / reach, count, increasing=True)[0][np.maximum(powers - powers[:, None], 0)]
    return shifts * ways * vander(1 / reach, count).T


@linalg_op
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike = None,
    cov: bool | str = False,
) -> Any:
    """The coefficients of the polynomial of degree `deg` that is nearest to `y`, or to each of its columns, at `x`.

    Args:
        rcond: As for `linalg.lstsq`.
        full: Also return `lstsq`'s residuals, rank and singular values, and `rcond`.
        w: Multiplies each error before it is squared.
        cov: Also return the coefficients' covariance: scaled by the residuals, or "unscaled".

    >>> wg.polyfit([0, 1, 2], [1, 3, 5], 1).round(4).tolist()
    [2.0, 1.0]
    """
    op = "polyfit"
    x, y, count = wide(as_float(x, op)), wide(as_float(y, op)), layout.as_integer(deg, op, "deg") + 1
    if count < 1:
        raise ValueError(f"{op}: deg must not be negative, but is {deg}")
    weights = None if w is None else wide(as_float(w, op))
    if x.ndim != 1 or not x.size or y.shape[:1] != x.shape or y.ndim > 2:
        raise TypeError(f"{op}: needs a vector x and an element or row of y for each, not {x.shape} and {y.shape}")
    if weights is not None and weights.shape != x.shape:
        raise TypeError(f"{op}: w must have shape {x.shape}, not {weights.shape}")
    expansion = None
    if rcond is None and not full and x.size >= count:
        # Far from zero, the powers of x are too much alike for float32.
        low, high = x.detach().min(keepdims=True), x.detach().max(keepdims=True)
        centre, reach = (low + high) / 2, where(low < high, binary_scale(high - low), 1.0)
        x, expansion = (x - centre) / reach, _expansion(centre, reach, count)
    basis, targets = vander(x, count), y.reshape(x.size, math.prod(y.shape[1:]))
    if weights is not None:
        basis, targets = basis * weights[:, None], targets * weights[:, None]
    scale = vector_norm(basis.detach(), axis=0)
    scale = where(scale > 0, scale, 1.0)

    def in_powers_of_x(rows: Tensor) -> Tensor:
        return rows / scale[:, None] if expansion is None else expansion @ (rows / scale[:, None])

    rcond = max(count, 16) * EPSILON if rcond is None else rcond
    fit = lstsq(basis / scale, targets, rcond)
    coefficients = in_powers_of_x(fit.solution).reshape(count, *y.shape[1:])
    if full:
        return coefficients, fit.residuals, fit.rank, fit.singular_values, rcond
    if not cov:
        return coefficients
    if cov != "unscaled" and x.size <= count:
        raise ValueError(f"{op}: a scaled covariance needs more than {count} points, not {x.size}")
    response = in_powers_of_x(pinv(basis / scale, rcond))
    spread = (response @ response.T).reshape(count, count, *[1] * (y.ndim - 1))
    return coefficients, spread if cov == "unscaled" else spread * (fit.residuals / (x.size - count))
