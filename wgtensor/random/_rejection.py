"""The draws that loop until one is accepted, and so need a kernel of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.kernels import generator
from wgtensor.kernels.core import allocate, as_tensor, dense, with_layout
from wgtensor.layout import Shape
from wgtensor.ops.batching import Level
from wgtensor.ops.op import Op, Result
from wgtensor.ops.raw import evaluate, random_counter
from wgtensor.stream import kernel, stream


class _Rejection(Op):
    __slots__ = ("distribution", "name")
    composes = True

    def __init__(self, name: str, distribution: str) -> None:
        self.name, self.distribution = name, distribution

    def forward(self, key: Tensor, element: Tensor, *parameters: Tensor) -> Result:
        out = allocate(element.shape, dtypes.float32 if self.distribution == "gamma" else dtypes.int32)
        spread = (with_layout(each, layout.broadcast(each._layout, out.shape, self.name)) for each in parameters)
        named = dict(zip(("element", "value", "trials"), map(dense, (element, *spread)), strict=False))
        stream.launch(
            kernel(
                "random/rejection.wgsl",
                self.distribution,
                fuses="element",
                span=256,
                streams=(*named, "out"),
                distribution=self.distribution,
            ),
            layout.ceil_div(out.size, 256),
            reads={"key": key, **named},
            writes={"out": out},
            params={"count": out.size},
            flops=1000.0 * out.size,
        )
        return out, ()

    def backward(self, gradient: Tensor, /) -> Sequence[Any]:
        raise NotImplementedError(f"{self.name}: a draw has no gradient for its shape parameters; detach them")

    def batch(self, level: Level, /, key: Tensor, element: Tensor, *parameters: Tensor) -> Tensor:
        return level.hide(self(key, level.show(element), *(level.aligned(each, element.ndim) for each in parameters)))


def _drawn(op: str, distribution: str, shape: Shape, *parameters: Any) -> Tensor:
    element = evaluate(op, "index", dtypes.int32, shape, index=random_counter(op, shape))
    return _Rejection(op, distribution)(generator.next_key(), element, *(as_tensor(each, op) for each in parameters))


def draw_gamma(op: str, concentration: Any, shape: Shape) -> Tensor:
    """For a concentration of 1 or more."""
    return _drawn(op, "gamma", shape, concentration)


def draw_poisson(op: str, mean: Any, shape: Shape) -> Tensor:
    return _drawn(op, "poisson", shape, as_tensor(mean, op).detach())


def draw_binomial(op: str, trials: Tensor, success: Any, failure: Any, shape: Shape) -> Tensor:
    """Takes the weights of both outcomes, since float32 cannot hold a probability that is very near 1."""
    weights = {"a": success, "b": failure}
    rarer = evaluate(op, "select(0.0, min(a, b) / (a + b), a > 0.0 && b > 0.0)", dtypes.float32, **weights)
    count = _drawn(op, "binomial", shape, rarer, trials)
    return evaluate(op, "select(count, trials - count, a > b)", dtypes.int32, count=count, trials=trials, **weights)
