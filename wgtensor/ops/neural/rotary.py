"""Rotary position embeddings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.graph.nodes import needs_grad, record
from wgtensor.kernels.core import ArrayLike, as_float, compute, with_layout
from wgtensor.kernels.reducer import sum_to_shape
from wgtensor.layout import Layout, Shape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_TABLE_GRADIENTS = ("ga * a + gb * b", "gb * a - ga * b")


def rotary_embedding(x: ArrayLike, cos: ArrayLike, sin: ArrayLike) -> Tensor:
    """Rotates each pair `(x[..., t, i], x[..., t, i + D/2])` by an angle, as Llama does.

    Args:
        x: Queries or keys, of shape (..., T, D).
        cos, sin: The cosines and sines of the angles, of shape (T, D/2).
    """
    x, cos, sin = (as_float(each, "rotary_embedding") for each in (x, cos, sin))
    if x.ndim < 2 or x.shape[-1] % 2:
        raise ValueError(f"rotary_embedding: x must have shape (..., T, D) with an even D, not {x.shape}")
    table = (x.shape[-2], x.shape[-1] // 2)
    if cos.shape != table or sin.shape != table:
        raise ValueError(
            f"rotary_embedding: for x of shape {x.shape}, cos and sin need shape {table}, not {cos.shape} and "
            f"{sin.shape}"
        )
    # Results keep x's order in memory, so that splitting heads before and merging them after copy nothing.
    order = tuple(sorted(range(x.ndim - 1), key=lambda axis: -abs(x._layout.strides[axis])))

    def backward(gradient: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None) -> tuple[Tensor | None, ...]:
        to_x = _rotate("rotary_embedding_backward", gradient, cos, sin, order, -1.0)
        if x is None:
            return to_x, None, None
        pairs = {"a": x[..., : table[1]], "b": x[..., table[1] :]}
        pairs |= {"ga": gradient[..., : table[1]], "gb": gradient[..., table[1] :]}
        terms = (compute("rotary_embedding_backward", code, dtypes.float32, **pairs) for code in _TABLE_GRADIENTS)
        return to_x, *(sum_to_shape(term, table) for term in terms)

    out = _rotate("rotary_embedding", x, cos, sin, order, 1.0)
    saved = (cos, sin, x if needs_grad(cos) or needs_grad(sin) else None)
    return record("rotary_embedding", out, (x, cos, sin), backward, saved)


def _rotate(label: str, x: Tensor, cos: Tensor, sin: Tensor, order: Shape, direction: float) -> Tensor:
    """One elementwise step over (the leading axes in `order`, which half, D/2)."""
    half = x.shape[-1] // 2
    outer = tuple(x.shape[axis] for axis in order)
    shape = (*outer, 2, half)

    def paired(place: Layout, halves: int, offset: int = 0) -> Layout:
        step = place.strides[-1]
        strides = (*(place.strides[axis] for axis in order), halves * half * step, step)
        return layout.strided(shape, strides, place.offset + offset * step)

    def repeated(table: Tensor) -> Tensor:
        return with_layout(table, paired(layout.broadcast(table._layout, (*x.shape[:-1], half), label), 0))

    out = compute(
        label,
        "x * cosine + select(direction, -direction, side == 0) * partner * sine",
        x.dtype,
        shape,
        x=with_layout(x, paired(x._layout, 1)),
        partner=with_layout(x, paired(x._layout, -1, half)),
        cosine=repeated(cos),
        sine=repeated(sin),
        side=layout.strided((2, half), (1, 0), 0),
        direction=direction,
    )
    back = (*sorted(range(len(order)), key=order.__getitem__), len(order))
    return with_layout(out, layout.permute(layout.dense((*outer, 2 * half)), back))
