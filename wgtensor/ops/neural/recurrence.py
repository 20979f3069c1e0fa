"""The cells of recurrent networks, and a cell's run along a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import layout
from wgtensor.dtypes import float32
from wgtensor.graph.history import History
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import allocate, converted, overwrite, with_layout
from wgtensor.kernels.product import product, transposed
from wgtensor.kernels.recurrence import Cell, all_rows, at_time, backward_steps, during, forward_steps
from wgtensor.kernels.reducer import reduce
from wgtensor.ops.arrays.manipulation import split, stack
from wgtensor.ops.batching import Level
from wgtensor.ops.math.exponentials import sigmoid
from wgtensor.ops.math.logic import where
from wgtensor.ops.math.trigonometry import tanh
from wgtensor.ops.neural.activations import relu
from wgtensor.ops.op import Op, Result

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def cell_step(cell: Cell, from_input: Tensor, from_state: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    """The next hidden state, and an LSTM's next cell, from the two shares of the gates."""
    if cell == "gru":
        x, h = split(from_input, 3, -1), split(from_state, 3, -1)
        candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2])
        return [candidate + sigmoid(x[1] + h[1]) * (state[0] - candidate)]
    if cell == "lstm":
        admit, keep, candidate, show = split(from_input + from_state, 4, -1)
        memory = sigmoid(keep) * state[1] + sigmoid(admit) * tanh(candidate)
        return [sigmoid(show) * tanh(memory), memory]
    return [(tanh if cell == "tanh" else relu)(from_input + from_state)]


def _each_step(x: Tensor) -> list[Tensor]:
    """By halves, since a composed gradient pads each slice to the size of what it was cut from."""
    middle = x.shape[1] // 2
    return _each_step(x[:, :middle]) + _each_step(x[:, middle:]) if middle else [x[:, 0]]


class Recurrence(Op):
    """P independent recurrences of T steps over B rows of H units, in float32. T and H are not zero.

    The inputs are:
        projected (P, T, B, gates × H): The input's share of the gates.
        weight (P, gates × H, H): What the hidden state is multiplied by.
        bias (P, gates × H): What a GRU adds to that product. For other cells it is None.
        hidden, memory (P, B, H): The first state. Only an LSTM has the second.
        live (P, T, B): Where it is false, a row keeps its state. None stands for all true.

    The result is the hidden state after each step, (P, T, B, H). An LSTM's last cell follows as one more step.
    """

    __slots__ = ("_needs", "cell", "name")
    consumes_gradient = True

    def __init__(self, name: str, cell: Cell) -> None:
        self.name, self.cell = name, cell

    def forward(
        self,
        projected: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        hidden: Tensor,
        memory: Tensor | None,
        live: Tensor | None,
    ) -> Result:
        self._needs = needs_grad(weight), needs_grad(bias)
        (planes, steps, rows, _), initial = projected.shape, [hidden] if memory is None else [hidden, memory]
        histories = forward_steps(self.cell, projected, weight, bias, live, initial)
        if memory is None:
            out = converted(during(histories[0], 1, steps + 1))
        else:
            out = allocate((planes, steps + 1, rows, weight.shape[2]), float32)
            overwrite(during(out, 0, steps), during(histories[0], 1, steps + 1))
            overwrite(at_time(out, steps), at_time(histories[1], steps))
        return out, (projected, weight, bias, live, *histories)

    def backward(self, gradient: Tensor, /, *saved: Any) -> list[Tensor | None]:
        projected, weight, bias, live, *histories = saved
        steps, results = projected.shape[1], list[Any]([None] * 6)
        results[0], to_gates, results[3] = backward_steps(self.cell, gradient, projected, weight, bias, live, histories)
        if self._needs[0]:
            results[1] = product(transposed(all_rows(to_gates)), all_rows(during(histories[0], 0, steps)), float32)
        if self._needs[1]:
            results[2] = with_layout(reduce(to_gates, "sum", (1, 2)), layout.dense(bias.shape))
        if self.cell == "lstm":
            results[4] = at_time(gradient, steps)
        return results

    def composed_backward(self, history: History, gradient: Tensor, /, *saved: Any) -> list[Any]:
        projected, weight, bias, live, *histories = saved

        def composite(projected: Tensor, weight: Tensor, bias: Tensor | None, *state: Tensor) -> Tensor:
            outputs, matrix = [], weight.mT
            for time, from_input in enumerate(_each_step(projected)):
                from_state = state[0] @ matrix if bias is None else state[0] @ matrix + bias[:, None]
                fresh = cell_step(self.cell, from_input, from_state, state)
                if live is not None:
                    fresh = [where(live[:, time, :, None], *pair) for pair in zip(fresh, state, strict=True)]
                state = tuple(fresh)
                outputs.append(state[0])
            return stack([*outputs, *state[1:]], 1)

        return history.through(composite, gradient, projected, weight, bias, *(at_time(each, 0) for each in histories))

    def batch(self, level: Level, /, *inputs: Any) -> Tensor:
        """Examples that share the weights become more rows, and others more planes."""
        shares = not (level.holds(inputs[1]) or level.holds(inputs[2]))
        axes = (2, None, None, 1, 1, 2) if shares else (0,) * 6

        def merged(x: Tensor, axis: int) -> Tensor:
            order = [*range(1, axis + 1), 0, *range(axis + 1, x.ndim + 1)]
            return (
                level.show(x).permute(order).reshape(*x.shape[:axis], level.size * x.shape[axis], *x.shape[axis + 1 :])
            )

        axis, length = (2, inputs[0].shape[2]) if shares else (0, inputs[0].shape[0])
        out = self.changed()(
            *(x if x is None or at is None else merged(x, at) for x, at in zip(inputs, axes, strict=True))
        )
        return level.hide(out.reshape(*out.shape[:axis], level.size, length, *out.shape[axis + 1 :]), axis)
