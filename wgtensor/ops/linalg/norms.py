"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.errors import LinAlgError
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.layout import Axes, Shape
from wgtensor.ops.arrays.manipulation import moveaxis
from wgtensor.ops.linalg.base import as_matrices, binary_scale, check_matrices, linalg_op
from wgtensor.ops.linalg.solving import inv
from wgtensor.ops.linalg.spectra import singular_values
from wgtensor.ops.math.logic import where
from wgtensor.ops.op import wide

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def _real(x: ArrayLike, op: str) -> Tensor:
    """Floats of the same magnitudes."""
    x = as_tensor(x, op)
    return x.abs() if x.dtype is dtypes.complex64 else as_float(x, op)


def _vector_norm(op: str, x: Tensor, axes: Shape, order: Any) -> Tensor:
    """In float32, with the axes kept."""
    if isinstance(order, str) or order != order:
        raise ValueError(f"{op}: ord must be a number for vectors, not {order!r}")
    x, order = wide(x), float(order)
    if order == 0:
        return (x != 0).astype(dtypes.float32).sum(axes, keepdims=True)
    sizes = x.abs()
    if order == 1 or (order > 0 and not x.size):
        return sizes.sum(axes, keepdims=True)
    extreme = sizes.max(axes, keepdims=True) if order > 0 else sizes.min(axes, keepdims=True)
    if math.isinf(order):
        return extreme
    if order == 2:
        scale = binary_scale(extreme)
        total = (x / scale).square().sum(axes, keepdims=True)
    else:
        # Even a ratio of 2 could overflow in a high power.
        scale = where((extreme > 0) & (extreme < math.inf), extreme.detach(), 1.0)
        total = ((sizes / scale) ** order).sum(axes, keepdims=True)
    # The root has no slope at zero, where a norm's gradient is taken to be zero.
    is_zero = (total == 0) & (order > 0)
    total = where(is_zero, 1.0, total)
    return where(is_zero, 0.0, total.sqrt() if order == 2 else total ** (1 / order)) * scale


def _matrix_norm(op: str, given: Tensor, order: Any) -> Tensor:
    """In float32, over the last two axes, which are dropped."""
    if order in (2, -2, "nuc"):
        values = singular_values(op, as_matrices(given, op))
        return values.sum(-1) if order == "nuc" else (values[..., :1] if order == 2 else values[..., -1:]).sum(-1)
    x = wide(_real(given, op))
    if order in ("fro", "f"):
        return _vector_norm(op, x, (-2, -1), 2)[..., 0, 0]
    if order not in (1, -1, math.inf, -math.inf):
        raise ValueError(f'{op}: ord must be "fro", "nuc", 1, 2, inf or one of their negatives, not {order!r}')
    sums = x.abs().sum(-2 if abs(order) == 1 else -1)
    return _vector_norm(op, sums, (-1,), math.copysign(math.inf, order))[..., 0]


def _finished(result: Tensor, x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]
    return result.reshape(shape).astype(x.dtype if dtypes.is_float(x.dtype) else dtypes.float32, copy=False)


@linalg_op
def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `axis`, without overflow. An `ord` of 0 counts the nonzero elements."""
    x = _real(x, "vector_norm")
    axes = layout.normalize_axes(axis, x.ndim, "vector_norm")
    return _finished(_vector_norm("vector_norm", x, axes, ord), x, axes, keepdims)


@linalg_op
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """A norm of each matrix.

    `ord` is "fro", "nuc" for the sum of the singular values, 2 for the largest, 1 for the largest sum of a column's
    magnitudes, or inf for that of a row's. A negative number takes the smallest instead.
    """
    x = check_matrices(as_tensor(x, "matrix_norm"), "matrix_norm")
    return _finished(_matrix_norm("matrix_norm", x, ord), x, (x.ndim - 2, x.ndim - 1), keepdims)


@linalg_op
def norm(x: ArrayLike, /, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NumPy's norm: `vector_norm` over one axis, and `matrix_norm` over two. By default, the length of all of `x`.

    >>> wg.linalg.norm([[3.0, 4.0], [0.0, 2.0]], axis=1).tolist()
    [5.0, 2.0]
    """
    x = as_tensor(x, "norm")
    axes = layout.normalize_axes(axis, x.ndim, "norm")
    if ord is None or len(axes) == 1:
        result = _vector_norm("norm", _real(x, "norm"), axes, 2 if ord is None else ord)
    elif len(axes) == 2:
        result = _matrix_norm("norm", moveaxis(x, axes, (-2, -1)), ord)
    else:
        raise ValueError(f"norm: ord={ord!r} needs one axis or two, not {len(axes)}; vector_norm takes any number")
    return _finished(result, x, axes, keepdims)


@linalg_op
def cond(x: ArrayLike, /, p: float | str | None = None) -> Tensor:
    """The condition number: the `p` norm of `x` times that of its inverse. By default `p` is 2."""
    x = as_matrices(x, "cond", square=p not in (None, 2, -2))
    if p not in (None, 2, -2):
        return _matrix_norm("cond", x, p) * _matrix_norm("cond", inv(x), p)
    if not min(x.shape[-2:]):
        raise LinAlgError("cond: an empty matrix has no condition number")
    values = singular_values("cond", x)
    ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return where(values[..., 0] == 0, math.inf, ratio)
