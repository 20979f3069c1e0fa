"""A matrix product plus a thin one, as LoRA needs. On fragments one kernel does both."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from wgtensor.dtypes import DType, float16, float32
from wgtensor.kernels.core import allocate, compute
from wgtensor.kernels.product import plan_of, product
from wgtensor.kernels.product_plans import Operand, Plan
from wgtensor.layout import Shape
from wgtensor.stream import Kernel, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


@cache
def _with_update(base: Kernel) -> Kernel:
    return kernel(
        "matmul/low_rank.wgsl",
        base.label.replace("matmul", "low_rank"),
        vec4=("out",) if base.constants["vector_output"] else (),
        packed=(*base.packed, "left", "right"),
        fuses="out",
        **base.constants,
    )


def _can_ride(plan: Plan, left: Operand, right: Operand, rank: int) -> bool:
    base = plan.kernel
    if base.template != "matmul/matrices.wgsl" or not base.packed or plan.splits > 1 or rank % 8:
        return False
    return (left.mode(8), right.mode(8)) == (base.constants["a_mode"], base.constants["b_mode"])


def updated_product(a: Tensor, b: Tensor, left: Tensor, right: Tensor, dtype: DType, shape: Shape) -> Tensor:
    """`a @ b + left @ right`, for matrices. The other arguments are as for `product`."""
    reads, rank = {"a": a, "b": b, "left": left, "right": right}, left.shape[1]
    plan = plan_of(a, b, b.shape[1]) if a.dtype is float16 and a.size and b.size else None
    thin = Operand.of(left._layout, -2, -1), Operand.of(right._layout, -1, -2)
    if isinstance(plan, Plan) and _can_ride(plan, *thin, rank):
        out, caps = allocate(shape, dtype), stream.caps
        if sum(caps.parts(each._storage.value.capacity) for each in (*reads.values(), out)) <= caps.max_bindings:
            params = plan.params | thin[0].params("left") | thin[1].params("right") | {"rank": rank}
            flops = 2.0 * out.size * (a.shape[1] + rank)
            stream.launch(
                _with_update(plan.kernel), plan.groups, reads=reads, writes={"out": out}, params=params, flops=flops
            )
            return out
    update = product(left, right, a.dtype, shape)
    return compute("add", "sums + update", dtype, sums=product(a, b, float32, shape), update=update)
