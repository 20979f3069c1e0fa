"""Activation functions. They often run inside a matmul's epilogue, so their WGSL is short and has no branches."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from wgtensor import layout
from wgtensor.kernels.core import ArrayLike, as_float
from wgtensor.ops.arrays.manipulation import narrow
from wgtensor.ops.formula import Formula, piecewise
from wgtensor.ops.math.elementwise import IF_ABOVE
from wgtensor.ops.math.exponentials import SIGMOID_SLOPE, exp, sigmoid, sigmoid_bend
from wgtensor.ops.math.trigonometry import tanh
from wgtensor.ops.op import public_op, wide
from wgtensor.ops.writes import applied

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# GPT-2's GELU is x * sigmoid(_LINEAR * x + _CUBIC * x³).
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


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
_HARDTANH = Formula(
    "hardtanh",
    "float_min(float_max(a, b), c)",
    (piecewise("select(0.0, g, a > b && a < c)"), None, None),
    ints="min(max(a, b), c)",
)
_HARDSIGMOID = Formula(
    "hardsigmoid", "float_min(float_relu(a + 3.0), 6.0) / 6.0", (piecewise("select(0.0, g / 6.0, abs(a) < 3.0)"),)
)
_PRELU = Formula(
    "prelu",
    "select(a * b, a, a > 0.0)",
    (lambda g, a, b: IF_ABOVE(a, 0.0, g, g * b), lambda g, a: IF_ABOVE(a, 0.0, 0.0, g * a)),
)
_LOGSIGMOID = Formula("logsigmoid", "negated(float_logaddexp(negated(a), 0.0))", (lambda g, a: g * sigmoid(-a),))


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


def _in_float32(op: str, function: Callable[[Tensor], Tensor], x: ArrayLike, inplace: bool = False) -> Tensor:
    """An activation that is made of several ops, with one rounding to a 16-bit type at the end."""

    def rounded_once(given: ArrayLike) -> Tensor:
        each = as_float(given, op)
        return function(wide(each)).astype(each.dtype, copy=False)

    return applied(op, rounded_once, x, inplace)


@public_op
def hardtanh(input: ArrayLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Clips to the range from `min_val` to `max_val`, with a gradient of 0 at both ends."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val={min_val} is above max_val={max_val}")
    return applied("hardtanh", lambda each: _HARDTANH(each, float(min_val), float(max_val)), input, inplace)


@public_op
def relu6(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`hardtanh` from 0 to 6."""
    return applied("relu6", lambda each: _HARDTANH(each, 0, 6), input, inplace)


@public_op
def hardsigmoid(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`relu6(x + 3) / 6`."""
    return applied("hardsigmoid", _HARDSIGMOID, input, inplace)


@public_op
def hardswish(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return _in_float32("hardswish", lambda x: x * _HARDSIGMOID(x), input, inplace)


@public_op
def mish(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return _in_float32("mish", lambda x: x * tanh(softplus(x)), input, inplace)


@public_op
def selu(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`elu`, with the alpha and the scale that keep a deep network's activations normalised."""
    return _in_float32("selu", lambda x: _SELU_SCALE * _ELU(x, _SELU_ALPHA), input, inplace)


@public_op
def logsigmoid(input: ArrayLike) -> Tensor:
    """`log(sigmoid(x))`, accurate far from 0."""
    return _LOGSIGMOID(input)


@public_op
def prelu(input: ArrayLike, weight: ArrayLike) -> Tensor:
    """`leaky_relu` with learnt slopes: one, or one for each channel of (batch, channels, ...)."""
    x, weight = as_float(input, "prelu"), as_float(weight, "prelu")
    channels = x.shape[1] if x.ndim > 1 else 1
    if weight.ndim > 1 or weight.size not in (1, channels):
        raise ValueError(f"prelu: an input of shape {x.shape} takes 1 or {channels} slopes, not shape {weight.shape}")
    slopes = weight.reshape(() if weight.size == 1 else (channels, *[1] * (x.ndim - 2)))
    return _PRELU(x, slopes).astype(x.dtype, copy=False)


@public_op
def glu(input: ArrayLike, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second half."""
    x = as_float(input, "glu")
    axis = layout.normalize_axis(dim, x.ndim, "glu")
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ValueError(f"glu: axis {dim} of shape {x.shape} cannot be halved")
    return (narrow(x, axis, 0, half) * sigmoid(wide(narrow(x, axis, half, 2 * half)))).astype(x.dtype, copy=False)
