"""What depends on a matrix's rank: the pseudoinverse and least squares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from wgtensor.dtypes import complex64, float32
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import ArrayLike, as_float, as_inexact
from wgtensor.ops.arrays.creation import zeros
from wgtensor.ops.batching import all_examples
from wgtensor.ops.linalg.base import EPSILON, MatrixOp, as_matrices, linalg_op
from wgtensor.ops.linalg.embedding import embedded, joined_rows, split_rows, through_embedding, unpaired
from wgtensor.ops.linalg.solving import right_sides
from wgtensor.ops.linalg.spectra import singular_values, thin_svd
from wgtensor.ops.op import wide
from wgtensor.ops.raw import evaluate
from wgtensor.ops.views import unbroadcast

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _is_kept(op: str, x: Tensor, values: Tensor, rtol: ArrayLike | None) -> Tensor:
    share = max(x.shape[-2:]) * EPSILON if rtol is None else as_float(rtol, op)[..., None]
    return values > share * values[..., :1]


def _inverse_factors(op: str, x: Tensor, rtol: ArrayLike | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Two constants whose product is the pseudoinverse, the singular values, and which of those count."""
    u, values, v = thin_svd(op, x)
    is_kept = _is_kept(op, x, values, rtol)
    inverses = evaluate(op, "select(0.0, float_divide(1.0, s), kept != 0u)", float32, s=values, kept=is_kept)
    return v.detach() * inverses[..., None, :], u.detach().mT, values, is_kept


class _Pseudoinverse(MatrixOp):
    """Gives a pseudoinverse its own gradient. That of singular vectors is infinite where two values are equal."""

    __slots__ = ()
    keeps_inputs = 1

    def run(self, a: Tensor, inverse: Tensor) -> Tensor:
        return inverse

    def gradients(self, gradient: Tensor, /, a: Tensor, inverse: Tensor) -> Sequence[Tensor | None]:
        is_wide = a.shape[-2] < a.shape[-1]
        # In the tall form, no product is as large as the square of the longer side.
        g, x, p = (each.mT if is_wide else each for each in (gradient, a, inverse))
        beyond_columns, beyond_rows = g.mT @ (p @ p.mT), p.mT @ (p @ g.mT)
        total = beyond_columns - x @ (p @ beyond_columns) + beyond_rows - beyond_rows @ (p @ x) - p.mT @ (g @ p.mT)
        return unbroadcast(total.mT if is_wide else total, a.shape), None


def _pseudoinverse(op: str, x: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return _Pseudoinverse(op)(x.expand(*left.shape[:-2], *x.shape[-2:]), left @ right)


@linalg_op
def pinv(x: ArrayLike, /, rcond: ArrayLike | None = None, *, rtol: ArrayLike | None = None) -> Tensor:
    """The Moore-Penrose pseudoinverse.

    Singular values up to `rtol` times the largest count as zero. The default is float32's epsilon times the longer
    side, so give a smaller one for a very tall matrix. `rcond` is NumPy's older name for it.
    """
    if rcond is not None and rtol is not None:
        raise ValueError("pinv: give rtol or rcond, not both")
    x = as_matrices(x, "pinv")
    if x.dtype is complex64:
        share = next(each for each in (rtol, rcond, max(x.shape[-2:]) * EPSILON) if each is not None)
        return through_embedding(lambda twin: pinv(twin, share), x)
    return _pseudoinverse("pinv", x, *_inverse_factors("pinv", x, rcond if rtol is None else rtol)[:2])


@linalg_op
def matrix_rank(x: ArrayLike, /, tol: ArrayLike | None = None, *, rtol: ArrayLike | None = None) -> Tensor:
    """How many singular values exceed `tol`, or else `rtol` times the largest. `rtol` has `pinv`'s default."""
    op = "matrix_rank"
    if tol is not None and rtol is not None:
        raise ValueError(f"{op}: give tol or rtol, not both")
    x = as_inexact(x, op).detach()
    x = as_matrices(x.reshape(1, x.size) if x.ndim < 2 else x, op)
    values = singular_values(op, x)
    return (_is_kept(op, x, values, rtol) if tol is None else values > as_float(tol, op)[..., None]).sum(-1)


@linalg_op
def lstsq(a: ArrayLike, b: ArrayLike, /, rcond: Any = None) -> LstsqResult:
    """`(solution, residuals, rank, singular_values)` for the shortest `x` that brings `a @ x` nearest to `b`.

    `residuals` has the sum of squared errors for each column of `b` if `a` is taller than wide, and is empty
    otherwise. Singular values up to `rcond` times the largest count as zero. The default is float32's epsilon
    times the shorter side, or times 16 if that is more.
    """
    op = "lstsq"
    a, b = as_matrices(a, op), wide(as_inexact(b, op))
    columns = right_sides(op, a, b)
    if rcond is None or (isinstance(rcond, int | float) and rcond < 0):
        rcond = max(min(a.shape[-2:]), 16) * EPSILON
    if complex64 in (a.dtype, b.dtype):
        x, residuals, rank, values = lstsq(embedded(a), split_rows(columns), rcond)
        x = joined_rows(x)
        return LstsqResult(x[..., 0] if b.ndim == 1 else x, residuals, (rank + 1) // 2, unpaired(values))
    left, right, values, is_kept = _inverse_factors(op, a, rcond)
    x = left @ (right @ columns.detach())
    if needs_grad(all_examples(a)) or needs_grad(all_examples(columns)):
        # The factors in turn leave the smaller residual, and the pseudoinverse has the gradient.
        twin = _pseudoinverse(op, a, left, right) @ columns
        x = x + (twin - twin.detach())
    is_tall = a.shape[-2] > a.shape[-1]
    residuals = (a @ x - columns).square().sum(-2) if is_tall else zeros((*x.shape[:-2], 0))
    return LstsqResult(x[..., 0] if b.ndim == 1 else x, residuals, is_kept.sum(-1), values)
