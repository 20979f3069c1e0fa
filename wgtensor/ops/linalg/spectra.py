"""Eigenvalues of symmetric and Hermitian matrices, and singular values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from wgtensor.dtypes import complex64, float32
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels import jacobi
from wgtensor.kernels.core import ArrayLike, compute, filled
from wgtensor.kernels.householder import Reflections
from wgtensor.kernels.matrices import stacked
from wgtensor.ops.arrays.creation import eye
from wgtensor.ops.arrays.indexing import take_along_axis
from wgtensor.ops.arrays.sorting import argsort
from wgtensor.ops.batching import all_examples
from wgtensor.ops.linalg.base import MatrixOp, adjoint, as_matrices, binary_scale, linalg_op
from wgtensor.ops.linalg.embedding import embedded, unpaired
from wgtensor.ops.linalg.factoring import completed, mirrored
from wgtensor.ops.linalg.unitary import bidiagonal, phases, reflected, tridiagonal
from wgtensor.ops.math.logic import where

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _lengths(rows: Tensor) -> Tensor:
    return (rows * rows).sum(-1).sqrt()


def _normalised(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`a` with a Frobenius norm of about 1, and two factors that restore it. Their product might overflow."""
    coarse = binary_scale(a.abs().max((1, 2), keepdims=True))
    a = a / coarse
    fine = binary_scale((a * a).sum((1, 2), keepdims=True).sqrt())
    return a / fine, fine[:, 0], coarse[:, 0]


def _polished(rows: Tensor) -> Tensor:
    """One Newton step towards orthonormal rows, which removes what many rotations have added up."""
    return rows + 0.5 * ((eye(rows.shape[-1]) - rows @ rows.mT) @ rows)


def _in_order(rows: Tensor, order: Tensor) -> Tensor:
    return take_along_axis(rows, order[..., None], 1)


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """`x[i, j] / (values[j] - values[i])`, with zeros on the diagonal."""
    is_diagonal = eye(values.shape[-1], dtype=bool)
    return where(is_diagonal, 0.0, x) / where(is_diagonal, 1.0, values[..., None, :] - values[..., None])


def _skew(x: Tensor) -> Tensor:
    return 0.5 * (x - adjoint(x))


class _Eigh(MatrixOp):
    __slots__ = ()

    def run(self, a: Tensor) -> tuple[Tensor, Tensor]:
        if not a.size:
            return filled(a.shape[:-1], 0, float32), filled(a.shape, 0, a.dtype)
        if a.dtype is complex64:
            q, middle = tridiagonal(mirrored(stacked(a)))
            values, vectors = self.run(middle)
            return values.reshape(a.shape[:-1]), reflected(q, vectors, a.shape[-1]).reshape(a.shape)
        unit, fine, coarse = _normalised(mirrored(stacked(a)))
        basis = _polished(jacobi.rotate(self.name, unit, is_symmetric=True)[0])
        values = (basis @ unit * basis).sum(-1) / (basis * basis).sum(-1)
        order = argsort(values)
        values = take_along_axis(values, order) * fine * coarse
        return values.reshape(a.shape[:-1]), _in_order(basis, order).mT.reshape(a.shape)

    def gradients(self, gradient: Any, /, values: Tensor, vectors: Tensor) -> Sequence[Tensor]:
        to_values, to_vectors = gradient
        terms = [] if to_values is None else [vectors * to_values[..., None, :]]
        if to_vectors is not None:
            terms.append(vectors @ _over_gaps(_skew(adjoint(vectors) @ to_vectors), values))
        return (sum(terms[1:], terms[0]) @ adjoint(vectors),)


def _eigh(op: str, x: ArrayLike, triangle: str) -> EighResult:
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError(f'{op}: UPLO must be "L" or "U", not {triangle!r}')
    x = as_matrices(x, op, square=True)
    values, vectors = _Eigh(op)(x if triangle in "Ll" else adjoint(x))
    return EighResult(values, vectors * phases(vectors) if x.dtype is complex64 and x.size else vectors)


@linalg_op
def eigh(x: ArrayLike, /, UPLO: str = "L") -> EighResult:
    """`(eigenvalues, eigenvectors)` of a symmetric or Hermitian matrix, in ascending order. The vectors are columns.

    It reads only the lower triangle, or the upper if `UPLO` is "U".
    """
    return _eigh("eigh", x, UPLO)


@linalg_op
def eigvalsh(x: ArrayLike, /, UPLO: str = "L") -> Tensor:
    """The eigenvalues that `eigh` gives.

    >>> wg.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]]).round(4).tolist()
    [1.0, 3.0]
    """
    x = as_matrices(x, "eigvalsh", square=True)
    if x.dtype is complex64:
        return unpaired(eigvalsh(embedded(x, is_hermitian=True), UPLO))
    return _eigh("eigvalsh", x, UPLO).eigenvalues


class _SVD(MatrixOp):
    """`(u, s, v)` of matrices that are not wider than tall, or `s` alone if no gradient can be asked for."""

    __slots__ = ("has_vectors",)

    def __init__(self, name: str, has_vectors: bool = True) -> None:
        self.name, self.has_vectors = name, has_vectors

    def run(self, a: Tensor) -> Any:
        square = (*a.shape[:-2], a.shape[-1], a.shape[-1])
        if not a.size:
            empty = filled(a.shape, 0, a.dtype), filled(square[:-1], 0, float32), filled(square, 0, a.dtype)
            return empty if self.has_vectors else empty[1]
        if a.dtype is complex64:
            left, middle, right = bidiagonal(stacked(a))
            u, values, v = self.run(middle)
            u, v = reflected(left, u, a.shape[-2]), reflected(right, v, a.shape[-1])
            return u.reshape(a.shape), values.reshape(square[:-1]), v.reshape(square)
        unit, fine, coarse = _normalised(stacked(a))
        # The rows of a triangular factor are short, and need few sweeps if the matrix's longest columns come first.
        by_length = argsort(-_lengths(unit.mT))
        factors = Reflections(take_along_axis(unit, by_length[:, None], 2))
        basis, images = jacobi.rotate(self.name, factors.r, is_symmetric=False)
        values = _lengths(images) / _lengths(basis)
        order = argsort(-values)
        values = (take_along_axis(values, order) * fine * coarse).reshape(square[:-1])
        if not self.has_vectors:
            return values
        u = factors.q() @ _in_order(_polished(basis), order).mT
        # Dividing the images by their lengths would fail for those that are zero or mere rounding error.
        directions = Reflections(_in_order(images, order).mT)
        signs = directions.r.diagonal(0, 1, 2)[:, None]
        v = compute(self.name, "negated_if(q, sign_bit(r))", float32, q=directions.q(), r=signs)
        return u.reshape(a.shape), values, _in_order(v, argsort(by_length)).reshape(square)

    def gradients(self, gradient: Any, /, u: Tensor, s: Tensor, v: Tensor) -> Sequence[Tensor]:
        to_u, to_s, to_v = gradient
        across, down = s[..., None, :], s[..., None]
        terms = [] if to_s is None else [u * to_s[..., None, :]]
        turns = [] if to_v is None else [down * _skew(adjoint(v) @ to_v)]
        if to_u is not None:
            within = adjoint(u) @ to_u
            skew = _skew(within)
            turns.append(skew * across)
            if u.shape[-2] > u.shape[-1]:
                terms.append((to_u - u @ within) / across)
            if u.dtype is complex64:
                # A pair of vectors can also turn in phase against each other.
                terms.append(u * skew.diagonal(0, -2, -1)[..., None, :] / across)
        if turns:
            sums = where(eye(s.shape[-1], dtype=bool), 1.0, across + down)
            terms.append(u @ _over_gaps(2.0 * sum(turns[1:], turns[0]) / sums, s))
        return (sum(terms[1:], terms[0]) @ adjoint(v),)


def thin_svd(op: str, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`(u, s, v)`, for which `x` is `u * s @ adjoint(v)`."""
    u, s, v = _SVD(op)(x) if x.shape[-2] >= x.shape[-1] else _SVD(op)(adjoint(x))[::-1]
    if x.dtype is complex64 and x.size:
        turn = phases(v)
        return u * turn, s, v * turn
    return u, s, v


def singular_values(op: str, x: Tensor) -> Tensor:
    if x.dtype is complex64:
        return unpaired(singular_values(op, embedded(x)))
    if needs_grad(all_examples(x)):
        return thin_svd(op, x)[1]
    return _SVD(op, has_vectors=False)(x if x.shape[-2] >= x.shape[-1] else x.mT)


@linalg_op
def svd(x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """`(U, S, Vh)`, for which `x` is `U * S @ Vh`. The singular values `S` descend.

    With `full_matrices`, further columns of `U` or rows of `Vh` make both square. Turn it off for a tall matrix.
    Without `compute_uv`, it returns `S` alone.
    """
    if not compute_uv:
        return singular_values("svd", as_matrices(x, "svd"))
    u, s, v = thin_svd("svd", as_matrices(x, "svd"))
    if full_matrices:
        u, v = completed("svd", u), completed("svd", v)
    return SVDResult(u, s, adjoint(v))


@linalg_op
def svdvals(x: ArrayLike, /) -> Tensor:
    """The singular values, in descending order."""
    return singular_values("svdvals", as_matrices(x, "svdvals"))
