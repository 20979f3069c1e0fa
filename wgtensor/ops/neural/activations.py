"""Activation functions. They often run inside a matmul's epilogue, so their WGSL is short and has no branches."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor.kernels.core import ArrayLike
from wgtensor.ops.formula import Formula
from wgtensor.ops.views import applied

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_RELU = Formula("relu", "float_relu(a)", ("select(g, 0.0, magnitude_bits(y) == 0u)",), ints="max(a, 0)")
_GELUS = {
    "none": Formula("gelu", "float_gelu(a)", ("g * gelu_slope(a)",)),
    "tanh": Formula("gelu", "float_tanh_gelu(a)", ("g * tanh_gelu_slope(a)",)),
}
_SILU = Formula("silu", "float_silu(a)", ("g * silu_slope(a)",))
_LEAKY_RELU = Formula("leaky_relu", "select(a * b, a, a > 0.0)", ("select(g * b, g, a > 0.0)", None))
_ELU = Formula("elu", "select(b * float_expm1(a), a, a > 0.0)", ("select(g * b * float_exp(a), g, a > 0.0)", None))
_SOFTPLUS = Formula(
    "softplus",
    "select(float_logaddexp(a * b, 0.0) / b, a, a * b > c)",
    ("select(g * float_sigmoid(a * b), g, a * b > c)", None, None),
)


def relu(x: ArrayLike, inplace: bool = False) -> Tensor:
    """`maximum(x, 0)`, with a gradient of 0 at 0. NaN stays NaN.

    >>> F.relu(wg.tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    return applied("relu", _RELU, x, inplace)


def gelu(x: ArrayLike, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function of `x`. `approximate="tanh"` is the form that GPT-2 uses."""
    if approximate not in _GELUS:
        raise ValueError(f'gelu: approximate must be "none" or "tanh", not {approximate!r}')
    return _GELUS[approximate](x)


def silu(x: ArrayLike, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    return applied("silu", _SILU, x, inplace)


def leaky_relu(x: ArrayLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return applied("leaky_relu", lambda each: _LEAKY_RELU(each, float(negative_slope)), x, inplace)


def elu(x: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return applied("elu", lambda each: _ELU(each, float(alpha)), x, inplace)


def softplus(x: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    return _SOFTPLUS(x, float(beta), float(threshold))
