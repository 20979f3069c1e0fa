"""Reductions over any axes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.autograd.graph import record
from wgtensor.layout import Axes, Shape
from wgtensor.ops.core import ArrayLike, as_float, as_tensor, look
from wgtensor.ops.reducer import reduce
from wgtensor.ops.views import astype, broadcast_to, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["mean", "sum"]


def _shaped(kept: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    if keepdims:
        return kept
    return look(kept, layout.dense(tuple(size for axis, size in enumerate(kept.shape) if axis not in axes)))


def _scaled_sum(name: str, x: Tensor, axes: Shape, keepdims: bool, scale: float) -> Tensor:
    kept = reduce(x, "sum", axes, scale=scale)
    shape, kept_shape = x.shape, kept.shape

    def backward(gradient: Tensor) -> tuple[Tensor]:
        return (broadcast_to(reshape(gradient if scale == 1.0 else gradient * scale, kept_shape), shape),)

    return record(name, _shaped(kept, axes, keepdims), (x,), backward)


def sum(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or over everything."""
    x = as_tensor(x, "sum")
    if dtype is not None or x.dtype is dtypes.bool_:
        x = astype(x, dtypes.int32 if dtype is None else dtype, copy=False)
    return _scaled_sum("sum", x, layout.normalize_axes(axis, x.ndim, "sum"), keepdims, 1.0)


def mean(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The average over `axis`, or over everything."""
    x = as_float(x, "mean")
    axes = layout.normalize_axes(axis, x.ndim, "mean")
    count = math.prod(x.shape[each] for each in axes)
    return _scaled_sum("mean", x, axes, keepdims, 1 / count if count else math.nan)
