"""Activation functions. They often run inside a matmul's epilogue, so their WGSL is short and has no branches."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from wgtensor.kernels.core import ArrayLike
from wgtensor.ops.formula import Formula, piecewise
from wgtensor.ops.math.elementwise import IF_ABOVE
from wgtensor.ops.math.exponentials import SIGMOID_SLOPE, exp, sigmoid, sigmoid_bend
from wgtensor.ops.op import public_op
from wgtensor.ops.writes import applied

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# GPT-2's GELU is x * sigmoid(_LINEAR * x + _CUBIC * x³).
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _tanh_gelu_bend(g: Any, a: Any) -> Any:
    inner, rate = a * (_LINEAR + _CUBIC * a * a), _LINEAR + 3 * _CUBIC * a * a
    return g * SIGMOID_SLOPE(inner) * (2.0 * rate + 6 * _CUBIC * a * a + a * rate * rate * sigmoid_bend(inner))


def _elu_gradient(g: Any, a: Any, b: Any) -> Any:
    # The branch that is not taken must stay finite, or its zero gradient would become NaN.
    return IF_ABOVE(a, 0.0, g, g * b * exp(IF_ABOVE(a, 0.0, 0.0, a)))


_GELU_SLOPE = Formula(
    "gelu", "gelu_slope(a)", (lambda g, a: g * exp(-0.5 * a * a) * (2.0 - a * a) / math.sqrt(2 * math.pi),)
)
_TANH_GELU_SLOPE = Formula("gelu", "tanh_gelu_slope(a)", (_tanh_gelu_bend,))
_SILU_SLOPE = Formula("silu", "silu_slope(a)", (lambda g, a: g * SIGMOID_SLOPE(a) * (2.0 + a * sigmoid_bend(a)),))

_RELU = Formula("relu", "float_relu(a)", (piecewise("select(g, 0.0, magnitude_bits(y) == 0u)"),), ints="max(a, 0)")
_GELUS = {
    "none": Formula("gelu", "float_gelu(a)", (lambda g, a: g * _GELU_SLOPE(a),)),
    "tanh": Formula("gelu", "float_tanh_gelu(a)", (lambda g, a: g * _TANH_GELU_SLOPE(a),)),
}
_SILU = Formula("silu", "float_silu(a)", (lambda g, a: g * _SILU_SLOPE(a),))
_LEAKY_RELU = Formula("leaky_relu", "select(a * b, a, a > 0.0)", (piecewise("select(g * b, g, a > 0.0)"), None))
_ELU = Formula("elu", "select(b * float_expm1(a), a, a > 0.0)", (_elu_gradient, None))
_SOFTPLUS = Formula(
    "softplus",
    "select(float_logaddexp(a * b, 0.0) / b, a, a * b > c)",
    (lambda g, a, b, c: IF_ABOVE(a * b, c, g, g * sigmoid(a * b)), None, None),
)


@public_op
def relu(x: ArrayLike, inplace: bool = False) -> Tensor:
    """`maximum(x, 0)`, with a gradient of 0 at 0. NaN stays NaN.

    >>> F.relu(wg.tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    return applied("relu", _RELU, x, inplace)


@public_op
def gelu(x: ArrayLike, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function of `x`. `approximate="tanh"` is the form that GPT-2 uses."""
    if approximate not in _GELUS:
        raise ValueError(f'gelu: approximate must be "none" or "tanh", not {approximate!r}')
    return _GELUS[approximate](x)


@public_op
def silu(x: ArrayLike, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    return applied("silu", _SILU, x, inplace)


@public_op
def leaky_relu(x: ArrayLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return applied("leaky_relu", lambda each: _LEAKY_RELU(each, float(negative_slope)), x, inplace)


@public_op
def elu(x: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return applied("elu", lambda each: _ELU(each, float(alpha)), x, inplace)


@public_op
def softplus(x: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    return _SOFTPLUS(x, float(beta), float(threshold))
