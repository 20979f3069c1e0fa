"""Resizing. Every mode is separable, and its weights depend only on the sizes, so the host works them out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import layout
from wgtensor.dtypes import complex64, is_float, not_for_complex
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.kernels.windows import PerAxis, per_axis
from wgtensor.layout import Shape
from wgtensor.ops.arrays.indexing import take
from wgtensor.ops.neural.pooling import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
from wgtensor.ops.neural.resampling import SparseMap, resampled
from wgtensor.ops.op import public_op
from wgtensor.ops.views import broadcast_to, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_NAME = "interpolate"
_ANY_RANK = ("nearest", "nearest-exact", "area")
#: The number of spatial axes that each of the other modes takes.
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
#: How far a filter reaches to each side, if that is more than one pixel.
_REACHES = {"bicubic": 2, "lanczos": 3}


@public_op
def interpolate(
    input: ArrayLike,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the one, two or three spatial axes of (batch, channels, ...) to `size`, or by `scale_factor`.

    Args:
        mode: "nearest", "nearest-exact" or "area"; "linear" for one axis; "bilinear", "bicubic" or "lanczos" for
            two; "trilinear" for three.
        align_corners: The centres of the corner pixels stay in place, rather than their outer edges.
        recompute_scale_factor: Sample by the ratio of the sizes, which are rounded down, and not by `scale_factor`.
        antialias: Widen the filter when shrinking, as Pillow does. "lanczos" needs it.

    >>> F.interpolate([[[0.0, 4.0]]], scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    x = as_tensor(input, _NAME)
    if x.dtype is complex64:
        raise not_for_complex(_NAME)
    _check_mode(x.shape, mode, align_corners, antialias)
    lengths = x.shape[2:]
    sizes, steps = _sizes_and_steps(lengths, size, scale_factor, bool(recompute_scale_factor))
    # This refuses a result past the limit before any table is made.
    layout.dense((max(len(x), 1), max(x.shape[1], 1), *sizes))
    if mode == "area":
        return (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[len(sizes) - 1](x, sizes)
    axes = list(zip(lengths, sizes, steps, strict=True))
    if mode == "nearest" and len(axes) == 2:
        # PyTorch's kernel for images disregards the factor where it comes to the same size, or to twice that.
        axes = [(old, new, old / new if new in (old, 2 * old) else step) for old, new, step in axes]
    if mode in _ANY_RANK:
        return _nearest(x, axes, mode == "nearest-exact")
    maps = [_filter_map(*each, mode, bool(align_corners), bool(antialias)) for each in axes]
    return resampled(_NAME, as_float(x, _NAME), maps)


def _check_mode(shape: Shape, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if not 3 <= len(shape) <= 5 or 0 in shape[2:]:
        raise ValueError(
            f"{_NAME}: the input must be (batch, channels, ...) with one to three spatial axes, none of them empty, "
            f"but has shape {shape}"
        )
    if mode in _ANY_RANK:
        if align_corners is not None:
            raise ValueError(f"{_NAME}: align_corners has no meaning in mode {mode!r}")
    elif mode not in _RANKS:
        raise ValueError(f"{_NAME}: mode must be one of {', '.join((*_ANY_RANK, *_RANKS))}, not {mode!r}")
    elif len(shape) != _RANKS[mode] + 2:
        raise ValueError(f"{_NAME}: mode {mode!r} needs an input of {_RANKS[mode] + 2} axes, not of shape {shape}")
    if antialias and _RANKS.get(mode) != 2:
        raise ValueError(f"{_NAME}: antialias is for the modes bilinear, bicubic and lanczos, not {mode!r}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError(f"{_NAME}: mode 'lanczos' needs antialias=True, and does not take align_corners=True")


def _sizes_and_steps(lengths: Shape, size: Any, factors: Any, recomputes: bool) -> tuple[Shape, list[float]]:
    """The result's spatial sizes, and how far apart its pixels lie in the input."""
    if (size is None) == (factors is None):
        raise ValueError(f"{_NAME}: give either size or scale_factor")
    name, given = ("size", size) if factors is None else ("scale_factor", factors)
    values = tuple(given) if layout.is_sequence(given) else (given,) * len(lengths)
    if len(values) != len(lengths):
        raise ValueError(f"{_NAME}: {name} must be one number, or one for each of the axes {lengths}, not {given!r}")
    if factors is None:
        if recomputes:
            raise ValueError(f"{_NAME}: recompute_scale_factor has no meaning with size")
        sizes = per_axis(values, len(lengths), _NAME, "size")
    else:
        exact = [length * float(each) for length, each in zip(lengths, values, strict=True)]
        if not all(1 <= each < 1 << 30 for each in exact):
            raise ValueError(f"{_NAME}: scale_factor {given!r} must turn {lengths} into sizes from 1 to 2**30")
        sizes = tuple(map(int, exact))
        if not recomputes:
            return sizes, [1 / float(each) for each in values]
    return sizes, [length / each for length, each in zip(lengths, sizes, strict=True)]


def _rounded(values: Any) -> Any:
    """PyTorch places pixels in float32, and its roundings decide which of two is the nearest."""
    return np.asarray(values, np.float32).astype(np.float64)


def _nearest_sources(length: int, size: int, step: float, is_exact: bool) -> np.ndarray:
    places = _rounded((np.arange(size) + 0.5 * is_exact) * _rounded(step))
    return np.minimum(places.astype(np.int64), length - 1)


@lru_cache(maxsize=256)
def _nearest_map(length: int, size: int, step: float, is_exact: bool) -> SparseMap | None:
    """None if each element is just repeated."""
    sources = _nearest_sources(length, size, step, is_exact)
    if size % length == 0 and np.array_equal(sources, np.arange(size) // (size // length)):
        return None
    return SparseMap.of(length, sources[:, None])


def _nearest(x: Tensor, axes: Sequence[tuple[int, int, float]], is_exact: bool) -> Tensor:
    maps = [_nearest_map(*each, is_exact) for each in axes]
    shape = (*x.shape[:2], *(size for _, size, _ in axes))
    if not is_float(x.dtype):
        for axis, (each, picks) in enumerate(zip(axes, maps, strict=True), 2):
            x = x if picks is None else take(x, _nearest_sources(*each, is_exact), axis)
    elif any(maps):
        x = resampled(_NAME, x, maps)
    if any(maps) and x.shape == shape:
        return x
    # Repeats are a broadcast: one elementwise step, whose gradient is one sum.
    pairs = [(length, size // length) for length, size in zip(x.shape[2:], shape[2:], strict=True)]
    single = reshape(x, (*x.shape[:2], *(each for length, _ in pairs for each in (length, 1))))
    return reshape(broadcast_to(single, (*x.shape[:2], *(each for pair in pairs for each in pair))), shape, copy=True)


def _filter(mode: str, distances: np.ndarray, antialias: bool) -> np.ndarray:
    d = np.abs(distances)
    if mode == "lanczos":
        return np.where(d < 3, np.sinc(d) * np.sinc(d / 3), 0)
    if mode != "bicubic":
        return np.maximum(1 - d, 0)
    # Keys' cubic, with Pillow's slope at 1 or with OpenCV's.
    slope = -0.5 if antialias else -0.75
    return np.where(d < 1, (d - 1) * ((slope + 2) * d * d - d - 1), np.where(d < 2, slope * (d - 1) * (d - 2) ** 2, 0))


@lru_cache(maxsize=256)
def _filter_map(length: int, size: int, step: float, mode: str, aligns: bool, antialias: bool) -> SparseMap | None:
    if size == length and (aligns or step == 1 or mode != "bicubic" or antialias):
        return None
    if aligns:
        step = (length - 1) / (size - 1) if size > 1 else 0.0
    step, pixels, reach = float(_rounded(step)), np.arange(size)[:, None], _REACHES.get(mode, 1)
    if antialias:
        centres, stretch = _rounded((pixels + 0.5) * step), max(step, 1.0)
        first, end = (np.floor(centres + side * reach * stretch + 0.5).astype(np.int64) for side in (-1, 1))
        sources = first + np.arange((end - first).max())
        inside = (sources >= 0) & (sources < np.minimum(end, length))
        weights = _filter(mode, (sources + 0.5 - centres) / stretch, antialias) * inside
        return SparseMap.of(length, np.where(inside, sources, -1), weights / weights.sum(1, keepdims=True))
    centres = _rounded(pixels * step if aligns else (pixels + 0.5) * step - 0.5)
    if reach == 1:
        centres = np.maximum(centres, 0)
    sources = np.floor(centres).astype(np.int64) + np.arange(1 - reach, reach + 1)
    return SparseMap.of(length, sources.clip(0, length - 1), _filter(mode, sources - centres, antialias))
