"""Optimisers treat the real and imaginary parts of a complex number as two parameters."""

from __future__ import annotations

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ComplexCode, compute
from wgtensor.layout import strided


def as_pairs(z: Tensor) -> Tensor:
    """A float32 copy of a complex tensor, with a last axis for the two parts."""
    part = strided((2,), (1,), 0)
    return compute(
        "parts", ComplexCode("select(z.x, z.y, part == 1)"), dtypes.float32, z=z.detach()[..., None], part=part
    )


def from_pairs(pairs: Tensor) -> Tensor:
    return compute("complex", ComplexCode("vec2f(a, b)"), dtypes.complex64, a=pairs[..., 0], b=pairs[..., 1])
