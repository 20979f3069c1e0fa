"""Ops that only move an image's pixels: padding, shuffles between channels and space, and patches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from wgtensor import layout
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.kernels.windows import PerAxis, Window, check_rank, per_axis
from wgtensor.layout import Shape
from wgtensor.ops.arrays import repetition
from wgtensor.ops.neural.resampling import SparseMap, resampled
from wgtensor.ops.op import public_op
from wgtensor.ops.views import permute_dims, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# PyTorch's names for NumPy's modes.
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@public_op
def pad(input: ArrayLike, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Extends the last axes. `pad` is (before, after) for the last axis, then for the one before it, and so on.

    A negative width crops. `mode` is "constant", which fills with `value` or 0, "reflect", "replicate" or "circular".

    >>> F.pad(wg.tensor([[1, 2, 3]]), (2, -1), mode="reflect").tolist()
    [[3, 2, 1, 2]]
    """
    x, widths = as_tensor(input, "pad"), layout.as_integers(pad, "pad", "pad")
    if mode not in _PAD_MODES:
        raise ValueError(f"pad: mode must be one of {', '.join(_PAD_MODES)}, not {mode!r}")
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ValueError(f"pad: {widths} is not a pair of widths for each of some of the axes of shape {x.shape}")
    if mode != "constant" and value is not None and value != 0:
        raise ValueError(f"pad: mode {mode!r} takes no value")
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[-2::-2], widths[::-2], strict=True))
    # A reflection or an edge is taken from the whole input, even where the other side crops it.
    crops_first = mode in ("constant", "circular")
    for length, pair in zip(x.shape, pairs, strict=True):
        left = length + sum(min(each, 0) for each in pair) if crops_first else length + sum(pair)
        if left < 0:
            raise ValueError(f"pad: the widths {widths} crop more than there is of shape {x.shape}")
        most = {"reflect": max(length - 1, 0), "circular": left}.get(mode, math.inf)
        if max(pair) > most:
            raise ValueError(f"pad: mode {mode!r} can add at most {most} to an axis of {x.shape}, not {max(pair)}")
    added = np.maximum(np.array(pairs, np.int64).reshape(-1, 2), 0)
    x = _cropped(x, pairs) if crops_first else x
    out = repetition.pad(x, added, _PAD_MODES[mode], constant_values=0 if value is None else value)
    return out if crops_first or min(widths, default=0) >= 0 else _cropped(out, pairs).copy()


def _cropped(x: Tensor, pairs: Sequence[tuple[int, int]]) -> Tensor:
    if all(min(pair) >= 0 for pair in pairs):
        return x
    return x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)]


def _reordered(x: Tensor, lead: int, parts: Shape, order: Shape, shape: Shape) -> Tensor:
    """A copy in which the axes after the first `lead` are split into `parts`, put in `order`, and given `shape`."""
    parted = reshape(x, (*x.shape[:lead], *parts))
    moved = permute_dims(parted, (*range(lead), *(lead + axis for axis in order)))
    return reshape(moved, (*x.shape[:lead], *shape), copy=True)


def _shuffle_operands(op: str, x: ArrayLike, factor: int, name: str) -> tuple[Tensor, int]:
    x = as_tensor(x, op)
    if x.ndim < 3:
        raise ValueError(f"{op}: the input must be (..., channels, height, width), but has shape {x.shape}")
    return x, per_axis(factor, 1, op, name)[0]


@public_op
def pixel_shuffle(input: ArrayLike, upscale_factor: int) -> Tensor:
    """Turns (..., channels * r * r, height, width) into (..., channels, height * r, width * r).

    >>> F.pixel_shuffle(wg.arange(4).reshape(4, 1, 1), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    x, r = _shuffle_operands("pixel_shuffle", input, upscale_factor, "upscale_factor")
    (channels, spare), (height, width) = divmod(x.shape[-3], r * r), x.shape[-2:]
    if spare:
        raise ValueError(f"pixel_shuffle: the square of upscale_factor={r} must divide the {x.shape[-3]} channels")
    return _reordered(
        x, x.ndim - 3, (channels, r, r, height, width), (0, 3, 1, 4, 2), (channels, height * r, width * r)
    )


@public_op
def pixel_unshuffle(input: ArrayLike, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    x, r = _shuffle_operands("pixel_unshuffle", input, downscale_factor, "downscale_factor")
    if x.shape[-2] % r or x.shape[-1] % r:
        raise ValueError(f"pixel_unshuffle: downscale_factor={r} must divide the height and width {x.shape[-2:]}")
    channels, height, width = x.shape[-3], x.shape[-2] // r, x.shape[-1] // r
    return _reordered(
        x, x.ndim - 3, (channels, height, r, width, r), (0, 2, 4, 1, 3), (channels * r * r, height, width)
    )


def _patch_windows(
    op: str, area: Shape, kernel_size: PerAxis, dilation: PerAxis, padding: PerAxis, stride: PerAxis
) -> list[Window]:
    sides = per_axis(padding, 2, op, "padding", least=0)
    given = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    taps, steps, gaps = (per_axis(value, 2, op, name) for name, value in given.items())
    windows = list(map(Window, area, taps, steps, gaps, sides, sides))
    if any(each.slack < 0 for each in windows):
        raise ValueError(f"{op}: a patch that spans {tuple(each.span for each in windows)} does not fit in {area}")
    return windows


@lru_cache(maxsize=256)
def _patch_map(window: Window) -> SparseMap:
    """From an axis to (taps, positions)."""
    layout.dense((window.taps, window.positions))
    sources = np.arange(window.taps)[:, None] * window.dilation + np.arange(window.positions) * window.stride
    return SparseMap.of(window.length, sources.reshape(-1, 1) - window.before)


@public_op
def unfold(
    input: ArrayLike, kernel_size: PerAxis, dilation: PerAxis = 1, padding: PerAxis = 0, stride: PerAxis = 1
) -> Tensor:
    """The patches that `conv2d` would see in (batch, channels, height, width), as (batch, channels * taps, patches).

    >>> F.unfold(wg.ones((2, 3, 4, 4)), 2, stride=2).shape
    (2, 12, 4)
    """
    x = as_float(input, "unfold")
    check_rank(x.shape, 2, "unfold")
    rows, columns = _patch_windows("unfold", x.shape[-2:], kernel_size, dilation, padding, stride)
    patches = resampled("unfold", x, [_patch_map(rows), _patch_map(columns)])
    parts = (x.shape[-3], rows.taps, rows.positions, columns.taps, columns.positions)
    shape = (x.shape[-3] * rows.taps * columns.taps, rows.positions * columns.positions)
    return _reordered(patches, x.ndim - 3, parts, (0, 1, 3, 2, 4), shape)


@public_op
def fold(
    input: ArrayLike,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """Puts the patches of `unfold` back into images of `output_size`, and adds them where they overlap."""
    x, area = as_float(input, "fold"), per_axis(output_size, 2, "fold", "output_size")
    rows, columns = _patch_windows("fold", area, kernel_size, dilation, padding, stride)
    taps, count = rows.taps * columns.taps, rows.positions * columns.positions
    if x.ndim not in (2, 3) or x.shape[-2] % taps or x.shape[-1] != count:
        raise ValueError(f"fold: the input must be (batch, channels * {taps}, {count}), but has shape {x.shape}")
    parts = (x.shape[-2] // taps, rows.taps, columns.taps, rows.positions, columns.positions)
    shape = (parts[0], rows.taps * rows.positions, columns.taps * columns.positions)
    patches = _reordered(x, x.ndim - 2, parts, (0, 1, 3, 2, 4), shape)
    return resampled("fold", patches, [_patch_map(rows).transposed(), _patch_map(columns).transposed()])
