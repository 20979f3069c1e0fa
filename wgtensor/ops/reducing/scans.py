"""Cumulative sums and products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.graph.history import History
from wgtensor.kernels.core import ArrayLike, as_tensor, compute, converted, filled
from wgtensor.kernels.scanner import Combine, scan
from wgtensor.kernels.wraparound import check_running_sums, check_totals, numpy_widens
from wgtensor.ops.arrays.manipulation import concat, flip, narrow
from wgtensor.ops.batching import Level
from wgtensor.ops.complexes import by_parts
from wgtensor.ops.op import Op, Result, public_op, wide
from wgtensor.ops.views import astype, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


def _sum_from_end(x: Tensor, axis: int) -> Tensor:
    return flip(_Scan("cumsum", "sum", axis)(flip(x, axis)), axis)


def _product_gradient(gradient: Tensor, x: Tensor, axis: int) -> Tensor:
    """Each factor's gradient is the sum of the products that hold it, with that factor left out.

    Division leaves out a factor that is not zero. A line's first zero is left out by scanning again with 1 in its
    place, and every factor after that zero has no effect.
    """
    label, float32 = "cumulative_prod_backward", dtypes.float32
    zeros = scan(compute(label, "magnitude_bits(x) == 0u", dtypes.int32, x=x), "sum", axis)
    factors = compute(label, "select(x, 1.0, zeros == 1 && magnitude_bits(x) == 0u)", float32, x=x, zeros=zeros)
    products = scan(factors, "prod", axis)
    before, after = (
        _sum_from_end(compute(label, f"select(0.0, g * y, {test})", float32, g=gradient, y=products, zeros=zeros), axis)
        for test in ("zeros == 0", "zeros == 1")
    )
    code = "select(select(0.0, after, zeros == 1 && magnitude_bits(x) == 0u), before / x, zeros == 0)"
    return compute(label, code, x.dtype, before=before, after=after, zeros=zeros, x=x)


class _Scan(Op):
    __slots__ = ("axis", "combine", "may_wrap", "name")

    def __init__(self, name: str, combine: Combine, axis: int, may_wrap: bool = False) -> None:
        self.name, self.combine, self.axis, self.may_wrap = name, combine, axis, may_wrap

    def forward(self, x: Tensor) -> Result:
        out = scan(x, self.combine, self.axis)
        if self.may_wrap and self.combine == "sum":
            check_running_sums(out, x)
        elif self.may_wrap:
            check_totals(out, scan(converted(x, dtypes.float32), self.combine, self.axis))
        return out, () if self.combine == "sum" else (x,)

    def backward(self, gradient: Tensor, /, x: Tensor | None = None) -> Sequence[Any]:
        return (_sum_from_end(gradient, self.axis) if x is None else _product_gradient(gradient, x, self.axis),)

    def composed_backward(self, history: History, gradient: Tensor, /, x: Tensor | None = None) -> Sequence[Any]:
        return self.backward(gradient) if x is None else history.through(self.by_doubling, gradient, x)

    def by_doubling(self, x: Tensor) -> Tensor:
        """Running products from multiplications alone, so that every derivative is right at zeros too."""
        x, axis, size, reach = wide(x), self.axis, x.shape[self.axis], 1
        while reach < size:
            later = narrow(x, axis, reach, size) * narrow(x, axis, 0, size - reach)
            x, reach = concat([narrow(x, axis, 0, reach), later], axis), 2 * reach
        return x

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        return level.hide(self.changed(axis=self.axis + 1)(level.show(x)))


def _cumulative(op: str, combine: Combine, x: Tensor, axis: int | None, dtype: Any, include_initial: bool) -> Tensor:
    if axis is None or x.ndim == 0:
        x = reshape(x, x.size)
    along = layout.normalize_axis(0 if axis is None else axis, x.ndim, op)
    may_wrap = numpy_widens(x, dtype)
    if dtype is not None:
        x = astype(x, dtypes.canonical(dtype, op), copy=False)
    if x.dtype is not dtypes.complex64:
        out = _Scan(op, combine, along, may_wrap)(astype(x, dtypes.int32) if x.dtype is dtypes.bool_ else x)
    elif combine == "sum":
        out = by_parts(lambda part: _Scan(op, combine, along)(part), x)
    else:
        out = _Scan(op, combine, along).by_doubling(x.copy())
    if dtype is not None:
        out = astype(out, x.dtype, copy=False)
    if not include_initial:
        return out
    initial = filled((*x.shape[:along], 1, *x.shape[along + 1 :]), int(combine == "prod"), out.dtype)
    return concat([initial, out], axis=along)


def _standard(combine: Combine, x: ArrayLike, axis: int | None, dtype: Any, include_initial: bool) -> Tensor:
    op = f"cumulative_{combine}"
    x = as_tensor(x, op)
    if axis is None and x.ndim > 1:
        raise ValueError(f"{op}: shape {x.shape} has more than one dimension, so it needs an axis")
    return _cumulative(op, combine, x, axis, dtype, include_initial)


@public_op
def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sums along `axis`, which only a vector may omit. `include_initial` puts a 0 first.

    >>> wg.cumulative_sum(wg.tensor([1, 2, 3]), include_initial=True).tolist()
    [0, 1, 3, 6]
    """
    return _standard("sum", x, axis, dtype, include_initial)


@public_op
def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running products along `axis`, which only a vector may omit. `include_initial` puts a 1 first."""
    return _standard("prod", x, axis, dtype, include_initial)


@public_op
def cumsum(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sums along `axis`, or of the flattened tensor."""
    return _cumulative("cumsum", "sum", as_tensor(x, "cumsum"), axis, dtype, False)


@public_op
def cumprod(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running products along `axis`, or of the flattened tensor."""
    return _cumulative("cumprod", "prod", as_tensor(x, "cumprod"), axis, dtype, False)
