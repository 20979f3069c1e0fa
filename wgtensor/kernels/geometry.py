"""The sizes and offsets of the product kernels, which their templates and their launchers share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from wgtensor.layout import ceil_div
from wgtensor.runtime.capabilities import MatrixUnits
from wgtensor.runtime.profiles import Tiling

#: Which way an operand's loads run. "k" and "side" load vectors along that axis, and the others load scalars.
Mode: TypeAlias = Literal["k", "side", "k_scalars", "side_scalars"]
# What a quantised operand's accessors take.
_LEVELS_BYTES = 64
_SCALE_LEVELS_BYTES = 1024


class Load(NamedTuple):
    """One of the accessor calls that a lane makes for each step along k."""

    number: int
    #: Which of the lane's vectors it is for, and where in that vector, if it loads a scalar.
    turn: int
    part: int


@dataclass(frozen=True)
class Panel:
    """An operand's share of one step, as it lies in workgroup memory. Places count vectors of 16 bytes."""

    name: str
    mode: Mode
    #: Rows of the first operand or columns of the second, and values of k.
    sides: int
    depth: int
    #: The values in a vector, and the lanes that share the moving of the vectors.
    width: int
    lanes: int
    #: Whether the lines in memory run along k, and the distances between them and between buffers.
    lies_along_k: bool
    pitch: int
    size: int

    @property
    def vectors(self) -> int:
        return self.sides * self.depth // self.width

    @property
    def turns(self) -> int:
        """The most vectors that a lane moves."""
        return ceil_div(self.vectors, self.lanes)

    @property
    def loads_vectors(self) -> bool:
        return self.mode in ("k", "side")

    @property
    def loads(self) -> list[Load]:
        parts = 1 if self.loads_vectors else self.width
        return [Load(number, *divmod(number, parts)) for number in range(self.turns * parts)]

    @property
    def extent(self) -> tuple[int, int]:
        """The sides and the values of k that one vector covers."""
        return (1, self.width) if self.mode == "k" else (self.width, 1)

    @property
    def run(self) -> int:
        """How many neighbouring lanes take vectors along the axis that the loads run on."""
        sides, depth = self.extent
        return self.depth // depth if self.mode.startswith("k") else self.sides // sides


@dataclass(frozen=True)
class Tile:
    """A workgroup of `matmul/tiled.wgsl` or `matmul/matrices.wgsl`."""

    tiling: Tiling
    a: Panel
    b: Panel
    #: The lanes, or the subgroups, that stand side by side, and one above another.
    across: int
    down: int
    lanes: int
    #: A lane's sums in vectors of four, or a subgroup's in fragments.
    sum_rows: int
    sum_columns: int
    #: Values of k are summed in slices of this many, in an order that no tiling changes.
    slice: int
    #: Workgroup memory in vectors, and for fragments the pitch of the results that leave through it.
    memory: int
    result_pitch: int = 0
    #: For fragments: a lane's sums leave room to hold the next step's loads from one step into the next.
    has_spare_registers: bool = False
    #: For `matmul/thin.wgsl`: the subgroups that have the same results, and share the values of k.
    sharers: int = 1

    @property
    def workgroup_bytes(self) -> int:
        return 16 * self.memory + 2 * _LEVELS_BYTES + (_SCALE_LEVELS_BYTES if self.tiling.family == "matrices" else 0)

    @property
    def rows_at_once(self) -> int:
        """The rows of a lane's sums that leave together."""
        return 2 if self.sum_columns > 2 else 4


def load_width(units: MatrixUnits | None) -> int:
    """The values in each vector that a tile moves."""
    return 8 if units is not None and units.operand == "f16" else 4


def divides(units: MatrixUnits, tiling: Tiling) -> bool:
    """Whether a subgroup's results are whole fragments, each row of which gives its lanes equal shares of vectors."""
    _, _, _, _, rows, columns = tiling
    return not (rows % units.m or columns % units.n or units.m * columns // 4 % units.subgroup_size)


def tile(tiling: Tiling, units: MatrixUnits | None, a_mode: Mode, b_mode: Mode, sharers: int = 1) -> Tile:
    """The workgroup for a tiling: on `units` if its family is "matrices"."""
    _, rows, columns, depth, lane_rows, lane_columns = tiling
    down, across = rows // lane_rows, columns // lane_columns
    operands = (("a", a_mode, rows), ("b", b_mode, columns))
    panels = []
    if tiling.family == "tiled":
        lanes = down * across
        for name, mode, sides in operands:
            # Against bank conflicts, one vector of padding follows each line, and two more follow every eight.
            pitch = sides // 4 + 1
            panels.append(Panel(name, mode, sides, depth, 4, lanes, False, pitch, depth * pitch + depth // 4))
        a, b = panels
        return Tile(tiling, a, b, across, down, lanes, lane_rows, lane_columns // 4, 8, 2 * (a.size + b.size))

    assert units is not None
    lanes, width = down * across * sharers * units.subgroup_size, load_width(units)
    for name, mode, sides in operands:
        # Panels keep the orientation that they have in storage, with one vector of padding after each line.
        lines, length = (sides, depth) if mode == "k" else (depth, sides)
        pitch = length // width + 1
        panels.append(Panel(name, mode, sides, depth, width, lanes, mode == "k", pitch, lines * pitch))
    a, b = panels
    result_pitch = lane_columns // 4 + 1
    memory = max(a.size + b.size, down * across * sharers * units.m * result_pitch)
    sums = lane_rows // units.m, lane_columns // units.n
    has_spare_registers = rows * columns < 128 * lanes
    return Tile(tiling, a, b, across, down, lanes, *sums, 16, memory, result_pitch, has_spare_registers, sharers)


class Teams(NamedTuple):
    """A workgroup of `matmul/vector.wgsl`."""

    lanes: int
    #: The lanes that read the same columns side by side, and how many columns and rows they take.
    team: int
    team_columns: int
    rows: int
    #: The values of k in a load of the rows, and in a load of the matrix.
    width: int
    run: int

    @property
    def columns(self) -> int:
        return self.lanes // self.team * self.team_columns

    @property
    def results(self) -> int:
        return self.rows * self.columns

    @property
    def adders(self) -> int:
        """The lanes that add up one result's parts."""
        return min(self.lanes // self.results, 16, self.team)
