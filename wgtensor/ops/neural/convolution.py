"""Convolutions. The result and its two gradients are each other's transposes, which gives every derivative."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import layout
from wgtensor.dtypes import float32, is_float
from wgtensor.graph.history import History
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.convolution import Convolution
from wgtensor.kernels.core import ArrayLike, as_tensor, compute, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.kernels.windows import PerAxis, Window, check_rank, per_axis
from wgtensor.layout import Shape
from wgtensor.ops.batching import Level
from wgtensor.ops.op import Op, Result, public_op, wide
from wgtensor.ops.precision import operand, product_dtype
from wgtensor.ops.views import reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


@public_op
def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """As `conv2d`, for an input (batch, channels, length) and a weight (out_channels, channels / groups, taps).

    >>> F.conv1d([[1.0, 2.0, 4.0]], [[[-1.0, 1.0]]]).tolist()
    [[1.0, 2.0]]
    """
    return _convolve("conv1d", 1, input, weight, bias, stride, padding, dilation, groups)


@public_op
def conv2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates (batch, channels, height, width) with a weight (out_channels, channels / groups, rows, columns).

    The batch axis may be left out. `padding` is the zeros on each side, "valid" for none, or "same" to keep the size.

    >>> F.conv2d(wg.ones((2, 3, 8, 8)), wg.ones((5, 3, 3, 3)), stride=2, padding=1).shape
    (2, 5, 4, 4)
    """
    return _convolve("conv2d", 2, input, weight, bias, stride, padding, dilation, groups)


def padding_pairs(padding: PerAxis | str, taps: Shape, stride: Shape, dilation: Shape, op: str) -> list[Shape]:
    """The padding before and after each spatial axis."""
    if not isinstance(padding, str):
        return [(each, each) for each in per_axis(padding, len(taps), op, "padding", least=0)]
    if padding not in ("same", "valid"):
        raise ValueError(f'{op}: padding must be "same", "valid" or integers, not {padding!r}')
    if padding == "same" and max(stride) > 1:
        raise ValueError(f'{op}: padding="same" needs a stride of 1, not {stride}')
    totals = [(size - 1) * gap * (padding == "same") for size, gap in zip(taps, dilation, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def _convolve(
    name: str,
    rank: int,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    stride: PerAxis,
    padding: PerAxis | str,
    dilation: PerAxis,
    groups: int,
) -> Tensor:
    x, weight = as_tensor(x, name), as_tensor(weight, name)
    bias = None if bias is None else as_tensor(bias, name)
    groups = layout.as_integer(groups, name, "groups")
    check_rank(x.shape, rank, name)
    if weight.ndim != rank + 2 or 0 in weight.shape[2:]:
        raise ValueError(f"{name}: the weight must have {rank + 2} axes and some taps, but has shape {weight.shape}")
    if groups < 1 or weight.shape[0] % groups:
        raise ValueError(f"{name}: groups={groups} must be positive and divide the {weight.shape[0]} output channels")
    channels = x.shape[-rank - 1]
    if channels != groups * weight.shape[1]:
        raise ValueError(
            f"{name}: a weight of shape {weight.shape} with groups={groups} needs {groups * weight.shape[1]} input "
            f"channels, but the input of shape {x.shape} has {channels}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"{name}: a bias of shape {bias.shape} does not fit a weight of shape {weight.shape}")
    if any(each is not None and not is_float(each.dtype) for each in (weight, bias)):
        raise TypeError(f"{name}: the weight and the bias must be float32, float16 or bfloat16")
    stride, dilation = per_axis(stride, rank, name, "stride"), per_axis(dilation, rank, name, "dilation")
    pairs = padding_pairs(padding, weight.shape[2:], stride, dilation, name)
    axes = zip(x.shape[-rank:], weight.shape[2:], stride, dilation, pairs, strict=True)
    windows = [Window(length, taps, step, gap, *pair) for length, taps, step, gap, pair in axes]
    if any(each.slack < 0 for each in windows):
        raise ValueError(
            f"{name}: the kernel spans {tuple(each.span for each in windows)}, which is more than the padded input's "
            f"{tuple(each.span + each.slack for each in windows)}"
        )
    shape = (*x.shape[: -rank - 1], weight.shape[0], *(each.positions for each in windows))
    rows, columns = windows if rank == 2 else (Window(1, 1), *windows)
    if x.ndim != 4:
        x = reshape(x, (math.prod(x.shape[: -rank - 1]), channels, rows.length, columns.length))
    if rank == 1:
        weight = reshape(weight, (*weight.shape[:2], 1, columns.taps))
    out = _Convolve(Convolution(name, groups, rows, columns), weight.shape)(x, weight, bias)
    return out if out.shape == shape else reshape(out, shape)


class _Windowed(Op):
    """A product of two of a convolution's three tensors: its input, its weight and its result."""

    __slots__ = ("geometry", "name", "weight_shape")

    def __init__(self, geometry: Convolution, weight_shape: Shape) -> None:
        self.name, self.geometry, self.weight_shape = geometry.name, geometry, weight_shape

    def like(self, kind: type[_Windowed]) -> _Windowed:
        return kind(self.geometry, self.weight_shape)

    def in_groups(self, level: Level) -> _Windowed:
        """This op with groups of its own for each example."""
        outputs, *rest = self.weight_shape
        return type(self)(
            self.geometry._replace(groups=level.size * self.geometry.groups), (level.size * outputs, *rest)
        )

    def batch(self, level: Level, /, x: Tensor, *weights: Tensor | None) -> Tensor:
        if any(map(level.holds, weights)):
            merged = [each if each is None else _merged(level.show(each), 0) for each in weights]
            out = self.in_groups(level)(_into_channels(level, x), *merged)
            return level.hide(reshape(out, (len(out), level.size, out.shape[1] // level.size, *out.shape[2:])), 1)
        out = self.changed()(_merged(level.show(x), 0), *weights)
        return level.hide(reshape(out, (level.size, len(x), *out.shape[1:])))


def _merged(x: Tensor, axis: int) -> Tensor:
    return reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def _into_channels(level: Level, images: Tensor) -> Tensor:
    return _merged(level.show(images).swapaxes(0, 1), 1)


class _Convolve(_Windowed):
    __slots__ = ("_bias_dtype", "_dtype", "_types", "_width")

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Result:
        geometry, dtype = self.geometry, product_dtype(x, weight)
        width = geometry.width(len(x), weight.shape, dtype)
        images, filters = geometry.padded(operand(x, dtype), width), geometry.filters(operand(weight, dtype))
        out = geometry.correlate(images, filters, width, dtype if bias is None else float32)
        if bias is not None:
            out = compute("bias", "sums + bias", dtype, sums=out, bias=bias[:, None, None])
        self._dtype, self._types, self._width = dtype, (x.dtype, weight.dtype), width
        self._bias_dtype = bias.dtype if bias is not None and needs_grad(bias) else None
        return out, (images if needs_grad(weight) else None, filters if needs_grad(x) else None)

    def backward(self, gradient: Tensor, /, images: Tensor | None, filters: Tensor | None) -> list[Tensor | None]:
        shape, to_bias = self.weight_shape, None
        if self._bias_dtype is not None:
            to_bias = with_layout(reduce(gradient, "sum", (0, 2, 3), self._bias_dtype), layout.dense(shape[:1]))
        gradient = operand(gradient, self._dtype)
        return [*self.geometry.gradients(gradient, images, filters, self._width, shape, self._types), to_bias]

    def composed_backward(
        self, history: History, gradient: Tensor, /, images: Tensor, filters: Tensor
    ) -> list[Tensor | None]:
        gradient = wide(gradient)
        results: list[Tensor | None] = [None, None, gradient.sum((0, 2, 3)) if history.wants(2) else None]
        if history.wants(0):
            weight = history.input(1, reshape(filters, self.weight_shape))
            results[0] = self.like(_InputGradient)(gradient, wide(weight))
        if history.wants(1):
            x = history.input(0, self.geometry.unpadded(images, self.weight_shape[1]))
            results[1] = self.like(_WeightGradient)(wide(x), gradient)
        return results


class _Transposed(_Windowed):
    """One of a convolution's gradients, in float32."""

    __slots__ = ()

    def composed_backward(self, history: History, gradient: Tensor, /, first: Tensor, second: Tensor) -> Sequence[Any]:
        return self.backward(gradient, history.input(0, first), history.input(1, second))


class _InputGradient(_Transposed):
    __slots__ = ()

    def forward(self, g: Tensor, weight: Tensor) -> Result:
        geometry, shape = self.geometry, self.weight_shape
        width = geometry.width(len(g), shape, float32)
        return geometry.gradients(g, None, geometry.filters(weight), width, shape, [float32] * 2)[0], (g, weight)

    def backward(self, gradient: Tensor, /, g: Tensor, weight: Tensor) -> Sequence[Any]:
        return self.like(_Convolve)(gradient, weight, None), self.like(_WeightGradient)(gradient, g)


class _WeightGradient(_Transposed):
    __slots__ = ()

    def forward(self, x: Tensor, g: Tensor) -> Result:
        geometry, shape = self.geometry, self.weight_shape
        width = geometry.width(len(x), shape, float32)
        return geometry.gradients(g, geometry.padded(x, width), None, width, shape, [float32] * 2)[1], (x, g)

    def backward(self, gradient: Tensor, /, x: Tensor, g: Tensor) -> Sequence[Any]:
        return self.like(_InputGradient)(g, gradient), self.like(_Convolve)(x, gradient, None)

    def batch(self, level: Level, /, x: Tensor, g: Tensor) -> Tensor:  # type: ignore[override]
        out = self.in_groups(level)(_into_channels(level, x), _into_channels(level, g))
        return level.hide(reshape(out, (level.size, *self.weight_shape)))
