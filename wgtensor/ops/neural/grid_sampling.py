"""Sampling images at given points: a gather of each point's neighbours, and their weighted sum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import layout
from wgtensor.dtypes import float32, int32, promote
from wgtensor.graph.modes import autocast_mode
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.ops.arrays.manipulation import moveaxis
from wgtensor.ops.arrays.selection import gather
from wgtensor.ops.formula import ZERO, Formula, piecewise
from wgtensor.ops.math.rounding import floor, rint
from wgtensor.ops.op import public_op, wide
from wgtensor.ops.raw import evaluate
from wgtensor.ops.views import astype, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_NAME = "grid_sample"
#: Each neighbour's weight is a polynomial in the point's distance past the pixel before it. A row has one
#: coefficient for each neighbour, and the highest power comes first.
_POLYNOMIALS: dict[str, list[list[float]]] = {
    "bilinear": [[-1, 1], [1, 0]],
    "bicubic": [[-0.75, 1.25, -1.25, 0.75], [1.5, -2.25, 1.5, -0.75], [-0.75, 0, 0.75, 0], [0, 1, 0, 0]],
}
_PADDING_MODES = ("zeros", "border", "reflection")
# Clips to [0, b]. The ends have no slope, and NaN becomes 0.
_CLIPPED = Formula(
    _NAME,
    "select(clamp(a, 0.0, b), 0.0, is_nan(a))",
    (piecewise("select(0.0, g, !is_nan(a) && a > 0.0 && a < b)"), None),
)
# A pixel's flat index from that over the earlier axes, or -1 if it lies outside.
_ROW = "select(-1, row * length + i32(pixel), row >= 0 && is_finite(pixel) && pixel >= 0.0 && pixel < f32(length))"


@public_op
def grid_sample(
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values of (batch, channels, height, width) at the points of `grid`, which is (batch, rows, columns, 2).

    A point is (x, y), where -1 and 1 are the image's edges. Volumes take a grid of five axes, and points (x, y, z).

    Args:
        mode: "bilinear" or "nearest"; for images, also "bicubic".
        padding_mode: What lies outside: "zeros", "border" or "reflection".
        align_corners: -1 and 1 are the centres of the corner pixels.

    >>> F.grid_sample([[[[0.0, 4.0]]]], [[[[0.5, 0.0]]]], align_corners=True).item()
    3.0
    """
    x, grid = as_float(input, _NAME), as_float(grid, _NAME)
    _check(x.shape, grid.shape, mode, padding_mode)
    dtype = float32 if autocast_mode.get() else promote(x.dtype, grid.dtype)
    (images, channels, *lengths), area, aligns = x.shape, grid.shape[1:-1], bool(align_corners)
    # Indices and weights are (images, a point's neighbours along each axis, points).
    points = reshape(wide(grid), (images, *[1] * len(lengths), math.prod(area), len(lengths)))
    rows: Any = layout.dense((images, *[1] * (len(lengths) + 1)))
    weights = None
    for axis, length in enumerate(lengths):
        shifted = points[..., -1 - axis] + 1
        place = shifted * ((length - 1) / 2) if aligns else shifted * (length / 2) - 0.5
        if mode != "bicubic":
            place = _brought_inside(place, length, padding_mode, aligns)
        if mode == "nearest":
            pixels = rint(place.detach())
        else:
            pixels, own = _neighbours(place, mode, len(lengths) - axis)
            weights = own if weights is None else weights * own
        if mode == "bicubic":
            pixels = _brought_inside(pixels, length, padding_mode, aligns)
        rows = evaluate(_NAME, _ROW, int32, row=rows, pixel=pixels, length=length)
    values = gather(_NAME, wide(x), rows, (0, *range(2, x.ndim)), 1)
    if weights is not None:
        values = values * weights
    elif needs_grad(grid):
        values = values + ZERO(points[..., 0])
    sums = moveaxis(values.sum(tuple(range(2, x.ndim))), 0, 1)
    return astype(reshape(sums, (images, channels, *area), copy=True), dtype, copy=False)


def _check(shape: layout.Shape, grid: layout.Shape, mode: str, padding_mode: str) -> None:
    if mode != "nearest" and mode not in _POLYNOMIALS:
        raise ValueError(f"{_NAME}: mode must be one of nearest, {', '.join(_POLYNOMIALS)}, not {mode!r}")
    if padding_mode not in _PADDING_MODES:
        raise ValueError(f"{_NAME}: padding_mode must be one of {', '.join(_PADDING_MODES)}, not {padding_mode!r}")
    if len(shape) not in (4, 5) or 0 in shape[2:]:
        raise ValueError(f"{_NAME}: the input must have 4 or 5 axes and no empty spatial one, but has shape {shape}")
    if len(grid) != len(shape) or (grid[0], grid[-1]) != (shape[0], len(shape) - 2):
        wanted = f"({shape[0]}, {'slices, ' * (len(shape) == 5)}rows, columns, {len(shape) - 2})"
        raise ValueError(f"{_NAME}: an input of shape {shape} needs a grid of shape {wanted}, not {grid}")
    if mode == "bicubic" and len(shape) == 5:
        raise ValueError(f"{_NAME}: mode 'bicubic' needs an input of 4 axes, not of shape {shape}")


def _brought_inside(place: Tensor, length: int, padding_mode: str, aligns: bool) -> Tensor:
    if padding_mode == "zeros":
        return place
    if padding_mode == "reflection" and length > 1:
        start, span = (0.0, length - 1) if aligns else (-0.5, length)
        place = (start + span) - ((place - start).abs() % (2 * span) - span).abs()
    return _CLIPPED(place, float(length - 1))


def _neighbours(place: Tensor, mode: str, later_axes: int) -> tuple[Tensor, Tensor]:
    """The pixels around each place and their weights, along a new axis that has `later_axes` after it."""
    count = len(_POLYNOMIALS[mode])
    table = np.array([np.arange(count) + 1 - count // 2, *_POLYNOMIALS[mode]], np.float32)
    offsets, weights, *coefficients = as_tensor(table.reshape(count + 1, count, *[1] * later_axes), _NAME)
    before = floor(place.detach())
    distance = place - before
    for coefficient in coefficients:
        weights = weights * distance + coefficient
    return before + offsets, weights


@public_op
def affine_grid(theta: ArrayLike, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` gives images of shape `size`, each through an affine map.

    `theta` is (batch, 2, 3), or (batch, 3, 4) for volumes. It maps the result's points to the input's.

    >>> F.affine_grid([[[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]], (1, 3, 1, 2)).tolist()
    [[[[-0.5, 0.0], [0.5, 0.0]]]]
    """
    theta, shape = as_float(theta, "affine_grid"), layout.as_shape(size, "affine_grid")
    rank = len(shape) - 2
    if rank not in (2, 3) or 0 in shape[2:]:
        raise ValueError(f"affine_grid: size must have 4 or 5 axes and no empty spatial one, but is {shape}")
    if theta.shape != (wanted := (shape[0], rank, rank + 1)):
        raise ValueError(f"affine_grid: size {shape} needs theta of shape {wanted}, not {theta.shape}")
    maps = reshape(wide(theta), (shape[0], *[1] * rank, rank, rank + 1))
    out = maps[..., rank]
    for axis, length in enumerate(shape[:1:-1]):
        pixels, span = layout.dense((length, *[1] * (axis + 1))), max(length - bool(align_corners), 1)
        centres = evaluate(
            "affine_grid", "f32(2 * i - last) / span", float32, i=pixels, last=length - 1, span=float(span)
        )
        out = out + centres * maps[..., axis]
    return astype(out, theta.dtype, copy=False)
