"""Initialisers. Each fills a tensor in place, outside the graph, and returns it."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from statistics import NormalDist
from typing import Any

import numpy as np

from wgtensor import dtypes, layout, random
from wgtensor._tensor import Tensor
from wgtensor.graph.modes import no_grad, switched
from wgtensor.kernels.core import ArrayLike, as_tensor, compute, filled
from wgtensor.ops.linalg.factoring import qr
from wgtensor.ops.math.logic import where
from wgtensor.ops.writes import assign, warn_if_not_a_view

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
_GAINS |= dict.fromkeys(["linear", "conv1d", "conv2d", "conv3d", "sigmoid"], 1.0)
_GAINS |= dict.fromkeys(["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"], 1.0)

_is_skipped: ContextVar[bool] = ContextVar("init_skipped", default=False)


def skipped() -> AbstractContextManager[None]:
    """Makes initialisers do nothing inside the block, for a model whose weights are about to be loaded."""
    return switched(_is_skipped, True)


def _fill(tensor: Tensor, values: Callable[[], Tensor], op: str) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{op}: needs a tensor to fill, not {type(tensor).__name__}")
    warn_if_not_a_view(tensor, op)
    if not _is_skipped.get():
        with no_grad():
            assign(tensor, values(), op)
    return tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fills with `val`."""
    return _fill(tensor, lambda: filled(tensor.shape, val, tensor.dtype, "constant_"), "constant_")


def zeros_(tensor: Tensor) -> Tensor:
    """Fills with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fills with 1."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Makes a matrix the identity."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: needs a matrix, not shape {tensor.shape}")
    offset = layout.strided(tensor.shape, (1, -1), 0)
    return _fill(tensor, lambda: compute("eye", "offset == 0", dtypes.bool_, offset=offset), "eye_")


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Draws uniformly from [a, b).

    >>> weight = nn.init.uniform_(wg.zeros(100), 2.0, 3.0)
    >>> bool(2 <= weight.numpy().min() < weight.numpy().max() < 3)
    True
    """
    return _fill(tensor, lambda: random.uniform(a, b, tensor.shape), "uniform_")


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Draws from a normal distribution."""
    return _fill(tensor, lambda: random.normal(mean, std, tensor.shape), "normal_")


def trunc_normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Tensor:
    """Draws from the part of a normal distribution that lies between the values `a` and `b`."""
    if not (std > 0 and a < b):
        raise ValueError(f"trunc_normal_: needs std > 0 and a < b, not std={std}, a={a}, b={b}")
    low, high = (2 * NormalDist(mean, std).cdf(bound) - 1 for bound in (a, b))
    operands: dict[str, ArrayLike] = {"mean": float(mean), "spread": std * math.sqrt(2), "a": float(a), "b": float(b)}
    code = "clamp(mean + spread * inverse_erf(u), a, b)"

    def values() -> Tensor:
        return compute("trunc_normal", code, dtypes.float32, u=random.uniform(low, high, tensor.shape), **operands)

    return _fill(tensor, values, "trunc_normal_")


def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Draws a matrix whose rows, or columns if those are fewer, are orthogonal and of length `gain`.

    Axes after the first count as one.

    >>> weight = nn.init.orthogonal_(wg.zeros((2, 5)))
    >>> bool(abs(weight @ weight.T - wg.eye(2)).max() < 1e-5)
    True
    """
    _fans(tensor, "orthogonal_")
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])

    def values() -> Tensor:
        q, r = qr(random.normal(size=(max(rows, columns), min(rows, columns))))
        # The factorisation's own choice of signs would favour some matrices.
        q = q * where(r.diagonal() < 0, -float(gain), float(gain))
        return (q.T if rows < columns else q).reshape(tensor.shape)

    return _fill(tensor, values, "orthogonal_") if tensor.size else tensor


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01) -> Tensor:
    """Draws a matrix from a normal distribution, and zeroes the fraction `sparsity` of each column, rounded up."""
    if tensor.ndim != 2 or not 0 <= sparsity <= 1:
        raise ValueError(f"sparse_: needs a matrix and a sparsity from 0 to 1, not shape {tensor.shape} and {sparsity}")

    def values() -> Tensor:
        is_zero = random.uniform(size=tensor.shape).argsort(0) < math.ceil(sparsity * len(tensor))
        return where(is_zero, 0.0, random.normal(0.0, std, tensor.shape))

    return _fill(tensor, values, "sparse_")


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Makes a convolution's weight pass on its input's channels, as many of them as each group has room for."""
    if tensor.ndim not in (3, 4, 5) or groups < 1 or len(tensor) % groups:
        raise ValueError(f"dirac_: needs 3 to 5 axes, the first a multiple of groups={groups}, not {tensor.shape}")
    pattern = np.zeros(tensor.shape, np.float32)
    if pattern.size:
        centres: Any = (..., *(size // 2 for size in tensor.shape[2:]))
        pattern[centres] = np.tile(np.eye(len(tensor) // groups, tensor.shape[1]), (groups, 1))
    return _fill(tensor, lambda: as_tensor(pattern, "dirac_"), "dirac_")


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that makes up for a nonlinearity. `param` is leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: {nonlinearity!r} is not one of {sorted([*_GAINS, 'leaky_relu'])}")
    return _GAINS[nonlinearity]


def _fans(tensor: Tensor, op: str) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ValueError(f"{op}: needs at least 2 dimensions, not shape {tensor.shape}")
    field = math.prod(tensor.shape[2:])
    return {"fan_in": max(tensor.shape[1] * field, 1), "fan_out": max(tensor.shape[0] * field, 1)}


def _xavier_std(tensor: Tensor, gain: float, op: str) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor, op).values()))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str, op: str) -> float:
    if mode not in (fans := _fans(tensor, op)):
        raise ValueError(f"{op}: mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Uniform, with variance 2·gain² / (fan_in + fan_out)."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain, "xavier_uniform_")
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Normal, with variance 2·gain² / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain, "xavier_normal_"))


def kaiming_uniform_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """Uniform, with variance gain² / fan. `a` is the slope of a leaky ReLU."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity, "kaiming_uniform_")
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """Normal, with variance gain² / fan. `a` is the slope of a leaky ReLU."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity, "kaiming_normal_"))
