"""Less common elementwise functions, and ranges on a logarithmic scale."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import layout
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import ArrayLike, as_float
from wgtensor.ops.arrays.creation import asarray
from wgtensor.ops.formula import Formula, flat, piecewise
from wgtensor.ops.math.logic import where
from wgtensor.ops.math.rounding import rint
from wgtensor.ops.math.trigonometry import sin
from wgtensor.ops.op import public_op, wide

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["cbrt", "geomspace", "heaviside", "logspace", "sinc"]

_CBRT = Formula("cbrt", "float_cbrt(a)", (lambda g, y: g / (3.0 * y * y),))
_HEAVISIDE = Formula(
    "heaviside",
    "select(nan_if(f32(!sign_bit(a)), is_nan(a)), b, is_zero(a))",
    (flat, piecewise("select(0.0, g, is_zero(a))")),
)


@public_op
def cbrt(x: ArrayLike, /) -> Tensor:
    """The cube root, which has the sign of `x`."""
    return _CBRT(x)


@public_op
def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    return _HEAVISIDE(x1, x2)


@public_op
def sinc(x: ArrayLike, /) -> Tensor:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0."""
    given = as_float(x, "sinc")
    is_small = abs(given) < 0.25
    # Near zero the quotient's derivatives would cancel, so it is a series there.
    near, far = where(is_small, wide(given), 0.0), where(is_small, 1.0, wide(given))
    square, series = (math.pi * near) ** 2, 1.0
    for order in (10, 8, 6, 4, 2):
        series = 1 - square * series / (order * (order + 1))
    whole = rint(far.detach())
    quotient = (1 - 2 * (whole % 2)) * sin(math.pi * (far - whole)) / math.pi / far
    return where(is_small, series, quotient).astype(given.dtype, copy=False)


def _spaced(space: Any, ends: tuple[Any, ...], num: int, dtype: Any, **settings: Any) -> Tensor:
    """Made in float64 from host numbers, since the rounding of a float32 exponent would cost a digit."""
    op = space.__name__
    if any(map(needs_grad, (*ends, *settings.values()))):
        raise TypeError(f"{op}: no gradient flows to the ends; raise the base to a power instead")
    layout.dense(layout.as_shape((num,), op))
    try:
        values = space(*(np.asarray(each) + np.float64(0) for each in ends), num, dtype=dtype, **settings)
    except ValueError as error:
        raise ValueError(f"{op}: {error}") from None
    return asarray(values)


@public_op
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Tensor:
    """`base` to the powers `linspace(start, stop, num, endpoint)`."""
    return _spaced(np.logspace, (start, stop), num, dtype, endpoint=endpoint, base=np.asarray(base, float), axis=axis)


@public_op
def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Tensor:
    """`num` values from `start` to `stop`, each the same multiple of the one before.

    >>> wg.geomspace(1, 1000, 4).tolist()
    [1.0, 10.0, 100.0, 1000.0]
    """
    return _spaced(np.geomspace, (start, stop), num, dtype, endpoint=endpoint, axis=axis)
