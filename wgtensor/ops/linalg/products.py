"""The products and diagonals that the Array API gives its own rules under `linalg`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wgtensor import layout
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.ops.arrays import manipulation
from wgtensor.ops.op import public_op
from wgtensor.ops.products import contractions
from wgtensor.ops.reducing import reductions

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


@public_op
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The cross product of vectors of three elements, which lie along `axis`."""
    given = as_tensor(x1, "cross"), as_tensor(x2, "cross")
    a, b = (manipulation.moveaxis(x, layout.normalize_axis(axis, x.ndim, "cross"), -1) for x in given)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"cross: axis {axis} must have 3 elements, in shapes {given[0].shape} and {given[1].shape}")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return manipulation.stack(parts, axis=axis)


@public_op
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """As `wg.outer`, for two vectors only."""
    a, b = as_tensor(x1, "outer"), as_tensor(x2, "outer")
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer: needs two vectors, not shapes {a.shape} and {b.shape}")
    return contractions.outer(a, b)


@public_op
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """As `wg.diagonal`, over the last two axes."""
    return manipulation.diagonal(x, offset, -2, -1)


@public_op
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """As `wg.trace`, over the last two axes."""
    return reductions.trace(x, offset, -2, -1, dtype)
