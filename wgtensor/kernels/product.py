"""Runs a matrix product on the kernel that suits its shape, with no gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from wgtensor import layout
from wgtensor.dtypes import PACKED, DType, float32, is_float
from wgtensor.kernels import geometry
from wgtensor.kernels.core import allocate, compute, converted, filled, overwrite, with_layout
from wgtensor.kernels.lengths import FEW_SPLITS, Chooser
from wgtensor.kernels.product_plans import Plan, Problem, simple_plan, thin_plan, tiled_plan, vector_plan
from wgtensor.kernels.reducer import reduce
from wgtensor.kernels.tilings import Choice, Sizes, takes_fragments
from wgtensor.kernels.tuning import noise_like, tuner
from wgtensor.layout import Layout, Shape, ceil_div, round_up
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream import kernel, replays, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_MAX_VECTOR_ROWS = 8
# Below this many multiplications, compiling a tiled kernel costs a software adapter more than it saves.
_CPU_TILED_FROM = 1 << 19
# Matrices with fewer rows leave so much of a tile empty that a copy, which joins them, costs less.
_JOINED_BELOW_ROWS = 32


class _Tiled(NamedTuple):
    problem: Problem
    chooser: Chooser


class _Misaligned(NamedTuple):
    """Which operands must be copied for fragments to take them."""

    a: bool
    b: bool


@lru_cache(maxsize=4096)
def _route(
    caps: Capabilities, first: Layout, second: Layout, dtype: DType, b_stored: DType, n: int
) -> Plan | _Tiled | _Misaligned:
    a, b, _, k = problem = Problem.of(first, second, n)
    m = a.sides
    if not is_float(dtype):
        return simple_plan(caps, problem)
    if k >= 64 and not caps.is_cpu:
        if m <= _MAX_VECTOR_ROWS and b.k_stride == 1 and caps.allows("product_vector"):
            return vector_plan(caps, problem, b_stored in PACKED)
        if n == 1 and a.k_stride == 1 and caps.allows("product_vector"):
            return vector_plan(caps, Problem(b, a, m, k))._replace(is_swapped=True)

    width = geometry.load_width(caps.matrices)
    misaligned = _Misaligned(not a.has_vectors(width), not b.has_vectors(width))
    # Only float16 fragments gain enough to pay for a copy, and a weight that is stored small is never copied.
    is_reachable = not any(misaligned) or (width == 8 and not (misaligned.b and b_stored is not dtype))
    fills_fragments = min(m, n, k) >= 8 and m * n > 256
    on_matrices = fills_fragments and is_reachable and takes_fragments(caps, dtype, "product_fragments")
    if on_matrices and any(misaligned):
        return misaligned
    if caps.is_cpu:
        is_small = m * n * k * a.batch.size < _CPU_TILED_FROM or n < 4
    else:
        is_small = min(m, n) <= 2 or m * n <= 256 or k < 4
    if not on_matrices and (is_small or not caps.allows("product_tiles")):
        return simple_plan(caps, problem)
    modes = a.mode(width if on_matrices else 4), b.mode(width if on_matrices else 4)
    # A weight's gradient takes its first operand transposed, and sums over the batch's rows.
    length_is_k = modes[0].startswith("side")
    sizes = Sizes(a.batch.size, m, n, k)
    chooser = Chooser(caps, on_matrices, sizes, length_is_k, (modes, dtype, b_stored), b_stored in PACKED)
    is_split = chooser.choices[0].k_chunk < k
    thin = thin_plan(caps, problem, modes) if on_matrices and is_split and b_stored not in PACKED else None
    return thin or _Tiled(problem, chooser)


def _tuned(caps: Capabilities, route: _Tiled, a: Tensor, b: Tensor) -> Choice:
    problem = route.problem

    def prepare() -> Callable[[Choice], Tensor]:
        x, y, shape = noise_like(a), noise_like(b), (*a.shape[:-1], problem.n)
        return lambda choice: run_plan(tiled_plan(caps, problem, choice), x, y, float32, shape)

    stored = b._storage.value.dtype
    types = a.dtype if stored is a.dtype else f"{a.dtype} {stored}"
    return tuner.choose(f"matmul {types} {a._layout} {b._layout} {problem.n}", route.chooser.choices, prepare)


def _aligned(x: Tensor) -> Tensor:
    """A copy whose rows start at multiples of eight elements."""
    *outer, length = x.shape
    if length % 8 == 0:
        return converted(x)
    padded = allocate((*outer, round_up(length, 8)), x.dtype)
    copy = with_layout(padded, layout.strided(x.shape, padded._layout.strides, 0))
    overwrite(copy, x)
    return copy


def _shared_axes(matrices: Layout) -> int:
    """How many of the last batch axes repeat one matrix."""
    axes = list(zip(matrices.shape[:-2], matrices.strides, strict=False))
    return next((count for count, (size, stride) in enumerate(reversed(axes)) if size > 1 and stride), len(axes))


def transposed(x: Tensor) -> Tensor:
    rank = len(x.shape)
    return with_layout(x, layout.permute(x._layout, (*range(rank - 2), rank - 1, rank - 2)))


def _folded(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The same product, with the batch axes along which `b` repeats made into more rows of `a`."""
    kept = len(a.shape) - 2 - _shared_axes(b._layout)
    shape = (*a.shape[:kept], math.prod(a.shape[kept:-1]), a.shape[-1])
    if shape[-2] == a.shape[-2]:
        return a, b
    through = layout.reshape(a._layout, shape)
    if through is None:
        if a.shape[-2] >= _JOINED_BELOW_ROWS:
            return a, b
        a, through = converted(a), layout.dense(shape)
    sizes, strides = (each[:kept] + each[-2:] for each in (b.shape, b._layout.strides))
    return with_layout(a, through), with_layout(b, layout.strided(sizes, strides, b._layout.offset))


def product(a: Tensor, b: Tensor, dtype: DType, shape: Shape | None = None) -> Tensor:
    """(..., m, k) times (..., k, n), of one batch shape, stored as `dtype` of the same kind.

    `a`'s type picks the arithmetic, and a float `b` may be stored in any other way. `shape` is the result's, if
    another is wanted for the same elements. It may also be wider than n, and the extra columns then hold no meaning.
    """
    *batch, m, k = a._layout.shape
    shape = (*batch, m, b.shape[-1]) if shape is None else shape
    size = math.prod(shape)
    if size == 0 or k == 0:
        return filled(shape, 0, dtype)
    n = size // (math.prod(batch) * m)
    if k == 1 and n == b.shape[-1]:
        # An outer product has no sum, and as an elementwise step it fuses with what reads it.
        return with_layout(compute("outer_product", "a * b", dtype, (*batch, m, n), a=a, b=b), layout.dense(shape))
    if batch:
        if n == 1 and _shared_axes(a._layout) > _shared_axes(b._layout):
            a, b, n = transposed(b), transposed(a), m
        a, b = _folded(a, b)

    plan = plan_of(a, b, n)
    if isinstance(plan, _Misaligned):
        return product(_aligned(a) if plan.a else a, _aligned(b) if plan.b else b, dtype, shape)
    return run_plan(plan, a, b, dtype, shape)


def plan_of(a: Tensor, b: Tensor, n: int) -> Plan | _Misaligned:
    caps = stream.caps
    route = _route(caps, a._layout, b._layout, a.dtype, b._storage.value.dtype, n)
    if not isinstance(route, _Tiled):
        return route
    choice = _tuned(caps, route, a, b) if tuner.is_active() else route.chooser.choose(replays.is_recording())
    return tiled_plan(caps, route.problem, choice)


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
    if splits > FEW_SPLITS:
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
