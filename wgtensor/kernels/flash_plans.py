"""The sizes and offsets of each flash attention kernel, and the choice among a profile's candidates."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import lru_cache
from typing import ClassVar, Literal, TypeAlias

from wgtensor.dtypes import DType, float16
from wgtensor.layout import ceil_div, round_up
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.profiles import Blocking

Stage: TypeAlias = Literal["forward", "queries", "keys"]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One kernel, `wgsl/attention/<family>.wgsl`, which sees the numbers here as constants in capitals."""

    family: ClassVar[str] = "serial"
    #: The elements in each vector of q, k, v and g.
    width: ClassVar[int] = 4

    stage: Stage
    #: The rows that a workgroup keeps, the rows that it streams at a step, and the vectors in a row.
    rows: int
    columns: int
    vectors: int

    @property
    def keeps_keys(self) -> bool:
        return self.stage == "keys"

    @property
    def kept(self) -> tuple[str, ...]:
        return {"forward": ("q",), "queries": ("q", "g"), "keys": ("k", "v")}[self.stage]

    @property
    def streamed(self) -> tuple[str, ...]:
        return ("q", "g") if self.keeps_keys else ("k", "v")

    @property
    def results(self) -> tuple[str, ...]:
        return {"forward": ("out",), "queries": ("dq",), "keys": ("dk", "dv")}[self.stage]

    def constants(self) -> list[tuple[str, str]]:
        """Names and values, in WGSL."""
        values = {each.name: getattr(self, each.name) for each in fields(self)} | {"keeps_keys": self.keeps_keys}
        return [
            (name.upper(), str(value).lower() if isinstance(value, bool) else f"{value}u")
            for name, value in values.items()
            if isinstance(value, int)
        ]


@dataclass(frozen=True, kw_only=True)
class TiledPlan(Plan):
    family = "tiled"

    sides: int
    lanes: int
    #: The height of the grid of lanes.
    down: int
    #: A lane's share of the rows, of the columns, and of a row's vectors.
    lane_rows: int
    lane_columns: int
    parts: int
    #: The vectors between streamed rows in workgroup memory, and how many of a tile's each lane loads.
    pitch: int
    rounds: int
    #: How far the two inner loops are unrolled.
    vectors_at_once: int
    columns_at_once: int
    copies_kept: bool
    #: Whether registers are to spare, for loading a step ahead and for unrolling further.
    is_roomy: bool


@dataclass(frozen=True, kw_only=True)
class MatrixPlan(Plan):
    family = "matrices"
    width = 8

    edge: int
    subgroup_size: int
    sides: int
    lanes: int
    #: A subgroup's rows.
    height: int
    #: In fragments: a subgroup's rows, a step's columns, a head's size, a subgroup's part of a result's size, and
    #: the parts of those two that enter and leave at once.
    strips: int
    breadth: int
    depth: int
    result_depth: int
    kept_piece: int
    piece: int
    #: The keys of a step. A team of lanes, `spacing` apart, shares each query, and each takes a run of them.
    keys: int
    team: int
    spacing: int
    run: int
    #: The vectors of a tile that each lane loads.
    rounds: int
    #: In vectors of workgroup memory: its size, and where the table's first products and first factors lie.
    memory: int
    products: int
    factors: int
    #: The distances between rows of a tile, of the table and of each piece, all odd against bank conflicts.
    pitch: int
    line: int
    kept_pitch: int
    piece_pitch: int


def _largest_divisor(number: int, most: int) -> int:
    return next(each for each in range(max(most, 1), 0, -1) if number % each == 0)


def _tiled_plan(caps: Capabilities, stage: Stage, dtype: DType, size: int, blocking: Blocking) -> TiledPlan | None:
    """None if it needs more lanes, registers or workgroup memory than there are."""
    _, rows, columns, lane_rows, copies_kept, _ = blocking
    vectors, sides, lanes = size // 4, 1 if stage == "forward" else 2, 8 * rows // lane_rows
    pitch = round_up(vectors, 8)
    shared_bytes = 16 * columns * pitch + 4 * rows * (columns + (8 if stage == "forward" else 0))
    shared_bytes += 4 * sides * rows * size if copies_kept else 0
    sums = lane_rows * pitch // 2 * (2 if stage == "keys" else 1)
    spare = caps.profile.registers - sums
    if lanes > caps.max_lanes or shared_bytes > caps.workgroup_bytes or (lane_rows > 1 and spare < sums):
        return None
    # Compilers start all the loads of an unrolled loop at once, and very long ones miss the instruction cache.
    is_roomy = spare >= 128 and columns * pitch % lanes == 0
    # In float16, NVIDIA's compiler makes the backward kernels twice as slow when that loop is written out whole.
    unrolls_fully = vectors <= 16 and copies_kept and dtype is not float16
    return TiledPlan(
        stage=stage,
        rows=rows,
        columns=columns,
        vectors=vectors,
        sides=sides,
        lanes=lanes,
        down=rows // lane_rows,
        lane_rows=lane_rows,
        lane_columns=columns // 8,
        parts=pitch // 8,
        pitch=pitch,
        rounds=columns * pitch // lanes,
        vectors_at_once=_largest_divisor(vectors, (16 if unrolls_fully else 8) if is_roomy else 4),
        columns_at_once=(8 if vectors <= 16 else 2) if is_roomy else 2,
        copies_kept=copies_kept,
        is_roomy=is_roomy,
    )


def _matrix_plan(caps: Capabilities, stage: Stage, size: int, blocking: Blocking) -> MatrixPlan | None:
    """None if the fragments do not suit it, or it needs more than there is."""
    units = caps.matrices
    if units is None or not units.m == units.n == units.k or units.operand != "f16" or size % 16:
        return None
    edge, strips, breadth = units.m, blocking.lane_rows, blocking.columns // 16
    rows, columns, height = blocking.rows // 16 * edge, breadth * edge, strips * edge
    sides, depth, vectors = 1 if stage == "forward" else 2, size // edge, size // 8
    subgroups = sides * rows // height
    lanes = subgroups * units.subgroup_size
    queries, keys = (columns, rows) if stage == "keys" else (rows, columns)
    team = lanes // queries
    if not team or lanes % queries or keys % (8 * team):
        return None

    result_depth = ceil_div(depth, 2) if stage == "queries" else depth
    pitch = vectors + 1
    products = 2 * columns * pitch
    factors = products + sides * keys // 4
    line = (sides * keys // 4 + (2 if stage == "keys" else 1) * keys // 8) | 1
    memory = products + queries * line
    # Rows enter and leave through the same memory, in pieces as wide as it has room for.
    room = memory // (subgroups * height) - 1
    kept_piece, piece = _largest_divisor(depth, room * 8 // edge), _largest_divisor(result_depth, room * 4 // edge)
    kept_pitch, piece_pitch = kept_piece * edge // 8 + 1, piece * edge // 4 + 1
    memory = max(memory, subgroups * height * piece_pitch)
    memory_bytes = 16 * memory + (4 * rows + 16 if stage == "forward" else 0)
    # What a lane holds throughout, were fragments 16 × 16 in subgroups of 32. A step's own values need the rest.
    registers = strips * size * (depth + 2 * result_depth) // (4 * depth)
    has_registers = registers <= 3 * ceil_div(caps.profile.registers, 4)
    is_even = height * kept_piece * edge % (8 * units.subgroup_size) == 0
    if not (has_registers and is_even and lanes <= caps.max_lanes and memory_bytes <= caps.workgroup_bytes):
        return None
    return MatrixPlan(
        stage=stage,
        rows=rows,
        columns=columns,
        vectors=vectors,
        edge=edge,
        subgroup_size=units.subgroup_size,
        sides=sides,
        lanes=lanes,
        height=height,
        strips=strips,
        breadth=breadth,
        depth=depth,
        result_depth=result_depth,
        kept_piece=kept_piece,
        piece=piece,
        keys=keys,
        team=team,
        spacing=height if stage == "forward" else queries,
        run=keys // team,
        rounds=ceil_div(columns * vectors, lanes),
        memory=memory,
        products=products,
        factors=factors,
        pitch=pitch,
        line=line,
        kept_pitch=kept_pitch,
        piece_pitch=piece_pitch,
    )


@lru_cache(maxsize=256)
def plan_for(caps: Capabilities, stage: Stage, dtype: DType, size: int) -> Plan:
    """The first of the profile's candidates that fits. Lengths play no part, so a new one needs no new shader."""
    for blocking in caps.profile.attention:
        if blocking.is_forward_only and stage != "forward":
            continue
        plan: Plan | None = None
        if blocking.family == "matrices" and dtype is float16:
            plan = _matrix_plan(caps, stage, size, blocking)
        elif blocking.family == "tiled" and not caps.is_cpu:
            plan = _tiled_plan(caps, stage, dtype, size, blocking)
        if plan and caps.allows("attention_tiles" if blocking.family == "tiled" else "attention_fragments"):
            return plan
    return Plan(stage=stage, rows=8 if caps.is_cpu else 64, columns=8 if caps.shares_loads else 1, vectors=size // 4)
