"""Cholesky and LU factors and triangular solves, of float32 stacks with three axes, a panel at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from wgtensor import layout
from wgtensor.dtypes import float32, uint32
from wgtensor.errors import LinAlgError
from wgtensor.kernels.core import allocate, compute, converted, with_layout
from wgtensor.kernels.matrices import PANEL, counting, lower_triangle, places
from wgtensor.kernels.product import transposed
from wgtensor.layout import ceil_div, round_up
from wgtensor.stream import Fault, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_TILE = 64
_TILE_LANES = _PIVOT_LANES = 256
_INDEFINITE = Fault(
    LinAlgError, "cholesky: the matrix is not positive definite in float32, from its leading {value} x {value} block on"
)


class Factors(NamedTuple):
    """`a[order] = lower[order] @ upper`. What lies outside the two triangles has no meaning."""

    lower: Tensor
    upper: Tensor
    #: (matrices, size, 1).
    order: Tensor
    #: The diagonal of `upper`, negated where rows were exchanged, so that its product is the determinant.
    pivots: Tensor


def _chunks_below(rows: int, lanes: int) -> int:
    """The workgroups for a panel, if each gives its first lanes to the diagonal block."""
    return ceil_div(rows - PANEL, lanes - PANEL) if rows > PANEL else 1


def _eliminate(
    op: str, first: int, first_column: int, work: Tensor, lower: Tensor, out: Tensor, order: Tensor | None = None
) -> None:
    count, size, columns = work.shape
    width = min(PANEL, size - first)
    below, beside = size - first - width, columns - first_column
    down, across = max(ceil_div(below, _TILE), 1), ceil_div(beside, _TILE)
    reads = {"lower": lower} if order is None else {"lower": lower, "order": order}
    updates = {"work": work, "out": out}
    params = {"first": first, "width": width, "size": size, "first_column": first_column, "columns": columns}
    stream.launch(
        kernel("linalg/eliminate.wgsl", "eliminate", is_ordered=order is not None),
        count * down * across,
        reads=reads,
        updates=updates,
        params=params | {"tiles_down": down, "tiles_across": across} | places(**reads, **updates),
        flops=2.0 * count * width * (below + width) * beside,
        traffic=8.0 * count * (below + width) * beside,
        fault=Fault(LinAlgError, f"{op}: the matrix is singular"),
    )


def cholesky(a: Tensor) -> Tensor:
    """The lower factor, from the lower triangle of `a`."""
    count, size, _ = a.shape
    # Lanes hold rows, so they write side by side if the columns are contiguous.
    work, lower = converted(a) if size > PANEL else a, transposed(allocate(a.shape, float32))
    lanes = round_up(size, PANEL) if size <= 2 * PANEL else _TILE_LANES
    step = kernel("linalg/cholesky.wgsl", "cholesky", lanes=lanes, has_panels=size > PANEL)
    reads, updates = ({}, {"work": work}) if size > PANEL else ({"work": work}, {})
    updates["lower"], common = lower, {"size": size, "columns": size} | places(work=work, lower=lower)
    for start in range(0, size, PANEL):
        done, rows = min(start, PANEL), size - start
        beyond = max(rows - PANEL, 0) if done else 0
        chunks, tiles = _chunks_below(rows, lanes), ceil_div(beyond, _TILE)
        stream.launch(
            step,
            count * (chunks + tiles * tiles),
            reads=reads,
            updates=updates,
            params={"first": start - done, "width": done, "chunks": chunks, "tiles": tiles} | common,
            flops=2.0 * count * PANEL * (chunks * lanes * (PANEL + done) + beyond * beyond),
            traffic=8.0 * count * (rows * PANEL + beyond * beyond),
            fault=_INDEFINITE,
        )
    return lower_triangle(lower)


def _factor_panel(work: Tensor, factors: Factors, first: int) -> None:
    count, size, _ = work.shape
    lower, upper, order, pivots = factors
    width, lanes = min(PANEL, size - first), _PIVOT_LANES if size > PANEL else PANEL
    common = {"first": first, "width": width, "size": size} | places(work=work, lower=lower)

    def run(role: str, rows: int, chunks: int, reads: dict[str, Tensor], **updates: Tensor) -> None:
        winners = updates["winners"].shape[1] if "winners" in updates else 0
        stream.launch(
            kernel("linalg/pivot.wgsl", f"lu_{role}", role=role, lanes=lanes, has_nominees="nominees" in reads),
            count * chunks,
            reads={"work": work} | reads,
            updates=updates,
            params=common | {"count": rows, "chunks": chunks, "winners": winners},
            flops=2.0 * count * chunks * lanes * width * PANEL,
            traffic=8.0 * count * rows * width,
        )

    rows = size - first
    nominees: dict[str, Tensor] = {}
    while rows > lanes:
        winners = allocate((count, rows // lanes * PANEL + min(rows % lanes, PANEL)), uint32)
        run("nominate", rows, ceil_div(rows, lanes), nominees | {"order": order}, winners=winners)
        rows, nominees = winners.shape[1], {"nominees": winners}
    run("decide", rows, 1, nominees, lower=lower, upper=upper, order=order, pivots=pivots)
    if nominees:
        run("follow", size - first, _chunks_below(size - first, lanes), {"order": order}, lower=lower)


def lu(a: Tensor) -> Factors:
    """It succeeds for a singular matrix too, and leaves a zero among the pivots."""
    count, size, _ = a.shape
    work = converted(a) if size > PANEL else a
    order = compute("row_order", "u32(row)", uint32, row=counting((count, size, 1), -2))
    lower, upper = transposed(allocate(a.shape, float32)), allocate(a.shape, float32)
    factors = Factors(lower, upper, order, allocate((count, size), float32))
    for first in range(0, size, PANEL):
        _factor_panel(work, factors, first)
        if first + PANEL < size:
            _eliminate("lu", first, first + PANEL, work, lower, upper, order)
    return factors


def substitute(op: str, triangle: Tensor, b: Tensor, is_upper: bool, order: Tensor | None = None) -> Tensor:
    """Solves `triangle[order] @ x = b[order]`. A zero on the diagonal is a fault."""
    work, solution = converted(b), allocate(b.shape, float32)
    out = solution
    if is_upper:
        # Read backwards, an upper triangle is a lower one.
        triangle = with_layout(triangle, layout.flip(triangle._layout, (1, 2)))
        work, out = (with_layout(each, layout.flip(each._layout, (1,))) for each in (work, out))
    for first in range(0, b.shape[1], PANEL):
        _eliminate(op, first, 0, work, triangle, out, order)
    return solution
