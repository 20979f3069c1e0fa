"""Matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType
from wgtensor.graph.nodes import needs_grad, record
from wgtensor.kernels.core import ArrayLike, as_tensor, compute, converted, with_layout
from wgtensor.kernels.product import product
from wgtensor.kernels.reducer import reduce, sum_to_shape
from wgtensor.layout import Shape
from wgtensor.ops.formula import promoted
from wgtensor.ops.precision import operand, product_dtype
from wgtensor.ops.views import matrix_transpose, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["matmul"]


def transposed(x: Tensor) -> Tensor:
    """The last two axes swapped, with no history."""
    rank = len(x._layout.shape)
    return with_layout(x, layout.permute(x._layout, (*range(rank - 2), rank - 1, rank - 2)))


def as_matrix(x: Tensor) -> Tensor:
    """All axes but the last merged into one, with no history."""
    shape = (math.prod(x.shape[:-1]), x.shape[-1])
    through = layout.reshape(x._layout, shape)
    return with_layout(converted(x), layout.dense(shape)) if through is None else with_layout(x, through)


def _batched(a: Tensor, b: Tensor, dtype: DType, batch: Shape) -> Tensor:
    a = with_layout(a, layout.broadcast(a._layout, batch + a.shape[-2:], "matmul"))
    return product(a, with_layout(b, layout.broadcast(b._layout, batch + b.shape[-2:], "matmul")), dtype)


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
    if dtype is dtypes.bool_:
        return converted(matmul(converted(a, dtypes.int32), converted(b, dtypes.int32)), dtype)
    if not dtypes.is_float(dtype):
        a, b = promoted(a, dtype, "matmul"), promoted(b, dtype, "matmul")
    if b.ndim == 1:
        return _linear("matmul", a, reshape(b, (1, b.size)), None, a.shape[:-1])
    if b.ndim == 2:
        return _linear("matmul", a, b, None, (*a.shape[:-1], b.shape[1]), weight_is_transposed=True)
    if a.ndim == 1:
        return matmul(matrix_transpose(b), a)

    try:
        batch = layout.broadcast_shapes((a.shape[:-2], b.shape[:-2]), "matmul")
    except ValueError:
        raise ValueError(f"matmul: the batch axes of shapes {a.shape} and {b.shape} cannot be broadcast") from None
    first, second = operand(a, dtype), operand(b, dtype)
    (a_shape, a_dtype), (b_shape, b_dtype) = (a.shape, a.dtype), (b.shape, b.dtype)

    def backward(gradient: Tensor, first: Tensor | None, second: Tensor | None) -> list[Tensor | None]:
        return [
            None if second is None else sum_to_shape(_batched(gradient, transposed(second), a_dtype, batch), a_shape),
            None if first is None else sum_to_shape(_batched(transposed(first), gradient, b_dtype, batch), b_shape),
        ]

    saved = (first if needs_grad(b) else None, second if needs_grad(a) else None)
    return record("matmul", _batched(first, second, dtype, batch), (a, b), backward, saved)


def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of shape (out_features, in_features).

    >>> F.linear(wg.ones((4, 3)), wg.ones((2, 3)), wg.ones(2)).shape
    (4, 2)
    """
    x, weight = as_tensor(input, "linear"), as_tensor(weight, "linear")
    bias = None if bias is None else as_tensor(bias, "linear")
    if weight.ndim != 2 or not x.ndim or x.shape[-1] != weight.shape[1]:
        raise ValueError(f"linear: an input of shape {x.shape} does not fit a weight of shape {weight.shape}")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"linear: a bias of shape {bias.shape} does not fit a weight of shape {weight.shape}")
    if any(each is not None and not dtypes.is_float(each.dtype) for each in (weight, bias)):
        raise TypeError("linear: the weight and the bias must be float32 or float16")
    return _linear("linear", x, weight, bias, (*x.shape[:-1], weight.shape[0]))


def _linear(
    name: str, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape, weight_is_transposed: bool = False
) -> Tensor:
    """A stack of rows times one matrix, run as a single product. So is the matrix's gradient."""
    dtype = product_dtype(x, weight)
    rows, matrix = as_matrix(operand(x, dtype)), operand(weight, dtype)
    matrix = matrix if weight_is_transposed else transposed(matrix)
    if bias is None:
        out = product(rows, matrix, dtype, shape)
    else:
        out = compute("bias", "sums + bias", dtype, shape, sums=product(rows, matrix, dtypes.float32, shape), bias=bias)
    x_shape, x_dtype, weight_dtype = x.shape, x.dtype, weight.dtype
    bias_dtype = bias.dtype if bias is not None and needs_grad(bias) else None
    out_shape = (rows.shape[0], matrix.shape[1])

    def backward(gradient: Tensor, rows: Tensor | None, matrix: Tensor | None) -> list[Tensor | None]:
        gradient = reshape(gradient, out_shape)
        results: list[Tensor | None] = [None, None, None]
        if bias_dtype is not None:
            results[2] = with_layout(reduce(gradient, "sum", (0,), bias_dtype), layout.dense(out_shape[1:]))
        if rows is not None:
            first, second = (rows, gradient) if weight_is_transposed else (gradient, rows)
            results[1] = product(transposed(first), second, weight_dtype)
        # Last, so that the next node's elementwise steps can join it.
        if matrix is not None:
            results[0] = product(gradient, transposed(matrix), x_dtype, x_shape)
        return results

    saved = (rows if needs_grad(weight) else None, matrix if needs_grad(x) else None)
    return record(name, out, (x, weight, bias), backward, saved)
