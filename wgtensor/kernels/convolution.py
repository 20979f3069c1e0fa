"""Convolutions. The result and both gradients are matrix products over windows of a padded image."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from wgtensor import layout
from wgtensor.dtypes import DType
from wgtensor.kernels.core import dense, filled, overwrite, with_layout
from wgtensor.kernels.window_product import Matrices, Problem, Walk, framed, load_width, padded_images, window_product
from wgtensor.kernels.windows import Window
from wgtensor.layout import Layout, Shape, ceil_div, round_up
from wgtensor.stream import stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# With fewer multiplications than this, or fewer weights a group at each tap, tiles do not repay their packing.
_TILED_FROM = 1 << 22
_TILED_FROM_CHANNEL_PAIRS = 16


class Convolution(NamedTuple):
    """The geometry of a convolution of (images, channels, rows, columns), and the kernels for it."""

    name: str
    groups: int
    rows: Window
    columns: Window

    def width(self, count: int, weight_shape: Shape, dtype: DType) -> int:
        """See `Problem.width`. `count` is the number of images."""
        outputs, inputs = weight_shape[0] // self.groups, weight_shape[1]
        pixels = count * self.rows.positions * self.columns.positions
        if outputs * inputs < _TILED_FROM_CHANNEL_PAIRS or math.prod(weight_shape) * pixels < _TILED_FROM:
            return 1
        return load_width(stream.caps, dtype)

    def padded(self, x: Tensor, width: int) -> Tensor:
        padding = (self.rows.before, self.rows.after, self.columns.before, self.columns.after)
        return padded_images(x, self.groups, padding, width)

    def unpadded(self, images: Tensor, channels: int) -> Tensor:
        """What `padded` was given, which had that many channels in each group."""
        (height, *_, top, _), (length, *_, left, _) = self.rows, self.columns
        inside = images[:, :, :channels, top : top + height, left : left + length]
        return inside.reshape(len(images), self.groups * channels, height, length)

    def filters(self, weight: Tensor) -> Tensor:
        return with_layout(dense(weight), layout.dense((self.groups, len(weight) // self.groups, *weight.shape[1:])))

    def correlate(self, images: Tensor, filters: Tensor, width: int, dtype: DType) -> Tensor:
        return _correlate(self.name, filters, images, self._windows(images), width, dtype)

    def _windows(self, images: Tensor) -> Matrices:
        return _windows(images._layout, _Slide.of(self.rows), _Slide.of(self.columns))

    def gradients(
        self,
        gradient: Tensor,
        images: Tensor | None,
        filters: Tensor | None,
        width: int,
        shape: Shape,
        types: Sequence[DType],
    ) -> list[Tensor | None]:
        """The input's, if `filters` are given, and that of a weight of `shape`, if `images` are, in those `types`."""
        name, groups, rows, columns = self
        margins = (0, 0, 0, 0) if filters is None else (*_margins(rows), *_margins(columns))
        padded = padded_images(gradient, groups, margins, width)
        results: list[Tensor | None] = [None, None]
        if images is not None:
            pixels = _windows(padded._layout, _Slide(margins[0], rows.positions), _Slide(margins[2], columns.positions))
            results[1] = _weight_gradient(name, padded, pixels, images, self._windows(images), width, types[1], shape)
        if filters is not None:
            results[0] = _input_gradient(name, padded, filters, rows, columns, width, types[0])
        return results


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
