"""Complex reflections, for the factors that a real embedding cannot give: it mixes the vectors of repeated values.

They clear one column at a time and leave a real entry, so that the real kernels can finish the work. All matrices
here are stacks with three axes and no history.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from wgtensor.dtypes import complex64
from wgtensor.ops.arrays.creation import eye, triu, zeros
from wgtensor.ops.arrays.indexing import take_along_axis
from wgtensor.ops.linalg.base import binary_scale
from wgtensor.ops.math.elementwise import conj, real, sign
from wgtensor.ops.math.logic import where

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


class Reflection(NamedTuple):
    """The unitary matrix `I - weight * normal @ adjoint(normal)`, which acts on as many last rows as `normal` has."""

    normal: Tensor
    weight: Tensor

    def inverse(self) -> Reflection:
        return Reflection(self.normal, conj(self.weight))

    def transposed(self) -> Reflection:
        return Reflection(conj(self.normal), self.weight)

    def apply(self, x: Tensor) -> None:
        rows = x[:, x.shape[1] - self.normal.shape[1] :]
        rows -= self.normal * (self.weight * (conj(self.normal) * rows).sum(1, keepdims=True))


def _clear_first_column(block: Tensor) -> Reflection:
    """Reflects `block` in place, so that its first column is a real number over zeros. Returns the way back."""
    scale = binary_scale(block[..., :1].abs().max(1, keepdims=True))
    column = block[..., :1] * (1.0 / scale)
    head, length = column[:, :1], column.abs().square().sum(1, keepdims=True).sqrt()
    # Of the two signs, this one lets nothing cancel below.
    left = where(real(head) < 0, length, -length)
    is_zero, is_head = length == 0, eye(block.shape[1], 1, dtype=bool)
    back = Reflection(
        where(is_head, 1.0, column / where(is_zero, 1.0, head - left)), (left - head) / where(is_zero, 1.0, left)
    )
    back.inverse().apply(block[..., 1:])
    block[..., :1] = where(is_head, left * scale, 0.0)
    return back


def reflected(reflections: Sequence[Reflection], x: Tensor, rows: int) -> Tensor:
    """The product of the reflections and `x`, under which zeros make up `rows`."""
    out = zeros((x.shape[0], rows, x.shape[2]), dtype=complex64)
    out[:, : x.shape[1]] = x
    for each in reversed(reflections):
        each.apply(out)
    return out


class ComplexReflections:
    """Factors a tall `a` into `q() @ r`."""

    def __init__(self, a: Tensor) -> None:
        work, self._shape = a.copy(), a.shape
        self._reflections = [_clear_first_column(work[:, j:, j:]) for j in range(a.shape[2])]
        self.r = triu(work[:, : a.shape[2]])

    def _columns(self, first: int, count: int) -> Tensor:
        matrices, rows, _ = self._shape
        return reflected(self._reflections, eye(rows, count, k=-first).expand(matrices, rows, count), rows)

    def q(self) -> Tensor:
        return self._columns(0, self._shape[2])

    def complement(self) -> Tensor:
        """The columns that make `q()` square."""
        return self._columns(self._shape[2], self._shape[1] - self._shape[2])


def tridiagonal(a: Tensor) -> tuple[list[Reflection], Tensor]:
    """`(q, t)` for a Hermitian `a`, which is `q @ t @ adjoint(q)`. Only the lower triangle of the real `t` counts."""
    work, q = a.copy(), []
    for j in range(1, a.shape[2]):
        q.append(_clear_first_column(work[:, j:, j - 1 :]))
        q[-1].transposed().apply(work[:, j:].mT)
    return q, real(work)


def bidiagonal(a: Tensor) -> tuple[list[Reflection], Tensor, list[Reflection]]:
    """`(u, b, v)` for a tall `a`, which is `u @ b @ adjoint(v)`. `b` is real and square."""
    work, u, v = a.copy(), [], []
    for j in range(a.shape[2]):
        u.append(_clear_first_column(work[:, j:, j:]))
        if j + 1 < a.shape[2]:
            v.append(_clear_first_column(work[:, j:, j + 1 :].mT).transposed().inverse())
    return u, real(work[:, : a.shape[2]]), v


def phases(vectors: Tensor) -> Tensor:
    """For each column, the factor that makes its largest element real and positive.

    The gradients of eigenvectors hold only for results that do not depend on the phase that they came with.
    """
    return sign(take_along_axis(conj(vectors), vectors.abs().argmax(-2, keepdims=True), -2))
