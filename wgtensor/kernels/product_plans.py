"""The launch of each family of product kernel, from its operands' layouts."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from wgtensor import layout
from wgtensor.kernels import geometry
from wgtensor.kernels.geometry import Mode, Teams
from wgtensor.kernels.tilings import Choice
from wgtensor.layout import Layout, ceil_div, round_up
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.profiles import Tiling
from wgtensor.stream import Kernel, kernel
from wgtensor.stream.instructions import Param

# The longest run of k that one lane adds up in the untiled kernels, for accuracy and for Mesa's loop limit.
_MAX_SERIAL_K = 4096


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
        g=None if tiling.family == "cpu" else geometry.tile(tiling, caps.matrices, *modes),
        a_mode=modes[0],
        b_mode=modes[1],
        vector_output=vector_output,
        is_strided=template.startswith("matmul/"),
        **constants,
    )


@lru_cache(maxsize=4096)
def tiled_plan(caps: Capabilities, problem: Problem, choice: Choice) -> Plan:
    (a, b, n, k), (tiling, chunk) = problem, choice

    def mode_of(operand: Operand) -> Mode:
        mode = operand.mode(load_width(caps, tiling))
        return "k_scalars" if mode == "k" and tiling.depth == 1 else mode

    modes = mode_of(a), mode_of(b)
    form = "nt"[modes[0].startswith("side")] + "tn"[modes[1].startswith("side")]
    family = tiling.family
    tiled = tiled_kernel(caps, f"matmul/{family}.wgsl", f"matmul_{family}_{form}", tiling, modes, n % 4 == 0)
    return _plan(tiled, a.batch.size * ceil_div(k, chunk) * tiling.tiles(a.sides, n), problem, chunk)


def _teams(problem: Problem, unpacks: bool) -> Teams:
    a, b, _, k = problem
    width = next((each for each in (8, 4) if k % each == 0 and a.mode(each) == b.mode(each) == "k"), 1)
    rows = min(layout.next_power_of_two(a.sides), 4)
    if unpacks:
        # Arithmetic sets the pace, so a lane takes more columns for each load of the rows.
        return Teams(128, 128 if k >= 1024 else 32, 4, rows, width)
    return Teams(256, 256 if k >= 2048 else 64, 2, rows, width)


def vector_plan(caps: Capabilities, problem: Problem, unpacks: bool = False) -> Plan:
    """For a few rows, and a second operand that lies along k. `unpacks` says that it is quantised."""
    (a, _, n, k), teams = problem, _teams(problem, unpacks)
    tiles = a.batch.size * ceil_div(a.sides, teams.rows) * ceil_div(n, teams.columns)
    splits = max(ceil_div(k, teams.team * _MAX_SERIAL_K), min(2 * caps.cores // tiles, k // 4096))
    chunk = round_up(ceil_div(k, splits), teams.width)
    vector = kernel(
        "matmul/vector.wgsl",
        "matmul_vector",
        vec4=("a", "b") if teams.width == 4 else (),
        vec8=("a", "b") if teams.width == 8 else (),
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
