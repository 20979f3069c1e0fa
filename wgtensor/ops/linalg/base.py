"""What the ops on stacks of matrices share: their checks, and how they are batched and differentiated again."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from wgtensor import layout
from wgtensor.dtypes import float32
from wgtensor.errors import LinAlgError
from wgtensor.graph.history import History
from wgtensor.graph.modes import autocast_mode, switched
from wgtensor.kernels.core import ArrayLike, as_inexact, dense, with_layout
from wgtensor.ops.batching import Level
from wgtensor.ops.complexes import conjugated
from wgtensor.ops.op import Function, Op, Result, public_op, wide
from wgtensor.ops.raw import evaluate

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

EPSILON = 2.0**-23


def linalg_op(function: Function) -> Function:
    """A public op whose products stay in float32 under `autocast`."""

    @functools.wraps(function)
    def in_float32(*args: Any, **kwargs: Any) -> Any:
        with switched(autocast_mode, False):
            return function(*args, **kwargs)

    return cast(Function, public_op(in_float32))


def check_matrices(x: Tensor, op: str, square: bool = False) -> Tensor:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise LinAlgError(f"{op}: needs a {'square ' * square}matrix or a stack of them, not shape {x.shape}")
    return x


def as_matrices(x: ArrayLike, op: str, square: bool = False) -> Tensor:
    return check_matrices(wide(as_inexact(x, op)), op, square)


def adjoint(x: Tensor) -> Tensor:
    return conjugated(x).mT


def binary_scale(peak: Tensor) -> Tensor:
    """A power of two near `peak`, with no gradient. Dividing by it is exact, and keeps squares in range."""
    return evaluate("binary_scale", "two_to_the(clamp(i32(exponent_field(x)) - 127, -126, 126))", float32, x=peak)


class MatrixOp(Op):
    """An op on stacks of equal rank. Its gradient is made of ops, and so can be differentiated again."""

    __slots__ = ("name",)
    #: How many of the first inputs `gradients` needs, and whether it needs the results.
    keeps_inputs = 0
    keeps_results = True

    def __init__(self, name: str) -> None:
        self.name = name

    def run(self, *inputs: Any, **unused: Any) -> Any:
        """The result, or a tuple of them, from inputs with no history."""
        raise NotImplementedError

    def gradients(self, *gradient_and_kept: Any, **unused: Any) -> Sequence[Tensor | None]:
        raise NotImplementedError

    def forward(self, *inputs: Tensor) -> Result:
        out = self.run(*(with_layout(x, x._layout) for x in inputs))
        results = tuple(with_layout(dense(x), layout.dense(x.shape)) for x in (out if type(out) is tuple else (out,)))
        kept = (*inputs[: self.keeps_inputs], *(results if self.keeps_results else ()))
        return results if type(out) is tuple else results[0], kept

    def backward(self, gradient: Any, /, *saved: Tensor) -> Sequence[Tensor | None]:
        return self.gradients(gradient, *saved)

    def composed_backward(self, history: History, gradient: Any, /, *saved: Tensor) -> Sequence[Tensor | None]:
        inputs = [history.input(index, x) for index, x in enumerate(saved[: self.keeps_inputs])]
        results = [history.output(x, index) for index, x in enumerate(saved[self.keeps_inputs :])]
        return self.gradients(gradient, *inputs, *results)

    def batch(self, level: Level, /, *inputs: Tensor) -> Any:
        out = self.changed()(*(level.show(x) if level.holds(x) else x[None] for x in inputs))
        return tuple(map(level.hide, out)) if type(out) is tuple else level.hide(out)
