"""Convolutions. The result and its two gradients are each other's transposes, which gives every derivative."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import layout
from wgtensor.dtypes import DType, float32, is_float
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


@public_op
def conv3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """As `conv2d`, for (batch, channels, depth, height, width)."""
    return _convolve("conv3d", 3, input, weight, bias, stride, padding, dilation, groups)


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


def checked_operands(
    name: str, rank: int, x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None, groups: int, is_transposed: bool
) -> tuple[Tensor, Tensor, Tensor | None, int]:
    x, weight = as_tensor(x, name), as_tensor(weight, name)
    bias = None if bias is None else as_tensor(bias, name)
    groups = layout.as_integer(groups, name, "groups")
    check_rank(x.shape, rank, name)
    if weight.ndim != rank + 2 or 0 in weight.shape[2:]:
        raise ValueError(f"{name}: the weight must have {rank + 2} axes and some taps, but has shape {weight.shape}")
    if groups < 1 or len(weight) % groups:
        side = "input" if is_transposed else "output"
        raise ValueError(f"{name}: groups={groups} must be positive and divide the {len(weight)} {side} channels")
    outputs, inputs = (len(weight), groups * weight.shape[1])[:: -1 if is_transposed else 1]
    if x.shape[-rank - 1] != inputs:
        raise ValueError(
            f"{name}: a weight of shape {weight.shape} with groups={groups} needs {inputs} input "
            f"channels, but the input of shape {x.shape} has {x.shape[-rank - 1]}"
        )
    if bias is not None and bias.shape != (outputs,):
        raise ValueError(f"{name}: a bias of shape {bias.shape} does not fit a weight of shape {weight.shape}")
    if any(each is not None and not is_float(each.dtype) for each in (weight, bias)):
        raise TypeError(f"{name}: the weight and the bias must be float32, float16 or bfloat16")
    return x, weight, bias, groups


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
    x, weight, bias, groups = checked_operands(name, rank, x, weight, bias, groups, is_transposed=False)
    stride, dilation = per_axis(stride, rank, name, "stride"), per_axis(dilation, rank, name, "dilation")
    pairs = padding_pairs(padding, weight.shape[2:], stride, dilation, name)
    axes = zip(x.shape[-rank:], weight.shape[2:], stride, dilation, pairs, strict=True)
    windows = tuple(Window(length, taps, step, gap, *pair) for length, taps, step, gap, pair in axes)
    if any(each.slack < 0 for each in windows):
        raise ValueError(
            f"{name}: the kernel spans {tuple(each.span for each in windows)}, which is more than the padded input's "
            f"{tuple(each.span + each.slack for each in windows)}"
        )
    return Convolve.on_any_rank(Convolution(name, groups, windows), x, weight, bias)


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


class _Layer(_Windowed):
    """A product of an input and a weight, plus a bias, in the type that autocast chooses."""

    __slots__ = ("_bias_dtype", "_dtype", "_types", "_width")

    @classmethod
    def on_any_rank(cls, geometry: Convolution, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The kernels need a batch axis and two spatial axes or more, so those that are missing get size 1."""
        rank = len(geometry.windows)
        if rank > 1 and x.ndim == rank + 2:
            return cls(geometry, weight.shape)(x, weight, bias)
        batch, (channels, *area) = x.shape[: -rank - 1], x.shape[-rank - 1 :]
        if rank == 1:
            geometry, area = geometry._replace(windows=(Window(1, 1), *geometry.windows)), [1, *area]
            weight = reshape(weight, (*weight.shape[:2], 1, weight.shape[2]))
        out = cls(geometry, weight.shape)(reshape(x, (math.prod(batch), channels, *area)), weight, bias)
        return reshape(out, (*batch, out.shape[1], *out.shape[-rank:]))

    def _prepare(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[DType, int]:
        self._dtype, self._types = product_dtype(x, weight), (x.dtype, weight.dtype)
        self._width = self.geometry.width(len(x), weight.shape, self._dtype)
        self._bias_dtype = bias.dtype if bias is not None and needs_grad(bias) else None
        return self._dtype, self._width

    def _biased(self, sums: Tensor, bias: Tensor | None) -> Tensor:
        if bias is None:
            return sums
        return compute("bias", "sums + bias", self._dtype, sums=sums, bias=bias[:, *[None] * (sums.ndim - 2)])

    def _bias_gradient(self, gradient: Tensor) -> Tensor | None:
        if self._bias_dtype is None:
            return None
        sums = reduce(gradient, "sum", (0, *range(2, gradient.ndim)), self._bias_dtype)
        return with_layout(sums, layout.dense(gradient.shape[1:2]))

    @staticmethod
    def _composed_start(history: History, gradient: Tensor) -> list[Tensor | None]:
        return [None, None, gradient.sum((0, *range(2, gradient.ndim))) if history.wants(2) else None]


class Convolve(_Layer):
    __slots__ = ()

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Result:
        geometry, (dtype, width) = self.geometry, self._prepare(x, weight, bias)
        images, filters = geometry.padded(operand(x, dtype), width), geometry.filters(operand(weight, dtype))
        out = self._biased(geometry.correlate(images, filters, width, dtype if bias is None else float32), bias)
        return out, (images if needs_grad(weight) else None, filters if needs_grad(x) else None)

    def backward(self, gradient: Tensor, /, images: Tensor | None, filters: Tensor | None) -> list[Tensor | None]:
        shape, to_bias = self.weight_shape, self._bias_gradient(gradient)
        gradient = operand(gradient, self._dtype)
        return [*self.geometry.gradients(gradient, images, filters, self._width, shape, self._types), to_bias]

    def composed_backward(
        self, history: History, gradient: Tensor, /, images: Tensor, filters: Tensor
    ) -> list[Tensor | None]:
        gradient = wide(gradient)
        results = self._composed_start(history, gradient)
        if history.wants(0):
            weight = history.input(1, reshape(filters, self.weight_shape))
            results[0] = self.like(_InputGradient)(gradient, wide(weight))
        if history.wants(1):
            x = history.input(0, self.geometry.unpadded(images, self.weight_shape[1]))
            results[1] = self.like(_WeightGradient)(wide(x), gradient)
        return results


class ConvolveTransposed(_Layer):
    """The input gradient of `geometry`'s convolution as a layer, so its own input has that one's result's shape."""

    __slots__ = ()

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Result:
        geometry, (dtype, width) = self.geometry, self._prepare(x, weight, bias)
        images, filters = geometry.with_margins(operand(x, dtype), width), geometry.filters(operand(weight, dtype))
        sums = geometry.input_gradient(self.name, images, filters, width, dtype if bias is None else float32)
        return self._biased(sums, bias), (images if needs_grad(weight) else None, filters if needs_grad(x) else None)

    def backward(self, gradient: Tensor, /, images: Tensor | None, filters: Tensor | None) -> list[Tensor | None]:
        geometry, width = self.geometry, self._width
        results = [None, None, self._bias_gradient(gradient)]
        padded = geometry.padded(operand(gradient, self._dtype), width)
        if images is not None:
            results[1] = geometry.weight_gradient(images, padded, width, self._types[1], self.weight_shape)
        if filters is not None:
            results[0] = geometry.correlate(padded, filters, width, self._types[0])
        return results

    def composed_backward(
        self, history: History, gradient: Tensor, /, images: Tensor, filters: Tensor
    ) -> list[Tensor | None]:
        gradient, geometry, shape = wide(gradient), self.geometry, self.weight_shape
        results = self._composed_start(history, gradient)
        if history.wants(0):
            results[0] = self.like(Convolve)(gradient, wide(history.input(1, reshape(filters, shape))), None)
        if history.wants(1):
            x = history.input(0, geometry.without_margins(images, shape[0] // geometry.groups))
            results[1] = self.like(_WeightGradient)(gradient, wide(x))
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
        return self.like(Convolve)(gradient, weight, None), self.like(_WeightGradient)(gradient, g)


class _WeightGradient(_Transposed):
    __slots__ = ()

    def forward(self, x: Tensor, g: Tensor) -> Result:
        geometry, shape = self.geometry, self.weight_shape
        width = geometry.width(len(x), shape, float32)
        return geometry.gradients(g, geometry.padded(x, width), None, width, shape, [float32] * 2)[1], (x, g)

    def backward(self, gradient: Tensor, /, x: Tensor, g: Tensor) -> Sequence[Any]:
        return self.like(_InputGradient)(g, gradient), self.like(Convolve)(x, gradient, None)

    def batch(self, level: Level, /, x: Tensor, g: Tensor) -> Tensor:  # type: ignore[override]
        out = self.in_groups(level)(_into_channels(level, x), _into_channels(level, g))
        return level.hide(reshape(out, (level.size, *self.weight_shape)))
