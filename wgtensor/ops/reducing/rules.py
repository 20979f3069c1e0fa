"""The ops behind the reductions. Floats accumulate in float32, whatever their type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType, bool_, float32, int32
from wgtensor.graph.history import History
from wgtensor.kernels.core import compute, converted, with_layout
from wgtensor.kernels.reducer import Combine, reduce
from wgtensor.kernels.wraparound import check_totals
from wgtensor.layout import Shape
from wgtensor.ops.arrays.manipulation import concat, moveaxis
from wgtensor.ops.batching import Level
from wgtensor.ops.math.elementwise import SHARE
from wgtensor.ops.math.exponentials import GAP, exp
from wgtensor.ops.op import Op, Result, wide
from wgtensor.ops.raw import gate
from wgtensor.ops.views import broadcast_to, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_IS_EXTREME = "order_key(x) == order_key(extreme) || is_nan(x)"
_ABOVE_MINUS_INFINITY = "order_key(x) > order_key(minus_infinity())"
_SHIFTED_EXP = f"select(float_exp(x - peak), f32({_ABOVE_MINUS_INFINITY}), order_key(x) == order_key(peak))"


def _quotient(label: str, total: Tensor, count: float, dtype: DType) -> Tensor:
    # Multiplying by 1 / count would make the mean of 41 ones 0.99999994.
    return compute(label, "float_divide(total, count)", dtype, total=total, count=float(count) if count > 0 else 0.0)


class Reduction(Op):
    """A subclass gives `reduced`, whose result keeps the axes with size 1."""

    __slots__ = ("axes", "dtype", "keepdims", "kept_shape", "name", "shape", "source_dtype")

    def __init__(self, name: str, axes: Shape, keepdims: bool, dtype: Any = None) -> None:
        self.name, self.axes, self.keepdims, self.dtype = name, axes, keepdims, dtype

    @property
    def count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    def reduced(self, x: Tensor) -> Result:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Result:
        self.shape, self.source_dtype = x.shape, x.dtype
        out, saved = self.reduced(x)
        self.kept_shape = out.shape
        if not self.keepdims:
            shape = tuple(size for axis, size in enumerate(out.shape) if axis not in self.axes)
            out = with_layout(out, layout.dense(shape))
        return out, saved

    def kept(self, gradient: Tensor) -> Tensor:
        return gradient if self.keepdims else reshape(gradient, self.kept_shape)

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        return level.hide(self.changed(axes=layout.shifted(self.axes))(level.show(x)))


class Total(Reduction):
    __slots__ = ("may_wrap",)

    def __init__(self, name: Combine, axes: Shape, keepdims: bool, may_wrap: bool) -> None:
        self.name, self.axes, self.keepdims, self.may_wrap = name, axes, keepdims, may_wrap

    def total(self, x: Tensor, combine: Combine) -> Tensor:
        kept = reduce(x, "max" if x.dtype is bool_ and combine == "sum" else combine, self.axes)
        if self.may_wrap:
            check_totals(kept, reduce(converted(x, float32), combine, self.axes))
        return kept


class Sum(Total):
    __slots__ = ()
    composes = True

    def reduced(self, x: Tensor) -> Result:
        return self.total(x, "sum"), ()

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (broadcast_to(self.kept(gradient), self.shape),)


class Product(Total):
    __slots__ = ()

    def reduced(self, x: Tensor) -> Result:
        return self.total(x, "prod"), (x,)

    def backward(self, gradient: Tensor, /, x: Tensor) -> tuple[Tensor]:
        label, is_zero = "prod_backward", "magnitude_bits(x) == 0u"
        zeros = reduce(compute(label, is_zero, int32, x=x), "sum", self.axes)
        rest = reduce(compute(label, f"select(x, 1.0, {is_zero})", float32, x=x), "prod", self.axes)
        code = f"g * select(0.0, quotient(rest, select(x, 1.0, {is_zero})), zeros == i32({is_zero}))"
        return (compute(label, code, x.dtype, g=self.kept(gradient), x=x, rest=rest, zeros=zeros),)

    def composed_backward(self, history: History, gradient: Tensor, /, x: Tensor) -> Sequence[Any]:
        return history.through(self._in_pairs, self.kept(gradient), x) if x.size else (x,)

    def _in_pairs(self, x: Tensor) -> Tensor:
        """Multiplications alone, so that every derivative is right at zeros too."""
        factors = reshape(moveaxis(wide(x), self.axes, range(len(self.axes))), (self.count, *self.kept_shape))
        while half := len(factors) // 2:
            factors = concat([factors[:half] * factors[half : 2 * half], factors[2 * half :]])
        return factors[0]


class Mean(Reduction):
    __slots__ = ()
    composes = True

    def reduced(self, x: Tensor) -> Result:
        return _quotient("mean", reduce(x, "sum", self.axes, float32), self.count, self.dtype), ()

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        share = gate("mean_backward", "g * scale", self.kept(gradient), self.source_dtype, scale=1 / (self.count or 1))
        return (broadcast_to(share, self.shape),)


class Extreme(Reduction):
    """Its name is "max" or "min"."""

    __slots__ = ()
    composes = True

    def reduced(self, x: Tensor) -> Result:
        kept = reduce(x, "max" if self.name == "max" else "min", self.axes)
        return kept, (x, kept)

    def backward(self, gradient: Tensor, /, x: Tensor, extreme: Tensor) -> tuple[Tensor]:
        label, code = f"{self.name}_backward", f"select(0.0, g / f32(ties), {_IS_EXTREME})"
        ties = reduce(compute(label, _IS_EXTREME, int32, x=x, extreme=extreme), "sum", self.axes)
        return (gate(label, code, self.kept(gradient), x.dtype, ties=ties, x=x, extreme=extreme),)


class FirstExtreme(Reduction):
    """Its name is "argmax" or "argmin". The index counts through all of the axes, in order."""

    __slots__ = ()

    def reduced(self, x: Tensor) -> Result:
        sizes = tuple(size if axis in self.axes else 1 for axis, size in enumerate(x.shape))
        code = f"select(0x7fffffff, index, {_IS_EXTREME if dtypes.is_float(x.dtype) else 'x == extreme'})"
        extreme = reduce(x, "max" if self.name == "argmax" else "min", self.axes)
        places = compute(self.name, code, int32, x=x, extreme=extreme, index=layout.dense(sizes))
        return reduce(places, "min", self.axes), ()


class Spread(Reduction):
    """Its name is "var" or "std"."""

    __slots__ = ("correction",)

    def __init__(self, name: str, axes: Shape, keepdims: bool, dtype: DType, correction: float) -> None:
        super().__init__(name, axes, keepdims, dtype)
        self.correction = correction

    def reduced(self, x: Tensor) -> Result:
        name, axes = self.name, self.axes
        # Averaging the differences from one of the elements finds the centre of constant data exactly.
        sizes = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        first = with_layout(x, layout.strided(sizes, x._layout.strides, x._layout.offset)) if self.count else 0.0
        excess = reduce(compute(name, "x - first", float32, x=x, first=first), "sum", axes)
        code = "first + float_divide(excess, count)"
        centre = compute(name, code, float32, first=first, excess=excess, count=float(self.count))
        squares = reduce(compute(name, "(x - centre) * (x - centre)", float32, x=x, centre=centre), "sum", axes)
        spread = _quotient(name, squares, self.count - self.correction, float32)
        if name == "std":
            spread = compute(name, "float_sqrt(x)", float32, x=spread)
        return converted(spread, self.dtype), (x, centre, spread)

    @property
    def _scale(self) -> float:
        return 1 / (self.count - self.correction) if self.count > self.correction else math.nan

    def backward(self, gradient: Tensor, /, x: Tensor, centre: Tensor, spread: Tensor) -> tuple[Tensor]:
        slope = "2.0 * (x - centre)" if self.name == "var" else "share_of(x - centre, spread)"
        operands = {"g": self.kept(gradient), "x": x, "centre": centre, "spread": spread}
        return (compute(f"{self.name}_backward", f"{slope} * scale * g", x.dtype, scale=self._scale, **operands),)

    def composed_backward(
        self, history: History, gradient: Tensor, /, x: Tensor, centre: Tensor, _: Tensor
    ) -> tuple[Tensor]:
        x = wide(history.input(0, x)) - centre
        x = x - x.mean(self.axes, keepdims=True)
        slope = 2.0 * x if self.name == "var" else SHARE(x, self.changed(keepdims=True, dtype=float32)(x))
        return (slope * self._scale * self.kept(gradient),)


class LogSumExp(Reduction):
    __slots__ = ()

    def reduced(self, x: Tensor) -> Result:
        peak = reduce(x, "max", self.axes, float32)
        total = reduce(compute(self.name, _SHIFTED_EXP, float32, x=x, peak=peak), "sum", self.axes)
        code = "select(peak, peak + float_log(total), is_finite(peak))"
        return compute(self.name, code, x.dtype, peak=peak, total=total), (x, peak, total)

    def backward(self, gradient: Tensor, /, x: Tensor, peak: Tensor, total: Tensor) -> tuple[Tensor]:
        code = f"g * {_SHIFTED_EXP} / float_max(total, 1.0)"
        return (compute("logsumexp_backward", code, x.dtype, g=self.kept(gradient), x=x, peak=peak, total=total),)

    def composed_backward(
        self, history: History, gradient: Tensor, /, x: Tensor, peak: Tensor, total: Tensor
    ) -> tuple[Tensor]:
        terms = exp(GAP(wide(history.input(0, x)), peak))
        terms = gate("logsumexp_backward", f"select(0.0, g, {_ABOVE_MINUS_INFINITY} || is_nan(x))", terms, x=x)
        return (self.kept(gradient) * terms / (terms.sum(self.axes, keepdims=True) + (total == 0)),)
