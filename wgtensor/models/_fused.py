"""Ops that spare a block's memory and traffic: a frozen layer with its LoRA update, and a gated activation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import wgtensor as wg
from wgtensor._tensor import Tensor
from wgtensor.autograd import grad
from wgtensor.dtypes import DType, float16, float32
from wgtensor.graph.history import History
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import compute, converted
from wgtensor.kernels.low_rank import updated_product
from wgtensor.kernels.product import product, transposed
from wgtensor.nn import functional as F
from wgtensor.ops.batching import Level
from wgtensor.ops.op import Op, Result, wide
from wgtensor.ops.precision import operand, weight_operand
from wgtensor.ops.products.matmul import as_matrix


class AdaptedLinear(Op):
    """`x @ (weight + scale * b @ a).T + bias` in mixed precision, for a float16 `x` and a frozen weight and bias."""

    __slots__ = ("_kinds", "dtype", "scale")
    name = "lora_linear"

    def __init__(self, scale: float, dtype: DType) -> None:
        self.scale, self.dtype = scale, dtype

    def _definition(self, x: Tensor, a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        out = F.linear(x, weight, bias) + F.linear(F.linear(x, a) * self.scale, b)
        return out.astype(self.dtype, copy=False)

    def _thin(self, rows: Tensor, matrix: Tensor) -> Tensor:
        return compute("scale", "sums * scale", float16, sums=product(rows, matrix, float32), scale=self.scale)

    def forward(self, x: Tensor, a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None) -> Result:
        self._kinds = [(each.shape, each.dtype) if needs_grad(each) else None for each in (x, a, b)]
        rows, a, b, weight = as_matrix(x), operand(a, float16), operand(b, float16), weight_operand(weight, float16)
        inner, shape = self._thin(rows, transposed(a)), (*x.shape[:-1], weight.shape[0])
        dtype = self.dtype if bias is None else float32
        out = updated_product(rows, transposed(weight), inner, transposed(b), dtype, shape)
        if bias is not None:
            out = compute("bias", "sums + bias", self.dtype, sums=out, bias=bias)
        return out, (rows, a, b, weight, inner)

    def backward(self, gradient: Tensor, /, *saved: Tensor) -> list[Tensor | None]:
        (rows, a, b, weight, inner), (for_x, for_a, for_b) = saved, self._kinds
        gradient = as_matrix(gradient if gradient.dtype is float16 else converted(gradient, float16))
        to_inner = self._thin(gradient, b)
        to_b = for_b and product(transposed(gradient), inner, for_b[1])
        to_a = for_a and product(transposed(to_inner), rows, for_a[1])
        # Last, so that the next node's elementwise steps can join it.
        to_x = for_x and updated_product(gradient, weight, to_inner, a, float16, for_x[0])
        return [to_x, to_a, to_b, None, None]

    def composed_backward(self, history: History, gradient: Tensor, /, *saved: Tensor) -> list[Any]:
        rows, a, b, weight, _ = saved
        x = rows.reshape(*gradient.shape[:-1], rows.shape[1])
        return history.through(self._definition, gradient, x, wide(a), wide(b), weight, None)

    def batch(self, level: Level, /, *inputs: Any) -> Tensor:
        return self._definition(*inputs)


class Gated(Op):
    """`activation(gate) * up`, which keeps only its inputs for the backward pass."""

    __slots__ = ("activation",)
    name = "gated_activation"

    def __init__(self, activation: Callable[[Tensor], Tensor]) -> None:
        self.activation = activation

    def _definition(self, gate: Tensor, up: Tensor) -> Tensor:
        return self.activation(gate) * up

    def forward(self, gate: Tensor, up: Tensor) -> Result:
        return self._definition(gate.detach(), up.detach()), (gate, up)

    def backward(self, gradient: Tensor, /, gate: Tensor, up: Tensor) -> Any:
        inputs = [each.detach().requires_grad_() for each in (gate, up)]
        with wg.enable_grad():
            out = self._definition(*inputs)
        return grad(out, inputs, gradient)

    def composed_backward(self, history: History, gradient: Tensor, /, gate: Tensor, up: Tensor) -> list[Any]:
        return history.through(self._definition, gradient, gate, up)

    def batch(self, level: Level, /, gate: Tensor, up: Tensor) -> Tensor:
        return self._definition(gate, up)
