"""Exponentials, logarithms, and the functions built on them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor.kernels.core import ArrayLike
from wgtensor.ops.formula import Formula

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["erf", "exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "sigmoid"]

_EXP = Formula("exp", "float_exp(a)", ("g * y",))
_EXP2 = Formula("exp2", "float_exp2(a)", ("g * y * LN_2",))
_EXPM1 = Formula("expm1", "float_expm1(a)", ("g * float_exp(a)",))
_LOG = Formula("log", "float_log(a)", ("quotient(g, a)",))
_LOG1P = Formula("log1p", "float_log1p(a)", ("quotient(g, 1.0 + a)",))
_LOG2 = Formula("log2", "float_log2(a)", ("quotient(g, a) * LOG2_E",))
_LOG10 = Formula("log10", "float_log10(a)", ("quotient(g, a) * LOG10_E",))
_LOGADDEXP = Formula(
    "logaddexp", "float_logaddexp(a, b)", ("g * float_sigmoid(gap(a, b))", "g * float_sigmoid(gap(b, a))")
)
_SIGMOID = Formula("sigmoid", "float_sigmoid(a)", ("g * sigmoid_slope(a)",))
_ERF = Formula("erf", "float_erf(a)", ("g * erf_slope(a)",))


def exp(x: ArrayLike, /) -> Tensor:
    """e to the power `x`.

    >>> wg.exp(wg.tensor([0.0, -wg.inf])).tolist()
    [1.0, 0.0]
    """
    return _EXP(x)


def exp2(x: ArrayLike, /) -> Tensor:
    """2 to the power `x`."""
    return _EXP2(x)


def expm1(x: ArrayLike, /) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return _EXPM1(x)


def log(x: ArrayLike, /) -> Tensor:
    """The natural logarithm."""
    return _LOG(x)


def log1p(x: ArrayLike, /) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return _LOG1P(x)


def log2(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 2."""
    return _LOG2(x)


def log10(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 10."""
    return _LOG10(x)


def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, with no overflow on the way."""
    return _LOGADDEXP(x1, x2)


def sigmoid(x: ArrayLike, /) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return _SIGMOID(x)


def erf(x: ArrayLike, /) -> Tensor:
    """The error function."""
    return _ERF(x)
