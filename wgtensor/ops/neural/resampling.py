"""Fixed sparse linear maps along an axis. The gradient gathers through the transpose, so it needs no atomics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wgtensor.dtypes import DType, float32
from wgtensor.kernels.core import allocate, dense, upload
from wgtensor.kernels.product import sum_splits
from wgtensor.layout import ceil_div
from wgtensor.ops.batching import Level
from wgtensor.ops.op import Op, Result
from wgtensor.ops.views import copy
from wgtensor.stream import kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# The longest loop in one lane, for accuracy and for Mesa's loop limit.
_MAX_RUN = 1024


class SparseMap(NamedTuple):
    """A matrix that turns `length` elements into `positions`, and its transpose."""

    length: int
    positions: int
    #: For each of the two, the table that `wgsl/pool/resample.wgsl` reads, and the most entries in a row.
    forward: tuple[np.ndarray, int]
    backward: tuple[np.ndarray, int]

    @classmethod
    def of(cls, length: int, sources: np.ndarray, weights: np.ndarray | float = 1.0) -> SparseMap:
        """Result i is the sum of `weights[i]` times the elements `sources[i]`, of which those outside are left out."""
        inside = (sources >= 0) & (sources < length)
        rows, columns = np.nonzero(inside)[0], sources[inside]
        bits = np.broadcast_to(weights, sources.shape)[inside].astype(np.float32).view(np.uint32)
        return cls(length, len(sources), _table(rows, columns, bits, len(sources)), _table(columns, rows, bits, length))

    def transposed(self) -> SparseMap:
        return SparseMap(self.positions, self.length, self.backward, self.forward)


def _table(rows: np.ndarray, columns: np.ndarray, bits: np.ndarray, height: int) -> tuple[np.ndarray, int]:
    counts, entries = np.bincount(rows, minlength=height), np.stack([columns, bits], 1)[np.argsort(rows, kind="stable")]
    return np.concatenate([[0], np.cumsum(counts), entries.ravel()]).astype(np.uint32), int(counts.max())


def resampled(name: str, x: Tensor, maps: Sequence[SparseMap | None]) -> Tensor:
    """The float tensor `x` with a map applied to each of its last axes. None leaves an axis as it is."""
    passes = [(axis, each) for axis, each in enumerate(maps, x.ndim - len(maps)) if each is not None]
    # Shrinking first keeps what lies between the passes small.
    passes.sort(key=lambda each: (each[1].positions / each[1].length, -each[0]))
    out = x if passes else copy(x)
    for number, (axis, each) in enumerate(passes, 1):
        out = _Resample(name, axis, each, x.dtype if number == len(passes) else float32)(out)
    return out


class _Resample(Op):
    __slots__ = ("_source_dtype", "axis", "dtype", "map", "name")
    composes = True

    def __init__(self, name: str, axis: int, map: SparseMap, dtype: DType) -> None:
        self.name, self.axis, self.map, self.dtype = name, axis, map, dtype

    def forward(self, x: Tensor) -> Result:
        self._source_dtype, (length, positions, (table, longest), _) = x.dtype, self.map
        before, after = x.shape[: self.axis], x.shape[self.axis + 1 :]
        shape, pieces = (*before, positions, *after), ceil_div(longest, _MAX_RUN)
        out = allocate((pieces, math.prod(shape)), float32) if pieces > 1 else allocate(shape, self.dtype)
        sizes = {"outer": math.prod(before), "inner": math.prod(after), "length": length, "positions": positions}
        stream.launch(
            kernel("pool/resample.wgsl", self.name, fuses="out"),
            ceil_div(out.size, 256),
            reads={"x": dense(x), "table": upload(table)},
            writes={"out": out},
            params=sizes | {"count": out.size, "run": _MAX_RUN},
            flops=2.0 * math.prod(shape) * longest,
        )
        return sum_splits(out, self.dtype, shape) if pieces > 1 else out, ()

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (_Resample(self.name, self.axis, self.map.transposed(), self._source_dtype)(gradient),)

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        return level.hide(self.changed(axis=self.axis + 1)(level.show(x)))
