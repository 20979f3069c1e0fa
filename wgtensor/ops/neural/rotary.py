"""Rotary position embeddings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.graph.history import History
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import ArrayLike, as_float, compute, with_layout
from wgtensor.layout import Layout, Shape
from wgtensor.ops.arrays.manipulation import concat
from wgtensor.ops.batching import Level
from wgtensor.ops.op import Op, Result, public_op, wide
from wgtensor.ops.views import unbroadcast

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


@public_op
def rotary_embedding(x: ArrayLike, cos: ArrayLike, sin: ArrayLike) -> Tensor:
    """Rotates each pair `(x[..., t, i], x[..., t, i + R/2])` by an angle, as Llama does.

    Args:
        x: Queries or keys, of shape (..., T, D).
        cos, sin: The cosines and sines of the angles, of shape (T, R/2). Where R is less than D, the rest of each
            row passes unchanged. Where tokens have positions of their own, they take as many axes as `x` and
            broadcast, such as (B, 1, T, R/2). A factor on both, as yarn has, scales the rotated part.
    """
    x, cos, sin = (as_float(each, "rotary_embedding") for each in (x, cos, sin))
    if x.ndim < 2 or x.shape[-1] % 2:
        raise ValueError(f"rotary_embedding: x must have shape (..., T, D) with an even D, not {x.shape}")
    check_angles("rotary_embedding", x.shape, cos, sin)
    rotated = 2 * cos.shape[-1]
    if rotated < x.shape[-1]:
        return concat([_Rotation()(x[..., :rotated], cos, sin), x[..., rotated:]], axis=-1)
    return _Rotation()(x, cos, sin)


def check_angles(op: str, shape: Shape, cos: Tensor, sin: Tensor) -> None:
    # Tables with some leading axes but not all are refused, or a batch could pass for the heads.
    if not (
        cos.shape == sin.shape
        and cos.ndim in (2, len(shape))
        and cos.shape[-2] == shape[-2]
        and 2 * cos.shape[-1] <= shape[-1]
        and all(size in (1, wanted) for size, wanted in zip(cos.shape[:-2], shape, strict=False))
    ):
        raise ValueError(
            f"{op}: for x of shape {shape}, cos and sin need shape {(shape[-2], shape[-1] // 2)}, not {cos.shape} "
            f"and {sin.shape}. They may have fewer columns, or {len(shape)} axes that broadcast"
        )


class _Rotation(Op):
    """Of whole rows. Its transpose turns the other way."""

    __slots__ = ("direction", "name", "order")

    def __init__(self, name: str = "rotary_embedding", direction: float = 1.0, order: Shape | None = None) -> None:
        self.name, self.direction, self.order = name, direction, order

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Result:
        if self.order is None:
            # Results keep x's order in memory, so that splitting heads before and merging them after copy nothing.
            self.order = tuple(sorted(range(x.ndim - 1), key=lambda axis: -abs(x._layout.strides[axis])))
        out = _rotate(self.name, x, cos, sin, self.order, self.direction)
        return out, (cos, sin, x if needs_grad(cos) or needs_grad(sin) else None)

    def backward(self, gradient: Tensor, /, cos: Tensor, sin: Tensor, x: Tensor | None) -> tuple[Tensor | None, ...]:
        to_x = _Rotation("rotary_embedding_backward", -self.direction, self.order)(gradient, cos, sin)
        if x is None:
            return to_x, None, None
        half = cos.shape[-1]
        a, b, ga, gb = (wide(each[..., part]) for each in (x, gradient) for part in (slice(half), slice(half, None)))
        to_cos, to_sin = ga * a + gb * b, (gb * a - ga * b) * self.direction
        return to_x, unbroadcast(to_cos, cos.shape), unbroadcast(to_sin, sin.shape)

    def composed_backward(
        self, history: History, gradient: Tensor, /, cos: Tensor, sin: Tensor, x: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        x = None if x is None else history.input(0, x)
        return self.backward(gradient, history.input(1, cos), history.input(2, sin), x)

    def batch(self, level: Level, /, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        tables = (level.aligned(each, x.ndim) for each in (cos, sin))
        return level.hide(self.changed(order=None)(level.show(x), *tables))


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
