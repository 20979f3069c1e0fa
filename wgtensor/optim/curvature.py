"""What L-BFGS remembers of the loss's curvature, and the direction that follows from it."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from wgtensor._tensor import Tensor
from wgtensor.ops.arrays.creation import zeros
from wgtensor.ops.arrays.manipulation import concat
from wgtensor.ops.linalg.solving import solve_triangular
from wgtensor.stream import stream

#: Adding a row copies its block, so blocks stay small enough for that to be cheap.
_BLOCK_BYTES = 32 << 20


@dataclass(frozen=True)
class Curvature:
    """The latest moves of the parameters, and the changes of the gradient that they brought.

    Each is a matrix with the oldest row first, in blocks of rows. The two loops of L-BFGS are then two triangular
    systems in `products`, so the number of kernels does not grow with the number of rows.
    """

    moves: list[Tensor] = field(default_factory=list)
    changes: list[Tensor] = field(default_factory=list)
    #: The upper triangle of `moves @ changes.T`. None if there are no rows.
    products: Tensor | None = None
    #: The inverse of the curvature that is assumed in directions of which the rows say nothing.
    scale: float = 1.0

    @classmethod
    def from_rows(cls, moves: list[Tensor], changes: list[Tensor], scale: float) -> Curvature:
        out = cls()
        for move, change in zip(moves, changes, strict=True):
            out = out.extended(move, change, move @ change, scale, len(moves))
        return out

    def extended(self, move: Tensor, change: Tensor, product: Tensor | float, scale: float, limit: int) -> Curvature:
        """With one more pair of rows, whose dot product is `product`, and without those that then exceed `limit`."""
        kept = min(sum(map(len, self.moves)), limit - 1)
        moves, products = _last_rows(self.moves, kept), zeros((kept + 1, kept + 1))
        if kept and self.products is not None:
            products[:kept, :kept] = self.products[-kept:, -kept:]
            products[:kept, kept] = _dots(moves, change)
        products[kept, kept] = product
        return Curvature(_with_row(moves, move), _with_row(_last_rows(self.changes, kept), change), products, scale)

    def direction(self, gradient: Tensor) -> Tensor:
        """Minus the gradient, times the estimate of the inverse Hessian."""
        if self.products is None:
            return -gradient
        shares = solve_triangular(self.products, _dots(self.moves, gradient), upper=True)
        scaled = (gradient - _combination(shares, self.changes)) * self.scale
        residuals = self.products.diagonal() * shares - _dots(self.changes, scaled)
        return -(scaled + _combination(solve_triangular(self.products.T, residuals, upper=False), self.moves))


def _last_rows(blocks: list[Tensor], count: int) -> list[Tensor]:
    kept: list[Tensor] = []
    for block in reversed(blocks):
        if count > 0:
            kept.insert(0, block[-count:])
        count -= len(block)
    return kept


def _with_row(blocks: list[Tensor], row: Tensor) -> list[Tensor]:
    if blocks and blocks[-1].nbytes + row.nbytes <= min(_BLOCK_BYTES, stream.caps.binding_bytes):
        return [*blocks[:-1], concat([blocks[-1], row[None]])]
    return [*blocks, row[None]]


def _dots(blocks: list[Tensor], vector: Tensor) -> Tensor:
    parts = [block @ vector for block in blocks]
    return parts[0] if len(parts) == 1 else concat(parts)


def _combination(weights: Tensor, blocks: list[Tensor]) -> Tensor:
    ends = itertools.accumulate(map(len, blocks))
    parts = (weights[end - len(block) : end] @ block for end, block in zip(ends, blocks, strict=True))
    return sum(parts, next(parts))
