"""New tensors, from host data or computed on the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.autograd.graph import Variable
from wgtensor.ops.core import ArrayLike, as_tensor, converted, filled, upload
from wgtensor.ops.views import astype

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["asarray", "ones", "tensor", "zeros"]


def tensor(data: ArrayLike, dtype: Any = None, *, requires_grad: bool = False) -> Tensor:
    """A new tensor with a copy of `data` and no history."""
    if isinstance(data, Variable):
        out = converted(as_tensor(data, "tensor"), None if dtype is None else dtypes.canonical(dtype, "tensor"))
    else:
        out = upload(dtypes.host_array(data, dtype, "tensor"))
    return out.requires_grad_(requires_grad)


def asarray(obj: ArrayLike, /, dtype: Any = None) -> Tensor:
    """`obj` as a tensor: itself if it is one of that type."""
    if isinstance(obj, Variable):
        return astype(obj, obj.dtype if dtype is None else dtype, copy=False)
    return upload(dtypes.host_array(obj, dtype, "asarray"))


def zeros(shape: int | Sequence[int], dtype: Any = dtypes.float32) -> Tensor:
    """A tensor of zeros."""
    return filled(layout.as_shape(shape, "zeros"), 0, dtypes.canonical(dtype, "zeros"))


def ones(shape: int | Sequence[int], dtype: Any = dtypes.float32) -> Tensor:
    """A tensor of ones."""
    return filled(layout.as_shape(shape, "ones"), 1, dtypes.canonical(dtype, "ones"))
