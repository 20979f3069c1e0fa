"""Convolutions. The result and both gradients are matrix products over windows of a padded image."""

from __future__ import annotations

import itertools
import math
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from wgtensor import layout
from wgtensor.dtypes import DType, float32, is_float
from wgtensor.graph.nodes import needs_grad, record
from wgtensor.kernels.core import ArrayLike, as_tensor, compute, dense, filled, overwrite, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.kernels.window_product import Matrices, Problem, Walk, framed, load_width, padded_images, window_product
from wgtensor.kernels.windows import PerAxis, Window, check_rank, per_axis
from wgtensor.layout import Layout, Shape, ceil_div, round_up
from wgtensor.ops.precision import operand, product_dtype
from wgtensor.ops.views import reshape
from wgtensor.stream import stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# With fewer multiplications than this, or fewer weights a group at each tap, tiles do not repay their packing.
_TILED_FROM = 1 << 22
_TILED_FROM_CHANNEL_PAIRS = 16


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
        raise TypeError(f"{name}: the weight and the bias must be float32 or float16")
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
    out = _recorded(name, x, weight, bias, groups, rows, columns)
    return out if out.shape == shape else reshape(out, shape)


def _load_width(weight_shape: Shape, groups: int, pixels: int, dtype: DType) -> int:
    """See `Problem.width`."""
    outputs, inputs = weight_shape[0] // groups, weight_shape[1]
    if outputs * inputs < _TILED_FROM_CHANNEL_PAIRS or math.prod(weight_shape) * pixels < _TILED_FROM:
        return 1
    return load_width(stream.caps, dtype)


def _recorded(
    name: str, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, rows: Window, columns: Window
) -> Tensor:
    dtype, weight_shape = product_dtype(x, weight), weight.shape
    width = _load_width(weight_shape, groups, x.shape[0] * rows.positions * columns.positions, dtype)
    padding = (rows.before, rows.after, columns.before, columns.after)
    images = padded_images(operand(x, dtype), groups, padding, width)
    filters = dense(operand(weight, dtype))
    filters = with_layout(filters, layout.dense((groups, weight_shape[0] // groups, *weight_shape[1:])))
    windows = _windows(images._layout, _Slide.of(rows), _Slide.of(columns))
    out = _correlate(name, filters, images, windows, width, dtype if bias is None else float32)
    if bias is not None:
        out = compute("bias", "sums + bias", dtype, sums=out, bias=bias[:, None, None])
    x_dtype, weight_dtype = x.dtype, weight.dtype
    bias_dtype = bias.dtype if bias is not None and needs_grad(bias) else None

    def backward(gradient: Tensor, images: Tensor | None, filters: Tensor | None) -> list[Tensor | None]:
        results: list[Tensor | None] = [None, None, None]
        if bias_dtype is not None:
            results[2] = with_layout(reduce(gradient, "sum", (0, 2, 3), bias_dtype), layout.dense(weight_shape[:1]))
        margins = (0, 0, 0, 0) if filters is None else (*_margins(rows), *_margins(columns))
        padded = padded_images(operand(gradient, dtype), groups, margins, width)
        if images is not None:
            inside = _Slide(margins[0], rows.positions), _Slide(margins[2], columns.positions)
            pixels = _windows(padded._layout, *inside)
            results[1] = _weight_gradient(name, padded, pixels, images, windows, width, weight_dtype, weight_shape)
        if filters is not None:
            results[0] = _input_gradient(name, padded, filters, rows, columns, width, x_dtype)
        return results

    saved = (images if needs_grad(weight) else None, filters if needs_grad(x) else None)
    return record(name, out, (x, weight, bias), backward, saved)


class _Slide(NamedTuple):
    """Along one axis of a padded image, tap t at position p reads start + p * stride + t * dilation."""

    start: int
    positions: int
    stride: int = 1
    taps: int = 1
    dilation: int = 1

    @classmethod
    def of(cls, window: Window) -> _Slide:
        return cls(0, window.positions, window.stride, window.taps, window.dilation)


def _windows(images: Layout, rows: _Slide, columns: _Slide) -> Matrices:
    """The side is (image, row, column) of a window, and k is (row, column, channel) within it."""
    image, group, channel, row, column = images.strides
    return Matrices(
        images.offset + rows.start * row + columns.start * column,
        group,
        Walk((images.shape[0], rows.positions, columns.positions), (image, rows.stride * row, columns.stride * column)),
        Walk((rows.taps, columns.taps, images.shape[2]), (rows.dilation * row, columns.dilation * column, channel)),
    )


def _correlate(label: str, filters: Tensor, images: Tensor, windows: Matrices, width: int, dtype: DType) -> Tensor:
    """Multiplies each window by `filters`, which are (groups, outputs, channels, rows, columns)."""
    groups, outputs = filters.shape[:2]
    filters = with_layout(filters, layout.permute(filters._layout, (0, 3, 4, 2, 1)))
    k = Walk(windows.k.sizes, filters._layout.strides[1:4])
    if width > 1:
        filters = framed(filters, (groups, *k.sizes, round_up(outputs, width)), (0,) * 5)
        k = Walk.straight(k.size, filters.shape[-1])
    strides = filters._layout.strides
    matrices = Matrices(filters._layout.offset, strides[0], Walk.straight(outputs, strides[-1]), k)
    count, *area = windows.side.sizes
    problem = Problem(label, matrices, windows, groups, count, width, "k")
    return window_product(problem, filters, images, dtype, (count, groups * outputs, *area))


def _weight_gradient(
    name: str,
    gradient: Tensor,
    pixels: Matrices,
    images: Tensor,
    windows: Matrices,
    width: int,
    dtype: DType,
    shape: Shape,
) -> Tensor:
    groups = gradient.shape[1]
    channels = pixels._replace(side=Walk.straight(shape[0] // groups, pixels.k.strides[-1]), k=pixels.side)
    problem = Problem(f"{name}_weight_gradient", channels, windows.transposed(), groups, 1, width, "side")
    sums = window_product(problem, gradient, images, dtype, (shape[0], *windows.k.sizes))
    return dense(with_layout(sums, layout.narrow(layout.permute(sums._layout, (0, 3, 1, 2)), 1, 0, shape[1])))


class _Phase(NamedTuple):
    """The inputs first, first + stride, ... of an axis all meet the same taps, and no others.

    So their gradient is a convolution of the output's gradient with those taps alone, which wastes no
    multiplications on the zeros between strides.
    """

    first: int
    taps: range
    #: Over the output's gradient, before it is padded.
    slide: _Slide


@lru_cache(maxsize=1024)
def _phases(window: Window) -> list[_Phase]:
    length, taps, stride, dilation, before, _ = window
    common = math.gcd(stride, dilation)
    phases = []
    for tap in range(min(taps, stride // common)):
        first, met = (tap * dilation - before) % stride, range(tap, taps, stride // common)
        if first < length:
            start = (first + before - tap * dilation) // stride
            slide = _Slide(start, ceil_div(length - first, stride), 1, len(met), -dilation // common)
            phases.append(_Phase(first, met, slide))
    return phases


def _margins(window: Window) -> tuple[int, int]:
    """The zeros that the phases read before and after the output's gradient."""
    slides = [phase.slide for phase in _phases(window)]
    return (
        max([0, *(-each.start - (each.taps - 1) * each.dilation for each in slides)]),
        max([0, *(each.start + each.positions - window.positions for each in slides)]),
    )


def _input_gradient(
    name: str, gradient: Tensor, filters: Tensor, rows: Window, columns: Window, width: int, dtype: DType
) -> Tensor:
    groups, outputs, channels = filters.shape[:3]
    group_stride, output_stride, channel_stride, row_stride, _ = filters._layout.strides
    (top, _), (left, _) = _margins(rows), _margins(columns)

    def part(row: _Phase, column: _Phase) -> Tensor:
        taps = layout.strided(
            (groups, channels, outputs, len(row.taps), len(column.taps)),
            (group_stride, channel_stride, output_stride, row.taps.step * row_stride, column.taps.step),
            row.taps.start * row_stride + column.taps.start,
        )
        down, across = (each._replace(start=each.start + by) for each, by in ((row.slide, top), (column.slide, left)))
        windows = _windows(gradient._layout, down, across)
        return _correlate(f"{name}_input_gradient", with_layout(filters, taps), gradient, windows, width, dtype)

    phases = list(itertools.product(_phases(rows), _phases(columns)))
    if rows.stride == columns.stride == 1:
        return part(*phases[0])
    shape = (gradient.shape[0], groups * channels, rows.length, columns.length)
    out = filled(shape, 0, dtype)
    strides = (*out._layout.strides[:2], rows.stride * columns.length, columns.stride)
    for row, column in phases:
        values = part(row, column)
        overwrite(
            with_layout(out, layout.strided(values.shape, strides, row.first * columns.length + column.first)), values
        )
    return out
