"""QR factors of tall float32 stacks with three axes.

A panel is cleared by a tree of reflections, each on two blocks of rows. So a tall matrix fills the device, and its
rounding errors grow only with the logarithm of its height.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from wgtensor.dtypes import float32
from wgtensor.kernels.core import allocate, converted
from wgtensor.kernels.matrices import PANEL, identities, places
from wgtensor.layout import ceil_div
from wgtensor.stream import kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_REFLECT_LANES = 64
# Matrices with so few rows get kernels that hold no more.
_SHORT = 8


class _Level(NamedTuple):
    """The reflections of one level of one panel's tree."""

    first: int
    gap: int
    #: (matrices, pairs of blocks, columns of the panel, rows of a pair).
    normals: Tensor

    def launch(self, name: str, work: Tensor, chunks: int, **params: int) -> None:
        count, pairs, width, rows = self.normals.shape
        normals = {"normals": self.normals}
        params |= {"first": self.first, "gap": self.gap, "pairs": pairs, "width": width, "size": work.shape[1]}
        stream.launch(
            kernel(f"linalg/{name}.wgsl", name, vec4=("normals",), quads=rows // 4),
            count * pairs * chunks,
            reads=normals if name == "reflect" else {},
            writes={} if name == "reflect" else normals,
            updates={"work": work},
            params=params | {"chunks": chunks} | places(work=work),
            flops=4.0 * self.normals.size * chunks * _REFLECT_LANES,
            traffic=8.0 * count * pairs * rows * chunks * _REFLECT_LANES,
        )

    def reflect(self, work: Tensor, first_column: int, is_reversed: bool) -> None:
        if chunks := ceil_div(work.shape[2] - first_column, _REFLECT_LANES):
            settings = {"first_column": first_column, "columns": work.shape[2], "is_reversed": int(is_reversed)}
            self.launch("reflect", work, chunks, **settings)


class Reflections:
    """Factors `a` into `q() @ r`."""

    def __init__(self, a: Tensor) -> None:
        count, rows, columns = self._shape = a.shape
        work, held = converted(a), _SHORT if rows <= _SHORT else 2 * PANEL
        self._levels: list[_Level] = []
        for first in range(0, columns, PANEL):
            width, gap = min(PANEL, columns - first), PANEL
            while gap == PANEL or gap < rows - first:
                level = _Level(first, gap, allocate((count, ceil_div(rows - first, 2 * gap), width, held), float32))
                level.launch("householder", work, 1)
                level.reflect(work, first + width, is_reversed=False)
                self._levels.append(level)
                gap *= 2
        self.r = work[:, :columns]

    def q(self) -> Tensor:
        out = identities(self._shape)
        for level in reversed(self._levels):
            level.reflect(out, level.first, is_reversed=True)
        return out

    def complement(self) -> Tensor:
        """The columns that make `q()` square."""
        count, rows, columns = self._shape
        out = identities((count, rows, rows - columns), columns)
        for level in reversed(self._levels):
            level.reflect(out, 0, is_reversed=True)
        return out
