"""Methods of `Tensor` that differ from the function of the same name, or that have none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import layout
from wgtensor.errors import warn
from wgtensor.kernels.core import ArrayLike, as_tensor, filled
from wgtensor.ops import views, writes
from wgtensor.ops.arrays import manipulation, sorting
from wgtensor.ops.datatypes import check_device
from wgtensor.ops.math import logic
from wgtensor.ops.op import public_op
from wgtensor.ops.pytorch import meanings
from wgtensor.ops.pytorch.functions import flattened_shape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def one_or_several(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


def length(x: Tensor) -> int:
    if not x.ndim:
        raise TypeError("len: a zero-dimensional tensor has no length")
    return x.shape[0]


def iterate(x: Tensor) -> Iterator[Tensor]:
    if not x.ndim:
        raise TypeError("iter: a zero-dimensional tensor cannot be iterated")
    return (x[index] for index in range(x.shape[0]))


def contains(x: Tensor, value: ArrayLike) -> bool:
    matches: Any = x == value
    return matches if isinstance(matches, bool) else bool(matches.any())


def reshape(x: Tensor, /, *shape: Any, copy: bool | None = None) -> Tensor:
    """As `wgtensor.reshape`, with the sizes as one argument or several."""
    return views.reshape(x, one_or_several(shape), copy=copy)


def view(x: Tensor, /, *shape: Any) -> Tensor:
    """As `reshape`, but it never copies. With no sizes, a view of the same shape."""
    return views.reshape(
        x, layout.as_integers(one_or_several(shape), "view", "shape") if shape else x.shape, copy=False
    )


def transpose(x: Tensor, /, *axes: Any, **dims: int) -> Tensor:
    """As `wgtensor.transpose`, with the axes as one argument or several. To exchange two axes, use `swapaxes`."""
    if dims:
        return manipulation.transpose(x, *axes, **dims)  # type: ignore[arg-type]
    out = manipulation.transpose(x, one_or_several(axes) if axes else None)
    if len(axes) == 2 and layout.normalize_axes(axes, 2, "transpose") == (0, 1):
        warn(f"transpose{axes} keeps the axes in that order, as in NumPy; to exchange them write swapaxes{axes} or .T")
    return out


def permute(x: Tensor, /, *axes: Any, dims: Sequence[int] | None = None) -> Tensor:
    """As `permute_dims`, with the axes as one argument or several."""
    return views.permute_dims(x, one_or_several(axes) if dims is None else dims)


def expand(x: Tensor, /, *shape: Any) -> Tensor:
    """As `broadcast_to`, with the sizes as one argument or several. A size of -1 stays as it is."""
    sizes = layout.as_integers(one_or_several(shape), "expand", "shape")
    own = (-1,) * (len(sizes) - x.ndim) + x.shape
    return views.broadcast_to(x, [own[axis] if size == -1 else size for axis, size in enumerate(sizes)])


def flatten(x: Tensor, /, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """A copy in which the axes from `start_dim` to `end_dim`, by default all of them, are one."""
    out = views.reshape(x, flattened_shape(x.shape, start_dim, end_dim), copy=True)
    out._view_advice = "flatten gives a copy, as in NumPy; write view or reshape for a view"
    return out


def sort(
    x: Tensor,
    axis: int = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool = True,
    dim: int | None = None,
) -> Any:
    """Sorts this tensor in place, like `ndarray.sort`. With `dim` it gives `(values, indices)`, as PyTorch does."""
    sorting.check_kind("sort", kind)
    if dim is not None:
        return meanings.sort(x, dim, descending)
    writes.assign(x, sorting.sort(x, layout.normalize_axis(axis, x.ndim, "sort"), descending=descending), "sort")
    return None


@public_op
def masked_fill(x: Tensor, /, mask: ArrayLike, value: ArrayLike) -> Tensor:
    """A copy with `value` wherever `mask` is true."""
    return logic.where(mask, _like(x, value, "masked_fill"), x)


def _like(x: Tensor, value: ArrayLike, op: str) -> Tensor:
    if isinstance(value, int | float):
        return filled((), value, x.dtype, op)
    return views.astype(as_tensor(value, op), x.dtype, copy=False)


def copy_(x: Tensor, /, source: ArrayLike) -> Tensor:
    """Overwrites this tensor with `source`, broadcast and converted, and returns it."""
    writes.warn_if_not_a_view(x, "copy_")
    x[...] = source
    return x


@public_op
def fill_(x: Tensor, /, value: ArrayLike) -> Tensor:
    """Sets every element to one value, and returns this tensor."""
    writes.warn_if_not_a_view(x, "fill_")
    fill(x, value)
    return x


def fill(x: Tensor, /, value: ArrayLike) -> None:
    """Sets every element to one value."""
    value = _like(x, value, "fill")
    if value.ndim:
        raise ValueError(f"fill: needs one value, not shape {value.shape}")
    writes.assign(x, value, "fill")


def zero_(x: Tensor, /) -> Tensor:
    """Sets every element to zero, and returns this tensor."""
    return fill_(x, 0)


def to_device(self: Tensor, device: Any, /, stream: Any = None) -> Tensor:
    """This tensor. A process uses one device, so `device` must be that one."""
    if stream is not None:
        raise ValueError("to_device: there is only one queue, so stream must be None")
    check_device(device, "to_device")
    return self
