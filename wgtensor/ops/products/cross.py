"""NumPy's cross product, which takes more axes than the Array API's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor.kernels.core import ArrayLike
from wgtensor.ops.arrays.manipulation import moveaxis
from wgtensor.ops.linalg import products
from wgtensor.ops.op import public_op

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["cross"]


@public_op
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross product of vectors of three elements. They lie along `axis`, or along each tensor's own."""
    if axis is not None:
        axisa = axisb = axisc = axis
    return moveaxis(products.cross(moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)), -1, axisc)
