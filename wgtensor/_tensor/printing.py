"""Tensors as text, under NumPy's print options."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.kernels.core import download, with_layout
from wgtensor.stream import replays

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_IMPLIED_DTYPES = (dtypes.bool_, dtypes.int32, dtypes.float32, dtypes.complex64)


def _printable(x: Tensor) -> np.ndarray:
    """NumPy lines up and rounds only its own floats."""
    array = download(x)
    return array.astype(dtypes.float32) if x.dtype is dtypes.bfloat16 else array


def _corners(x: Tensor, count: int) -> np.ndarray:
    """The first and last `count` elements along each axis, read in one go."""
    dims: list[tuple[int, int]] = []
    for size, stride in zip(x.shape, x._layout.strides, strict=True):
        if size > 2 * count:
            dims += [(2, (size - count) * stride), (count, stride)]
        elif size > 1:
            dims.append((size, stride))
    through = layout.strided(tuple(size for size, _ in dims), tuple(stride for _, stride in dims), x._layout.offset)
    return _printable(with_layout(x, through)).reshape([min(size, 2 * count) for size in x.shape])


def _is_summarised(x: Tensor) -> bool:
    return x.size > np.get_printoptions()["threshold"]


def _elements(x: Tensor, separator: str, prefix: str = "") -> str:
    if not _is_summarised(x):
        return np.array2string(_printable(x), separator=separator, prefix=prefix)
    # One element more than is shown makes NumPy put its "..." there.
    corners = _corners(x, np.get_printoptions()["edgeitems"] + 1)
    return np.array2string(corners, separator=separator, prefix=prefix, threshold=0)


def _has_values(x: Tensor) -> bool:
    return replays.allows_readback() and x._storage.error is None


def to_repr(x: Tensor) -> str:
    name = type(x).__name__
    prefix = "tensor(" if name == "Tensor" else f"{name}("
    has_values = _has_values(x)
    parts = [_elements(x, ", ", prefix) if has_values else "<no values under capture>"]
    if not has_values or _is_summarised(x) or (not x.size and x.ndim > 1):
        parts.append(f"shape={x.shape}")
    if not has_values or not x.size or x.dtype not in _IMPLIED_DTYPES:
        parts.append(f"dtype={x.dtype}")
    if x.requires_grad:
        parts.append("requires_grad=True")
    return f"{prefix}{', '.join(parts)})"


def to_str(x: Tensor) -> str:
    if not _has_values(x):
        return to_repr(x)
    return _elements(x, " ") if x.ndim else str(_printable(x))


def to_format(x: Tensor, spec: str) -> str:
    if not spec:
        return to_str(x)
    if x.size != 1:
        raise TypeError(f"format: {spec!r} needs a tensor of one element, not of shape {x.shape}")
    return format(x.item(), spec)
