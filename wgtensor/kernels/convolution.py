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
    """The geometry of a convolution of (images, channels, *area), and the kernels for it."""

    name: str
    groups: int
    #: For each of the two or three axes of the area.
    windows: tuple[Window, ...]

    def width(self, count: int, weight_shape: Shape, dtype: DType) -> int:
        """See `Problem.width`. `count` is the number of images."""
        outputs, inputs = weight_shape[0] // self.groups, weight_shape[1]
        pixels = count * math.prod([each.positions for each in self.windows])
        if outputs * inputs < _TILED_FROM_CHANNEL_PAIRS or math.prod(weight_shape) * pixels < _TILED_FROM:
            return 1
        return load_width(stream.caps, dtype)

    def padded(self, x: Tensor, width: int) -> Tensor:
        return padded_images(x, self.groups, [(each.before, each.after) for each in self.windows], width)

    def unpadded(self, images: Tensor, channels: int) -> Tensor:
        """What `padded` was given, which had that many channels in each group."""
        return _inside(images, channels, [slice(each.before, each.before + each.length) for each in self.windows])

    def with_margins(self, gradient: Tensor, width: int) -> Tensor:
        """As `padded`, for a tensor of the result's shape, with the zeros that `input_gradient` reads."""
        return padded_images(gradient, self.groups, [_margins(each) for each in self.windows], width)

    def without_margins(self, gradient: Tensor, channels: int) -> Tensor:
        return _inside(gradient, channels, [slice(each.start, each.start + each.positions) for each in self._pixels()])

    def filters(self, weight: Tensor) -> Tensor:
        return with_layout(dense(weight), layout.dense((self.groups, len(weight) // self.groups, *weight.shape[1:])))

    def correlate(self, images: Tensor, filters: Tensor, width: int, dtype: DType) -> Tensor:
        return _correlate(self.name, filters, images, self._windows(images), width, dtype)

    def _windows(self, images: Tensor) -> Matrices:
        return _windows(images._layout, [_Slide.of(each) for each in self.windows])

    def _pixels(self, has_margins: bool = True) -> list[_Slide]:
        return [_Slide(_margins(each)[0] if has_margins else 0, each.positions) for each in self.windows]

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
        if filters is None:
            padded = padded_images(gradient, self.groups, [(0, 0)] * len(self.windows), width)
        else:
            padded = self.with_margins(gradient, width)
        results: list[Tensor | None] = [None, None]
        if images is not None:
            results[1] = self.weight_gradient(padded, images, width, types[1], shape, filters is not None)
        if filters is not None:
            results[0] = self.input_gradient(f"{self.name}_input_gradient", padded, filters, width, types[0])
        return results

    def weight_gradient(
        self, gradient: Tensor, images: Tensor, width: int, dtype: DType, shape: Shape, has_margins: bool = True
    ) -> Tensor:
        """From the result's gradient, as `with_margins` gives it, and from the `padded` input."""
        pixels, windows = _windows(gradient._layout, self._pixels(has_margins)), self._windows(images)
        channels = pixels._replace(side=Walk.straight(shape[0] // self.groups, pixels.k.strides[-1]), k=pixels.side)
        problem = Problem(f"{self.name}_weight_gradient", channels, windows.transposed(), self.groups, 1, width, "side")
        sums = window_product(problem, gradient, images, dtype, (shape[0], *windows.k.sizes))
        channels_first = layout.permute(sums._layout, (0, sums.ndim - 1, *range(1, sums.ndim - 1)))
        return dense(with_layout(sums, layout.narrow(channels_first, 1, 0, shape[1])))

    def input_gradient(self, label: str, gradient: Tensor, filters: Tensor, width: int, dtype: DType) -> Tensor:
        """From the result's gradient, as `with_margins` gives it. This is also the transposed convolution."""
        groups, outputs, channels = filters.shape[:3]
        group_stride, output_stride, channel_stride, *tap_strides = filters._layout.strides
        starts = [each.start for each in self._pixels()]

        def part(phases: Sequence[_Phase]) -> Tensor:
            met = [(phase.taps, stride) for phase, stride in zip(phases, tap_strides, strict=True)]
            taps = layout.strided(
                (groups, channels, outputs, *(len(each) for each, _ in met)),
                (group_stride, channel_stride, output_stride, *(each.step * stride for each, stride in met)),
                sum(each.start * stride for each, stride in met),
            )
            slides = [each.slide._replace(start=each.slide.start + by) for each, by in zip(phases, starts, strict=True)]
            windows = _windows(gradient._layout, slides)
            return _correlate(label, with_layout(filters, taps), gradient, windows, width, dtype)

        every_phase = list(itertools.product(*map(_phases, self.windows)))
        if all(each.stride == 1 for each in self.windows):
            return part(every_phase[0])
        out = filled((gradient.shape[0], groups * channels, *(each.length for each in self.windows)), 0, dtype)
        image_stride, plane_stride, *steps = out._layout.strides
        strides = [each.stride * step for each, step in zip(self.windows, steps, strict=True)]
        for phases in every_phase:
            values, first = part(phases), sum(each.first * step for each, step in zip(phases, steps, strict=True))
            place = layout.strided(values.shape, (image_stride, plane_stride, *strides), first)
            overwrite(with_layout(out, place), values)
        return out


def _inside(images: Tensor, channels: int, area: Sequence[slice]) -> Tensor:
    inside = images[:, :, :channels, *area]
    return inside.reshape(len(images), images.shape[1] * channels, *inside.shape[3:])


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


def _windows(images: Layout, slides: Sequence[_Slide]) -> Matrices:
    """The side is (image, *position) of a window, and k is (*tap, channel) within it."""
    image, group, channel, *steps = images.strides
    axes = list(zip(slides, steps, strict=True))
    return Matrices(
        images.offset + sum([each.start * step for each, step in axes]),
        group,
        Walk(
            (images.shape[0], *[each.positions for each in slides]),
            (image, *[each.stride * step for each, step in axes]),
        ),
        Walk(
            (*[each.taps for each in slides], images.shape[2]),
            (*[each.dilation * step for each, step in axes], channel),
        ),
    )


def _correlate(label: str, filters: Tensor, images: Tensor, windows: Matrices, width: int, dtype: DType) -> Tensor:
    """Multiplies each window by `filters`, which are (groups, outputs, channels, *taps)."""
    groups, outputs = filters.shape[:2]
    filters = with_layout(filters, layout.permute(filters._layout, (0, *range(3, filters.ndim), 2, 1)))
    k = Walk(windows.k.sizes, filters._layout.strides[1:-1])
    if width > 1:
        filters = framed(filters, (groups, *k.sizes, round_up(outputs, width)), (0,) * filters.ndim)
        k = Walk.straight(k.size, filters.shape[-1])
    strides = filters._layout.strides
    matrices = Matrices(filters._layout.offset, strides[0], Walk.straight(outputs, strides[-1]), k)
    count, *area = windows.side.sizes
    problem = Problem(label, matrices, windows, groups, count, width, "k")
    return window_product(problem, filters, images, dtype, (count, groups * outputs, *area))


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


@lru_cache(maxsize=1024)
def _margins(window: Window) -> tuple[int, int]:
    """The zeros that the phases read before and after the output's gradient."""
    slides = [phase.slide for phase in _phases(window)]
    return (
        max([0, *(-each.start - (each.taps - 1) * each.dilation for each in slides)]),
        max([0, *(each.start + each.positions - window.positions for each in slides)]),
    )
