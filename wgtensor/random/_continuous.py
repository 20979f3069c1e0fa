"""Distributions of real numbers, beyond the uniform and the normal."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor.errors import warn
from wgtensor.kernels.core import ArrayLike, as_float
from wgtensor.kernels.generator import BITS
from wgtensor.layout import Shape
from wgtensor.ops.arrays.manipulation import diagonal
from wgtensor.ops.linalg.base import EPSILON, linalg_op
from wgtensor.ops.linalg.factoring import cholesky
from wgtensor.ops.linalg.spectra import eigh
from wgtensor.ops.math.elementwise import clip, sqrt
from wgtensor.ops.math.exponentials import exp, expm1
from wgtensor.ops.math.logic import where
from wgtensor.ops.op import public_op, wide
from wgtensor.ops.raw import draw, require
from wgtensor.ops.views import astype
from wgtensor.random._parameters import (
    FINITE_POSITIVE,
    NOT_NEGATIVE,
    POSITIVE,
    Domain,
    Size,
    drawn_shape,
    float_type,
    parameter,
    within,
)
from wgtensor.random._rejection import draw_gamma

_GAMMA_SHAPE = Domain("finite, and zero or more", lambda x: (x >= 0) & (x < math.inf))


def standard(op: str, name: str, shape: Shape) -> Tensor:
    """Draws from a function in `lib/random.wgsl`."""
    return draw(op, f"random_{name}({BITS})", dtypes.float32, shape)


def _located(op: str, name: str, loc: ArrayLike, scale: ArrayLike, size: Size, scale_name: str = "scale") -> Tensor:
    loc, scale = parameter(loc, op), within(NOT_NEGATIVE, scale, op, scale_name)
    return standard(op, name, drawn_shape(op, size, loc, scale)) * scale + loc


def _exponential_with(op: str, domain: Domain, value: ArrayLike, name: str, size: Size) -> tuple[Tensor, Any]:
    """Standard exponential values, and the checked parameter whose shape they have."""
    value = within(domain, value, op, name)
    return standard(op, "exponential", drawn_shape(op, size, value)), value


@public_op
def exponential(scale: ArrayLike = 1.0, size: Size = None) -> Tensor:
    """Exponential values with mean `scale`."""
    return _located("exponential", "exponential", 0.0, scale, size)


@public_op
def standard_exponential(size: Size = None, dtype: Any = None) -> Tensor:
    """`exponential` with mean 1."""
    return astype(exponential(size=size), float_type(dtype, "standard_exponential"), copy=False)


@public_op
def laplace(loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Tensor:
    """Values whose distance from `loc`, to either side, is exponential with mean `scale`."""
    return _located("laplace", "laplace", loc, scale, size)


@public_op
def logistic(loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Tensor:
    """Values whose distribution function is `sigmoid((x - loc) / scale)`."""
    return _located("logistic", "logistic", loc, scale, size)


@public_op
def gumbel(loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Tensor:
    """Values whose distribution function is `exp(-exp((loc - x) / scale))`."""
    return _located("gumbel", "gumbel", loc, scale, size)


@public_op
def lognormal(mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Size = None) -> Tensor:
    """Values whose logarithm is normal, with that `mean` and the standard deviation `sigma`."""
    return exp(_located("lognormal", "normal", mean, sigma, size, "sigma"))


@public_op
def standard_cauchy(size: Size = None) -> Tensor:
    """Cauchy values, with quartiles at -1 and 1."""
    return _located("standard_cauchy", "cauchy", 0.0, 1.0, size)


@public_op
def rayleigh(scale: ArrayLike = 1.0, size: Size = None) -> Tensor:
    """The lengths of vectors of two normal values whose standard deviation is `scale`."""
    waits, scale = _exponential_with("rayleigh", NOT_NEGATIVE, scale, "scale", size)
    return sqrt(2 * waits) * scale


@public_op
def weibull(a: ArrayLike, size: Size = None) -> Tensor:
    """Weibull values of shape `a` and scale 1."""
    waits, a = _exponential_with("weibull", POSITIVE, a, "a", size)
    return waits ** (1 / a)


@public_op
def pareto(a: ArrayLike, size: Size = None) -> Tensor:
    """Pareto values of shape `a`. As in NumPy, they start at 0, so add 1 for the classical distribution."""
    waits, a = _exponential_with("pareto", POSITIVE, a, "a", size)
    return expm1(waits / a)


@public_op
def triangular(left: ArrayLike, mode: ArrayLike, right: ArrayLike, size: Size = None) -> Tensor:
    """Values whose density rises in a straight line from `left` to `mode`, and falls in one to `right`."""
    op = "triangular"
    left, mode, right = (parameter(each, op) for each in (left, mode, right))
    unit = standard(op, "unit", drawn_shape(op, size, left, mode, right))
    require((left <= mode) & (mode <= right) & (left < right), op, "needs left <= mode <= right, and left < right")
    rises = unit * (right - left) < mode - left
    reach = sqrt(where(rises, unit * (mode - left), (1 - unit) * (right - mode))) * (right - left) ** 0.5
    return clip(where(rises, left + reach, right - reach), left, right)


def _gamma_parts(op: str, concentration: Any, shape: Shape) -> tuple[Tensor, Tensor]:
    """Gamma values as `body * exp(exponent)`, which keeps the ratios of those that are too small for float32."""
    is_small = concentration < 1
    code = f"select(0.0, -random_exponential({BITS}) / max(a, 1e-36), a < 1.0)"
    return draw_gamma(op, concentration + is_small, shape), draw(op, code, dtypes.float32, shape, a=concentration)


def gamma_values(op: str, concentration: Any, shape: Shape) -> Tensor:
    body, exponent = _gamma_parts(op, concentration, shape)
    return body * exp(exponent)


@public_op
def gamma(shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None) -> Tensor:
    """Gamma values, with mean `shape * scale`. Gradients reach only `scale`.

    >>> wg.random.gamma([0.5, 20.0], size=(3, 2)).shape
    (3, 2)
    """
    shape, scale = within(_GAMMA_SHAPE, shape, "gamma", "shape"), within(NOT_NEGATIVE, scale, "gamma", "scale")
    return gamma_values("gamma", shape, drawn_shape("gamma", size, shape, scale)) * scale


@public_op
def standard_gamma(shape: ArrayLike, size: Size = None, dtype: Any = None) -> Tensor:
    """`gamma` with scale 1."""
    return astype(gamma(shape, size=size), float_type(dtype, "standard_gamma"), copy=False)


@public_op
def chisquare(df: ArrayLike, size: Size = None) -> Tensor:
    """Chi-square values with `df` degrees of freedom."""
    df = within(FINITE_POSITIVE, df, "chisquare", "df")
    return 2 * gamma_values("chisquare", df / 2, drawn_shape("chisquare", size, df))


@public_op
def standard_t(df: ArrayLike, size: Size = None) -> Tensor:
    """Values of Student's t with `df` degrees of freedom."""
    op = "standard_t"
    df = within(FINITE_POSITIVE, df, op, "df")
    body, exponent = _gamma_parts(op, df / 2, drawn_shape(op, size, df))
    return standard(op, "normal", body.shape) * sqrt(df / 2 / body) * exp(-exponent / 2)


@public_op
def beta(a: ArrayLike, b: ArrayLike, size: Size = None) -> Tensor:
    """Beta values, from 0 to 1, with mean `a / (a + b)`."""
    a, b = within(FINITE_POSITIVE, a, "beta", "a"), within(FINITE_POSITIVE, b, "beta", "b")
    shape = drawn_shape("beta", size, a, b)
    (first, first_exponent), (second, second_exponent) = (_gamma_parts("beta", each, shape) for each in (a, b))
    lead = first_exponent - second_exponent
    first, second = first * exp(clip(lead, max=0)), second * exp(clip(-lead, max=0))
    # Near 1, only the smaller share has the digits that decide the rounding.
    return where(first < second, first / (first + second), 1 - second / (first + second))


@public_op
def dirichlet(alpha: ArrayLike, size: Size = None) -> Tensor:
    """Vectors that sum to 1, along a last axis like that of the concentrations `alpha`."""
    op = "dirichlet"
    alpha = within(_GAMMA_SHAPE, alpha, op, "alpha")
    if not np.ndim(alpha) or not alpha.shape[-1]:
        raise ValueError(f"{op}: alpha needs a last axis of one or more categories, not shape {np.shape(alpha)}")
    body, exponent = _gamma_parts(op, alpha, (*drawn_shape(op, size, alpha[..., 0]), alpha.shape[-1]))
    values = where(alpha > 0, body * exp(exponent - exponent.max(-1, keepdims=True)), 0.0)
    total = values.sum(-1, keepdims=True)
    return values / where(total > 0, total, 1.0)


def _square_root(op: str, cov: Tensor, check_valid: str, tol: float) -> Tensor:
    """`root` such that `root @ root.mT` is `cov`, which may be singular."""
    # On a unit diagonal, no variable's variance is lost in the rounding errors of another's.
    variances = diagonal(cov, 0, -2, -1).detach()
    scales = sqrt(where(variances == 0, 1.0, abs(variances)))
    unit = cov / scales[..., None] / scales[..., None, :]
    values, vectors = eigh(unit)
    noise = 4 * EPSILON * values[..., -1:]
    slack = 16 * noise + tol
    is_valid = (values >= -slack).all() & (abs(unit - unit.mT) <= slack[..., None]).all()
    if check_valid == "raise":
        require(is_valid, op, "cov must be symmetric and positive semidefinite")
    elif check_valid == "warn" and not is_valid:
        warn(f"{op}: cov is not symmetric and positive semidefinite")
    is_kept = values > noise
    return scales[..., None] * vectors * (sqrt(where(is_kept, values, 1.0)) * is_kept)[..., None, :]


@linalg_op
def multivariate_normal(
    mean: ArrayLike,
    cov: ArrayLike,
    size: Size = None,
    check_valid: str = "raise",
    tol: float = 1e-8,
    *,
    method: str = "svd",
) -> Tensor:
    """Normal vectors with that `mean` and covariance, along a last axis. Leading axes of both broadcast.

    Args:
        check_valid: For a `cov` that is no covariance, "raise" raises ValueError by the next readback, "warn" reads
            back to find out, and "ignore" goes on. `tol` adds to the slack for rounding errors.
        method: "svd" and "eigh" are the same here, and allow a singular `cov`. "cholesky" is faster, and its
            gradient for `cov` is finite also where eigenvalues repeat.
    """
    op = "multivariate_normal"
    if method not in ("svd", "eigh", "cholesky"):
        raise ValueError(f'{op}: method must be "svd", "eigh" or "cholesky", not {method!r}')
    if check_valid not in ("warn", "raise", "ignore"):
        raise ValueError(f'{op}: check_valid must be "warn", "raise" or "ignore", not {check_valid!r}')
    mean, cov = wide(as_float(mean, op)), wide(as_float(cov, op))
    if not mean.ndim or not mean.shape[-1] or cov.shape[-2:] != 2 * mean.shape[-1:]:
        raise ValueError(f"{op}: needs a vector and a square matrix of its size, not {mean.shape} and {cov.shape}")
    shape = (*drawn_shape(op, size, mean[..., 0], cov[..., 0, 0]), mean.shape[-1])
    root = cholesky(cov) if method == "cholesky" else _square_root(op, cov, check_valid, tol)
    return mean + (standard(op, "normal", shape)[..., None, :] @ root.mT)[..., 0, :]
