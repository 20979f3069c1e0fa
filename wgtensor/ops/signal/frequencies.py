"""The frequencies of a spectrum's bins, and their order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import layout
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.layout import Axes
from wgtensor.ops.arrays.repetition import roll
from wgtensor.ops.op import public_op
from wgtensor.ops.signal.windows import as_length, float_constant

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def _frequencies(op: str, n: int, d: float, is_half: bool, dtype: Any, device: Any) -> Tensor:
    n, d = as_length(n, op), float(d)
    if n < 1 or not d:
        raise ValueError(f"{op}: n must be positive and d must not be zero, but they are {n} and {d}")
    cycles = np.arange(n // 2 + 1) if is_half else (np.arange(n) + n // 2) % n - n // 2
    return float_constant(op, cycles / (n * d), dtype, device)


@public_op
def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each bin of the `fft` of `n` samples that are `d` apart.

    >>> wg.fft.fftfreq(4, d=0.5).tolist()
    [0.0, 0.5, -1.0, -0.5]
    """
    return _frequencies("fftfreq", n, d, False, dtype, device)


@public_op
def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each bin of the `rfft` of `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, True, dtype, device)


def _shifted(op: str, given: ArrayLike, axes: Axes, way: int) -> Tensor:
    x = as_tensor(given, op)
    named = range(x.ndim) if axes is None else layout.as_integers(axes, op, "axes")
    chosen = [layout.normalize_axis(axis, x.ndim, op) for axis in named]
    return roll(x, [way * (x.shape[axis] // 2) for axis in chosen], chosen)


@public_op
def fftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """Rolls a spectrum along `axes`, or along all, so that frequency zero is in the middle."""
    return _shifted("fftshift", x, axes, 1)


@public_op
def ifftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`, from which it differs for odd lengths."""
    return _shifted("ifftshift", x, axes, -1)
