"""Comparisons, tests of floats, logical and bitwise ops, and `where`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes
from wgtensor.graph.nodes import Variable
from wgtensor.kernels.core import ArrayLike, as_tensor, converted
from wgtensor.kernels.reducer import reduce
from wgtensor.ops.formula import Formula, gather_operands, piecewise, promoted
from wgtensor.ops.op import public_op
from wgtensor.ops.raw import evaluate
from wgtensor.ops.views import astype

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = [
    "allclose",
    "array_equal",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "equal",
    "greater",
    "greater_equal",
    "invert",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "left_shift",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
    "right_shift",
    "signbit",
    "where",
]


class _Comparison:
    """Compares by value, also where promotion to one 32-bit type would round or overflow an integer."""

    def __init__(self, name: str, symbol: str, floats: str) -> None:
        self._floats = floats
        self._formula = Formula(
            name, floats.format(a="a", b="b"), ints=f"a {symbol} b", bools=f"a {symbol} b", predicate=True
        )

    def __call__(self, x1: ArrayLike, x2: ArrayLike) -> Tensor:
        name = self._formula.name
        operands, dtype, shape = gather_operands(name, (x1, x2))
        has_tensor = isinstance(operands[0], Variable) or isinstance(operands[1], Variable)
        if (
            not has_tensor
            or dtype is dtypes.complex64
            or (_converts_exactly(operands[0], dtype) and _converts_exactly(operands[1], dtype))
        ):
            return self._formula(*operands)
        parts, arguments = [], {}
        for letter, operand in zip("ab", operands, strict=True):
            if isinstance(operand, Variable):
                arguments[letter] = operand
                parts.append(f"split_{dtypes.WGSL_TYPES[operand.dtype]}({letter})")
            else:
                arguments[letter], arguments[f"{letter}_rest"] = _split(operand)
                parts.append(f"vec2f({letter}, {letter}_rest)")
        code = self._floats.format(a=f"split_difference({parts[0]}, {parts[1]})", b="0.0")
        return evaluate(name, code, dtypes.bool_, shape, **arguments)


def _converts_exactly(operand: Any, dtype: dtypes.DType) -> bool:
    if isinstance(operand, Variable):
        return operand.dtype is dtype or dtypes.kind_of(operand.dtype) in "fb"
    return dtypes.is_float(dtype) or (0 <= operand < 2**32 if dtype is dtypes.uint32 else -(2**31) <= operand < 2**31)


def _split(scalar: float) -> tuple[Any, Any]:
    """Two float32s whose sum compares with every 32-bit integer as `scalar` does."""
    if scalar != scalar:
        return math.nan, 0.0
    near = min(max(scalar, -(2**32)), 2**32)
    near = near if near == math.floor(near) else math.floor(near) + 0.5
    rest = math.fmod(near, 256)
    return near - rest, rest


_EQUAL = _Comparison("equal", "==", "float_equal({a}, {b})")
_NOT_EQUAL = _Comparison("not_equal", "!=", "!float_equal({a}, {b})")
_LESS = _Comparison("less", "<", "float_less({a}, {b})")
_LESS_EQUAL = _Comparison("less_equal", "<=", "float_less_equal({a}, {b})")
_GREATER = _Comparison("greater", ">", "float_less({b}, {a})")
_GREATER_EQUAL = _Comparison("greater_equal", ">=", "float_less_equal({b}, {a})")
_ISCLOSE = Formula("isclose", "is_close(a, b, c, d) || (e != 0.0 && is_nan(a) && is_nan(b))", predicate=True)
_ISNAN = Formula("isnan", "is_nan(a)", predicate=True)
_ISINF = Formula("isinf", "is_inf(a)", predicate=True)
_ISPOSINF = Formula("isposinf", "is_inf(a) && !sign_bit(a)", predicate=True)
_ISNEGINF = Formula("isneginf", "is_inf(a) && sign_bit(a)", predicate=True)
_ISFINITE = Formula("isfinite", "is_finite(a)", predicate=True)
_SIGNBIT = Formula("signbit", "sign_bit(a)", predicate=True)
_AND = Formula("logical_and", None, bools="a & b")
_OR = Formula("logical_or", None, bools="a | b")
_XOR = Formula("logical_xor", None, bools="a ^ b")
_NOT = Formula("logical_not", None, bools="a ^ 1u")
_BITWISE_AND = Formula("bitwise_and", None, ints="a & b", bools="a & b")
_BITWISE_OR = Formula("bitwise_or", None, ints="a | b", bools="a | b")
_BITWISE_XOR = Formula("bitwise_xor", None, ints="a ^ b", bools="a ^ b")
_BITWISE_INVERT = Formula("bitwise_invert", None, ints="~a", bools="a ^ 1u")
_CHOICE = "select(c, b, a != 0u)"
_WHERE = Formula(
    "where",
    _CHOICE,
    (None, piecewise("select(0.0, g, a != 0u)"), piecewise("select(g, 0.0, a != 0u)")),
    ints=_CHOICE,
    bools=_CHOICE,
    conditional=True,
)
# WGSL takes a shift count modulo 32.
_BITWISE_LEFT_SHIFT = Formula(
    "bitwise_left_shift",
    None,
    ints="select(a << u32(b), 0, u32(b) > 31u)",
    estimate="f32(a) * exp2(f32(clamp(b, 0, 64)))",
)
_BITWISE_RIGHT_SHIFT = Formula(
    "bitwise_right_shift", None, ints="a >> min(u32(b), 31u)", uints="select(a >> b, 0u, b > 31u)"
)


@public_op
def equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 == x2`. Integers are compared exactly, whatever the other type is."""
    return _EQUAL(x1, x2)


@public_op
def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 != x2`."""
    return _NOT_EQUAL(x1, x2)


@public_op
def less(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 < x2`."""
    return _LESS(x1, x2)


@public_op
def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 <= x2`."""
    return _LESS_EQUAL(x1, x2)


@public_op
def greater(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 > x2`."""
    return _GREATER(x1, x2)


@public_op
def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 >= x2`."""
    return _GREATER_EQUAL(x1, x2)


@public_op
def isnan(x: ArrayLike, /) -> Tensor:
    """Whether each element is NaN.

    >>> wg.isnan(wg.tensor([wg.nan, 1.0])).tolist()
    [True, False]
    """
    return _ISNAN(x)


@public_op
def isinf(x: ArrayLike, /) -> Tensor:
    """Whether each element is an infinity of either sign."""
    return _ISINF(x)


@public_op
def isposinf(x: ArrayLike, /) -> Tensor:
    """Whether each element is plus infinity."""
    return _ISPOSINF(x)


@public_op
def isneginf(x: ArrayLike, /) -> Tensor:
    """Whether each element is minus infinity."""
    return _ISNEGINF(x)


@public_op
def isfinite(x: ArrayLike, /) -> Tensor:
    """Whether each element is neither NaN nor infinite."""
    return _ISFINITE(x)


@public_op
def signbit(x: ArrayLike, /) -> Tensor:
    """Whether the sign bit is set, as it is for -0.0."""
    return _SIGNBIT(x)


@public_op
def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 & x2`, of integers or booleans."""
    return _BITWISE_AND(x1, x2)


@public_op
def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 | x2`, of integers or booleans."""
    return _BITWISE_OR(x1, x2)


@public_op
def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ^ x2`, of integers or booleans."""
    return _BITWISE_XOR(x1, x2)


@public_op
def bitwise_invert(x: ArrayLike, /) -> Tensor:
    """`~x`, of integers or booleans."""
    return _BITWISE_INVERT(x)


@public_op
def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 << x2`. A count outside 0 to 31 shifts every bit out."""
    return _BITWISE_LEFT_SHIFT(x1, x2)


@public_op
def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 >> x2`, which keeps the sign. A count outside 0 to 31 shifts every bit out."""
    return _BITWISE_RIGHT_SHIFT(x1, x2)


def _truth(x: ArrayLike, op: str) -> Tensor:
    tensor = as_tensor(bool(x) if type(x) in (int, float) else x, op)
    return astype(tensor, dtypes.bool_, copy=False)


@public_op
def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether both are non-zero."""
    return _AND(_truth(x1, "logical_and"), _truth(x2, "logical_and"))


@public_op
def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether either is non-zero."""
    return _OR(_truth(x1, "logical_or"), _truth(x2, "logical_or"))


@public_op
def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether exactly one is non-zero."""
    return _XOR(_truth(x1, "logical_xor"), _truth(x2, "logical_xor"))


@public_op
def logical_not(x: ArrayLike, /) -> Tensor:
    """Whether each element is zero."""
    return _NOT(_truth(x, "logical_not"))


@public_op
def isclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, in float32. An infinity is close only to itself."""
    a, b = as_tensor(a, "isclose"), as_tensor(b, "isclose")
    first, second = (promoted(each, dtypes.promote(each.dtype, dtypes.float32), "isclose") for each in (a, b))
    return _ISCLOSE(first, second, rtol, atol, bool(equal_nan))


@public_op
def allclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere. It reads the answer back."""
    return _everywhere(isclose(a, b, rtol, atol, equal_nan))


@public_op
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether the shapes and all the elements are equal. It reads the answer back."""
    a1, a2 = as_tensor(a1, "array_equal"), as_tensor(a2, "array_equal")
    if a1.shape != a2.shape:
        return False
    same = equal(a1, a2)
    return _everywhere(_OR(same, _AND(isnan(a1), isnan(a2))) if equal_nan else same)


def _everywhere(mask: Tensor) -> bool:
    return not reduce(converted(_NOT(mask), dtypes.int32), "sum", tuple(range(mask.ndim))).item()


@public_op
def where(condition: ArrayLike, x1: ArrayLike | None = None, x2: ArrayLike | None = None, /) -> Any:
    """`x1` where `condition` holds and `x2` elsewhere. With neither, `nonzero(condition)`.

    >>> wg.where(wg.tensor([True, False]), 1.0, wg.tensor([5.0, 6.0])).tolist()
    [1.0, 6.0]
    """
    mask = _truth(condition, "where")
    if x1 is None or x2 is None:
        if x1 is not x2:
            raise ValueError("where: give both x1 and x2, or neither")
        return mask.nonzero()
    return _WHERE(mask, x1, x2)


bitwise_not = bitwise_invert
invert = bitwise_invert
left_shift = bitwise_left_shift
right_shift = bitwise_right_shift
