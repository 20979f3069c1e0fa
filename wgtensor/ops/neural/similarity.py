"""Unit vectors, and the cosines between them. The arithmetic is float32 whatever the input is."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.dtypes import DType, float32, promote
from wgtensor.graph.modes import autocast_mode
from wgtensor.kernels.core import ArrayLike, as_float
from wgtensor.layout import Axes
from wgtensor.ops.linalg.norms import vector_norm
from wgtensor.ops.op import public_op, wide
from wgtensor.ops.views import astype, broadcast_to

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def _unit(op: str, x: Tensor, order: float, dim: Axes, eps: float) -> Tensor:
    axes, x = layout.normalize_axes(dim, max(x.ndim, 1), op), wide(x)
    return x / vector_norm(x, axis=axes if x.ndim else None, keepdims=True, ord=order).clip(float(eps))


def _narrowed(result: Tensor, dtype: DType) -> Tensor:
    return astype(result, float32 if autocast_mode.get() else dtype, copy=False)


@public_op
def normalize(input: ArrayLike, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
    """Divides by the `p`-norm along `dim`, or by `eps` if that is larger.

    >>> F.normalize([[0.0, -4.0], [0.0, 0.0]]).tolist()
    [[0.0, -1.0], [0.0, 0.0]]
    """
    x = as_float(input, "normalize")
    return _narrowed(_unit("normalize", x, p, dim, eps), x.dtype)


@public_op
def cosine_similarity(x1: ArrayLike, x2: ArrayLike, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosines between the vectors along `dim`, after broadcasting. A norm below `eps` counts as `eps`."""
    name = "cosine_similarity"
    x1, x2 = as_float(x1, name), as_float(x2, name)
    shape = layout.broadcast_shapes((x1.shape, x2.shape), name) or (1,)
    axis = layout.normalize_axis(dim, len(shape), name) - len(shape)

    def unit(x: Tensor) -> Tensor:
        # Only a broadcast along the vectors changes their norms, so the others can wait for the product.
        own = layout.broadcast_shapes((x.shape, (shape[axis], *[1] * (-1 - axis))), name)
        return _unit(name, x if own == x.shape else broadcast_to(x, own), 2, axis, eps)

    return _narrowed((unit(x1) * unit(x2)).sum(axis), promote(x1.dtype, x2.dtype))
