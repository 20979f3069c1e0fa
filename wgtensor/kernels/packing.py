"""Makes quantised storages, whose layout `dtypes.Packing` describes. Their accessors are in `wgsl/storage`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from wgtensor import layout
from wgtensor.dtypes import PACKED, DType, float32, uint32
from wgtensor.graph.nodes import wrap
from wgtensor.kernels.core import dense, download, filled, overwrite, upload, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.layout import Shape, ceil_div
from wgtensor.stream import Storage, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# fmt: off
NF4_LEVELS = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
], float32)
# fmt: on
_NF4_BOUNDARIES = tuple(((NF4_LEVELS[:-1] + NF4_LEVELS[1:]) / 2).tolist())


@cache
def scale_levels() -> np.ndarray:
    """bitsandbytes' levels for nested scales: 0, 1, and of both signs the middles of 64, 32 ... 1 steps a decade."""
    edges = [np.linspace(0.1, 1, (64 >> decade) + 1) / 10**decade for decade in range(7)]
    middles = np.concatenate([(each[:-1] + each[1:]) / 2 for each in edges])
    return np.sort(np.concatenate([-middles, [0, 1], middles])).astype(float32)


def quantize(shape: Shape, dtype: DType, piece_size: int, piece: Callable[[int, int], Tensor]) -> Tensor:
    """Packs the elements that `piece(start, stop)` gives in turn. `piece_size` is a multiple of the block."""
    packing, size = PACKED[dtype], layout.dense(shape).size
    blocks = ceil_div(size, packing.block)
    outputs = {"words": filled((packing.words(size),), 0, uint32)}
    if packing.table_words:
        tables = np.concatenate([NF4_LEVELS, scale_levels()])[: packing.table_words]
        overwrite(with_layout(outputs["words"], layout.dense(tables.shape)), upload(tables.view(uint32)))
    if packing.is_nested:
        outputs["scales"] = filled((blocks,), 0, float32)
    encode = kernel("quantize/codes.wgsl", "quantize", vec4=("source",), packing=packing, boundaries=_NF4_BOUNDARIES)
    for start in range(0, size, piece_size):
        count = min(piece_size, size - start)
        stream.launch(
            encode,
            ceil_div(count, 64 * packing.block),
            reads={"source": dense(piece(start, start + count))},
            updates=outputs,
            params={"start": start, "count": count},
            traffic=4 * count,
        )
        # The next piece then reuses this one's buffer.
        stream.flush()
    if packing.is_nested:
        stream.launch(
            kernel("quantize/scales.wgsl", "quantize_scales", packing=packing),
            ceil_div(size, 64 * packing.GROUP),
            reads={
                "scales": outputs["scales"],
                "mean": reduce(outputs["scales"], "sum", (0,), scale=1 / max(blocks, 1)),
            },
            updates={"words": outputs["words"]},
            params={"count": blocks},
        )
    return from_words(outputs["words"], shape, dtype)


def arrange(dtype: DType, size: int, tables: np.ndarray, scales: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The words of a weight that is quantised already. `scales` has one row of words for each group."""
    packing = PACKED[dtype]
    groups = np.zeros((len(scales), packing.group_words), uint32)
    groups[:, : scales.shape[1]] = scales
    groups[:, packing.scale_words :] = in_rows(codes, packing.GROUP * packing.bits // 8).view(uint32)
    return np.concatenate([tables.view(uint32), groups.reshape(-1)])[: packing.words(size)]


def in_rows(flat: np.ndarray, width: int) -> np.ndarray:
    """Cut into rows, of which the last is filled up with zeros."""
    return np.pad(flat, (0, -flat.size % width)).reshape(-1, width)


def from_words(words: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Turns the whole of a uint32 tensor into a packed one. `words` must not be used again."""
    through = layout.dense(shape)
    with stream.lock:
        stream.flush()
        value = stream.settled(words._storage)
        value.size, value.dtype, words._storage.dtype = through.size, dtype, float32
    return wrap(words._storage, through)


def download_words(storage: Storage) -> np.ndarray:
    """The buffer of a packed storage."""
    with stream.lock:
        value = stream.settled(storage)
        count = PACKED[value.dtype].words(value.size)
        alias = Storage(count, uint32, value.capacity)
        alias.value.buffer = value.buffer
        return download(wrap(alias, layout.dense((count,))))
