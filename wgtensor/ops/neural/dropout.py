"""Dropout. Backward makes the mask again from its key, so the mask takes no memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from wgtensor.dtypes import is_float
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.kernels.generator import BITS, key_words, next_key
from wgtensor.layout import Shape
from wgtensor.ops.op import public_op
from wgtensor.ops.raw import gate, random_counter
from wgtensor.ops.writes import applied

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# The threshold has 31 bits, so that it can stand for a probability of 1.
_MASKED = f"select(g * scale, 0.0, ({BITS}.x >> 1u) < threshold)"


@public_op
def dropout(x: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """While training, zeroes each element with probability `p`, and divides the rest by `1 - p`.

    >>> set(F.dropout(wg.ones(100), 0.5).tolist()) == {0.0, 2.0}
    True
    """
    x = as_tensor(x, "dropout")
    return _drop("dropout", x, x.shape, p, training, inplace)


@public_op
def dropout1d(input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """As `dropout2d`, for (batch, channels, length) or (channels, length)."""
    return _drop_channels("dropout1d", input, {2: 1, 3: 2}, p, training, inplace)


@public_op
def dropout2d(input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (batch, channels, height, width). The first axis is always the batch."""
    return _drop_channels("dropout2d", input, {2: 2, 3: 2, 4: 2}, p, training, inplace)


@public_op
def dropout3d(input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """As `dropout2d`, for (batch, channels, depth, height, width) or (channels, depth, height, width)."""
    return _drop_channels("dropout3d", input, {4: 1, 5: 2}, p, training, inplace)


def _drop_channels(op: str, x: ArrayLike, leading: dict[int, int], p: float, training: bool, inplace: bool) -> Tensor:
    """`leading` has, for each number of axes that is allowed, how many of them count images and channels."""
    x = as_tensor(x, op)
    if x.ndim not in leading:
        raise ValueError(f"{op}: the input must have {' or '.join(map(str, leading))} axes, but has shape {x.shape}")
    return _drop(op, x, x.shape[: leading[x.ndim]] + (1,) * (x.ndim - leading[x.ndim]), p, training, inplace)


def _drop(op: str, x: Tensor, mask_shape: Shape, p: float, training: bool, inplace: bool) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: p must be from 0 to 1, not {p}")
    if not training or p == 0:
        return x
    if not is_float(x.dtype):
        raise TypeError(f"{op}: needs a float tensor, not {x.dtype}")
    if inplace:
        return applied(op, lambda each: _drop(op, each, mask_shape, p, True, False), x, inplace)
    scale, threshold = 1 / (1 - float(p)) if p < 1 else 0.0, np.uint32(round(float(p) * 2**31))
    index = random_counter(op, mask_shape)
    return gate(op, _MASKED, x, **key_words(next_key()), index=index, scale=scale, threshold=threshold)
