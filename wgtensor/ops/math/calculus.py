"""Functions that are known by their samples: interpolation, slopes and areas."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.graph.nodes import Variable
from wgtensor.graph.trees import tensors_in
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.layout import Axes
from wgtensor.ops.arrays.manipulation import concat, moveaxis, ravel
from wgtensor.ops.arrays.repetition import diff
from wgtensor.ops.arrays.searching import searchsorted
from wgtensor.ops.arrays.selection import gather
from wgtensor.ops.arrays.sorting import argsort
from wgtensor.ops.math.elementwise import clip
from wgtensor.ops.math.logic import isfinite, where
from wgtensor.ops.op import public_op, wide
from wgtensor.ops.views import astype

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["ediff1d", "gradient", "interp", "trapezoid"]


@public_op
def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None, period: float | None = None
) -> Tensor:
    """The values at `x` of the straight lines through the points `(xp, fp)`, where `xp` rises.

    Outside them it gives `left` and `right`, which are the end values by default. With a `period`, the coordinates
    wrap around instead, and need not be in order. Gradients reach all three tensors.

    >>> wg.interp([0.5, 9.0], [0, 1, 2], [0, 10, 30]).tolist()
    [5.0, 30.0]
    """
    op = "interp"
    x, xp, fp = as_tensor(x, op), as_tensor(xp, op), wide(as_tensor(fp, op))
    # Integer coordinates, such as timestamps, may differ only in digits that float32 lacks.
    if x.dtype is not xp.dtype or x.dtype.kind not in "iu" or period is not None:
        x, xp = wide(as_float(x, op)), wide(as_float(xp, op))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"{op}: xp and fp must be vectors of one length, not shapes {xp.shape} and {fp.shape}")
    if period is not None:
        if not (period := abs(float(period))):
            raise ValueError(f"{op}: period must not be zero")
        x, xp, left, right = x % period, xp % period, None, None
        order = argsort(xp)
        xp, fp = xp[order], fp[order]
        xp, fp = concat([xp[-1:] - period, xp, xp[:1] + period]), concat([fp[-1:], fp, fp[:1]])
    inside = clip(x, xp[0, ...], xp[-1, ...])
    passed = searchsorted(xp, inside, "right")
    (x0, f0), (x1, f1) = (
        (gather(op, xp, rows), gather(op, fp, rows)) for rows in (clip(passed - 1, 0), clip(passed, max=xp.size - 1))
    )
    share, rise = _distance(x0, inside) / where(x1 == x0, 1.0, _distance(x0, x1)), f1 - f0
    # Beside an infinity, the difference would give NaN.
    out = where(isfinite(rise), f0 + share * rise, where(share == 0, f0, f0 * (1 - share) + f1 * share))
    out = where(x < xp[0, ...], fp[0, ...] if left is None else left, out)
    return out if right is None else where(x > xp[-1, ...], right, out)


def _distance(low: Tensor, high: Tensor) -> Tensor:
    if dtypes.is_float(low.dtype):
        return high - low
    return wide(astype(high, dtypes.uint32) - astype(low, dtypes.uint32))


def _steps(coordinates: ArrayLike, axis: int, op: str) -> Any:
    """The differences of coordinates. Those on the host are subtracted there, before they lose digits to float32."""
    axis = layout.normalize_axis(axis, np.ndim(coordinates), op)
    if not isinstance(coordinates, Variable) and not tensors_in(coordinates):
        return np.diff(np.asarray(coordinates) + np.float64(0), axis=axis)
    given = as_tensor(coordinates, op)
    if dtypes.has_gradients(given.dtype):
        return diff(wide(given), axis=axis)
    # A falling step of unsigned integers wraps around to the right signed one.
    return wide(astype(diff(given, axis=axis), dtypes.int32))


def _like(out: Tensor, *given: Any) -> Tensor:
    """In the 16-bit type of the tensors among `given`, if they share one."""
    types = {each.dtype for each in given if isinstance(each, Variable)}
    return astype(out, types.pop()) if len(types) == 1 and all(map(dtypes.is_half, types)) else out


def _slopes(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last axis."""
    op = "gradient"
    if f.shape[-1] <= edge_order:
        raise ValueError(f"{op}: edge_order={edge_order} needs {edge_order + 1} elements or more along each axis")
    if np.shape(spacing) not in ((), f.shape[-1:]):
        raise ValueError(f"{op}: a spacing must be one number or {f.shape[-1]} coordinates, not {np.shape(spacing)}")
    steps = _steps(spacing, 0, op) if np.ndim(spacing) else spacing
    if isinstance(steps, np.ndarray) and (steps == steps.flat[0]).all():
        steps = steps.flat[0]
    steps = wide(as_float(steps, op))
    chords = diff(f) / steps
    if steps.ndim:
        before, after = steps[:-1], steps[1:]
        inner = (chords[..., :-1] * after + chords[..., 1:] * before) / (before + after)
    else:
        inner = (f[..., 2:] - f[..., :-2]) / (2 * steps)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        # A parabola's slope is linear, and a chord has the slope of its middle.
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return concat([first, inner, last], -1)


@public_op
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Any:
    """The slopes of samples by central differences: a tensor for one axis, or a tuple with one for each.

    The samples are 1 apart, unless `varargs` gives one distance, or for each axis a distance or the coordinates. The
    ends use a line, or with an `edge_order` of 2 a parabola. For the gradient of a program, see `func.grad`.

    >>> wg.gradient([1.0, 4.0, 9.0]).tolist()
    [3.0, 4.0, 5.0]
    """
    op = "gradient"
    f = as_tensor(f, op)
    axes = layout.normalize_axes(axis, f.ndim, op)
    if edge_order not in (1, 2):
        raise ValueError(f"{op}: edge_order must be 1 or 2, not {edge_order!r}")
    spacings = (varargs or (1.0,)) * len(axes) if len(varargs) < 2 and not any(map(np.ndim, varargs)) else varargs
    if len(spacings) != len(axes):
        raise TypeError(f"{op}: needs one distance, or a spacing for each of {len(axes)} axes, not {len(varargs)}")
    slopes = tuple(
        _like(moveaxis(_slopes(moveaxis(wide(f), each, -1), spacing, edge_order), -1, each), f)
        for each, spacing in zip(axes, spacings, strict=True)
    )
    return slopes[0] if len(slopes) == 1 else slopes


@public_op
def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> Tensor:
    """The area under the straight lines through samples along `axis`, which lie at `x`, or else `dx` apart.

    >>> wg.trapezoid([0.0, 2.0, 2.0], dx=0.5).item()
    1.5
    """
    op = "trapezoid"
    y = as_tensor(y, op)
    along = layout.normalize_axis(axis, y.ndim, op)
    steps = wide(as_tensor(dx if x is None else _steps(x, 0 if np.ndim(x) == 1 else axis, op), op))
    if x is not None and steps.ndim == 1:
        steps = steps.reshape(steps.size, *[1] * (y.ndim - 1 - along))
    values, before = wide(y), [slice(None)] * along
    areas = steps * (values[(*before, slice(1, None))] + values[(*before, slice(-1))])
    return _like(areas.sum(axis) / 2, y, x)


@public_op
def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Tensor:
    """`diff` of the flattened tensor, with `to_begin` before the result and `to_end` after it."""
    steps = diff(ravel(as_tensor(ary, "ediff1d")))
    parts = [as_tensor(each, "ediff1d") for each in (to_begin, steps, to_end) if each is not None]
    if not all(dtypes.can_cast(each.dtype, steps.dtype) or not each.size for each in parts):
        raise TypeError(f"ediff1d: to_begin and to_end must fit the type {steps.dtype}")
    return concat(parts, None, dtype=steps.dtype) if len(parts) > 1 else steps
