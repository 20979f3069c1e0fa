"""Special functions, with derivatives of every order, and products in which zero outweighs infinity."""

from __future__ import annotations

import math
from typing import Any

import wgtensor as wg
from wgtensor._tensor import Tensor
from wgtensor.ops.formula import Formula

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

_ZETA: Formula = Formula("polygamma", "hurwitz_zeta(a, b)", (lambda g, a, b: -g * b * _ZETA(a, b + 1.0), None))
digamma = Formula("digamma", "digamma(a)", (lambda g, a: g * _ZETA(a, 2.0),))
log_gamma = Formula("lgamma", "log_gamma(a)", (lambda g, a: g * digamma(a),))

_DENSITY = Formula("normal_density", "float_exp(-0.5 * a * a) / ROOT_TWO_PI", (lambda g, a, y: -g * a * y,))
normal_cdf = Formula("normal_cdf", "normal_cdf(a)", (lambda g, a: g * _DENSITY(a),))
normal_quantile = Formula("normal_quantile", "normal_quantile(a)", (lambda g, y: g / _DENSITY(y),))


def rounded(result: Tensor, *operands: Tensor) -> Tensor:
    """A float32 result in the type of its operands. In 16 bits, its terms would have overflowed or cancelled."""
    return result.astype(wg.result_type(*operands), copy=False)


def softplus(x: Tensor) -> Tensor:
    return wg.logaddexp(x, 0.0)


def weighted(weight: Tensor, x: Tensor) -> Tensor:
    """`weight * x`, where a weight of zero gives zero for an infinite `x` too, and finite gradients."""
    return weight * wg.where((weight == 0) & wg.isinf(x), 0.0, x)


def weighted_log(weight: Tensor, x: Tensor) -> Tensor:
    """The same for `weight * log(x)`."""
    return weight * wg.log(wg.where((weight == 0) & (x == 0), 1.0, x))


def strictly_inside(x: Tensor, margin: float | None = None) -> Tensor:
    """Keeps probabilities from 0 and 1: by the type's epsilon, or from 0 by `margin`."""
    epsilon = float(wg.finfo(x.dtype).eps)
    return wg.clip(x, epsilon if margin is None else margin, 1 - epsilon)


def smallest(dtype: Any) -> float:
    return float(wg.finfo(dtype).smallest_normal)


def sum_last(x: Tensor, count: int) -> Tensor:
    return x.sum(tuple(range(-count, 0))) if count else x
