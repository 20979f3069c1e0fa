"""Activation functions as modules. `inplace` is accepted and ignored: fusion already saves that memory."""

from __future__ import annotations

from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike
from wgtensor.nn import functional as F
from wgtensor.nn.module import Module


class _Activation(Module):
    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))


class ReLU(_Activation):
    """`max(x, 0)`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()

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


class SiLU(_Activation):
    """`x * sigmoid(x)`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()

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
