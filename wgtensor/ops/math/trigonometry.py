"""Circular and hyperbolic functions, and their inverses. Angles are in radians."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from wgtensor.kernels.core import ArrayLike
from wgtensor.ops.formula import OPAQUE, Formula
from wgtensor.ops.math.elementwise import QUOTIENT, SHARE, hypot, sqrt
from wgtensor.ops.math.exponentials import SIGMOID_SLOPE
from wgtensor.ops.op import public_op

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


def _angle_slope(x: Any, y: Any) -> Any:
    """x / (x² + y²), with no overflow on the way."""
    radius = hypot(x, y)
    return SHARE(SHARE(x, radius), radius)


_OTHER_LEG = Formula("sqrt", "other_leg(a)", (lambda g, a, y: -g * a / y,))
_SIN = Formula("sin", "float_sin(a)", (lambda g, a: g * _COS(a),))
_COS: Formula = Formula("cos", "float_cos(a)", (lambda g, a: -g * _SIN(a),))
_TAN = Formula("tan", "float_tan(a)", (lambda g, y: g * (1.0 + y * y),))
_ASIN = Formula("asin", "float_asin(a)", (lambda g, a: g / _OTHER_LEG(a),))
_ACOS = Formula("acos", "float_acos(a)", (lambda g, a: -g / _OTHER_LEG(a),))
_ATAN = Formula("atan", "float_atan2(a, 1.0)", (lambda g, a: g / (1.0 + a * a),))
_ATAN2 = Formula(
    "atan2", "float_atan2(a, b)", (lambda g, a, b: g * _angle_slope(b, a), lambda g, a, b: -g * _angle_slope(a, b))
)
_SINH = Formula("sinh", "float_sinh(a)", (lambda g, a: g * _COSH(a),))
_COSH: Formula = Formula("cosh", "float_cosh(a)", (lambda g, a: g * _SINH(a),))
_TANH = Formula("tanh", "float_tanh(a)", (lambda g, a: 4.0 * g * SIGMOID_SLOPE(2.0 * a),))
_ASINH = Formula("asinh", "float_asinh(a)", (lambda g, a: QUOTIENT(g, hypot(a, 1.0)),))
_ACOSH = Formula("acosh", "float_acosh(a)", (lambda g, a: g / sqrt(a - 1.0) / sqrt(a + 1.0),))
_ATANH = Formula("atanh", "float_atanh(a)", (lambda g, a: g / (OPAQUE(1.0 - a) * OPAQUE(1.0 + a)),))
_DEG2RAD = Formula("deg2rad", "a * (PI / 180.0)", (lambda g: g * math.radians(1),))
_RAD2DEG = Formula("rad2deg", "a * (180.0 / PI)", (lambda g: g * math.degrees(1),))


@public_op
def sin(x: ArrayLike, /) -> Tensor:
    """The sine, accurate for arguments of any size."""
    return _SIN(x)


@public_op
def cos(x: ArrayLike, /) -> Tensor:
    """The cosine, accurate for arguments of any size."""
    return _COS(x)


@public_op
def tan(x: ArrayLike, /) -> Tensor:
    """The tangent, accurate for arguments of any size."""
    return _TAN(x)


@public_op
def asin(x: ArrayLike, /) -> Tensor:
    """The inverse sine, from -pi/2 to pi/2."""
    return _ASIN(x)


@public_op
def acos(x: ArrayLike, /) -> Tensor:
    """The inverse cosine, from 0 to pi."""
    return _ACOS(x)


@public_op
def atan(x: ArrayLike, /) -> Tensor:
    """The inverse tangent, from -pi/2 to pi/2."""
    return _ATAN(x)


@public_op
def atan2(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The angle of the point whose y is `x1` and whose x is `x2`, from -pi to pi."""
    return _ATAN2(x1, x2)


@public_op
def sinh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic sine."""
    return _SINH(x)


@public_op
def cosh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic cosine."""
    return _COSH(x)


@public_op
def tanh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic tangent."""
    return _TANH(x)


@public_op
def asinh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic sine."""
    return _ASINH(x)


@public_op
def acosh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic cosine."""
    return _ACOSH(x)


@public_op
def atanh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic tangent."""
    return _ATANH(x)


@public_op
def deg2rad(x: ArrayLike, /) -> Tensor:
    """Degrees as radians."""
    return _DEG2RAD(x)


@public_op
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
