"""How the kernels that factor matrices address a stack of them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.dtypes import float32
from wgtensor.kernels.core import compute, converted, with_layout
from wgtensor.layout import Shape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

#: The columns that are factored at a time. A lane holds as many values in registers.
PANEL = 32


def stacked(x: Tensor, stack: Shape | None = None) -> Tensor:
    """`x`, broadcast to `stack`, with exactly one axis before its matrices. It is copied only if it must be."""
    if stack is not None:
        x = with_layout(x, layout.broadcast(x._layout, stack + x.shape[-2:], "linalg"))
    shape = (math.prod(x.shape[:-2]), *x.shape[-2:])
    through = layout.reshape(x._layout, shape)
    return with_layout(converted(x), layout.dense(shape)) if through is None else with_layout(x, through)


def places(**stacks: Tensor) -> dict[str, int]:
    """The parameters that `linalg/places.wgsl` reads."""
    return {
        f"{name}_{field}": value
        for name, x in stacks.items()
        for field, value in zip(
            ("start", "stack", "down", "across"), (x._layout.offset, *x._layout.strides), strict=True
        )
    }


def counting(shape: Shape, axis: int) -> layout.Layout:
    """An operand of `compute` that gives each element's index along a negative `axis`."""
    return layout.strided(shape, tuple(int(each == len(shape) + axis) for each in range(len(shape))), 0)


def identities(shape: Shape, shift: int = 0) -> Tensor:
    """New matrices with ones on the diagonal that starts at row `shift`."""
    return compute(
        "identity", "f32(i == j + shift)", float32, i=counting(shape, -2), j=counting(shape, -1), shift=shift
    )


def lower_triangle(x: Tensor) -> Tensor:
    return compute("triangle", "select(0.0, x, i >= j)", float32, x=x, i=counting(x.shape, -2), j=counting(x.shape, -1))
