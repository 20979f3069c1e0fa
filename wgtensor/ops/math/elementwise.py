"""Elementwise arithmetic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from wgtensor import dtypes
from wgtensor.graph.nodes import Variable
from wgtensor.kernels.core import ArrayLike, as_tensor, filled, refuse_negative
from wgtensor.ops import complexes
from wgtensor.ops.batching import all_examples
from wgtensor.ops.formula import Formula, flat, gather_operands, piecewise, unchanged
from wgtensor.ops.op import public_op

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = [
    "abs",
    "absolute",
    "add",
    "clip",
    "conj",
    "conjugate",
    "copysign",
    "divide",
    "divmod",
    "fabs",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "hypot",
    "imag",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "nan_to_num",
    "negative",
    "nextafter",
    "positive",
    "pow",
    "power",
    "real",
    "reciprocal",
    "remainder",
    "sign",
    "sqrt",
    "square",
    "subtract",
    "true_divide",
]


def _quotient_by_divisor(g: Any, a: Any, b: Any) -> Any:
    return -g * QUOTIENT(QUOTIENT(a, b), b)


def _base_slope_by_exponent(g: Any, a: Any, b: Any) -> Any:
    lower = _POW(a, b - 1.0)
    return g * (lower + b * _EXPONENT_SLOPE(a, lower))


# Parts of derivatives, with the derivatives of their own.
QUOTIENT: Formula = Formula("divide", "quotient(a, b)", (lambda g, b: QUOTIENT(g, b), _quotient_by_divisor))
SHARE: Formula = Formula("divide", "share_of(a, b)", (lambda g, b: SHARE(g, b), lambda g, b, y: -g * SHARE(y, b)))
#: `c` where `a` is above `b`, and `d` elsewhere.
IF_ABOVE = Formula(
    "where", "select(d, c, a > b)", (None, None, piecewise("select(0.0, g, a > b)"), piecewise("select(g, 0.0, a > b)"))
)
# The slope of 0 ** 0 is constant, and must not become zero times infinity.
_LOWERED = Formula("pow", "select(b - 1.0, 0.0, is_zero(a) && is_zero(b))", (None, unchanged))
_BASE_SLOPE: Formula = Formula(
    "pow", "pow_base_slope(a, b)", (lambda g, a, b: g * b * _BASE_SLOPE(a, _LOWERED(a, b)), _base_slope_by_exponent)
)
_EXPONENT_SLOPE: Formula = Formula(
    "pow", "pow_exponent_slope(a, b)", (lambda g, a, b: g * SHARE(b, a), lambda g, a: _EXPONENT_SLOPE(a, g))
)

_ADD = Formula("add", "a + b", (unchanged, unchanged), ints="a + b", bools="a | b", estimate="f32(a) + f32(b)")
# Without `opaque`, x - x is folded to 0 even where x is NaN.
_SUBTRACT = Formula(
    "subtract", "a - opaque(b)", (unchanged, lambda g: -g), ints="a - b", estimate="f32(a) - f32(b)", promotes=False
)
_MULTIPLY = Formula(
    "multiply",
    "a * b",
    (lambda g, b: g * b, lambda g, a: g * a),
    ints="a * b",
    bools="a & b",
    estimate="f32(a) * f32(b)",
)
_DIVIDE = Formula("divide", "float_divide(a, b)", QUOTIENT.derivatives)
_RECIPROCAL = Formula("reciprocal", "float_divide(1.0, a)", (lambda g, y: -g * y * y,))
_FLOOR_DIVIDE = Formula(
    "floor_divide", "float_floor_divide(a, b)", (flat, flat), ints="int_floor_divide(a, b)", uints="uint_divide(a, b)"
)
_REMAINDER = Formula(
    "remainder",
    "float_remainder(a, b)",
    (unchanged, piecewise("-g * float_floor_divide(a, b)")),
    ints="int_remainder(a, b)",
    uints="a % max(b, 1u)",
)
_FMOD = Formula(
    "fmod",
    "lifted_fmod(a, b, 0)",
    (unchanged, piecewise("-g * round(quotient(a - y, b))")),
    ints="int_fmod(a, b)",
    uints="a % max(b, 1u)",
)
_NEGATIVE = Formula(
    "negative", "negated(a)", (lambda g: -g,), ints="-a", uints="0u - a", estimate="-f32(a)", promotes=False
)
_POSITIVE = Formula("positive", "a", (unchanged,), ints="a", promotes=False)
_ABS = Formula(
    "abs",
    "float_abs(a)",
    (piecewise("g * float_sign(a)"),),
    ints="abs(a)",
    uints="a",
    bools="a",
    estimate="abs(f32(a))",
)
_SIGN = Formula("sign", "float_sign(a)", (flat,), ints="clamp(a, -1, 1)", uints="min(a, 1u)", promotes=False)
_COPYSIGN = Formula("copysign", "with_sign(a, b)", (piecewise("g * float_sign(a) * with_sign(1.0, b)"), flat))
_NEXTAFTER = Formula("nextafter", "next_float(a, b)", (unchanged, flat))
_NEXT_16_BIT = {
    dtypes.float16: Formula("nextafter", "next_half(a, b)", (unchanged, flat)),
    dtypes.bfloat16: Formula("nextafter", "next_bfloat(a, b)", (unchanged, flat)),
}
_SQUARE = Formula("square", "a * a", (lambda g, a: 2.0 * g * a,), ints="a * a", estimate="f32(a) * f32(a)")
_SQRT = Formula("sqrt", "float_sqrt(a)", (lambda g, y: 0.5 * g / y,))
_HYPOT = Formula("hypot", "float_hypot(a, b)", (lambda g, a, y: g * SHARE(a, y), lambda g, b, y: g * SHARE(b, y)))
_POW = Formula(
    "pow",
    "float_pow(a, b)",
    (lambda g, a, b: g * _BASE_SLOPE(a, b), lambda g, a, y: g * _EXPONENT_SLOPE(a, y)),
    ints="wrapping_pow(bitcast<u32>(a), u32(b))",
    uints="wrapping_pow(a, b)",
    estimate="float_pow(f32(a), f32(b))",
)
_CHEAP_POWERS = {
    2: Formula("pow", "a * a", (lambda g, a: 2.0 * g * a, None), ints="a * a", estimate="f32(a) * f32(a)"),
    3: Formula(
        "pow",
        "opaque(a * a) * a",
        (lambda g, a: 3.0 * g * a * a, None),
        ints="a * a * a",
        estimate="f32(a) * f32(a) * f32(a)",
    ),
    0.5: Formula("pow", "half_power(a)", (lambda g, y: 0.5 * g / y, None)),
    -0.5: Formula("pow", "1.0 / opaque(half_power(a))", (lambda g, y: -0.5 * g * y * y * y, None)),
    -1: Formula("pow", "float_divide(1.0, a)", (lambda g, y: -g * y * y, None)),
}
_NEGATIVE_POWER = "pow: integers cannot be raised to a negative power, such as {value}; convert them to float32"
_MAXIMUM = Formula(
    "maximum",
    "float_max(a, b)",
    (piecewise("larger_share(g, a, b)"), piecewise("larger_share(g, b, a)")),
    ints="max(a, b)",
    bools="a | b",
)
_MINIMUM = Formula(
    "minimum",
    "float_min(a, b)",
    (piecewise("larger_share(g, b, a)"), piecewise("larger_share(g, a, b)")),
    ints="min(a, b)",
    bools="a & b",
)
_FMAX = Formula(
    "fmax",
    "float_max(or_else(a, b), or_else(b, a))",
    (piecewise("number_share(g, a, b)"), piecewise("number_share(g, b, a)")),
    ints="max(a, b)",
    bools="a | b",
)
_FMIN = Formula(
    "fmin",
    "float_min(or_else(a, b), or_else(b, a))",
    (piecewise("number_share(g, -a, -b)"), piecewise("number_share(g, -b, -a)")),
    ints="min(a, b)",
    bools="a & b",
)
CLIP = Formula(
    "clip",
    "float_min(float_max(a, b), c)",
    (
        piecewise("select(0.0, g, float_less_equal(b, a) && float_less_equal(a, c))"),
        piecewise("select(0.0, g, float_less(a, b) && float_less_equal(b, c))"),
        piecewise("select(0.0, g, float_less(c, a) || float_less(c, b))"),
    ),
    ints="min(max(a, b), c)",
    bools="(a | b) & c",
)
_NAN_TO_NUM = Formula(
    "nan_to_num",
    "select(select(select(c, d, sign_bit(a)), b, is_nan(a)), a, is_finite(a))",
    (piecewise("select(0.0, g, is_finite(a))"), None, None, None),
)


@public_op
def add(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 + x2`. Like every elementwise function, it broadcasts, and takes arrays and Python scalars.

    >>> wg.add(wg.tensor([[1], [2]]), [10, 20]).tolist()
    [[11, 21], [12, 22]]
    """
    return _ADD(x1, x2)


@public_op
def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 - x2`."""
    return _SUBTRACT(x1, x2)


@public_op
def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 * x2`."""
    return _MULTIPLY(x1, x2)


@public_op
def divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 / x2`. Integers give float32."""
    return _DIVIDE(x1, x2)


@public_op
def reciprocal(x: ArrayLike, /) -> Tensor:
    """`1 / x`. Integers give float32."""
    return _RECIPROCAL(x)


@public_op
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 // x2`, rounded towards minus infinity. An integer divided by 0 gives 0, as in NumPy.

    >>> wg.floor_divide(wg.tensor([-7, 7]), 3).tolist()
    [-3, 2]
    """
    return _FLOOR_DIVIDE(x1, x2)


@public_op
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 % x2`, which has the sign of `x2`.

    >>> wg.remainder(wg.tensor([-1, -5]), 768).tolist()
    [767, 763]
    """
    return _REMAINDER(x1, x2)


@public_op
def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The remainder that has the sign of `x1`, as in C."""
    return _FMOD(x1, x2)


@public_op
def negative(x: ArrayLike, /) -> Tensor:
    """`-x`."""
    return _NEGATIVE(x)


@public_op
def positive(x: ArrayLike, /) -> Tensor:
    """`+x`, a copy."""
    return _POSITIVE(x)


@public_op
def abs(x: ArrayLike, /) -> Tensor:
    """The absolute value."""
    return _ABS(x)


@public_op
def sign(x: ArrayLike, /) -> Tensor:
    """-1, 0 or 1, and NaN for NaN."""
    return _SIGN(x)


@public_op
def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`."""
    return _COPYSIGN(x1, x2)


@public_op
def square(x: ArrayLike, /) -> Tensor:
    """`x * x`."""
    return _SQUARE(x)


@public_op
def sqrt(x: ArrayLike, /) -> Tensor:
    """The square root."""
    return _SQRT(x)


@public_op
def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, with no overflow on the way."""
    return _HYPOT(x1, x2)


@public_op
def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The larger of each pair, or NaN if either is. Equal values share the gradient."""
    return _MAXIMUM(x1, x2)


@public_op
def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The smaller of each pair, or NaN if either is. Equal values share the gradient."""
    return _MINIMUM(x1, x2)


@public_op
def fmax(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """As `maximum`, but a NaN loses to a number."""
    return _FMAX(x1, x2)


@public_op
def fmin(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """As `minimum`, but a NaN loses to a number."""
    return _FMIN(x1, x2)


@public_op
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Tensor, Tensor]:
    """`(x1 // x2, x1 % x2)`."""
    operands, _, _ = gather_operands("divmod", (x1, x2))
    return _FLOOR_DIVIDE(*operands), _REMAINDER(*operands)


@public_op
def nextafter(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The float next to `x1` in the direction of `x2`."""
    operands, dtype, _ = gather_operands("nextafter", (x1, x2))
    return _NEXT_16_BIT.get(dtype, _NEXTAFTER)(*operands)


@public_op
def pow(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ** x2`. An integer to a negative integer power raises ValueError, by the next readback at the latest.

    >>> wg.pow(wg.tensor([-3.0, 2.0]), 2).tolist()
    [9.0, 4.0]
    """
    (base, exponent), dtype, _ = gather_operands("pow", (x1, x2))
    if not isinstance(exponent, Variable):
        if not dtypes.has_gradients(dtype) and exponent < 0:
            raise ValueError(_NEGATIVE_POWER.format(value=exponent))
        return _CHEAP_POWERS.get(exponent, _POW)(base, exponent)
    out = _POW(base, exponent)
    if dtype is dtypes.int32 and exponent.dtype is dtypes.int32 and out.size:
        refuse_negative(all_examples(exponent), "pow", _NEGATIVE_POWER)
    return out


@public_op
def clip(
    x: ArrayLike,
    /,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    *,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
) -> Tensor:
    """`x` limited to the range from `min` to `max`, either of which may be None. NaN stays NaN.

    The gradient reaches `x` where it lies in the range, ends included, and otherwise the bound that applied.
    `a_min` and `a_max` are NumPy's older names for the bounds.

    >>> wg.clip(wg.tensor([-9.0, 0.5, 9.0]), -1, 1).tolist()
    [-1.0, 0.5, 1.0]
    """
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise TypeError("clip: a bound was given twice")
    x, min, max = as_tensor(x, "clip"), a_min if min is None else min, a_max if max is None else max
    (_, *bounds), dtype, _ = gather_operands("clip", (x, False if min is None else min, False if max is None else max))
    lowest, highest = (False, True) if dtype is dtypes.bool_ else (-np.inf, np.inf)
    if dtype.kind in "iu":
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    # A Python integer beyond the type's range limits nothing.
    low = lowest if min is None or (type(min) is int and min < lowest) else bounds[0]
    high = highest if max is None or (type(max) is int and max > highest) else bounds[1]
    return CLIP(x, low, high)


@public_op
def nan_to_num(
    x: ArrayLike, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`x` with NaNs and infinities replaced. The infinities default to the type's extreme finite values."""
    x = as_tensor(x, "nan_to_num")
    if x.dtype is dtypes.complex64:
        return complexes.by_parts(lambda part: nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf), x)
    if not dtypes.is_float(x.dtype):
        return x.copy()
    largest = float(ml_dtypes.finfo(x.dtype).max)
    return _NAN_TO_NUM(
        x, float(nan), float(largest if posinf is None else posinf), float(-largest if neginf is None else neginf)
    )


@public_op
def real(x: ArrayLike, /) -> Tensor:
    """The real part of a complex tensor, as a read-only copy. Any other tensor is its own real part."""
    x = as_tensor(x, "real")
    return complexes.read_only(complexes.REAL(x)) if x.dtype is dtypes.complex64 else x


@public_op
def imag(x: ArrayLike, /) -> Tensor:
    """The imaginary part of a complex tensor, as a read-only copy. For any other tensor, zeros."""
    x = as_tensor(x, "imag")
    return complexes.read_only(complexes.IMAG(x)) if x.dtype is dtypes.complex64 else filled(x.shape, 0, x.dtype)


@public_op
def conj(x: ArrayLike, /) -> Tensor:
    """The complex conjugate. For a real tensor that is a copy."""
    x = as_tensor(x, "conj")
    return complexes.CONJ(x) if x.dtype is dtypes.complex64 else x.copy()


absolute = abs
conjugate = conj
fabs = abs
mod = remainder
power = pow
true_divide = divide
