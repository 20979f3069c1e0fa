"""Circular and hyperbolic functions, and their inverses. Angles are in radians."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor.kernels.core import ArrayLike
from wgtensor.ops.formula import Formula

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = [
    "acos",
    "acosh",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "deg2rad",
    "degrees",
    "rad2deg",
    "radians",
    "sin",
    "sinh",
    "tan",
    "tanh",
]

_SIN = Formula("sin", "float_sin(a)", ("g * float_cos(a)",))
_COS = Formula("cos", "float_cos(a)", ("-g * float_sin(a)",))
_TAN = Formula("tan", "float_tan(a)", ("g * (1.0 + y * y)",))
_ASIN = Formula("asin", "float_asin(a)", ("g / other_leg(a)",))
_ACOS = Formula("acos", "float_acos(a)", ("-g / other_leg(a)",))
_ATAN = Formula("atan", "float_atan2(a, 1.0)", ("g / (1.0 + a * a)",))
_ATAN2 = Formula("atan2", "float_atan2(a, b)", ("g * angle_slope(b, a)", "-g * angle_slope(a, b)"))
_SINH = Formula("sinh", "float_sinh(a)", ("g * float_cosh(a)",))
_COSH = Formula("cosh", "float_cosh(a)", ("g * float_sinh(a)",))
_TANH = Formula("tanh", "float_tanh(a)", ("4.0 * g * sigmoid_slope(2.0 * a)",))
_ASINH = Formula("asinh", "float_asinh(a)", ("quotient(g, float_hypot(a, 1.0))",))
_ACOSH = Formula("acosh", "float_acosh(a)", ("g / float_sqrt(a - 1.0) / float_sqrt(a + 1.0)",))
_ATANH = Formula("atanh", "float_atanh(a)", ("g / (opaque(1.0 - a) * opaque(1.0 + a))",))
_DEG2RAD = Formula("deg2rad", "a * (PI / 180.0)", ("g * (PI / 180.0)",))
_RAD2DEG = Formula("rad2deg", "a * (180.0 / PI)", ("g * (180.0 / PI)",))


def sin(x: ArrayLike, /) -> Tensor:
    """The sine, accurate for arguments of any size."""
    return _SIN(x)


def cos(x: ArrayLike, /) -> Tensor:
    """The cosine, accurate for arguments of any size."""
    return _COS(x)


def tan(x: ArrayLike, /) -> Tensor:
    """The tangent, accurate for arguments of any size."""
    return _TAN(x)


def asin(x: ArrayLike, /) -> Tensor:
    """The inverse sine, from -pi/2 to pi/2."""
    return _ASIN(x)


def acos(x: ArrayLike, /) -> Tensor:
    """The inverse cosine, from 0 to pi."""
    return _ACOS(x)


def atan(x: ArrayLike, /) -> Tensor:
    """The inverse tangent, from -pi/2 to pi/2."""
    return _ATAN(x)


def atan2(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The angle of the point whose y is `x1` and whose x is `x2`, from -pi to pi."""
    return _ATAN2(x1, x2)


def sinh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic sine."""
    return _SINH(x)


def cosh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic cosine."""
    return _COSH(x)


def tanh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic tangent."""
    return _TANH(x)


def asinh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic sine."""
    return _ASINH(x)


def acosh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic cosine."""
    return _ACOSH(x)


def atanh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic tangent."""
    return _ATANH(x)


def deg2rad(x: ArrayLike, /) -> Tensor:
    """Degrees as radians."""
    return _DEG2RAD(x)


def rad2deg(x: ArrayLike, /) -> Tensor:
    """Radians as degrees."""
    return _RAD2DEG(x)


arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
degrees = rad2deg
radians = deg2rad
