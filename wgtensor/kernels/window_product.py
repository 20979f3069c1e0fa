"""Matrix products whose operands are windows of an image, read where they lie, with no gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from wgtensor import layout
from wgtensor.dtypes import DType, float32
from wgtensor.kernels import geometry
from wgtensor.kernels.core import allocate, converted, filled, overwrite, with_layout
from wgtensor.kernels.geometry import Mode
from wgtensor.kernels.product import sum_splits
from wgtensor.kernels.product_plans import Plan, tiled_kernel
from wgtensor.kernels.tilings import Sizes, candidates, takes_fragments
from wgtensor.layout import Shape, ceil_div, round_up
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream import kernel, stream
from wgtensor.stream.instructions import Param

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# Below this, multiplying an index and a half by a float32 reciprocal gives the exact quotient.
_SHORT_WALK = 1 << 21
# The longest run of k that a lane of the direct kernel adds up, for accuracy and for Mesa's loop limit.
_MAX_SERIAL_K = 1024
# What a walk has covered when its innermost axis wraps, then the next, and so on.
_PERIODS = ("line", "plane", "volume")


class Walk(NamedTuple):
    """Nested axes, outermost first, counted through as one."""

    sizes: Shape
    strides: Shape

    @classmethod
    def straight(cls, size: int, stride: int) -> Walk:
        return cls((size,), (stride,))

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    def params(self, name: str, width: int, is_vector: bool, is_short: bool, rank: int) -> dict[str, Param]:
        """For `rank` + 1 axes, in units of `width` elements. With `is_vector`, those lie along the innermost."""
        sizes = [*reversed(self.sizes), *[1] * rank]
        strides = [*(stride // width for stride in reversed(self.strides)), *[0] * rank]
        if is_vector:
            sizes[0], strides[0] = ceil_div(sizes[0], width), 1
        fields: dict[str, Param] = {"step": strides[0]}
        for axis, period in enumerate(_PERIODS[:rank]):
            fields[f"{period}_jump"] = strides[axis + 1] - sizes[axis] * strides[axis]
        for axis, period in enumerate(_PERIODS[:rank]):
            length = math.prod(sizes[: axis + 1])
            fields |= {f"per_{period}": 1 / length} if is_short else {period: length}
        return {f"{name}_{field}": value for field, value in fields.items()}


class Matrices(NamedTuple):
    """Where a (side, k) matrix for each group lies. The side is a row of `a`, or a column of `b`."""

    start: int
    group_stride: int
    side: Walk
    k: Walk

    def transposed(self) -> Matrices:
        return self._replace(side=self.k, k=self.side)

    def params(self, name: str, width: int, mode: str, is_short: bool, rank: int) -> dict[str, Param]:
        return {
            f"{name}_start": self.start // width,
            f"{name}_group_stride": self.group_stride // width,
            **self.side.params(f"{name}_side", width, mode == "side", is_short, rank),
            **self.k.params(f"{name}_k", width, mode == "k", is_short, rank),
        }


class Problem(NamedTuple):
    """A product for each group, with the result (images, groups, m, n / images)."""

    label: str
    a: Matrices
    b: Matrices
    groups: int
    images: int
    #: The channels in each load: 1 for the direct kernel, 8 for float16 fragments, else 4.
    width: int
    #: Whether `b`'s channels are the innermost axis of its side or of k. `a`'s are always its side.
    b_mode: Mode


def load_width(caps: Capabilities, dtype: DType) -> int:
    """`Problem.width` for a convolution that is large enough for tiles."""
    if takes_fragments(caps, dtype, "convolution_fragments"):
        return geometry.load_width(caps.matrices)
    return 4 if caps.allows("convolution_tiles") else 1


def framed(x: Tensor, shape: Shape, starts: Shape) -> Tensor:
    """A dense tensor of zeros, with `x` in it from the index `starts`."""
    if x.shape == shape:
        return converted(x)
    out = filled(shape, 0, x.dtype)
    strides = out._layout.strides
    offset = sum(start * stride for start, stride in zip(starts, strides, strict=True))
    overwrite(with_layout(out, layout.strided(x.shape, strides, offset)), x)
    return out


def padded_images(x: Tensor, groups: int, padding: Sequence[Shape], width: int) -> Tensor:
    """(images, channels, *area) as (images, groups, channels, *area), with zeros around.

    `padding` has a pair for each of the two or three axes of the area. With a `width` above 1 the channels lie
    innermost in memory, and each group's are padded to a multiple of it.
    """
    images, channels, *lengths = x.shape
    channels, starts = channels // groups, [before for before, _ in padding]
    area = [length + sum(pair) for length, pair in zip(lengths, padding, strict=True)]
    if width == 1:
        x = x if area == lengths else framed(x, (*x.shape[:2], *area), (0, 0, *starts))
        image_stride, *strides = x._layout.strides
        shape = (images, groups, channels, *area)
        return with_layout(x, layout.strided(shape, (image_stride, channels * strides[0], *strides), x._layout.offset))
    out = allocate((images, *area, groups, round_up(channels, width)), x.dtype)
    pixels, group_vectors = images * math.prod(area), out.shape[-1] // 4
    image_stride, channel_stride, *strides = x._layout.strides
    params = {"image_stride": image_stride, "channel_stride": channel_stride}
    params |= {"row_stride": strides[-2], "column_stride": strides[-1], "start": x._layout.offset, "channels": channels}
    params |= {"height": lengths[-2], "width": lengths[-1], "top": starts[-2], "left": starts[-1]}
    params |= {"padded_height": area[-2], "padded_width": area[-1], "pixels": pixels}
    if has_depth := len(area) == 3:
        params |= {"slice_stride": strides[0], "depth": lengths[0], "front": starts[0], "padded_depth": area[0]}
    stream.launch(
        kernel("conv/pack.wgsl", "channels_last", vec4=("out",), has_depth=has_depth),
        ceil_div(ceil_div(pixels, 8) * groups * group_vectors, 32),
        reads={"x": x},
        writes={"out": out},
        params=params | {"vectors": groups * group_vectors, "group_vectors": group_vectors},
    )
    return with_layout(out, layout.permute(out._layout, (0, x.ndim - 1, x.ndim, *range(1, x.ndim - 1))))


@lru_cache(maxsize=4096)
def _plan(caps: Capabilities, problem: Problem) -> Plan:
    label, a, b, groups, images, width, b_mode = problem
    m, n, k = a.side.size, b.side.size, b.k.size
    is_short, pixels = max(m, n, k) <= _SHORT_WALK, n // images
    modes = ("k_scalars", "k_scalars") if width == 1 else ("side", b_mode)
    rank = len(b.k.sizes) - 1
    params = a.params("a", width, modes[0], is_short, rank) | b.params("b", width, modes[1], is_short, rank)
    params |= {"m": m, "n": n, "k": k, "batch": groups, "images": images, "pixels": pixels}
    if width == 1:
        results, splits = groups * m * n, ceil_div(k, _MAX_SERIAL_K)
        if not caps.is_cpu:
            splits = max(splits, min(2048 * caps.cores // results, k // 32))
        direct = kernel("conv/direct.wgsl", f"{label}_direct", fuses="out", is_short=is_short, periods=_PERIODS[:rank])
        return Plan(direct, ceil_div(results * splits, 64), params | {"splits": splits}, splits)
    on_matrices = width == 8 or takes_fragments(caps, float32, "convolution_fragments")
    tiling, chunk = candidates(caps, on_matrices, Sizes(groups, m, n, k), is_convolution=True)[0]
    implicit = tiled_kernel(
        caps,
        "conv/implicit.wgsl",
        f"{label}_{tiling.family}",
        tiling,
        ("side", b_mode),
        pixels % 4 == 0,
        width=width,
        is_short=is_short,
        periods=_PERIODS[:rank],
        is_straight=math.prod(a.k.sizes[:-1]) == 1,
    )
    splits = ceil_div(k, chunk)
    return Plan(implicit, groups * splits * tiling.tiles(m, n), params | {"k_chunk": chunk, "splits": splits}, splits)


def window_product(problem: Problem, a: Tensor, b: Tensor, dtype: DType, shape: Shape) -> Tensor:
    """Runs `problem` on the storages of `a` and `b`. `shape` names the result's elements."""
    size, k = math.prod(shape), problem.b.k.size
    if size == 0 or k == 0:
        return filled(shape, 0, dtype)
    plan = _plan(stream.caps, problem)
    out = allocate(shape, dtype) if plan.splits == 1 else allocate((plan.splits, size), float32)
    reads = {"a": a, "b": b}
    stream.launch(plan.kernel, plan.groups, reads=reads, writes={"out": out}, params=plan.params, flops=2.0 * size * k)
    return out if plan.splits == 1 else sum_splits(out, dtype, shape)
