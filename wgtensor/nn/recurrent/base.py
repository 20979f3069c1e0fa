"""What recurrent layers and cells share: their parameters, and the checks of their inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from wgtensor import layout
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import as_float
from wgtensor.kernels.recurrence import GATES, Cell
from wgtensor.nn import init
from wgtensor.nn.module import Module
from wgtensor.nn.parameter import Parameter
from wgtensor.ops.arrays.creation import zeros
from wgtensor.ops.op import wide

_DEFAULTS = {"proj_size": 0, "num_layers": 1, "nonlinearity": "tanh", "bias": True, "batch_first": False}
_DEFAULTS |= {"dropout": 0, "bidirectional": False}


class Recurrent(Module):
    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        name = type(self).__name__
        self.input_size, self.hidden_size = layout.as_shape((input_size, hidden_size), name)
        if not hidden_size:
            raise ValueError(f"{name}: hidden_size must be positive")
        self.bias = bias

    @property
    def _cell(self) -> Cell:
        """An Elman network's nonlinearity is its whole cell."""
        if self.nonlinearity not in ("tanh", "relu"):
            raise ValueError(f'{type(self).__name__}: nonlinearity must be "tanh" or "relu", not {self.nonlinearity!r}')
        return self.nonlinearity

    def _add_weights(self, suffix: str, input_width: int, state_width: int) -> None:
        rows = GATES[self._cell] * self.hidden_size
        self.register_parameter(f"weight_ih{suffix}", Parameter(zeros((rows, input_width))))
        self.register_parameter(f"weight_hh{suffix}", Parameter(zeros((rows, state_width))))
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name + suffix, Parameter(zeros(rows)) if self.bias else None)

    def reset_parameters(self) -> None:
        """Draws every parameter uniformly from ±1/√hidden_size."""
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def _checked_input(self, input: Any, ranks: tuple[int, int]) -> Tensor:
        name = type(self).__name__
        x = as_float(input, name)
        if x.ndim not in ranks or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{name}: the input must have {ranks[0]} or {ranks[1]} axes, the last of size {self.input_size}, "
                f"but has shape {x.shape}"
            )
        return x

    def _first_state(self, hx: Any, leading: layout.Shape, state_width: int) -> list[Tensor]:
        """The hidden state, and an LSTM's cell, in float32."""
        name, is_lstm = type(self).__name__, self._cell == "lstm"
        shapes = [(*leading, state_width), (*leading, self.hidden_size)][: 1 + is_lstm]
        if hx is None:
            return [zeros(shape) for shape in shapes]
        if is_lstm and not (isinstance(hx, Sequence) and len(hx) == 2):
            raise TypeError(f"{name}: hx must be a pair of the hidden state and the cell")
        state = [wide(as_float(each, name)) for each in (hx if is_lstm else [hx])]
        if (given := [each.shape for each in state]) != shapes:
            needed, found = (" and ".join(map(str, each)) for each in (shapes, given))
            raise ValueError(f"{name}: for this input, hx must have shape {needed}, not {found}")
        return state

    def extra_repr(self) -> str:
        changed = [
            f"{key}={value}" for key, usual in _DEFAULTS.items() if (value := vars(self).get(key, usual)) != usual
        ]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])
