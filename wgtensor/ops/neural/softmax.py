"""Softmax and its logarithm."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType
from wgtensor.graph.history import History
from wgtensor.graph.modes import autocast_mode
from wgtensor.kernels.core import ArrayLike, allocate, as_float, compute, dense
from wgtensor.kernels.reducer import reduce
from wgtensor.kernels.rows import MAX_ROW_WIDTH, row_launch
from wgtensor.ops.batching import Level
from wgtensor.ops.op import Op, Result, public_op, wide
from wgtensor.ops.views import permute_dims
from wgtensor.stream import stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["log_softmax", "softmax"]


@public_op
def softmax(x: ArrayLike, /, axis: int = -1, *, dim: int | None = None) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`, without overflow. `dim` is PyTorch's name for `axis`.

    >>> wg.softmax(wg.tensor([1000.0, 1000.0])).tolist()
    [0.5, 0.5]
    """
    return _softmax("softmax", x, axis if dim is None else dim, is_log=False)


@public_op
def log_softmax(x: ArrayLike, /, axis: int = -1, *, dim: int | None = None) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return _softmax("log_softmax", x, axis if dim is None else dim, is_log=True)


def _softmax(name: str, x: ArrayLike, axis: int, is_log: bool) -> Tensor:
    x = as_float(x, name)
    if not x.ndim:
        return _softmax(name, x.reshape(1), axis, is_log).reshape(())
    axis, last = layout.normalize_axis(axis, x.ndim, name), x.ndim - 1
    if axis != last:
        swap = [{axis: last, last: axis}.get(each, each) for each in range(x.ndim)]
        return permute_dims(_softmax(name, permute_dims(x, swap), last, is_log), swap)
    return _Softmax(name, is_log)(x)


class _Softmax(Op):
    """Along the last axis."""

    __slots__ = ("_x_dtype", "is_log", "name")

    def __init__(self, name: str, is_log: bool) -> None:
        self.name, self.is_log = name, is_log

    def forward(self, x: Tensor) -> Result:
        dtype, self._x_dtype = dtypes.float32 if autocast_mode.get() else x.dtype, x.dtype
        if x.shape[-1] > MAX_ROW_WIDTH:
            out = _wide_forward(self.name, x, self.is_log, dtype)
        else:
            out = _run("softmax", self.name, self.is_log, dtype, x=x)
        return out, (out,)

    def backward(self, gradient: Tensor, /, y: Tensor) -> tuple[Tensor]:
        label = f"{self.name}_backward"
        if y.shape[-1] <= MAX_ROW_WIDTH:
            return (_run("softmax_backward", label, self.is_log, self._x_dtype, y=y, g=gradient),)
        terms = compute(label, "g" if self.is_log else "g * y", dtypes.float32, g=gradient, y=y)
        code = "g - exp(y) * sum" if self.is_log else "y * (g - sum)"
        return (compute(label, code, self._x_dtype, g=gradient, y=y, sum=reduce(terms, "sum", (y.ndim - 1,))),)

    def composed_backward(self, history: History, gradient: Tensor, /, y: Tensor) -> tuple[Tensor]:
        g, y = wide(gradient), wide(history.output(y))
        if self.is_log:
            return (g - y.exp() * g.sum(-1, keepdims=True),)
        return (y * (g - (g * y).sum(-1, keepdims=True)),)

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        return level.hide(self.changed()(level.show(x)))


def _run(template: str, label: str, is_log: bool, dtype: DType, **inputs: Tensor) -> Tensor:
    out = allocate(next(iter(inputs.values())).shape, dtype)
    if out.size:
        width = out.shape[-1]
        launch = row_launch(
            stream.caps, template, label, out.size // width, width, (*inputs, "out"), "out", is_log=is_log
        )
        reads = {name: dense(each) for name, each in inputs.items()}
        stream.launch(launch.kernel, launch.groups, reads=reads, writes={"out": out}, params=launch.params)
    return out


def _wide_forward(name: str, x: Tensor, is_log: bool, dtype: DType) -> Tensor:
    last = (x.ndim - 1,)
    peak = reduce(x, "max", last)
    mass = reduce(compute(name, "exp(x - peak)", dtypes.float32, x=x, peak=peak), "sum", last)
    code = "opaque(x - peak) - log_mass(mass)" if is_log else "exp(x - peak) / mass"
    return compute(name, f"select(quiet_nan(), {code}, is_usable_mass(mass))", dtype, x=x, peak=peak, mass=mass)
