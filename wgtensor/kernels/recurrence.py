"""The time steps of a recurrent layer, forward and backward, with no gradient.

Tensors are float32, and their first axis stacks independent recurrences, such as a layer's two directions.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from wgtensor import layout
from wgtensor.dtypes import float32
from wgtensor.kernels.core import allocate, compute, converted, dense, filled, overwrite, with_layout
from wgtensor.kernels.product import product, transposed
from wgtensor.layout import ceil_div
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream import kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

Cell: TypeAlias = Literal["tanh", "relu", "gru", "lstm"]

#: The blocks of rows in a cell's weights.
GATES: dict[Cell, int] = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}
_LANES = 128
# With more multiplications than this for each core, a tiled product saves more than its own dispatches cost.
_MOST_INSIDE = 1 << 19
# A lane waits for memory once at each of its steps along the inner axis.
_STEPS_A_LANE = 8


class _Teams(NamedTuple):
    """How a step's kernel shares out its own product."""

    lanes: int
    #: The lanes that share a sum, the units that they serve, and the elements in one load.
    team: int
    team_units: int
    width: int
    #: A workgroup's results.
    rows: int
    units: int


def _teams(caps: Capabilities, rows: int, units: int, gates: int, depth: int) -> _Teams | None:
    if caps.is_cpu or layout.round_up(rows, 4) * units * gates * depth > _MOST_INSIDE * caps.cores:
        return None
    width, team_units = 1 if depth % 4 else 4, 4 if gates == 1 else 1
    team = min(max(layout.next_power_of_two(ceil_div(depth, width * _STEPS_A_LANE)), 8), 32)
    down = 4 if team == 8 else 2
    return _Teams(_LANES, team, team_units, width, 4 * down, _LANES // team // down * team_units)


def _run_steps(
    direction: str,
    cell: Cell,
    times: Iterable[int],
    state: Tensor,
    weight: Tensor,
    shape: layout.Shape,
    reads: Mapping[str, Tensor | None],
    updates: Mapping[str, Tensor],
) -> Tensor:
    """Each step makes the next `state` from `state @ weight.mT`. `shape` is (planes, steps, rows, units)."""
    planes, steps, rows, units = shape
    gates, depth = weight.shape[1] // units, weight.shape[2]
    teams = _teams(stream.caps, planes * rows, units, gates, depth)
    vec4 = ("state", "weight") if teams and teams.width == 4 else ()
    label, template = f"{cell}_step_{direction}", f"recurrent/{direction}.wgsl"
    step = kernel(template, label, vec4=vec4, cell=cell, gates=gates, blocks=GATES[cell], teams=teams)
    params = {"planes": planes, "steps": steps, "rows": rows, "units": units}
    bound = {name: dense(each) for name, each in reads.items() if each is not None}
    groups, flops = ceil_div(planes * rows * units, 256), 0.0
    traffic = 4.0 * planes * rows * units * (2 * GATES[cell] + 6)
    if teams:
        bound["weight"], state, params["depth"] = dense(weight), dense(state), depth // teams.width
        groups = planes * ceil_div(rows, teams.rows) * ceil_div(units, teams.units)
        flops, traffic = 2.0 * rows * weight.size, traffic + 4.0 * weight.size
    for time in times:
        operand = {"state": state} if teams else {"sums": product(state, transposed(weight), float32)}
        state = allocate(state.shape, float32)
        stream.launch(
            step,
            groups,
            reads=bound | operand,
            updates=updates,
            writes={"latest": state},
            params=params | {"time": time},
            flops=flops,
            traffic=traffic,
        )
    return state


def during(x: Tensor, start: int, stop: int) -> Tensor:
    """Some of the time steps of `x`."""
    return with_layout(x, layout.narrow(x._layout, 1, start, stop))


def at_time(x: Tensor, time: int) -> Tensor:
    return with_layout(x, layout.select(x._layout, 1, time))


def all_rows(x: Tensor) -> Tensor:
    """The rows of all time steps as one matrix for each plane."""
    planes, steps, rows, width = x.shape
    through = layout.reshape(x._layout, (planes, steps * rows, width))
    return all_rows(converted(x)) if through is None else with_layout(x, through)


def forward_steps(
    cell: Cell, projected: Tensor, weight: Tensor, bias: Tensor | None, live: Tensor | None, initial: list[Tensor]
) -> list[Tensor]:
    """For the hidden state, and an LSTM's cell, their values before each step and after the last."""
    planes, steps, rows, _ = projected.shape
    units = weight.shape[2]
    histories = [allocate((planes, steps + 1, rows, units), float32) for _ in initial]
    for history, first in zip(histories, initial, strict=True):
        overwrite(at_time(history, 0), first)
    reads = {"projected": projected, "bias": bias, "live": live}
    updates = dict(zip(("hidden", "cells"), histories, strict=False))
    _run_steps("forward", cell, range(steps), initial[0], weight, (planes, steps, rows, units), reads, updates)
    return histories


def backward_steps(
    cell: Cell,
    gradient: Tensor,
    projected: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    live: Tensor | None,
    histories: list[Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `projected`, of the recurrent products, and of the first hidden state. It changes `gradient`.

    One large product makes the gates again, which costs less than keeping them.
    """
    planes, steps, rows, width = projected.shape
    sums = product(all_rows(during(histories[0], 0, steps)), transposed(weight), float32, projected.shape)
    added = projected if bias is None else with_layout(dense(bias), layout.dense((planes, 1, 1, width)))
    gates = compute("gates", "sums + added", float32, sums=sums, added=added)
    del sums
    updates = {"g": gradient, "gates": gates} | ({"projected": converted(projected)} if cell == "gru" else {})
    reads = {"live": live, "history": histories[-1] if GATES[cell] > 1 else None}
    shape, nothing = (planes, steps, rows, weight.shape[2]), filled((planes, rows, width), 0, float32)
    first = _run_steps("backward", cell, reversed(range(steps)), nothing, transposed(weight), shape, reads, updates)
    to_first = compute("add", "a + b", float32, a=product(first, weight, float32), b=at_time(gradient, 0))
    return updates.get("projected", gates), gates, to_first
