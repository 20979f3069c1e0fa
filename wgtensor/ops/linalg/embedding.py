"""Complex matrices as real ones of twice the size, in which x + iy is the block [[x, -y], [y, x]].

Products, inverses and Cholesky factors carry over. Eigenvalues and singular values do too, and each occurs twice.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from wgtensor.ops.arrays.creation import eye
from wgtensor.ops.arrays.manipulation import stack
from wgtensor.ops.complexes import JOIN
from wgtensor.ops.math.elementwise import imag, real
from wgtensor.ops.math.logic import where

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def split_rows(z: Tensor) -> Tensor:
    """Each row's real parts, followed by a row of its imaginary parts."""
    return stack([real(z), imag(z)], -2).reshape(*z.shape[:-2], 2 * z.shape[-2], z.shape[-1])


def joined_rows(x: Tensor) -> Tensor:
    return JOIN(x[..., ::2, :], x[..., 1::2, :])


def embedded(z: Tensor, is_hermitian: bool = False) -> Tensor:
    """With `is_hermitian`, the imaginary parts of the diagonal count as zero."""
    x, y = real(z), where(eye(z.shape[-1], dtype=bool), 0.0, imag(z)) if is_hermitian else imag(z)
    blocks = stack([stack([x, -y], -1), stack([y, x], -1)], -3)
    return blocks.reshape(*z.shape[:-2], 2 * z.shape[-2], 2 * z.shape[-1])


def through_embedding(function: Callable[[Tensor], Tensor], z: Tensor, is_hermitian: bool = False) -> Tensor:
    """For a function of real matrices that turns embeddings into embeddings."""
    return joined_rows(function(embedded(z, is_hermitian))[..., ::2])


def unpaired(values: Tensor) -> Tensor:
    """Only the mean of a repeated value has a gradient that is the same for every choice of vectors."""
    return 0.5 * values[..., ::2] + 0.5 * values[..., 1::2]
