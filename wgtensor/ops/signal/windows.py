"""Window functions. They depend only on their length, so the host makes them, in float64."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.ops.arrays.creation import tensor
from wgtensor.ops.datatypes import check_device
from wgtensor.ops.op import public_op

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["bartlett", "blackman", "hamming", "hamming_window", "hann_window", "hanning", "kaiser"]


def as_length(length: int, op: str) -> int:
    """It refuses a length that no tensor can have, before the host makes that many numbers."""
    length = layout.as_integer(length, op, "the length")
    layout.dense((max(length, 0),))
    return length


def float_constant(op: str, values: np.ndarray, dtype: Any = None, device: Any = None) -> Tensor:
    check_device(device, op)
    dtype = dtypes.float32 if dtype is None else dtypes.canonical(dtype, op)
    if not dtypes.is_float(dtype):
        raise TypeError(f"{op}: dtype must be a real float type, not {dtype}")
    return tensor(values, dtype)


@public_op
def hanning(M: int) -> Tensor:
    """NumPy's symmetric Hann window of `M` points. For `stft`, take the periodic `hann_window`.

    >>> wg.hanning(5).tolist()
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """
    return float_constant("hanning", np.hanning(as_length(M, "hanning")))


@public_op
def hamming(M: int) -> Tensor:
    """NumPy's symmetric Hamming window of `M` points."""
    return float_constant("hamming", np.hamming(as_length(M, "hamming")))


@public_op
def blackman(M: int) -> Tensor:
    """NumPy's symmetric Blackman window of `M` points."""
    return float_constant("blackman", np.blackman(as_length(M, "blackman")))


@public_op
def bartlett(M: int) -> Tensor:
    """NumPy's triangular window of `M` points, whose ends are zero."""
    return float_constant("bartlett", np.bartlett(as_length(M, "bartlett")))


@public_op
def kaiser(M: int, beta: float) -> Tensor:
    """NumPy's symmetric Kaiser window of `M` points, which narrows as `beta` grows."""
    return float_constant("kaiser", np.kaiser(as_length(M, "kaiser"), float(beta)))


def _raised_cosine(op: str, length: int, periodic: bool, alpha: float, beta: float) -> np.ndarray:
    if (length := as_length(length, op)) < 0:
        raise ValueError(f"{op}: window_length must not be negative, but is {length}")
    if length < 2:
        return np.ones(length)
    return alpha - beta * np.cos(np.linspace(0, 2 * np.pi, length, endpoint=not periodic))


@public_op
def hann_window(
    window_length: int, periodic: bool = True, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """PyTorch's Hann window. A periodic window is the symmetric one of one more point, without its last.

    >>> wg.hann_window(4).tolist()
    [0.0, 0.5, 1.0, 0.5]
    """
    values = _raised_cosine("hann_window", window_length, periodic, 0.5, 0.5)
    return float_constant("hann_window", values, dtype, device).requires_grad_(requires_grad)


@public_op
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """PyTorch's Hamming window, which is `alpha - beta * cos(t)` over one period."""
    values = _raised_cosine("hamming_window", window_length, periodic, float(alpha), float(beta))
    return float_constant("hamming_window", values, dtype, device).requires_grad_(requires_grad)
