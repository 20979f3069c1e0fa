"""Activation functions as modules. `inplace` is accepted and ignored: fusion already saves that memory."""

from __future__ import annotations

from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike
from wgtensor.nn import functional as F
from wgtensor.nn.init import constant_
from wgtensor.nn.module import Module
from wgtensor.nn.parameter import Parameter
from wgtensor.ops.arrays.creation import full


class _Activation(Module):
    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))


class _WithInplace(_Activation):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()


class ReLU(_WithInplace):
    """`max(x, 0)`."""

    def forward(self, x: ArrayLike) -> Tensor:
        return F.relu(x)


class LeakyReLU(_Activation):
    """`x` where it is positive, else `negative_slope * x`."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope = negative_slope

    def forward(self, x: ArrayLike) -> Tensor:
        return F.leaky_relu(x, self.negative_slope)


class ELU(_Activation):
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha = alpha

    def forward(self, x: ArrayLike) -> Tensor:
        return F.elu(x, self.alpha)


class GELU(_Activation):
    """`x` times the normal distribution function of `x`. GPT-2 uses `approximate="tanh"`."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, x: ArrayLike) -> Tensor:
        return F.gelu(x, self.approximate)


class SiLU(_WithInplace):
    """`x * sigmoid(x)`."""

    def forward(self, x: ArrayLike) -> Tensor:
        return F.silu(x)


class Sigmoid(_Activation):
    """`1 / (1 + exp(-x))`."""

    def forward(self, x: ArrayLike) -> Tensor:
        return F.sigmoid(x)


class Tanh(_Activation):
    """The hyperbolic tangent."""

    def forward(self, x: ArrayLike) -> Tensor:
        return F.tanh(x)


class Softplus(_Activation):
    """`log(1 + exp(beta * x)) / beta`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = beta
        self.threshold = threshold

    def forward(self, x: ArrayLike) -> Tensor:
        return F.softplus(x, self.beta, self.threshold)


class Softmax(_Activation):
    """Probabilities along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: ArrayLike) -> Tensor:
        return F.softmax(x, self.dim)


class LogSoftmax(_Activation):
    """Log-probabilities along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: ArrayLike) -> Tensor:
        return F.log_softmax(x, self.dim)


class ReLU6(_WithInplace):
    """`min(max(x, 0), 6)`."""

    def forward(self, x: ArrayLike) -> Tensor:
        return F.relu6(x)


class Hardsigmoid(_WithInplace):
    """`relu6(x + 3) / 6`."""

    def forward(self, x: ArrayLike) -> Tensor:
        return F.hardsigmoid(x)


class Hardswish(_WithInplace):
    """`x * hardsigmoid(x)`."""

    def forward(self, x: ArrayLike) -> Tensor:
        return F.hardswish(x)


class Mish(_WithInplace):
    """`x * tanh(softplus(x))`."""

    def forward(self, x: ArrayLike) -> Tensor:
        return F.mish(x)


class SELU(_WithInplace):
    """`F.selu` as a layer."""

    def forward(self, x: ArrayLike) -> Tensor:
        return F.selu(x)


class LogSigmoid(_Activation):
    """`log(sigmoid(x))`."""

    def forward(self, x: ArrayLike) -> Tensor:
        return F.logsigmoid(x)


class Hardtanh(_Activation):
    """Clips to the range from `min_val` to `max_val`."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.min_val, self.max_val = min_val, max_val

    def forward(self, x: ArrayLike) -> Tensor:
        return F.hardtanh(x, self.min_val, self.max_val)


class GLU(_Activation):
    """The first half along `dim`, times the sigmoid of the second half."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: ArrayLike) -> Tensor:
        return F.glu(x, self.dim)


class PReLU(Module):
    """`LeakyReLU` with learnt slopes, which start at `init`: one, or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(full(num_parameters, float(init)))

    def reset_parameters(self) -> None:
        """Sets every slope to `init`."""
        constant_(self.weight, self.init)

    def forward(self, x: ArrayLike) -> Tensor:
        return F.prelu(x, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
