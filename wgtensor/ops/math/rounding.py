"""Rounding to whole numbers, or to decimal places."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.ops.complexes import by_parts
from wgtensor.ops.formula import Formula, flat
from wgtensor.ops.op import public_op
from wgtensor.ops.raw import evaluate
from wgtensor.ops.views import astype

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["around", "ceil", "fix", "floor", "rint", "round", "trunc"]

_FLOOR = Formula("floor", "with_sign(floor(a), a)", (flat,), ints="a", bools="a")
_CEIL = Formula("ceil", "with_sign(ceil(a), a)", (flat,), ints="a", bools="a")
_TRUNC = Formula("trunc", "with_sign(trunc(a), a)", (flat,), ints="a", bools="a")
_RINT = Formula("round", "with_sign(round(a), a)", (flat,), ints="a", bools="a")
_TO_PLACES = Formula("round", "round_to_places(a, b)", (flat, None))
_TO_MULTIPLE = Formula("round", "with_sign(round(float_divide(a, b)) * b, a)", (flat, None))


@public_op
def floor(x: ArrayLike, /) -> Tensor:
    """The largest whole number that is not above `x`, in the type of `x`."""
    return _FLOOR(x)


@public_op
def ceil(x: ArrayLike, /) -> Tensor:
    """The smallest whole number that is not below `x`, in the type of `x`."""
    return _CEIL(x)


@public_op
def trunc(x: ArrayLike, /) -> Tensor:
    """`x` rounded towards zero."""
    return _TRUNC(x)


@public_op
def rint(x: ArrayLike, /) -> Tensor:
    """The nearest whole number, with ties going to the even one."""
    return _RINT(x)


@public_op
def round(x: ArrayLike, /, decimals: int = 0) -> Tensor:
    """`x` rounded to `decimals` places, with ties going to the even neighbour.

    >>> wg.round(wg.tensor([0.5, 1.5, -2.6])).tolist()
    [0.0, 2.0, -3.0]
    """
    x, decimals = as_tensor(x, "round"), layout.as_integer(decimals, "round", "decimals")
    if decimals and x.dtype is dtypes.complex64:
        return by_parts(lambda part: round(part, decimals), x)
    if decimals == 0 or (not dtypes.is_float(x.dtype) and decimals > 0):
        return _RINT(x)
    if dtypes.is_float(x.dtype):
        formula = _TO_PLACES if decimals > 0 else _TO_MULTIPLE
        return astype(
            formula(astype(x, dtypes.float32, copy=False), 10.0 ** min(abs(decimals), 38)), x.dtype, copy=False
        )
    if decimals < -9:
        return x * False
    code = "int_nearest_multiple(a, u32(unit))" if x.dtype is dtypes.int32 else "nearest_multiple(a, u32(unit))"
    return evaluate("round", code, x.dtype, a=x, unit=10**-decimals)


around = round
fix = trunc
