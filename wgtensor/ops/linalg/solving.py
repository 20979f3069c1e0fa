"""Linear systems and inverses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.dtypes import complex64, float32
from wgtensor.kernels import elimination
from wgtensor.kernels.core import ArrayLike, as_inexact, as_tensor, filled
from wgtensor.kernels.matrices import stacked
from wgtensor.ops.arrays.creation import eye, tril, triu
from wgtensor.ops.linalg.base import MatrixOp, as_matrices, check_matrices, linalg_op
from wgtensor.ops.linalg.embedding import embedded, joined_rows, split_rows
from wgtensor.ops.math.logic import where
from wgtensor.ops.op import wide
from wgtensor.ops.views import unbroadcast

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def through_factors(op: str, lower: Tensor, upper: Tensor, order: Tensor, b: Tensor) -> Tensor:
    return elimination.substitute(op, upper, elimination.substitute(op, lower, b, False, order), True)


class _Solve(MatrixOp):
    """`upper` says which triangle of the matrix to use, or is None for all of it."""

    __slots__ = ("_b_shape", "upper")
    keeps_inputs = 1

    def __init__(self, name: str, upper: bool | None = None) -> None:
        self.name, self.upper = name, upper

    def run(self, a: Tensor, b: Tensor) -> Tensor:
        stack, self._b_shape = layout.broadcast_shapes((a.shape[:-2], b.shape[:-2]), self.name), b.shape
        shape = stack + b.shape[-2:]
        if 0 in shape:
            return filled(shape, 0, float32)
        if self.upper is not None:
            return elimination.substitute(self.name, stacked(a, stack), stacked(b, stack), self.upper).reshape(shape)
        # A matrix that is broadcast is factored once.
        factors = elimination.lu(stacked(a))[:3]
        lower, upper, order = (stacked(x.reshape(a.shape[:-2] + x.shape[1:]), stack) for x in factors)
        return through_factors(self.name, lower, upper, order, stacked(b, stack)).reshape(shape)

    def gradients(self, gradient: Tensor, /, a: Tensor, x: Tensor) -> Sequence[Tensor]:
        to_b = _Solve(self.name, None if self.upper is None else not self.upper)(a.mT, gradient)
        to_a = unbroadcast(-(to_b @ x.mT), a.shape)
        if self.upper is not None:
            to_a = triu(to_a) if self.upper else tril(to_a)
        return to_a, unbroadcast(to_b, self._b_shape)


def right_sides(op: str, a: Tensor, b: Tensor) -> Tensor:
    """`b` as matrices that fit `a`. A vector becomes one column."""
    columns = b[:, None] if b.ndim == 1 else b
    if not b.ndim or columns.shape[-2] != a.shape[-2]:
        raise ValueError(
            f"{op}: a right side of shape {b.shape} does not fit a matrix of shape {a.shape}; it must be one vector, "
            f"or matrices with {a.shape[-2]} rows"
        )
    layout.broadcast_shapes((a.shape[:-2], columns.shape[:-2]), op)
    return columns


def solved(op: str, a: Tensor, b: ArrayLike, upper: bool | None = None) -> Tensor:
    b = wide(as_inexact(b, op))
    columns = right_sides(op, a, b)
    rank = max(a.ndim, columns.ndim)
    if complex64 in (a.dtype, b.dtype):
        # The embedding of a triangle is not one.
        whole = a if upper is None else triu(a) if upper else tril(a)
        x = joined_rows(solved(op, embedded(whole), split_rows(columns)))
    else:
        x = _Solve(op, upper)(*(each.reshape((1,) * (rank - each.ndim) + each.shape) for each in (a, columns)))
    return x[..., 0] if b.ndim == 1 else x


def inverted(op: str, a: Tensor) -> Tensor:
    return solved(op, a, eye(a.shape[-1]))


@linalg_op
def solve(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The `x` for which `x1 @ x` is `x2`, which is one vector or a stack of matrices.

    A singular matrix raises `LinAlgError` by the next readback.

    >>> wg.linalg.solve([[2.0, 0.0], [1.0, 4.0]], [2.0, 9.0]).tolist()
    [1.0, 2.0]
    """
    return solved("solve", as_matrices(x1, "solve", square=True), x2)


@linalg_op
def solve_triangular(
    a: ArrayLike, b: ArrayLike, /, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """As `solve`, reading only the upper or the lower triangle of `a`.

    Args:
        left: If False, it solves `x @ a = b`.
        unitriangular: Takes the diagonal to be all ones.
    """
    op = "solve_triangular"
    a, b = as_matrices(a, op, square=True), as_inexact(b, op)
    if unitriangular:
        a = where(eye(a.shape[-1], dtype=bool), 1.0, a)
    if left:
        return solved(op, a, b, bool(upper))
    return solved(op, a.mT, b, not upper) if b.ndim < 2 else solved(op, a.mT, b.mT, not upper).mT


@linalg_op
def inv(x: ArrayLike, /) -> Tensor:
    """The inverse. A singular matrix raises `LinAlgError` by the next readback."""
    return inverted("inv", as_matrices(x, "inv", square=True))


@linalg_op
def matrix_power(x: ArrayLike, n: int, /) -> Tensor:
    """`x` multiplied by itself `n` times, or its inverse if `n` is negative."""
    op = "matrix_power"
    x, n = check_matrices(as_tensor(x, op), op, square=True), layout.as_integer(n, op, "n")
    if n == 0:
        return eye(x.shape[-1], dtype=x.dtype).expand(x.shape).copy()
    result = base = x if n > 0 else inverted(op, as_matrices(x, op))
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result.copy() if result is x else result
