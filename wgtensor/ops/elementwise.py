"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor.ops.core import ArrayLike
from wgtensor.ops.formula import Formula

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["add", "divide", "exp", "multiply", "negative", "sqrt", "subtract"]

_ADD = Formula("add", "a + b", ("g", "g"), ints="a + b", bools="a | b")
_SUBTRACT = Formula("subtract", "a - b", ("g", "-g"), ints="a - b", promotes=False)
_MULTIPLY = Formula("multiply", "a * b", ("g * b", "g * a"), ints="a * b", bools="a & b")
_DIVIDE = Formula("divide", "a / b", ("g / b", "-g * (a / b) / b"))
_NEGATIVE = Formula("negative", "-a", ("-g",), ints="-a", uints="0u - a", promotes=False)
_EXP = Formula("exp", "exp(a)", ("g * y",))
_SQRT = Formula("sqrt", "sqrt(a)", ("0.5 * g / y",))


def add(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 + x2`."""
    return _ADD(x1, x2)


def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 - x2`."""
    return _SUBTRACT(x1, x2)


def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 * x2`."""
    return _MULTIPLY(x1, x2)


def divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 / x2`."""
    return _DIVIDE(x1, x2)


def negative(x: ArrayLike, /) -> Tensor:
    """`-x`."""
    return _NEGATIVE(x)


def exp(x: ArrayLike, /) -> Tensor:
    """e to the power `x`."""
    return _EXP(x)


def sqrt(x: ArrayLike, /) -> Tensor:
    """The square root."""
    return _SQRT(x)
