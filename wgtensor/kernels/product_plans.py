"""The launch of each family of product kernel, from its operands' layouts."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from wgtensor import layout
from wgtensor.kernels import geometry
from wgtensor.kernels.geometry import Mode, Teams
from wgtensor.kernels.tilings import Choice
from wgtensor.layout import Layout, ceil_div, round_up
from wgtensor.runtime.capabilities import Capabilities, MatrixUnits
from wgtensor.runtime.profiles import Tiling
from wgtensor.stream import Kernel, kernel
from wgtensor.stream.instructions import Param

# The longest run of k that one lane adds up in the untiled kernels, for accuracy and for Mesa's loop limit.
_MAX_SERIAL_K = 4096
# The tile of `thin.wgsl`, its subgroups, and how many fragments of a step each of those may take.
_THIN_SIDE, _SHARERS, _THIN_SHARES = 16, 8, (4, 3, 2, 1)


class Operand(NamedTuple):
    """A matrix as (batch, side, k): the side is a row of the first operand, or a column of the second."""

    batch: Layout
    sides: int
    side_stride: int
    k_stride: int

    @classmethod
    def of(cls, matrix: Layout, side_axis: int, k_axis: int) -> Operand:
        batch = layout.strided(matrix.shape[:-2], matrix.strides[:-2], matrix.offset)
        return cls(batch, matrix.shape[side_axis], matrix.strides[side_axis], matrix.strides[k_axis])

    def mode(self, width: int) -> Mode:
        strides = (self.batch.offset, *(stride for _, stride in self.batch.dims))
        is_aligned = all(stride % width == 0 for stride in strides)
        if is_aligned and self.k_stride == 1 and (self.side_stride % width == 0 or self.sides == 1):
            return "k"
        # Vector indices are unsigned, so a negative stride would not survive being divided by the width.
        if is_aligned and self.side_stride == 1 and self.k_stride % width == 0 and self.k_stride >= 0:
            return "side"
        return "k_scalars" if abs(self.k_stride) <= abs(self.side_stride) else "side_scalars"

    def has_vectors(self, width: int) -> bool:
        return self.mode(width) in ("k", "side")

    def params(self, name: str) -> dict[str, Param]:
        return {f"{name}_{field}": value for field, value in self._asdict().items()}


class Problem(NamedTuple):
    a: Operand
    b: Operand
    #: The result's columns, which may be more than the second operand has.
    n: int
    k: int

    @classmethod
    def of(cls, first: Layout, second: Layout, n: int) -> Problem:
        return cls(Operand.of(first, -2, -1), Operand.of(second, -1, -2), n, first.shape[-1])


class Plan(NamedTuple):
    kernel: Kernel
    groups: int
    params: dict[str, Param]
    splits: int
    #: The kernel takes the second operand as `a`.
    is_swapped: bool = False


def _plan(launched: Kernel, groups: int, problem: Problem, chunk: int) -> Plan:
    a, b, n, k = problem
    splits = ceil_div(k, chunk)
    sizes = {"m": a.sides, "n": n, "k": k, "k_chunk": chunk, "batch": a.batch.size, "splits": splits}
    return Plan(launched, groups, a.params("a") | b.params("b") | sizes, splits)


def load_width(caps: Capabilities, tiling: Tiling) -> int:
    return geometry.load_width(caps.matrices if tiling.family == "matrices" else None)


def tiled_kernel(
    caps: Capabilities,
    template: str,
    label: str,
    tiling: Tiling,
    modes: tuple[Mode, Mode],
    vector_output: bool,
    sharers: int = 1,
    **constants: Any,
) -> Kernel:
    """A kernel of any family that has a tiling, or a template that extends one."""
    wide = tuple(name for name, mode in zip("ab", modes, strict=True) if mode in ("k", "side"))
    takes_halves = load_width(caps, tiling) == 8
    return kernel(
        template,
        f"{label}_{tiling.rows}x{tiling.columns}",
        vec4=(() if takes_halves else wide) + (("out",) if vector_output else ()),
        packed=wide if takes_halves else (),
        fuses="out",
        t=tiling,
        g=None if tiling.family == "cpu" else geometry.tile(tiling, caps.matrices, *modes, sharers),
        a_mode=modes[0],
        b_mode=modes[1],
        vector_output=vector_output,
        is_strided=template.startswith("matmul/"),
        **constants,
    )


def _form(modes: tuple[Mode, Mode]) -> str:
    return "nt"[modes[0].startswith("side")] + "tn"[modes[1].startswith("side")]


@lru_cache(maxsize=4096)
def tiled_plan(caps: Capabilities, problem: Problem, choice: Choice) -> Plan:
    (a, b, n, k), (tiling, chunk) = problem, choice

    def mode_of(operand: Operand) -> Mode:
        mode = operand.mode(load_width(caps, tiling))
        return "k_scalars" if mode == "k" and tiling.depth == 1 else mode

    modes = mode_of(a), mode_of(b)
    family = tiling.family
    tiled = tiled_kernel(caps, f"matmul/{family}.wgsl", f"matmul_{family}_{_form(modes)}", tiling, modes, n % 4 == 0)
    return _plan(tiled, a.batch.size * ceil_div(k, chunk) * tiling.tiles(a.sides, n), problem, chunk)


def _thin_tiling(caps: Capabilities, units: MatrixUnits, modes: tuple[Mode, Mode]) -> Tiling | None:
    """The deepest step keeps the most loads in flight. They may take a quarter of a lane's registers."""
    for share in _THIN_SHARES:
        tiling = Tiling("matrices", _THIN_SIDE, _THIN_SIDE, _SHARERS * share * units.k, _THIN_SIDE, _THIN_SIDE)
        tile = geometry.tile(tiling, units, *modes, _SHARERS)
        is_held = 4 * (tile.a.turns + tile.b.turns) <= caps.profile.registers / 4
        if is_held and tile.workgroup_bytes <= caps.workgroup_bytes and tile.lanes <= caps.max_lanes:
            return tiling
    return None


def thin_plan(caps: Capabilities, problem: Problem, modes: tuple[Mode, Mode]) -> Plan | None:
    """On float16 fragments, for a product that other tiles would have to split. None if it is not thin enough."""
    (a, _, n, k), units = problem, caps.matrices
    if units is None or units.operand != "f16" or min(a.sides, n) > 2 * _THIN_SIDE:
        return None
    if (tiling := _thin_tiling(caps, units, modes)) is None:
        return None
    groups = a.batch.size * tiling.tiles(a.sides, n)
    # Where many cores would idle for long, splitting is worth its second kernel.
    if k > _MAX_SERIAL_K * (4 if 2 * groups >= caps.cores else 1):
        return None
    thin = tiled_kernel(caps, "matmul/thin.wgsl", f"matmul_thin_{_form(modes)}", tiling, modes, n % 4 == 0, _SHARERS)
    return _plan(thin, groups, problem, k)


def _teams(caps: Capabilities, problem: Problem, unpacks: bool) -> Teams:
    a, b, _, k = problem
    width = next((each for each in (8, 4) if k % each == 0 and a.mode(each) == b.mode(each) == "k"), 1)
    rows = min(layout.next_power_of_two(a.sides), 4)
    if unpacks:
        # Arithmetic sets the pace, so a lane takes more columns for each load of the rows.
        run = 32 if width == 8 and k % 32 == 0 and b.mode(32) == "k" else width
        columns = 2 if run > width and caps.profile.registers < 128 else 4
        return Teams(128, 128 if k >= 128 * run else 32, columns, rows, width, run)
    return Teams(256, 256 if k >= 2048 else 64, 2, rows, width, width)


def vector_plan(caps: Capabilities, problem: Problem, unpacks: bool = False) -> Plan:
    """For a few rows, and a second operand that lies along k. `unpacks` says that it is quantised."""
    (a, _, n, k), teams = problem, _teams(caps, problem, unpacks)
    tiles = a.batch.size * ceil_div(a.sides, teams.rows) * ceil_div(n, teams.columns)
    splits = max(ceil_div(k, teams.team * _MAX_SERIAL_K), min(2 * caps.cores // tiles, k // 4096))
    chunk = round_up(ceil_div(k, splits), teams.run)
    has_runs = teams.run > teams.width
    vector = kernel(
        f"matmul/{'runs' if has_runs else 'vector'}.wgsl",
        "matmul_vector",
        vec4=("a", "b") if teams.width == 4 else (),
        vec8=("a",) if has_runs else ("a", "b") if teams.width == 8 else (),
        runs=("b",) if has_runs else (),
        fuses="out",
        mode="k" if teams.width > 1 else "k_scalars",
        g=teams,
    )
    return _plan(vector, tiles * ceil_div(k, chunk), problem, chunk)


def simple_plan(caps: Capabilities, problem: Problem) -> Plan:
    """The portable kernel, which takes any product."""
    a, _, n, k = problem
    results = a.batch.size * a.sides * n
    splits = ceil_div(k, _MAX_SERIAL_K)
    if not caps.is_cpu and k >= 128:
        splits = max(splits, min(1024 * caps.cores // results, k // 32, 32))
    chunk = ceil_div(k, splits)
    simple = kernel("matmul/simple.wgsl", "matmul_simple", fuses="out")
    return _plan(simple, ceil_div(results * ceil_div(k, chunk), 64), problem, chunk)
