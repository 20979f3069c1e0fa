"""Recurrent layers that run over whole sequences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.errors import warn
from wgtensor.graph.modes import autocast_mode, switched
from wgtensor.kernels.core import ArrayLike, as_tensor, refuse_negative
from wgtensor.nn.parameter import Parameter
from wgtensor.nn.recurrent.base import Recurrent
from wgtensor.nn.utils.rnn import PackedSequence, in_batch_order, packed_rows, padded_rows, presence
from wgtensor.ops.arrays.creation import arange, zeros
from wgtensor.ops.arrays.indexing import take
from wgtensor.ops.arrays.manipulation import concat, flip, stack
from wgtensor.ops.batching import all_examples
from wgtensor.ops.math.logic import where
from wgtensor.ops.neural.dropout import dropout
from wgtensor.ops.neural.recurrence import Recurrence
from wgtensor.ops.op import wide
from wgtensor.ops.precision import product_dtype
from wgtensor.ops.products.matmul import wide_linear

_KINDS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def _planes(parts: Sequence[Tensor]) -> Tensor:
    return wide(stack(parts) if len(parts) > 1 else parts[0][None])


def _in_step_order(parts: Sequence[Tensor]) -> list[Tensor]:
    """A tensor for each direction. The second runs backwards, and so starts with the padding."""
    return [flip(each, 0) if direction else each for direction, each in enumerate(parts)]


class _Layers(Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        name = type(self).__name__
        if layout.as_integer(num_layers, name, "num_layers") < 1:
            raise ValueError(f"{name}: num_layers must be positive, not {num_layers}")
        if isinstance(dropout, bool) or not 0 <= dropout <= 1:
            raise ValueError(f"{name}: dropout must be between 0 and 1, not {dropout}")
        if proj_size and self._cell != "lstm":
            raise ValueError(f"{name}: only an LSTM takes proj_size")
        if not 0 <= layout.as_integer(proj_size, name, "proj_size") < hidden_size:
            raise ValueError(f"{name}: proj_size must be from 0 to hidden_size - 1, not {proj_size}")
        if dropout and num_layers == 1:
            warn(f"{name}: dropout applies between layers, so with num_layers=1 it does nothing")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        width = proj_size or hidden_size
        for layer in range(num_layers):
            for suffix in (suffixes := self._suffixes(layer)):
                self._add_weights(suffix, width * len(suffixes) if layer else input_size, width)
                if proj_size:
                    self.register_parameter(f"weight_hr{suffix}", Parameter(zeros((proj_size, hidden_size))))
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def _weights(self, layer: int) -> list[list[Any]]:
        """For each direction, a tensor or None for each of `_KINDS`."""
        return [[getattr(self, kind + suffix, None) for kind in _KINDS] for suffix in self._suffixes(layer)]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each layer and direction."""
        groups = [group for layer in range(self.num_layers) for group in self._weights(layer)]
        return [[each for each in group if each is not None] for group in groups]

    def flatten_parameters(self) -> None:
        """Does nothing, since the kernels take the parameters where they lie."""

    def forward(self, input: Any, hx: Any = None, *, lengths: ArrayLike | None = None) -> tuple[Any, Any]:
        """The last layer's output at each step, and each layer's and direction's final state.

        Args:
            input: (steps, batch, input_size), or with `batch_first` (batch, steps, input_size); one sequence of
                (steps, input_size); or a `PackedSequence`, which gives a packed output.
            hx: The first state, (layers × directions, batch, width), or an LSTM's pair of them. The default is zeros.
            lengths: The steps of each sequence that are not padding. Outputs after those are zeros, and the final
                state is that of the sequence's own end. A tensor of them is not read back.
        """
        name = type(self).__name__
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError(f"{name}: a PackedSequence has its own lengths")
            return self._packed(input, hx)
        x = self._checked_input(input, (2, 3))
        is_batched = x.ndim == 3
        x = x.swapaxes(0, 1) if is_batched and self.batch_first else x
        if not len(x):
            raise ValueError(f"{name}: a sequence needs at least one step")
        state = self._state_for(hx, x.shape[1:-1])
        live = None if lengths is None else self._live(lengths, len(x), x.shape[1:-1])
        if not is_batched:
            out, state = self._run(x[:, None], [each[:, None] for each in state], live)
            return out[:, 0], self._as_given([each[:, 0] for each in state])
        out, state = self._run(x, state, live)
        return out.swapaxes(0, 1) if self.batch_first else out, self._as_given(state)

    def _packed(self, sequence: PackedSequence, hx: Any) -> tuple[PackedSequence, Any]:
        name = type(self).__name__
        present = presence(sequence, name)
        x = self._checked_input(padded_rows(sequence.data, present), (3, 3))
        state = self._state_for(hx, x.shape[1:2])
        if hx is not None and sequence.sorted_indices is not None:
            state = [take(each, sequence.sorted_indices, 1) for each in state]
        out, state = self._run(x, state, as_tensor(present, name))
        final = self._as_given([in_batch_order(each, sequence, 1) for each in state])
        return sequence._replace(data=packed_rows(out, present)), final

    def _state_for(self, hx: Any, batch: layout.Shape) -> list[Tensor]:
        count = self.num_layers * len(self._suffixes(0))
        return self._first_state(hx, (count, *batch), self.proj_size or self.hidden_size)

    def _as_given(self, state: list[Tensor]) -> Any:
        return tuple(state) if self._cell == "lstm" else state[0]

    def _live(self, lengths: ArrayLike, steps: int, batch: layout.Shape) -> Tensor:
        """Whether each step of each sequence counts, as (steps, batch)."""
        name, is_on_host = type(self).__name__, not isinstance(lengths, Tensor)
        counts: Any = np.asarray(lengths) if is_on_host else lengths
        if counts.shape != batch or (counts.size and counts.dtype.kind not in "iu"):
            raise ValueError(f"{name}: lengths must be integers of shape {batch}, not {counts.dtype} of {counts.shape}")
        message = f"{name}: lengths must be from 0 to the input's number of steps"
        if is_on_host and ((counts < 0) | (counts > steps)).any():
            raise ValueError(f"{message}, {steps}, but run from {counts.min()} to {counts.max()}")
        counts = as_tensor(counts, name).astype(dtypes.int32, copy=False)
        if not is_on_host:
            refuse_negative(all_examples(where(counts > steps, -1, counts)), name, message)
        return arange(steps)[:, None] < counts

    def _run(self, x: Tensor, state: list[Tensor], live: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        dtype, directions, finals = product_dtype(x, self._weights(0)[0][0]), len(self._suffixes(0)), []
        if live is not None:
            # Otherwise a NaN in the padding would reach the weights' gradients, as zero times NaN.
            x = where(live[:, :, None], x, 0)
        for layer in range(self.num_layers):
            if layer:
                x = dropout(x, self.dropout, self.dropout > 0 and self.training)
            x, final = self._layer(layer, x, [each[layer * directions :][:directions] for each in state], live)
            x = (x if live is None else where(live[:, :, None], x, 0)).astype(dtype, copy=False)
            finals.append(final)
        return x, [concat(column).astype(dtype, copy=False) for column in zip(*finals, strict=True)]

    def _layer(self, layer: int, x: Tensor, state: list[Tensor], live: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        """Both directions run in the same kernels. Only the input's product follows `autocast`."""
        input_weights, weights, input_biases, biases, projections = zip(*self._weights(layer), strict=True)
        bias = None
        if self._cell == "gru":
            bias = _planes(biases) if self.bias else zeros((len(weights), 3 * self.hidden_size))
        elif self.bias:
            input_biases = tuple(wide(a) + wide(b) for a, b in zip(input_biases, biases, strict=True))
        shares = [wide_linear(x, *pair) for pair in zip(input_weights, input_biases, strict=True)]
        projected, weight = _planes(_in_step_order(shares)), _planes(weights)
        masks = None if live is None else stack(_in_step_order([live] * len(weights)))
        with switched(autocast_mode, False):
            if self.proj_size:
                outputs, final = self._projected_steps(projected, weight, _planes(projections), state, masks)
            else:
                outputs, final = self._steps(projected, weight, bias, state, masks)
        return concat(_in_step_order(list(outputs)), -1) if self.bidirectional else outputs[0], final

    def _steps(
        self, projected: Tensor, weight: Tensor, bias: Tensor | None, state: list[Tensor], live: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        steps, memory = projected.shape[1], state[1] if self._cell == "lstm" else None
        out = Recurrence(type(self).__name__, self._cell)(projected, weight, bias, state[0], memory, live)
        return out[:, :steps], [out[:, steps - 1 + place] for place in range(len(state))]

    def _projected_steps(
        self, projected: Tensor, weight: Tensor, projection: Tensor, state: list[Tensor], live: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        """The projection joins the recurrent weight, and the first state joins the input of a row's first step."""
        hidden, memory = state
        is_first = (arange(projected.shape[1]) == 0)[:, None] if live is None else live & (live.cumsum(1) == 1)
        projected = projected + where(is_first[..., None], (hidden @ weight.mT)[:, None], 0)
        full, (_, memory) = self._steps(projected, weight @ projection, None, [zeros(memory.shape), memory], live)
        outputs = full @ projection.mT[:, None]
        last = outputs[:, -1] if live is None else where(live.any(1)[..., None], outputs[:, -1], hidden)
        return outputs, [last, memory]


class RNN(_Layers):
    """Elman's network: each state is the `nonlinearity`, "tanh" or "relu", of the input's and the state's products.

    The other arguments are those of `LSTM`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)


class LSTM(_Layers):
    """Long short-term memory. Its state is a pair of the hidden state and the cell.

    Args:
        dropout: The rate of dropout between layers.
        bidirectional: Each layer also runs backwards, and its output has both directions side by side.
        proj_size: If not 0, a learned matrix narrows the hidden state to this width.

    >>> lstm = nn.LSTM(3, 5, num_layers=2, batch_first=True)
    >>> out, (hidden, cell) = lstm(wg.ones((4, 7, 3)), lengths=[7, 2, 5, 1])
    >>> out.shape, hidden.shape
    ((4, 7, 5), (2, 4, 5))
    """

    _cell = "lstm"


class GRU(_Layers):
    """Gated recurrent units. The arguments are those of `LSTM`, but `proj_size` must be 0."""

    _cell = "gru"
