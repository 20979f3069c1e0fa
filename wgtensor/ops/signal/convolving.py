"""NumPy's convolution and correlation of two vectors, as direct sums."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor import dtypes
from wgtensor.dtypes import float32, int32
from wgtensor.graph.history import History
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels import sliding
from wgtensor.kernels.core import ArrayLike, as_tensor, converted
from wgtensor.kernels.wraparound import check_totals, may_wrap
from wgtensor.ops.arrays.manipulation import flip
from wgtensor.ops.batching import Level
from wgtensor.ops.complexes import conjugated
from wgtensor.ops.formula import promoted
from wgtensor.ops.op import Op, Result, public_op
from wgtensor.ops.views import astype, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["convolve", "correlate"]


class _Correlate(Op):
    """`sliding.correlate`. Both of its gradients are correlations too."""

    __slots__ = ("_sizes", "length", "name", "shift")

    def __init__(self, name: str, shift: int, length: int) -> None:
        self.name, self.shift, self.length = name, shift, length

    def forward(self, x: Tensor, taps: Tensor) -> Result:
        self._sizes = x.shape[-1], taps.shape[-1]
        out = sliding.correlate(x, taps, self.shift, self.length)
        if may_wrap(x, taps):
            estimate = sliding.correlate(converted(x, float32), converted(taps, float32), self.shift, self.length)
            check_totals(out, estimate)
        elif out.dtype is int32:
            out._storage.wraps_silently = True
        return out, (x if needs_grad(taps) else None, taps if needs_grad(x) else None)

    def backward(self, gradient: Tensor, /, x: Tensor | None, taps: Tensor | None) -> list[Tensor | None]:
        size, tap_count = self._sizes
        of_x = _Correlate(self.name, 1 - tap_count - self.shift, size)
        of_taps = _Correlate(self.name, self.shift, tap_count)
        return [
            None if taps is None else of_x(gradient, conjugated(flip(taps, -1))),
            None if x is None else of_taps(conjugated(x), gradient),
        ]

    def composed_backward(self, history: History, gradient: Tensor, /, *saved: Tensor | None) -> list[Tensor | None]:
        return self.backward(gradient, *(x if x is None else history.input(place, x) for place, x in enumerate(saved)))

    def batch(self, level: Level, /, x: Tensor, taps: Tensor) -> Tensor:
        return level.hide(self.changed()(level.show(x), level.show(taps)))


def _as_vector(given: ArrayLike, op: str) -> Tensor:
    x = as_tensor(given, op)
    if x.ndim > 1 or not x.size:
        raise ValueError(f"{op}: needs two vectors that are not empty, but one has shape {x.shape}")
    return reshape(x, x.size)


def _convolved(op: str, a: Tensor, v: Tensor, mode: str, leans_right: bool = False) -> Tensor:
    """With `leans_right`, mode "same" drops the odd element at the start instead of the end."""
    dtype = dtypes.promote(a.dtype, v.dtype)
    working = float32 if dtypes.is_float(dtype) or dtype is dtypes.bool_ else dtype
    longer, shorter = (promoted(x, working, op) for x in ((a, v) if a.size >= v.size else (v, a)))
    overhang = shorter.size - 1
    if mode == "full":
        shift, length = -overhang, longer.size + overhang
    elif mode == "same":
        shift, length = (overhang + leans_right) // 2 - overhang, longer.size
    elif mode == "valid":
        shift, length = 0, longer.size - overhang
    else:
        raise ValueError(f'{op}: mode must be "full", "same" or "valid", not {mode!r}')
    return astype(_Correlate(op, shift, length)(longer, flip(shorter)), dtype, copy=False)


@public_op
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Tensor:
    """The convolution of two vectors. It sums directly, so it is exact for integers, and takes O(n m) time.

    Args:
        mode: "full" gives every overlap, "same" as many from the middle as the longer vector has elements, and "valid"
            only the complete ones.

    >>> wg.convolve(wg.tensor([1, 2, 3]), wg.tensor([1, 10])).tolist()
    [1, 12, 23, 30]
    """
    return _convolved("convolve", _as_vector(a, "convolve"), _as_vector(v, "convolve"), mode)


@public_op
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Tensor:
    """The sum of `a[k + j] * conj(v[j])` at each lag k. The modes are those of `convolve`.

    >>> wg.correlate(wg.tensor([1, 2, 3]), wg.tensor([1, 10])).tolist()
    [21, 32]
    """
    a, v = _as_vector(a, "correlate"), _as_vector(v, "correlate")
    return _convolved("correlate", a, conjugated(flip(v)), mode, leans_right=a.size < v.size)
