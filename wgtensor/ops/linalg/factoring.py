"""The Cholesky and QR factorisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from wgtensor.dtypes import complex64, float32
from wgtensor.kernels import elimination
from wgtensor.kernels.core import ArrayLike, filled
from wgtensor.kernels.householder import Reflections
from wgtensor.kernels.matrices import stacked
from wgtensor.ops.arrays.creation import eye, tril, triu, zeros
from wgtensor.ops.arrays.manipulation import concat
from wgtensor.ops.linalg.base import MatrixOp, adjoint, as_matrices, linalg_op
from wgtensor.ops.linalg.embedding import through_embedding
from wgtensor.ops.linalg.solving import solved
from wgtensor.ops.linalg.unitary import ComplexReflections
from wgtensor.ops.math.elementwise import real
from wgtensor.ops.math.logic import where

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def mirrored(x: Tensor) -> Tensor:
    """The symmetric or Hermitian matrix that has the lower triangle of `x`."""
    if x.dtype is complex64:
        x = where(eye(x.shape[-1], dtype=bool), real(x), x)
    return tril(x) + adjoint(tril(x, -1))


class _Cholesky(MatrixOp):
    __slots__ = ()

    def run(self, a: Tensor) -> Tensor:
        return elimination.cholesky(stacked(a)).reshape(a.shape) if a.size else filled(a.shape, 0, float32)

    def gradients(self, gradient: Tensor, /, lower: Tensor) -> Sequence[Tensor]:
        half_done = solved(self.name, lower.mT, mirrored(lower.mT @ tril(gradient)), upper=True)
        return (0.5 * solved(self.name, lower.mT, half_done.mT, upper=True),)


@linalg_op
def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` for which `L @ L.mT` is `x`, or with `upper` its transpose.

    It reads only that triangle of `x`. A matrix that is not positive definite raises `LinAlgError` by the next
    readback.

    >>> wg.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    x = as_matrices(x, "cholesky", square=True)
    x, factor = x.mT if upper else x, _Cholesky("cholesky")
    lower = through_embedding(factor, x, is_hermitian=True) if x.dtype is complex64 else factor(x)
    return lower.mT if upper else lower


def _reflections(a: Tensor) -> Reflections | ComplexReflections:
    return (ComplexReflections if a.dtype is complex64 else Reflections)(stacked(a))


class _QR(MatrixOp):
    """Of matrices that are not wider than tall."""

    __slots__ = ()

    def run(self, a: Tensor) -> tuple[Tensor, Tensor]:
        factors, columns = _reflections(a), a.shape[-1]
        return factors.q().reshape(a.shape), factors.r.copy().reshape(*a.shape[:-2], columns, columns)

    def gradients(self, gradient: Any, /, q: Tensor, r: Tensor) -> Sequence[Tensor]:
        to_q, to_r = gradient
        inner = (0.0 if to_r is None else r @ adjoint(triu(to_r))) - (0.0 if to_q is None else adjoint(to_q) @ q)
        total = q @ mirrored(inner) + (0.0 if to_q is None else to_q)  # type: ignore[arg-type]
        return (adjoint(solved(self.name, r, adjoint(total), upper=True)),)


class _Complement(MatrixOp):
    """Orthonormal columns that complete some others. They follow those with the least possible turn."""

    __slots__ = ()
    keeps_inputs = 1

    def run(self, q: Tensor) -> Tensor:
        return _reflections(q).complement().reshape(*q.shape[:-1], q.shape[-2] - q.shape[-1])

    def gradients(self, gradient: Tensor, /, q: Tensor, rest: Tensor) -> Sequence[Tensor]:
        return (-(rest @ (adjoint(gradient) @ q)),)


def completed(op: str, q: Tensor) -> Tensor:
    return q if q.shape[-1] == q.shape[-2] else concat([q, _Complement(op)(q)], axis=-1)


@linalg_op
def qr(x: ArrayLike, /, mode: str = "reduced") -> Any:
    """`(Q, R)`: orthonormal columns and an upper triangle whose product is `x`.

    `mode` "complete" makes `Q` square, and "r" returns `R` alone. The diagonal of `R` is real, with either sign.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f'qr: mode must be "reduced", "complete" or "r", not {mode!r}')
    x = as_matrices(x, "qr")
    *stack, rows, columns = x.shape
    q, r = _QR("qr")(x[..., :rows])
    if columns > rows:
        r = concat([r, adjoint(q) @ x[..., rows:]], axis=-1)
    elif columns < rows and mode == "complete":
        q, r = completed("qr", q), concat([r, zeros((*stack, rows - columns, columns))], axis=-2)
    return r if mode == "r" else QRResult(q, r)
