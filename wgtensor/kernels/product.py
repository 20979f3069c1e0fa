"""Runs a matrix product on the kernel that suits its shape, with no gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from wgtensor import layout
from wgtensor.dtypes import DType, float16, float32, is_float
from wgtensor.kernels.core import allocate, converted, filled, overwrite, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.kernels.tilings import Choice, candidates
from wgtensor.kernels.tuning import noise_like, tuner
from wgtensor.layout import Layout, Shape, ceil_div, round_up
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream import Kernel, kernel, stream
from wgtensor.stream.instructions import Param

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# The longest run of k that one lane adds up in the untiled kernels, for accuracy and for Mesa's loop limit.
_MAX_SERIAL_K = 4096
_MAX_VECTOR_ROWS = 8
# Below this many multiplications, compiling a tiled kernel costs a software adapter more than it saves.
_CPU_TILED_FROM = 1 << 19


class _Operand(NamedTuple):
    """A matrix as (batch, side, k): the side is a row of the first operand, or a column of the second."""

    batch: Layout
    sides: int
    side_stride: int
    k_stride: int

    def mode(self, width: int) -> str:
        """See `wgsl/matmul/operands.wgsl`."""
        strides = (self.batch.offset, *(stride for _, stride in self.batch.dims))
        is_aligned = all(stride % width == 0 for stride in strides)
        if is_aligned and self.k_stride == 1 and (self.side_stride % width == 0 or self.sides == 1):
            return "k4"
        # Vector indices are unsigned, so a negative stride would not survive being divided by the width.
        if is_aligned and self.side_stride == 1 and self.k_stride % width == 0 and self.k_stride >= 0:
            return "side4"
        return "k1" if abs(self.k_stride) <= abs(self.side_stride) else "side1"

    def params(self, name: str) -> dict[str, Param]:
        return {f"{name}_{field}": value for field, value in self._asdict().items()}


class Plan(NamedTuple):
    kernel: Kernel
    groups: int
    params: dict[str, Param]
    splits: int
    #: The kernel takes the second operand as `a`.
    is_swapped: bool = False


def _operand(matrix: Layout, side_axis: int, k_axis: int) -> _Operand:
    batch = layout.strided(matrix.shape[:-2], matrix.strides[:-2], matrix.offset)
    return _Operand(batch, matrix.shape[side_axis], matrix.strides[side_axis], matrix.strides[k_axis])


def _params(a: _Operand, b: _Operand, n: int, k: int, chunk: int) -> dict[str, Param]:
    sizes = {"m": a.sides, "n": n, "k": k, "k_chunk": chunk, "batch": a.batch.size, "splits": ceil_div(k, chunk)}
    return a.params("a") | b.params("b") | sizes


def uses_matrices(caps: Capabilities, dtype: DType, m: int, n: int, k: int) -> bool:
    has_units = caps.matrices is not None and "product_fragments" not in caps.disabled
    return dtype is float16 and has_units and min(m, n) > _MAX_VECTOR_ROWS and k >= 8


@lru_cache(maxsize=4096)
def tiled_plan(choice: Choice, first: Layout, second: Layout, n: int) -> Plan:
    tiling, chunk = choice
    a, b, k = _operand(first, -2, -1), _operand(second, -1, -2), first.shape[-1]
    width = 8 if tiling.family == "matrices" else 4
    modes = {"a": a.mode(width), "b": b.mode(width)}
    if tiling.depth == 1:
        modes = {name: "k1" if mode == "k4" else mode for name, mode in modes.items()}
    wide = tuple(name for name, mode in modes.items() if mode.endswith("4"))
    form = "".join("nt"[mode.startswith("side") == (name == "a")] for name, mode in modes.items())
    product_kernel = kernel(
        f"matmul/{tiling.family}.wgsl",
        f"matmul_{tiling.family}_{form}_{tiling.rows}x{tiling.columns}",
        vec4=(() if width == 8 else wide) + (("out",) if n % 4 == 0 else ()),
        packed=wide if width == 8 else (),
        fuses="out",
        t=tiling,
        a_mode=modes["a"],
        b_mode=modes["b"],
        vector_output=n % 4 == 0,
    )
    splits = ceil_div(k, chunk)
    return Plan(product_kernel, a.batch.size * splits * tiling.tiles(a.sides, n), _params(a, b, n, k, chunk), splits)


def _vector_plan(caps: Capabilities, a: _Operand, b: _Operand, n: int, k: int) -> Plan:
    is_wide = a.mode(4) == b.mode(4) == "k4" and k % 4 == 0
    rows = min(layout.next_power_of_two(a.sides), 4)
    team = 64 if k >= 2048 else 32
    tiles = a.batch.size * ceil_div(a.sides, rows) * ceil_div(n, 256 // team)
    splits = max(ceil_div(k, team * _MAX_SERIAL_K), min(2 * caps.cores // tiles, k // 4096))
    chunk = round_up(ceil_div(k, splits), 4)
    product_kernel = kernel(
        "matmul/vector.wgsl",
        "matmul_vector",
        vec4=("a", "b") if is_wide else (),
        fuses="out",
        a_mode="k4" if is_wide else "k1",
        rows=rows,
        team=team,
    )
    return Plan(product_kernel, tiles * ceil_div(k, chunk), _params(a, b, n, k, chunk), ceil_div(k, chunk))


def _simple_plan(caps: Capabilities, a: _Operand, b: _Operand, n: int, k: int) -> Plan:
    results = a.batch.size * a.sides * n
    splits = ceil_div(k, _MAX_SERIAL_K)
    if not caps.is_cpu and k >= 128:
        splits = max(splits, min(1024 * caps.cores // results, k // 32, 32))
    chunk = ceil_div(k, splits)
    splits = ceil_div(k, chunk)
    product_kernel = kernel("matmul/simple.wgsl", "matmul_simple", fuses="out")
    return Plan(product_kernel, ceil_div(results * splits, 64), _params(a, b, n, k, chunk), splits)


@lru_cache(maxsize=4096)
def _untiled_plan(caps: Capabilities, first: Layout, second: Layout, dtype: DType, n: int) -> Plan | None:
    """The plan for a product that is too small or too thin for tiles, or else None."""
    a, b, k = _operand(first, -2, -1), _operand(second, -1, -2), first.shape[-1]
    m = a.sides
    if not is_float(dtype):
        return _simple_plan(caps, a, b, n, k)
    if uses_matrices(caps, dtype, m, n, k):
        return None
    is_small = (
        m * n * k * a.batch.size < _CPU_TILED_FROM or n < 4 if caps.is_cpu else min(m, n) <= 2 or m * n <= 256 or k < 4
    )
    takes_vectors = k >= 64 and not caps.is_cpu and "product_vector" not in caps.disabled
    if takes_vectors and m <= _MAX_VECTOR_ROWS and b.k_stride == 1:
        return _vector_plan(caps, a, b, n, k)
    if takes_vectors and n == 1 and a.k_stride == 1:
        return _vector_plan(caps, b, a, m, k)._replace(is_swapped=True)
    return _simple_plan(caps, a, b, n, k) if is_small or "product_tiles" in caps.disabled else None


def _chosen_plan(caps: Capabilities, a: Tensor, b: Tensor, n: int) -> Plan:
    first, second, dtype = a._layout, b._layout, a.dtype
    *batch, m, k = first.shape
    choices = candidates(caps, uses_matrices(caps, dtype, m, n, k), math.prod(batch), m, n, k)
    if not tuner.is_active():
        return tiled_plan(choices[0], first, second, n)

    def prepare() -> Callable[[Choice], Tensor]:
        x, y = noise_like(a), noise_like(b)
        return lambda choice: run_plan(tiled_plan(choice, first, second, n), x, y, float32, (*batch, m, n))

    problem = f"matmul {dtype} {first} {second} {n}"
    return tiled_plan(tuner.choose(problem, choices, prepare), first, second, n)


def _aligned(x: Tensor, side_axis: int, k_axis: int) -> Tensor:
    """`x`, or a copy whose lines start at multiples of eight halves, as subgroup matrices need."""
    if _operand(x._layout, side_axis, k_axis).mode(8).endswith("4"):
        return x
    *outer, length = x.shape
    if length % 8 == 0:
        return converted(x)
    padded = allocate((*outer, round_up(length, 8)), x.dtype)
    copy = with_layout(padded, layout.strided(x.shape, padded._layout.strides, 0))
    overwrite(copy, x)
    return copy


def product(a: Tensor, b: Tensor, dtype: DType, shape: Shape | None = None) -> Tensor:
    """(..., m, k) times (..., k, n), of one type and one batch shape, stored as `dtype` of the same kind.

    `shape` is the result's, if another is wanted for the same elements. It may also be wider than n, and
    the extra columns then hold no meaning.
    """
    *batch, m, k = a.shape
    rows = math.prod(batch) * m
    shape = (*batch, m, b.shape[-1]) if shape is None else shape
    size = math.prod(shape)
    if size == 0 or k == 0:
        return filled(shape, 0, dtype)
    caps, n = stream.caps, size // rows
    plan = _untiled_plan(caps, a._layout, b._layout, a.dtype, n)
    if plan is None:
        if uses_matrices(caps, a.dtype, m, n, k):
            a, b = _aligned(a, -2, -1), _aligned(b, -1, -2)
        plan = _chosen_plan(caps, a, b, n)
    return run_plan(plan, a, b, dtype, shape)


def run_plan(plan: Plan, a: Tensor, b: Tensor, dtype: DType, shape: Shape) -> Tensor:
    size = math.prod(shape)
    out = (
        allocate(shape, dtype)
        if plan.splits == 1
        else allocate((plan.splits, size), float32 if is_float(dtype) else dtype)
    )
    reads = {"a": b, "b": a} if plan.is_swapped else {"a": a, "b": b}
    flops = 2.0 * size * a.shape[-1]
    stream.launch(plan.kernel, plan.groups, reads=reads, writes={"out": out}, params=plan.params, flops=flops)
    return out if plan.splits == 1 else sum_splits(out, dtype, shape)


def sum_splits(parts: Tensor, dtype: DType, shape: Shape) -> Tensor:
    """Adds up the rows of dense (splits, size) partial results. Later elementwise steps fuse into it."""
    splits, size = parts.shape
    if splits > 32:
        return with_layout(reduce(parts, "sum", (0,), dtype), layout.dense(shape))
    out, width = allocate(shape, dtype), 4 if size % 4 == 0 else 1
    stream.launch(
        kernel("matmul/sum_splits.wgsl", "sum_splits", vec4=("parts", "out") if width == 4 else (), fuses="out"),
        ceil_div(size // width, 128),
        reads={"parts": parts},
        writes={"out": out},
        params={"count": size // width, "splits": splits},
    )
    return out
