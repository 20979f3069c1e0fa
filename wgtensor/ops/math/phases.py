"""Complex numbers as magnitudes and angles, or as pairs of floats."""

from __future__ import annotations

import math
from numbers import Integral
from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.dtypes import complex64, int32, is_float
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.ops.arrays.manipulation import narrow, stack
from wgtensor.ops.arrays.repetition import diff
from wgtensor.ops.complexes import IMAG, JOIN, REAL, read_only
from wgtensor.ops.math.elementwise import sign
from wgtensor.ops.math.logic import where
from wgtensor.ops.math.trigonometry import atan2, cos, rad2deg, sin
from wgtensor.ops.op import public_op, wide
from wgtensor.ops.reducing.scans import cumsum
from wgtensor.ops.views import astype

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["angle", "polar", "unwrap", "view_as_complex", "view_as_real"]


@public_op
def angle(z: ArrayLike, /, deg: bool = False) -> Tensor:
    """The angle of each number from the positive real axis, from -π to π, or in degrees. Its gradient at zero is zero.

    >>> wg.angle(wg.tensor([1j, -1]), deg=True).tolist()
    [90.0, 180.0]
    """
    z = as_tensor(z, "angle")
    radians = atan2(IMAG(z), REAL(z)) if z.dtype is complex64 else atan2(0.0, as_float(z, "angle"))
    return rad2deg(radians) if deg else radians


@public_op
def polar(abs: ArrayLike, angle: ArrayLike) -> Tensor:
    """The complex numbers that have these magnitudes and angles."""
    abs, angle = wide(as_float(abs, "polar")), wide(as_float(angle, "polar"))
    layout.broadcast_shapes((abs.shape, angle.shape), "polar")
    return JOIN(abs * cos(angle), abs * sin(angle))


@public_op
def unwrap(p: ArrayLike, /, discont: float | None = None, axis: int = -1, *, period: float = math.tau) -> Tensor:
    """`p` plus the multiples of `period` that make each step along `axis` as short as can be.

    Steps shorter than `discont` are left as they are. Integers stay integers if `period` is one.

    >>> wg.unwrap(wg.tensor([340, 355, 10, 25]), period=360).tolist()
    [340, 355, 370, 385]
    """
    p = as_tensor(p, "unwrap")
    axis = layout.normalize_axis(axis, p.ndim, "unwrap")
    if not period > 0:
        raise ValueError(f"unwrap: period must be positive, not {period}")
    is_whole = p.dtype.kind in "iub" and isinstance(period, Integral)
    period = int(period) if is_whole else float(period)
    x = astype(p, int32, copy=False) if is_whole else wide(as_float(p, "unwrap"))
    fixed = x.detach()
    steps = diff(fixed, axis=axis, prepend=narrow(fixed, axis, 0, min(x.shape[axis], 1)))
    # Whole periods are counted, so that no rounding error builds up. A step of just half a period stays.
    size = abs(steps)
    turns = (size // period + (2 * (size % period) > period)) * sign(steps)
    if discont is not None:
        turns = where(size < discont, 0, turns)
    out = x - cumsum(turns, axis) * period
    return astype(out, p.dtype, copy=False) if is_float(p.dtype) else out


@public_op
def view_as_real(input: ArrayLike) -> Tensor:
    """The two parts of each complex number along a new last axis. It is a read-only copy, where PyTorch has a view."""
    z = as_tensor(input, "view_as_real")
    if z.dtype is not complex64:
        raise TypeError(f"view_as_real: needs complex numbers, not {z.dtype}")
    return read_only(stack([REAL(z), IMAG(z)], -1))


@public_op
def view_as_complex(input: ArrayLike) -> Tensor:
    """The inverse of `view_as_real`, and a read-only copy too."""
    x = as_float(input, "view_as_complex")
    if x.shape[-1:] != (2,):
        raise ValueError(f"view_as_complex: the last axis must have size 2, but the shape is {x.shape}")
    return read_only(JOIN(x[..., 0], x[..., 1]))
