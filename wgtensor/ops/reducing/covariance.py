"""How variables vary together."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wgtensor import dtypes
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.ops.arrays.manipulation import atleast_2d, concat, squeeze
from wgtensor.ops.complexes import by_parts
from wgtensor.ops.linalg.base import binary_scale, linalg_op
from wgtensor.ops.math.elementwise import clip, conj, real, sqrt
from wgtensor.ops.op import wide
from wgtensor.ops.raw import require
from wgtensor.ops.views import astype

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["corrcoef", "cov"]


def _variables(op: str, m: ArrayLike, y: ArrayLike, rowvar: bool) -> Tensor:
    """One in each row."""
    given = [wide(as_tensor(each, op)) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given):
        raise ValueError(f"{op}: needs vectors or matrices, not shape {max((each.shape for each in given), key=len)}")
    rows = [each.T if each.ndim == 2 and not rowvar else atleast_2d(each) for each in given]
    if y is None:
        return rows[0]
    # NumPy takes a `y` of one row for one variable, whatever `rowvar` says.
    return concat([rows[0], given[1] if given[1].shape[:-1] == (1,) else rows[1]])


def _weights(op: str, given: ArrayLike, name: str, count: int) -> Tensor:
    weights = wide(as_float(given, op))
    if weights.shape != (count,):
        raise ValueError(f"{op}: {name} must have shape {(count,)}, not {weights.shape}")
    require(weights >= 0, op, f"{name} must not be negative")
    return weights


@linalg_op
def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: Any = None,
) -> Tensor:
    """The covariance matrix of the variables in the rows of `m` and `y`, or without `rowvar` in their columns.

    It divides by the number of observations minus `ddof`, which is 1, or 0 with `bias`. `fweights` says how often
    each observation occurred, and `aweights` how much it matters.

    >>> wg.cov([0.0, 1.0, 2.0], [4.0, 2.0, 0.0]).tolist()
    [[1.0, -2.0], [-2.0, 4.0]]
    """
    op = "cov"
    x, ddof = _variables(op, m, y, rowvar), int(not bias) if ddof is None else ddof
    count = x.shape[1]
    # The second pass removes the rounding error of the first mean.
    if fweights is None and aweights is None:
        x = x - x.mean(1, keepdims=True)
        x = x - x.mean(1, keepdims=True)
        out = x @ conj(x).T / float(max(count - ddof, 0))
    else:
        importance: Any = 1.0 if aweights is None else _weights(op, aweights, "aweights", count)
        weights = importance
        if fweights is not None:
            frequency = _weights(op, fweights, "fweights", count)
            require(frequency % 1 == 0, op, "fweights must be whole numbers", TypeError)
            weights = frequency * importance
        total = weights.sum()
        for _ in range(2):
            x = x - (x * weights).sum(1, keepdims=True) / total
        out = x * weights @ conj(x).T / clip(total - ddof * (weights * importance).sum() / total, 0)
    return astype(squeeze(out), out.dtype if dtype is None else dtype, copy=False)


@linalg_op
def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    """Pearson's correlations of the variables that `cov` takes. They are NaN for a variable that is constant."""
    rows = _variables("corrcoef", x, y, rowvar)
    # A variable's scale does not matter, and its square might leave float32's range.
    out = cov(rows * (1.0 / binary_scale(rows.abs().max(1, keepdims=True))) if rows.size else rows)
    if not out.ndim:
        out = out / out
    else:
        spreads = sqrt(real(out.diagonal()))
        out = out / spreads[:, None] / spreads
        out = by_parts(_bounded, out) if out.dtype is dtypes.complex64 else _bounded(out)
    return astype(out, out.dtype if dtype is None else dtype, copy=False)


def _bounded(x: Tensor) -> Tensor:
    return clip(x, -1, 1)
