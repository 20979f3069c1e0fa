"""Layer norm and RMS norm. Statistics are float32 whatever the input is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType, float32
from wgtensor.graph.modes import autocast_mode
from wgtensor.graph.nodes import needs_grad, record
from wgtensor.kernels.core import ArrayLike, allocate, as_float, compute, dense, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.kernels.rows import MAX_ROW_WIDTH, row_launch
from wgtensor.layout import Shape
from wgtensor.ops.keywords import also_named
from wgtensor.stream import stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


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
    dtype, width = float32 if autocast_mode.get() else x.dtype, math.prod(shape)
    if width > MAX_ROW_WIDTH or not x.size:
        return _from_reductions(x, len(shape), given, eps, centred).astype(dtype, copy=False)

    rows, source = x.size // width, dense(x)
    affine = {key: dense(each) for key, each in given.items()}
    out, statistics = allocate(x.shape, dtype), allocate((rows, 2), float32)
    launch = row_launch(stream.caps, "normalize", name, rows, width, ("x", "out", *affine), "out", centred=centred)
    stream.launch(
        launch.kernel,
        launch.groups,
        reads={"x": source, **affine},
        writes={"out": out, "statistics": statistics},
        params=launch.params | {"share": 1 / width, "eps": float(eps)},
    )
    inputs = (x, given.get("weight"), given.get("bias"))
    wanted = [each.dtype if each is not None and needs_grad(each) else None for each in inputs]

    def backward(gradient: Tensor, x: Tensor, statistics: Tensor, weight: Tensor | None) -> list[Tensor | None]:
        gradient, (x_dtype, weight_dtype, bias_dtype) = dense(gradient), wanted
        g = with_layout(gradient, layout.dense((rows, width)))
        results: list[Tensor | None] = [None, None, None]
        if x_dtype is not None:
            reads = {"x": x, "g": gradient} | ({} if weight is None else {"weight": weight})
            launch = row_launch(
                stream.caps,
                "normalize_backward",
                f"{name}_backward",
                rows,
                width,
                (*reads, "out"),
                "out",
                centred=centred,
            )
            results[0] = out = allocate(x.shape, x_dtype)
            stream.launch(
                launch.kernel,
                launch.groups,
                reads=reads | {"statistics": statistics},
                writes={"out": out},
                params=launch.params | {"share": 1 / width},
            )
        # These come second, so that they fuse into their sums rather than into the kernel that made `g`.
        if weight_dtype is not None:
            mean, scale = (with_layout(statistics, layout.strided((rows, 1), (2, 0), column)) for column in (0, 1))
            operands = {"g": g, "x": with_layout(x, g._layout), "mean": mean, "scale": scale}
            terms = compute(f"{name}_backward", "g * ((x - mean) * scale)", float32, **operands)
            results[1] = _column_sums(terms, shape, weight_dtype)
        if bias_dtype is not None:
            results[2] = _column_sums(g, shape, bias_dtype)
        return results

    return record(name, out, inputs, backward, (source, statistics, affine.get("weight")))


def _column_sums(terms: Tensor, shape: Shape, dtype: DType) -> Tensor:
    return with_layout(reduce(terms, "sum", (0,), dtype), layout.dense(shape))


def _from_reductions(x: Tensor, rank: int, affine: dict[str, Tensor], eps: float, centred: bool) -> Tensor:
    axes, x = tuple(range(-rank, 0)), x.astype(dtypes.float32, copy=False)
    if centred:
        x = x - x.mean(axes, keepdims=True)
        # What rounding left of the mean would be magnified where the row barely varies.
        x = x - x.mean(axes, keepdims=True)
    x = x / ((x * x).mean(axes, keepdims=True) + eps) ** 0.5
    if "weight" in affine:
        x = x * affine["weight"]
    return x + affine["bias"] if "bias" in affine else x
