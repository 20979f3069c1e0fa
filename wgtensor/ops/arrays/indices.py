"""Making indices, and converting between flat ones and coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.kernels.core import ArrayLike, as_tensor, filled
from wgtensor.ops.arrays.creation import arange, meshgrid
from wgtensor.ops.arrays.manipulation import stack
from wgtensor.ops.arrays.searching import flatnonzero
from wgtensor.ops.arrays.selection import host_or_device, integer_indices
from wgtensor.ops.math.elementwise import clip
from wgtensor.ops.op import public_op
from wgtensor.ops.raw import require

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["diag_indices", "indices", "ix_", "ravel_multi_index", "tril_indices", "triu_indices", "unravel_index"]


def bounded(given: ArrayLike, size: int, mode: str, op: str) -> Tensor:
    """Indices from 0 to below `size`. `mode` is NumPy's word for what happens to the others."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f'{op}: mode must be "raise", "wrap" or "clip", not {mode!r}')
    places: Any = host_or_device(given, op)
    places = places.astype(dtypes.int32) if places.dtype.kind == "b" else integer_indices(places, op)
    if mode == "raise" or not size:
        require((places >= 0) & (places < size), op, f"an index is out of range for size {size}")
    places = as_tensor(places, op)
    places = places if mode == "raise" or not size else places % size if mode == "wrap" else clip(places, 0, size - 1)
    return places.astype(dtypes.int32)


def _strides(shape: layout.Shape, order: str, op: str) -> list[int]:
    if order not in ("C", "F"):
        raise ValueError(f'{op}: order must be "C" or "F", not {order!r}')
    dtypes.check_size(shape, math.prod(shape))
    return [math.prod(shape[axis + 1 :] if order == "C" else shape[:axis]) for axis in range(len(shape))]


@public_op
def unravel_index(indices: ArrayLike, shape: int | Sequence[int], order: str = "C") -> tuple[Tensor, ...]:
    """The coordinates, along each axis of `shape`, of flat indices.

    >>> [each.item() for each in wg.unravel_index(5, (2, 3))]
    [1, 2]
    """
    op = "unravel_index"
    sizes = layout.as_shape(shape, op)
    strides = _strides(sizes, order, op)
    flat = bounded(indices, math.prod(sizes), "raise", op)
    return tuple(flat // stride % size for size, stride in zip(sizes, strides, strict=True))


@public_op
def ravel_multi_index(
    multi_index: Sequence[ArrayLike], dims: int | Sequence[int], mode: Any = "raise", order: str = "C"
) -> Tensor:
    """The flat indices of coordinates in the shape `dims`. `mode` is as for `choose`, or has one for each axis."""
    op = "ravel_multi_index"
    sizes = layout.as_shape(dims, op)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if len(multi_index) != len(sizes) or len(modes) != len(sizes):
        raise ValueError(f"{op}: needs coordinates, and a mode, for each of the {len(sizes)} axes")
    axes = zip(multi_index, sizes, modes, _strides(sizes, order, op), strict=True)
    terms = [bounded(places, size, own_mode, op) * stride for places, size, own_mode, stride in axes]
    return sum(terms[1:], terms[0]) if terms else filled((), 0, dtypes.int32)


def _triangle(op: str, places: Any, n: int, k: int, m: int | None) -> tuple[Tensor, Tensor]:
    shape = layout.dense(layout.as_shape((n, n if m is None else m), op)).shape
    rows, columns = places(shape[0], layout.as_integer(k, op, "k"), shape[1])
    return as_tensor(rows, op), as_tensor(columns, op)


@public_op
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, Tensor]:
    """The rows and the columns of the elements that `tril` keeps of an `n` by `m` matrix."""
    return _triangle("tril_indices", np.tril_indices, n, k, m)


@public_op
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, Tensor]:
    """The rows and the columns of the elements that `triu` keeps of an `n` by `m` matrix."""
    return _triangle("triu_indices", np.triu_indices, n, k, m)


@public_op
def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    """The indices of the main diagonal, for `ndim` axes of size `n`."""
    return (arange(layout.as_integer(n, "diag_indices", "n")),) * ndim


@public_op
def indices(dimensions: Sequence[int], dtype: Any = int, sparse: bool = False) -> Any:
    """Each element's coordinates in that shape, along a new first axis, or with `sparse` as a tuple that broadcasts."""
    lines = [arange(size, dtype=dtype) for size in layout.as_shape(dimensions, "indices")]
    grids = meshgrid(*lines, indexing="ij", sparse=sparse)
    return tuple(grids) if sparse else stack(grids) if grids else arange(0, dtype=dtype)


@public_op
def ix_(*args: ArrayLike) -> tuple[Tensor, ...]:
    """Indices that pick every combination of some vectors of indices, or masks: one vector for each axis."""
    vectors = [as_tensor(host_or_device(each, "ix_"), "ix_") for each in args]
    if any(each.ndim != 1 for each in vectors):
        raise ValueError(f"ix_: needs vectors, not shapes {[each.shape for each in vectors]}")
    vectors = [flatnonzero(each) if each.dtype is dtypes.bool_ else each for each in vectors]
    return tuple(meshgrid(*vectors, indexing="ij", sparse=True))
