"""Dropout. Backward makes the mask again from its key, so the mask takes no memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from wgtensor.dtypes import is_float
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.kernels.generator import BITS, key_words, next_key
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
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p must be from 0 to 1, not {p}")
    if not training or p == 0:
        return x
    if not is_float(x.dtype):
        raise TypeError(f"dropout: needs a float tensor, not {x.dtype}")
    if inplace:
        return applied("dropout", lambda each: dropout(each, p), x, inplace)
    scale, threshold = 1 / (1 - float(p)) if p < 1 else 0.0, np.uint32(round(float(p) * 2**31))
    index = random_counter("dropout", x.shape)
    return gate("dropout", _MASKED, x, **key_words(next_key()), index=index, scale=scale, threshold=threshold)
