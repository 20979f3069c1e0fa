"""Recomputing a block from half of its input's bytes. In a large quantised model those inputs are most of a step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import wgtensor as wg
from wgtensor._tensor import Tensor


class _GradientPath(wg.Function):
    """Zeros that take no memory, and whose gradient goes to `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return wg.broadcast_to(wg.zeros(()), x.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def checkpoint_compactly(block: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
    """As `checkpoint`, for a block that adds to its float32 input `x`.

    Its branches read `x` with float16's precision, as their products do anyway, but each row has a scale of its own
    and so cannot overflow. What that rounding took is added back, so the residual stream keeps all its bits.
    """
    exact = x.detach()
    scales = wg.maximum(wg.abs(exact).max(axis=-1, keepdims=True), 2.0**-100) * 2.0**-14
    halves = (exact / scales).astype(wg.float16)

    def run(path: Tensor) -> Tensor:
        return block(halves * scales + path, *arguments)

    return wg.checkpoint(run, _GradientPath.apply(x)) + (exact - halves * scales)
