"""Layer norm and RMS norm. Statistics are float32 whatever the input is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.dtypes import DType, float32
from wgtensor.graph.history import History
from wgtensor.graph.modes import autocast_mode
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import ArrayLike, allocate, as_float, compute, dense, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.kernels.rows import MAX_ROW_WIDTH, row_launch
from wgtensor.layout import Shape
from wgtensor.ops.batching import Level
from wgtensor.ops.keywords import also_named
from wgtensor.ops.op import Op, Result, public_op, wide
from wgtensor.ops.views import astype, unbroadcast
from wgtensor.stream import kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_FEW_ROWS = 4096


@public_op
@also_named(input="x")
def layer_norm(
    x: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Gives the last axes, whose sizes are `normalized_shape`, mean 0 and variance 1, then scales and shifts.

    >>> F.layer_norm(wg.tensor([1.0, 3.0]), 2, eps=0.0).round().tolist()
    [-1.0, 1.0]
    """
    return _normalize("layer_norm", x, normalized_shape, weight, bias, eps, centred=True)


@public_op
@also_named(input="x")
def rms_norm(
    x: ArrayLike, normalized_shape: int | Sequence[int], weight: ArrayLike | None = None, eps: float | None = None
) -> Tensor:
    """Divides the last axes by their root mean square, then scales. `eps` defaults to float32's epsilon."""
    return _normalize("rms_norm", x, normalized_shape, weight, None, 2.0**-23 if eps is None else eps, centred=False)


def _normalize(
    name: str, x: ArrayLike, sizes: int | Sequence[int], weight: ArrayLike, bias: ArrayLike, eps: float, centred: bool
) -> Tensor:
    x, shape = as_float(x, name), layout.as_shape(sizes, name)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{name}: an input of shape {x.shape} does not end in normalized_shape {shape}")
    given = {key: as_float(each, name) for key, each in (("weight", weight), ("bias", bias)) if each is not None}
    for key, each in given.items():
        if each.shape != shape:
            raise ValueError(f"{name}: the {key} has shape {each.shape}, but normalized_shape is {shape}")
    op = _Normalize(name, shape, float(eps), centred, float32 if autocast_mode.get() else x.dtype)
    inputs = (x, given.get("weight"), given.get("bias"))
    if math.prod(shape) > MAX_ROW_WIDTH or not x.size:
        return op.from_reductions(*inputs).astype(op.dtype, copy=False)
    return op(*inputs)


class _Normalize(Op):
    __slots__ = ("_wanted", "centred", "dtype", "eps", "name", "shape")

    def __init__(self, name: str, shape: Shape, eps: float, centred: bool, dtype: DType) -> None:
        self.name, self.shape, self.eps, self.centred, self.dtype = name, shape, eps, centred, dtype

    def forward(self, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Result:
        width = math.prod(self.shape)
        rows, source = x.size // width, dense(x)
        affine = {key: dense(each) for key, each in (("weight", weight), ("bias", bias)) if each is not None}
        out, statistics = allocate(x.shape, self.dtype), allocate((rows, 2), float32)
        tensors = ("x", "out", *affine)
        launch = row_launch(stream.caps, "normalize", self.name, rows, width, tensors, "out", centred=self.centred)
        stream.launch(
            launch.kernel,
            launch.groups,
            reads={"x": source, **affine},
            writes={"out": out, "statistics": statistics},
            params=launch.params | {"share": 1 / width, "eps": self.eps},
        )
        self._wanted = [each.dtype if each is not None and needs_grad(each) else None for each in (x, weight, bias)]
        return out, (source, statistics, affine.get("weight"))

    def backward(
        self, gradient: Tensor, /, x: Tensor, statistics: Tensor, weight: Tensor | None
    ) -> list[Tensor | None]:
        gradient, (x_dtype, weight_dtype, bias_dtype) = dense(gradient), self._wanted
        label, rows, width = f"{self.name}_backward", statistics.shape[0], math.prod(self.shape)
        g = with_layout(gradient, layout.dense((rows, width)))
        results: list[Tensor | None] = [None, None, None]
        if x_dtype is not None:
            reads = {"x": x, "g": gradient} | ({} if weight is None else {"weight": weight})
            tensors = (*reads, "out")
            launch = row_launch(
                stream.caps, "normalize_backward", label, rows, width, tensors, "out", centred=self.centred
            )
            results[0] = out = allocate(x.shape, x_dtype)
            stream.launch(
                launch.kernel,
                launch.groups,
                reads=reads | {"statistics": statistics},
                writes={"out": out},
                params=launch.params | {"share": 1 / width},
            )
        if weight_dtype is not None and bias_dtype is not None and _has_few_rows(rows, width):
            return [results[0], *_affine_sums(g, x, statistics, self.shape, (weight_dtype, bias_dtype))]
        # These come second, so that they fuse into their sums rather than into the kernel that made `g`.
        if weight_dtype is not None:
            mean, scale = (with_layout(statistics, layout.strided((rows, 1), (2, 0), column)) for column in (0, 1))
            operands = {"g": g, "x": with_layout(x, g._layout), "mean": mean, "scale": scale}
            terms = compute(label, "g * ((x - mean) * scale)", float32, **operands)
            results[1] = _column_sums(terms, self.shape, weight_dtype)
        if bias_dtype is not None:
            results[2] = _column_sums(g, self.shape, bias_dtype)
        return results

    def composed_backward(
        self, history: History, gradient: Tensor, /, x: Tensor, _: Tensor, weight: Tensor | None
    ) -> list[Tensor | None]:
        results = history.through(self.from_reductions, gradient, x, weight)
        results[2] = unbroadcast(wide(gradient), self.shape) if history.wants(2) else None
        return results

    def batch(self, level: Level, /, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        if level.holds(weight) or level.holds(bias):
            return astype(affine(self.changed(dtype=float32)(x, None, None), weight, bias), self.dtype, copy=False)
        if not level.size:
            return astype(self.from_reductions(x, weight, bias), self.dtype, copy=False)
        return level.hide(self.changed()(level.show(x), weight, bias))

    def from_reductions(self, x: Tensor, weight: Tensor | None, bias: Tensor | None = None) -> Tensor:
        return affine(standardized(x, tuple(range(-len(self.shape), 0)), self.eps, self.centred), weight, bias)


def _has_few_rows(rows: int, width: int) -> bool:
    """Whether one kernel sums the columns at once. Longer ones are shared among workgroups."""
    return not stream.caps.is_cpu and width % 4 == 0 and rows <= _FEW_ROWS


def _affine_sums(g: Tensor, x: Tensor, statistics: Tensor, shape: Shape, types: Sequence[DType]) -> list[Tensor]:
    rows, vectors = len(g), g.shape[1] // 4
    wide = 2 if vectors <= 4 * stream.caps.cores else 8
    weight, bias = (allocate(shape, each) for each in types)
    stream.launch(
        kernel("rows/affine_sums.wgsl", "layer_norm_sums", vec4=("g", "x", "weight", "bias"), wide=wide),
        layout.ceil_div(vectors, wide),
        reads={"g": g, "x": x, "statistics": statistics},
        writes={"weight": weight, "bias": bias},
        params={"rows": rows, "width": vectors},
    )
    return [weight, bias]


def _column_sums(terms: Tensor, shape: Shape, dtype: DType) -> Tensor:
    return with_layout(reduce(terms, "sum", (0,), dtype), layout.dense(shape))


def standardized(x: Tensor, axes: Shape, eps: float, centred: bool = True) -> Tensor:
    """The definition of a norm over `axes`, in float32."""
    x = wide(x)
    if centred:
        x = x - x.mean(axes, keepdims=True)
        # What rounding left of the mean would be magnified where the row barely varies.
        x = x - x.mean(axes, keepdims=True)
    return x / ((x * x).mean(axes, keepdims=True) + eps) ** 0.5


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias
