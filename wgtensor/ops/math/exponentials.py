"""Exponentials, logarithms, and the functions built on them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from wgtensor.kernels.core import ArrayLike
from wgtensor.ops.formula import Formula, unchanged
from wgtensor.ops.math.elementwise import QUOTIENT
from wgtensor.ops.op import public_op

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["erf", "exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "sigmoid"]


def sigmoid_bend(a: Any) -> Any:
    """The sigmoid's second derivative over its first."""
    return _SIGMOID(-a) - _SIGMOID(a)


# Parts of derivatives, with the derivatives of their own.
SIGMOID_SLOPE = Formula("sigmoid", "sigmoid_slope(a)", (lambda g, a, y: g * y * sigmoid_bend(a),))
GAP = Formula("subtract", "gap(a, b)", (unchanged, lambda g: -g))
_ERF_SLOPE = Formula("erf", "erf_slope(a)", (lambda g, a, y: -2.0 * g * a * y,))

_EXP = Formula("exp", "float_exp(a)", (lambda g, y: g * y,))
_EXP2 = Formula("exp2", "float_exp2(a)", (lambda g, y: g * y * math.log(2),))
_EXPM1 = Formula("expm1", "float_expm1(a)", (lambda g, a: g * _EXP(a),))
_LOG = Formula("log", "float_log(a)", (lambda g, a: QUOTIENT(g, a),))
_LOG1P = Formula("log1p", "float_log1p(a)", (lambda g, a: QUOTIENT(g, 1.0 + a),))
_LOG2 = Formula("log2", "float_log2(a)", (lambda g, a: QUOTIENT(g, a) * math.log2(math.e),))
_LOG10 = Formula("log10", "float_log10(a)", (lambda g, a: QUOTIENT(g, a) * math.log10(math.e),))
_LOGADDEXP = Formula(
    "logaddexp",
    "float_logaddexp(a, b)",
    (lambda g, a, b: g * _SIGMOID(GAP(a, b)), lambda g, a, b: g * _SIGMOID(GAP(b, a))),
)
_SIGMOID: Formula = Formula("sigmoid", "float_sigmoid(a)", (lambda g, a: g * SIGMOID_SLOPE(a),))
_ERF = Formula("erf", "float_erf(a)", (lambda g, a: g * _ERF_SLOPE(a),))


@public_op
def exp(x: ArrayLike, /) -> Tensor:
    """e to the power `x`.

    >>> wg.exp(wg.tensor([0.0, -wg.inf])).tolist()
    [1.0, 0.0]
    """
    return _EXP(x)


@public_op
def exp2(x: ArrayLike, /) -> Tensor:
    """2 to the power `x`."""
    return _EXP2(x)


@public_op
def expm1(x: ArrayLike, /) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return _EXPM1(x)


@public_op
def log(x: ArrayLike, /) -> Tensor:
    """The natural logarithm."""
    return _LOG(x)


@public_op
def log1p(x: ArrayLike, /) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return _LOG1P(x)


@public_op
def log2(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 2."""
    return _LOG2(x)


@public_op
def log10(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 10."""
    return _LOG10(x)


@public_op
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, with no overflow on the way."""
    return _LOGADDEXP(x1, x2)


@public_op
def sigmoid(x: ArrayLike, /) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return _SIGMOID(x)


@public_op
def erf(x: ArrayLike, /) -> Tensor:
    """The error function."""
    return _ERF(x)
