"""The parameters of distributions: their types, their checks, and the shape that they give."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.dtypes import DType
from wgtensor.kernels import core
from wgtensor.kernels.core import ArrayLike
from wgtensor.layout import Shape
from wgtensor.ops import views
from wgtensor.ops.raw import require

Size: TypeAlias = int | Sequence[int] | None


class Domain(NamedTuple):
    """The values that a parameter may take. `holds` gets an array or a tensor, and is false for NaN."""

    words: str
    holds: Callable[[Any], Any]


NOT_NEGATIVE = Domain("zero or more", lambda x: x >= 0)
POSITIVE = Domain("above zero", lambda x: x > 0)
FINITE_POSITIVE = Domain("finite and above zero", lambda x: (x > 0) & (x < math.inf))
PROBABILITY = Domain("from 0 to 1", lambda x: (x >= 0) & (x <= 1))


def parameter(value: ArrayLike, op: str) -> Any:
    """A Python float, or a float32 tensor."""
    if isinstance(value, int | float | np.integer | np.floating):
        return float(value)
    return views.astype(core.as_tensor(value, op), dtypes.float32, copy=False)


def result_shape(op: str, size: Size, shape: Size, *parameters: Shape) -> Shape:
    if size is not None and shape is not None:
        raise TypeError(f"{op}: size and shape mean the same; give only one")
    natural = layout.broadcast_shapes(((), *parameters), op)
    if size is None and shape is None:
        return natural
    wanted = layout.as_shape(shape if size is None else size, op)
    if layout.broadcast_shapes((natural, wanted), op) != wanted:
        raise ValueError(f"{op}: parameters of shape {natural} do not fit size {wanted}")
    return wanted


def float_type(dtype: Any, op: str) -> DType:
    chosen = dtypes.canonical(dtypes.float32 if dtype is None else dtype, op)
    if not dtypes.is_float(chosen):
        raise TypeError(f"{op}: dtype must be float32, float16 or bfloat16, not {chosen}")
    return chosen


def within(domain: Domain, value: ArrayLike, op: str, name: str) -> Any:
    """As `parameter`. Outside the domain, host data raises ValueError at once, and a tensor by the next readback."""
    checked = parameter(value, op)
    given = checked if isinstance(value, Tensor) else np.asarray(value, np.float64)
    require(domain.holds(given), op, f"{name} must be {domain.words}")
    return checked


def drawn_shape(op: str, size: Size, *parameters: Any) -> Shape:
    return result_shape(op, size, None, *map(np.shape, parameters))
