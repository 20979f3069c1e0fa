"""One step of a recurrent network, for loops that are written by hand."""

from __future__ import annotations

from typing import Any

from wgtensor.kernels.core import ArrayLike
from wgtensor.nn.recurrent.base import Recurrent
from wgtensor.ops.neural.recurrence import cell_step
from wgtensor.ops.precision import product_dtype
from wgtensor.ops.products.matmul import wide_linear


class _Cell(Recurrent):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, hidden_size)
        self.reset_parameters()

    def forward(self, input: ArrayLike, hx: Any = None) -> Any:
        """The next state, for an input of shape (batch, input_size) or (input_size,). `hx` is zeros by default."""
        x = self._checked_input(input, (1, 2))
        state, dtype = self._first_state(hx, x.shape[:-1], self.hidden_size), product_dtype(x, self.weight_ih)
        shares = wide_linear(x, self.weight_ih, self.bias_ih), wide_linear(state[0], self.weight_hh, self.bias_hh)
        fresh = tuple(each.astype(dtype, copy=False) for each in cell_step(self._cell, *shares, state))
        return fresh if self._cell == "lstm" else fresh[0]


class RNNCell(_Cell):
    """One step of `RNN`."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh") -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias)


class LSTMCell(_Cell):
    """One step of `LSTM`. Its state is a pair of the hidden state and the cell.

    >>> hidden, cell = nn.LSTMCell(3, 5)(wg.ones((2, 3)))
    >>> hidden.shape
    (2, 5)
    """

    _cell = "lstm"


class GRUCell(_Cell):
    """One step of `GRU`."""

    _cell = "gru"
