"""Matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType
from wgtensor.graph.history import History
from wgtensor.graph.modes import autocast_mode, switched
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import ArrayLike, as_tensor, compute, converted, with_layout
from wgtensor.kernels.product import product, transposed
from wgtensor.kernels.reducer import reduce, sum_to_shape
from wgtensor.kernels.wraparound import check_totals, may_wrap
from wgtensor.layout import Shape
from wgtensor.ops.arrays.manipulation import concat
from wgtensor.ops.batching import Level
from wgtensor.ops.complexes import JOIN, by_parts
from wgtensor.ops.formula import promoted
from wgtensor.ops.op import Op, Result, public_op, wide
from wgtensor.ops.precision import operand, product_dtype, weight_operand
from wgtensor.ops.row_blocks import RowBlocks, as_weight, placed_blocks
from wgtensor.ops.views import astype, matrix_transpose, reshape, unbroadcast

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["matmul"]


def as_matrix(x: Tensor, shape: Shape | None = None) -> Tensor:
    """All axes but the last merged into one, or the elements under `shape`, with no history."""
    shape = shape or (math.prod(x.shape[:-1]), x.shape[-1])
    through = layout.reshape(x._layout, shape)
    return with_layout(converted(x), layout.dense(shape)) if through is None else with_layout(x, through)


def _checked_product(a: Tensor, b: Tensor, dtype: DType, shape: Shape | None = None) -> Tensor:
    out = product(a, b, dtype, shape)
    if dtype is dtypes.int32:
        if may_wrap(a, b):
            check_totals(
                out, product(converted(a, dtypes.float32), converted(b, dtypes.float32), dtypes.float32, shape)
            )
        else:
            out._storage.wraps_silently = True
    return out


def _batched(a: Tensor, b: Tensor, dtype: DType, batch: Shape) -> Tensor:
    a = with_layout(a, layout.broadcast(a._layout, batch + a.shape[-2:], "matmul"))
    return _checked_product(a, with_layout(b, layout.broadcast(b._layout, batch + b.shape[-2:], "matmul")), dtype)


@public_op
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The matrix product `x1 @ x2`, with NumPy's rules for vectors and for stacks of matrices.

    >>> wg.matmul(wg.ones((2, 3)), wg.ones(3)).tolist()
    [3.0, 3.0]
    """
    a, b = as_tensor(x1, "matmul"), as_tensor(x2, "matmul")
    if not a.ndim or not b.ndim:
        raise ValueError(f"matmul: operands need at least one dimension, but have shapes {a.shape} and {b.shape}")
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not align: the inner sizes differ")
    dtype = product_dtype(a, b)
    if dtype is dtypes.complex64:
        return _complex_product(a, b)
    if dtype is dtypes.bool_:
        return astype(matmul(astype(a, dtypes.int32), astype(b, dtypes.int32)), dtype)
    if not dtypes.is_float(dtype):
        a, b = promoted(a, dtype, "matmul"), promoted(b, dtype, "matmul")
    if b.ndim == 1:
        return _Linear("matmul", a.shape[:-1])(a, reshape(b, (1, b.size)), None)
    if b.ndim == 2:
        return _Linear("matmul", (*a.shape[:-1], b.shape[1]), weight_is_transposed=True)(a, b, None)
    if a.ndim == 1:
        return matmul(matrix_transpose(b), a)

    try:
        batch = layout.broadcast_shapes((a.shape[:-2], b.shape[:-2]), "matmul")
    except ValueError:
        raise ValueError(f"matmul: the batch axes of shapes {a.shape} and {b.shape} cannot be broadcast") from None
    return _Stacks(batch)(a, b)


def _complex_product(a: Tensor, b: Tensor) -> Tensor:
    with switched(autocast_mode, False):
        if a.dtype is not dtypes.complex64:
            return by_parts(lambda part: matmul(a, part), b)
        if b.dtype is not dtypes.complex64:
            return by_parts(lambda part: matmul(part, b), a)
        a_real, a_imag, b_real, b_imag = a.real, a.imag, b.real, b.imag
        return JOIN(a_real @ b_real - a_imag @ b_imag, a_real @ b_imag + a_imag @ b_real)


@public_op
def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of shape (out_features, in_features).

    >>> F.linear(wg.ones((4, 3)), wg.ones((2, 3)), wg.ones(2)).shape
    (4, 2)
    """
    return _linear(input, weight, bias, is_wide=False)


def wide_linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Tensor:
    """As `linear`, but the float32 sums are the result, whatever the operands' type."""
    return _linear(input, weight, bias, is_wide=True)


def _linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None, is_wide: bool) -> Tensor:
    x, weight = as_tensor(input, "linear"), as_weight(weight, "linear")
    bias = None if bias is None else as_tensor(bias, "linear")
    if weight.ndim != 2 or not x.ndim or x.shape[-1] != weight.shape[1]:
        raise ValueError(f"linear: an input of shape {x.shape} does not fit a weight of shape {weight.shape}")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"linear: a bias of shape {bias.shape} does not fit a weight of shape {weight.shape}")
    if any(each is not None and not dtypes.is_float(each.dtype) for each in (weight, bias)):
        raise TypeError("linear: the weight and the bias must be float32, float16 or bfloat16")
    if x.dtype is dtypes.complex64:
        raise dtypes.not_for_complex("linear")
    if isinstance(weight, RowBlocks):
        return concat(
            [_linear(x, block, None if bias is None else bias[at], is_wide) for at, block in placed_blocks(weight)],
            axis=-1,
        )
    return _Linear("linear", (*x.shape[:-1], weight.shape[0]), is_wide=is_wide)(x, weight, bias)


class _Linear(Op):
    """A stack of rows times one matrix, run as a single product. So is the matrix's gradient."""

    __slots__ = (
        "_bias_dtype",
        "_out_shape",
        "_product_dtype",
        "_weight_dtype",
        "_x_dtype",
        "_x_shape",
        "is_wide",
        "name",
        "shape",
        "weight_is_transposed",
    )

    def __init__(self, name: str, shape: Shape, weight_is_transposed: bool = False, is_wide: bool = False) -> None:
        self.name, self.shape, self.weight_is_transposed, self.is_wide = name, shape, weight_is_transposed, is_wide

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Result:
        dtype, shape = product_dtype(x, weight), self.shape
        rows, matrix = as_matrix(operand(x, dtype)), weight_operand(weight, dtype)
        matrix = matrix if self.weight_is_transposed else transposed(matrix)
        self._product_dtype, dtype = dtype, dtypes.float32 if self.is_wide else dtype
        if bias is None:
            out = _checked_product(rows, matrix, dtype, shape)
        else:
            sums = product(rows, matrix, dtypes.float32, shape)
            out = compute("bias", "sums + bias", dtype, shape, sums=sums, bias=bias)
        self._x_shape, self._x_dtype, self._weight_dtype = x.shape, x.dtype, weight.dtype
        self._bias_dtype = bias.dtype if bias is not None and needs_grad(bias) else None
        self._out_shape = (rows.shape[0], matrix.shape[1])
        return out, (rows if needs_grad(weight) else None, matrix if needs_grad(x) else None)

    def backward(self, gradient: Tensor, /, rows: Tensor | None, matrix: Tensor | None) -> list[Tensor | None]:
        gradient = as_matrix(operand(gradient, self._product_dtype), self._out_shape)
        results: list[Tensor | None] = [None, None, None]
        if self._bias_dtype is not None:
            results[2] = with_layout(reduce(gradient, "sum", (0,), self._bias_dtype), layout.dense(self._out_shape[1:]))
        if rows is not None:
            first, second = (rows, gradient) if self.weight_is_transposed else (gradient, rows)
            results[1] = product(transposed(first), second, self._weight_dtype)
        # Last, so that the next node's elementwise steps can join it.
        if matrix is not None:
            results[0] = product(gradient, transposed(matrix), self._x_dtype, self._x_shape)
        return results

    def composed_backward(
        self, history: History, gradient: Tensor, /, rows: Tensor, matrix: Tensor
    ) -> list[Tensor | None]:
        gradient = wide(gradient)
        results: list[Tensor | None] = [None, None, None]
        if history.wants(1) or history.wants(2):
            flat = reshape(gradient, self._out_shape)
        if history.wants(2):
            results[2] = flat.sum(0)
        if history.wants(1):
            rows = reshape(wide(history.input(0, reshape(rows, self._x_shape))), rows.shape)
            results[1] = rows.T @ flat if self.weight_is_transposed else flat.T @ rows
        if history.wants(0):
            weight = wide(history.input(1, matrix if self.weight_is_transposed else transposed(matrix)))
            if gradient.ndim < len(self._x_shape):
                gradient = gradient[..., None]
            results[0] = _Linear(self.name, self._x_shape, not self.weight_is_transposed)(gradient, weight, None)
        return results

    def batch(self, level: Level, /, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not level.holds(weight):
            is_own = level.holds(bias)
            op = self.changed(shape=(level.size, *self.shape))
            out = level.hide(op(level.show(x), weight, None if is_own else bias))
            return astype(out + bias, out.dtype, copy=False) if is_own else out
        rows = level.aligned(reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), 2)
        out = level.hide(_Stacks((level.size,), not self.weight_is_transposed)(rows, level.show(weight)))
        return reshape(out if bias is None else astype(out + bias, out.dtype, copy=False), self.shape)


class _Stacks(Op):
    """Stacks of matrices that broadcast to `stack`. With `transposes`, the second's are given transposed."""

    __slots__ = ("_kinds", "stack", "transposes")
    name = "matmul"

    def __init__(self, stack: Shape, transposes: bool = False) -> None:
        self.stack, self.transposes = stack, transposes

    def forward(self, a: Tensor, b: Tensor) -> Result:
        dtype, self._kinds = product_dtype(a, b), ((a.shape, a.dtype), (b.shape, b.dtype))
        first, second = operand(a, dtype), operand(b, dtype)
        out = _batched(first, transposed(second) if self.transposes else second, dtype, self.stack)
        return out, (first if needs_grad(b) else None, second if needs_grad(a) else None)

    def backward(self, gradient: Tensor, /, first: Tensor | None, second: Tensor | None) -> list[Tensor | None]:
        (a_shape, a_dtype), (b_shape, b_dtype) = self._kinds
        results: list[Tensor | None] = [None, None]
        if second is not None:
            second = second if self.transposes else transposed(second)
            results[0] = sum_to_shape(_batched(gradient, second, a_dtype, self.stack), a_shape)
        if first is not None:
            left, right = (gradient, first) if self.transposes else (first, gradient)
            results[1] = sum_to_shape(_batched(transposed(left), right, b_dtype, self.stack), b_shape)
        return results

    def composed_backward(
        self, history: History, gradient: Tensor, /, first: Tensor, second: Tensor
    ) -> list[Tensor | None]:
        gradient, ((a_shape, _), (b_shape, _)) = wide(gradient), self._kinds
        results: list[Tensor | None] = [None, None]
        if history.wants(0):
            second = wide(history.input(1, second))
            results[0] = unbroadcast(_Stacks(self.stack, not self.transposes)(gradient, second), a_shape)
        if history.wants(1):
            first = wide(history.input(0, first))
            results[1] = unbroadcast(gradient.mT @ first if self.transposes else first.mT @ gradient, b_shape)
        return results

    def batch(self, level: Level, /, a: Tensor, b: Tensor) -> Tensor:
        operands = [level.aligned(each, len(self.stack) + 2) for each in (a, b)]
        return level.hide(_Stacks((level.size, *self.stack), self.transposes)(*operands))
