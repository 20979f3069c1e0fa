"""Determinants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from wgtensor.dtypes import bool_, complex64, float32
from wgtensor.kernels import elimination
from wgtensor.kernels.core import ArrayLike, compute, filled, overwrite
from wgtensor.kernels.matrices import identities, stacked
from wgtensor.kernels.reducer import reduce
from wgtensor.ops.arrays.creation import arange, eye
from wgtensor.ops.arrays.indexing import take_along_axis
from wgtensor.ops.complexes import conjugated
from wgtensor.ops.linalg.base import EPSILON, MatrixOp, adjoint, as_matrices, binary_scale, linalg_op
from wgtensor.ops.linalg.solving import inverted, solved, through_factors
from wgtensor.ops.linalg.spectra import thin_svd
from wgtensor.ops.math.elementwise import imag, sign
from wgtensor.ops.math.logic import where
from wgtensor.ops.raw import evaluate

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _complex_pivots(a: Tensor) -> Tensor:
    """Eliminates one column at a time, since the determinant of a real embedding has lost the angle."""
    pivots = filled(a.shape[:-1], 0, complex64)
    for j in range(a.shape[-1]):
        best = a[..., :1].abs().argmax(-2, keepdims=True)
        row = take_along_axis(a, best, -2)
        pivot, rest = row[..., :1], where(arange(1, a.shape[-1])[:, None] == best, a[..., :1, :], a[..., 1:, :])
        pivots[..., j] = where(best == 0, pivot, -pivot)[..., 0, 0]
        a = rest[..., 1:] - rest[..., :1] / where(pivot == 0, 1.0, pivot) * row[..., 1:]
    return pivots


def _pivots(a: Tensor) -> Tensor:
    """Factors of the determinant."""
    if not a.size:
        return filled(a.shape[:-1], 1, a.dtype)
    return _complex_pivots(a) if a.dtype is complex64 else elimination.lu(stacked(a)).pivots.reshape(a.shape[:-1])


def _sign_and_log(pivots: Tensor) -> tuple[Tensor, Tensor]:
    log = pivots.abs().log().sum(-1)
    if pivots.dtype is complex64:
        return sign(sign(pivots).prod(-1)), log
    return compute("sign", "float_sign(x)", float32, x=pivots).prod(-1) + 0.0, log


def _product(pivots: Tensor) -> Tensor:
    """A partial product may leave float32's range though the whole does not. Logarithms then take over."""
    (unit, log), exact = _sign_and_log(pivots), pivots.prod(-1)
    return where(evaluate("det", "u32(is_normal(x))", bool_, x=exact.abs()), exact, unit * log.exp())


class _Determinant(MatrixOp):
    __slots__ = ()
    keeps_inputs, keeps_results = 1, False

    def run(self, a: Tensor) -> Tensor:
        return _product(_pivots(a))

    def gradients(self, gradient: Tensor, /, a: Tensor) -> Sequence[Tensor]:
        return (gradient[..., None, None] * conjugated(_Cofactors(self.name)(a)),)


class _Cofactors(MatrixOp):
    """The determinant times the transposed inverse, which has a limit at a singular matrix."""

    __slots__ = ()
    keeps_inputs = 1

    def run(self, a: Tensor) -> Tensor:
        if not a.size:
            return filled(a.shape, 0, a.dtype)
        if a.dtype is complex64:
            u, values, v = thin_svd(self.name, a)
            others = _product(where(eye(a.shape[-1], dtype=bool), 1.0, values[..., None, :]))
            turn = _sign_and_log(_pivots(u @ adjoint(v)))[0]
            return turn[..., None, None] * conjugated(u * others[..., None, :]) @ v.mT
        matrices = stacked(a)
        lower, upper, order, pivots = elimination.lu(matrices)
        # A zero pivot is moved by a rounding error, which then cancels between the two factors.
        nudge = binary_scale(reduce(matrices.abs(), "max", (1, 2)))[:, 0].clip(2.0**-60) * EPSILON
        for each in (pivots, upper.diagonal(0, 1, 2)):
            code = "select(x, with_sign(nudge, x), exponent_field(x) == 0u)"
            overwrite(each, compute("nudge", code, float32, x=each, nudge=nudge))
        inverse = through_factors(self.name, lower, upper, order, identities(matrices.shape))
        return (_product(pivots)[:, None, None] * inverse.mT).reshape(a.shape)

    def gradients(self, gradient: Tensor, /, a: Tensor, out: Tensor) -> Sequence[Tensor]:
        out = conjugated(out)
        along = (gradient * out).sum((-2, -1), keepdims=True)
        return (solved(self.name, adjoint(a), along * eye(a.shape[-1]) - gradient.mT @ out),)


class _LogDeterminant(MatrixOp):
    __slots__ = ()
    keeps_inputs, keeps_results = 1, False

    def run(self, a: Tensor) -> tuple[Tensor, Tensor]:
        return _sign_and_log(_pivots(a))

    def gradients(self, gradient: Any, /, a: Tensor) -> Sequence[Tensor]:
        to_unit, total = gradient
        if to_unit is not None:
            # The sign is found again, since saving the results would forbid changing them in place.
            unit = _LogDeterminant(self.name)(a)[0]
            total = 1j * imag(to_unit * conjugated(unit)) + (0.0 if total is None else total)
        return (total[..., None, None] * inverted(self.name, adjoint(a)),)


@linalg_op
def det(x: ArrayLike, /) -> Tensor:
    """The determinant. Where it would leave float32's range, use `slogdet`.

    >>> wg.linalg.det([[1.0, 2.0], [4.0, 3.0]]).item()
    -5.0
    """
    return _Determinant("det")(as_matrices(x, "det", square=True))


@linalg_op
def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """`(sign, logabsdet)`: the determinant's sign and the logarithm of its size. A singular matrix gives 0 and -inf.

    The sign of a complex determinant is the number of size 1 that has its angle.
    """
    unit, log = _LogDeterminant("slogdet")(as_matrices(x, "slogdet", square=True))
    return SlogdetResult(unit if unit.dtype is complex64 else unit.detach(), log)
