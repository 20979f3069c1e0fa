"""Raw WGSL as ops, for public functions and composed rules, whose tensors may be batched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import layout
from wgtensor.dtypes import DType, complex64, int32
from wgtensor.graph.nodes import Variable
from wgtensor.kernels import generator
from wgtensor.kernels.core import compute, refuse_negative
from wgtensor.layout import Layout, Shape
from wgtensor.ops.batching import Level, all_examples, hide_all, open_levels
from wgtensor.ops.complexes import by_parts
from wgtensor.ops.op import Op, Result
from wgtensor.ops.views import unbroadcast

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


class _Evaluate(Op):
    __slots__ = ("code", "dtype", "name", "names", "shape")

    def __init__(self, name: str, code: str, dtype: DType, shape: Shape, names: Sequence[str]) -> None:
        self.name, self.code, self.dtype, self.shape, self.names = name, code, dtype, shape, names

    def forward(self, *operands: Any) -> Result:
        return compute(self.name, self.code, self.dtype, self.shape, **dict(zip(self.names, operands, strict=True))), ()

    def batch(self, level: Level, /, *operands: Any) -> Tensor:
        aligned = [level.aligned(each, len(self.shape)) for each in operands]
        return level.hide(self.changed(shape=(level.size, *self.shape))(*aligned))


def _common_shape(label: str, operands: dict[str, Any]) -> Shape:
    shapes = tuple(each.shape for each in operands.values() if isinstance(each, Variable | Layout))
    return layout.broadcast_shapes(shapes, label)


def evaluate(label: str, code: str, dtype: DType, shape: Shape | None = None, /, **operands: Any) -> Tensor:
    """As `compute`, which has no gradient, for operands that may be batched."""
    shape = _common_shape(label, operands) if shape is None else shape
    return _Evaluate(label, code, dtype, shape, tuple(operands))(*operands.values())


class _Gate(_Evaluate):
    """Its transpose is itself."""

    __slots__ = ("_scalars", "_shape_given")
    composes = True

    def forward(self, *operands: Any) -> Result:
        self._shape_given = operands[0].shape
        self._scalars = [None if isinstance(each, Variable) else each for each in operands[1:]]
        saved = [each if scalar is None else None for each, scalar in zip(operands[1:], self._scalars, strict=True)]
        return super().forward(*operands)[0], saved

    def backward(self, gradient: Tensor, /, *saved: Any) -> Sequence[Any]:
        others = [tensor if scalar is None else scalar for scalar, tensor in zip(self._scalars, saved, strict=True)]
        terms = _Gate(self.name, self.code, gradient.dtype, self.shape, self.names)(gradient, *others)
        return unbroadcast(terms, self._shape_given), *[None] * len(others)


def gate(label: str, code: str, g: Tensor, dtype: DType | None = None, /, **constants: Any) -> Tensor:
    """As `evaluate`, for code that passes, drops or scales each element of `g`. Gradients flow to `g` alone."""
    if g.dtype is complex64:
        return by_parts(lambda part: gate(label, code, part, **constants), g)
    operands = {"g": g, **constants}
    op = _Gate(label, code, g.dtype if dtype is None else dtype, _common_shape(label, operands), tuple(operands))
    return op(*operands.values())


def require(holds: Any, op: str, demand: str, error: type[Exception] = ValueError) -> None:
    """Raises unless all of `holds` is true: at once for host data, and by the next readback for a tensor."""
    if isinstance(holds, Variable):
        refuse_negative(compute(op, "i32(a) - 1", int32, a=all_examples(holds)), op, f"{op}: {demand}", error)
    elif not np.all(holds):
        raise error(f"{op}: {demand}")


def random_counter(label: str, shape: Shape) -> Layout | Tensor:
    """A number for each element to be drawn. Under `vmap` its `randomness` says whether examples share them."""
    levels = open_levels.get()
    if any(level.randomness == "error" for level in levels):
        raise RuntimeError(f'vmap: {label} draws random numbers, so give vmap randomness="different" or "same"')
    if not (different := [level for level in levels if level.randomness == "different"]):
        return layout.dense(shape)
    counted = layout.dense((*(level.size for level in different), *shape))
    return hide_all(compute(label, "place", int32, place=counted), different)


def draw(label: str, code: str, dtype: DType, shape: Shape, **operands: Any) -> Tensor:
    """As `evaluate`, for code that contains `generator.BITS`."""
    index = random_counter(label, shape)
    return evaluate(label, code, dtype, shape, **generator.key_words(generator.next_key()), index=index, **operands)
