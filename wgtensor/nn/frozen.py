"""Frozen weights in 16, 8 or 4 bits, built a piece at a time so that no float32 copy exists."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.dtypes import PACKED, DType, Packing, float32, uint32
from wgtensor.kernels import packing
from wgtensor.kernels.core import allocate, dense, overwrite, upload, with_layout
from wgtensor.layout import ceil_div
from wgtensor.nn.module import Module
from wgtensor.nn.parameter import Parameter
from wgtensor.ops.row_blocks import RowBlocks
from wgtensor.runtime.pool import size_class
from wgtensor.stream import stream

#: Gives a range of a weight's rows, in any float type.
Reader: TypeAlias = Callable[[slice], "np.ndarray | Tensor"]

KINDS = {
    "float32": float32,
    "bfloat16": dtypes.bfloat16,
    "float16": dtypes.float16,
    "int8": dtypes.packed_int8,
    "nf4": dtypes.nf4_nested,
}
_PIECE_ELEMENTS = 1 << 23
# What a kernel binds beside the weight: an input and an output, either of which may take two bindings.
_OTHER_BINDINGS = 4


class SplitWeight(RowBlocks, Module):
    """A weight that one buffer, or one kernel's bindings, cannot hold. Each block of rows is a parameter."""

    def __init__(self, blocks: Sequence[Parameter]) -> None:
        super().__init__()
        for number, block in enumerate(blocks):
            self.register_parameter(str(number), block)

    @property
    def blocks(self) -> Sequence[Tensor]:
        return [block for block in self._parameters.values() if block is not None]


def _stored_type(kind: str) -> DType:
    if kind not in KINDS:
        raise ValueError(f"weights must be one of {', '.join(KINDS)}, not {kind!r}")
    return KINDS[kind]


def weight_bytes(shape: Sequence[int], kind: str) -> int:
    """What a weight takes on the device, with the pool's rounding."""
    return size_class(dtypes.device_bytes(math.prod(shape), _stored_type(kind)))


def frozen_weight(shape: Sequence[int], kind: str, read: Reader) -> Parameter | SplitWeight:
    """A matrix of one of `KINDS`, from the rows that `read` gives. Neighbouring reads may share a row."""
    dtype, caps, (rows, width) = _stored_type(kind), stream.caps, shape
    nbytes = weight_bytes(shape, kind)
    has_bindings = caps.parts(nbytes) <= max(caps.max_bindings - _OTHER_BINDINGS, 1)
    if has_bindings and nbytes <= caps.buffer_bytes and rows * width <= dtypes.MAX_ELEMENTS:
        return _block(range(rows), width, dtype, read)
    room, step = min(caps.part_bytes, caps.buffer_bytes, 1 << 29), 1
    # A power of two keeps blocks aligned, for vector loads and for the scales.
    while dtypes.device_bytes(2 * step * width, dtype) <= room:
        step *= 2
    return SplitWeight([_block(range(rows)[at : at + step], width, dtype, read) for at in range(0, rows, step)])


def _block(rows: range, width: int, dtype: DType, read: Reader) -> Parameter:
    shape, size = (len(rows), width), len(rows) * width
    piece_size = max(min(_PIECE_ELEMENTS, stream.caps.part_bytes // 8), 64)

    def piece(start: int, stop: int) -> Tensor:
        first, end = start // width, ceil_div(stop, width)
        given = read(slice(rows.start + first, rows.start + end))
        if given.shape != (end - first, width):
            raise ValueError(f"a weight's rows should have shape {(end - first, width)}, not {given.shape}")
        wanted = slice(start - first * width, stop - first * width)
        if isinstance(given, Tensor):
            return with_layout(dense(given), layout.dense((given.size,)))[wanted]
        return upload(dtypes.host_array(given.reshape(-1)[wanted], None, "weight"))

    if dtype in PACKED:
        return Parameter(packing.quantize(shape, dtype, piece_size, piece), requires_grad=False)
    out = allocate((size,), dtype)
    for start in range(0, size, piece_size):
        stop = min(start + piece_size, size)
        overwrite(out[start:stop], piece(start, stop))
        stream.flush()
    return Parameter(with_layout(out, layout.dense(shape)), requires_grad=False)


def from_bitsandbytes(
    shape: Sequence[int],
    codes: np.ndarray,
    absmax: np.ndarray,
    levels: np.ndarray,
    blocksize: int,
    nested: tuple[np.ndarray, np.ndarray, int, float] | None = None,
) -> Parameter:
    """A 4-bit weight with exactly the values that bitsandbytes gives it.

    Args:
        levels: The `quant_map`, of NF4 or FP4.
        nested: With double quantisation: `nested_absmax`, `nested_quant_map`, `nested_blocksize`, `nested_offset`.
    """
    shape = layout.as_shape(shape, "a 4-bit weight")
    size = math.prod(shape)
    if type(blocksize) is not int or blocksize < 32 or blocksize % 32:
        raise ValueError(f"a 4-bit weight's blocksize must be a multiple of 32, not {blocksize!r}")
    codes = _flat("codes", np.ascontiguousarray(codes).reshape(-1).view(np.uint8), ceil_div(size, 2), np.uint8)
    absmax = _flat("absmax", absmax, ceil_div(size, blocksize), float32 if nested is None else np.uint8)
    tables = _flat("quant_map", levels, 16, float32)
    if nested is not None:
        spreads, scale_levels, nested_blocksize, offset = nested
        if type(nested_blocksize) is not int or nested_blocksize < 1:
            raise ValueError(f"a 4-bit weight's nested_blocksize must be positive, not {nested_blocksize!r}")
        spreads = _flat("nested_absmax", spreads, ceil_div(absmax.size, nested_blocksize), float32)
        scale_levels = _flat("nested_quant_map", scale_levels, 256, float32)
        if (blocksize, blocksize * nested_blocksize) == (PACKED[dtypes.nf4_nested].block, Packing.GROUP):
            pairs = np.stack([spreads, np.full_like(spreads, offset)], axis=1)
            scales = np.hstack([packing.in_rows(absmax, nested_blocksize).view(uint32), pairs.view(uint32)])
            return _arranged(shape, dtypes.nf4_nested, np.concatenate([tables, scale_levels]), scales, codes)
        absmax = scale_levels[absmax] * spreads[np.arange(absmax.size) // nested_blocksize] + np.float32(offset)
    dtype = dtypes.nf4_small_blocks if blocksize % PACKED[dtypes.nf4].block else dtypes.nf4
    block = PACKED[dtype].block
    scales = absmax[np.arange(ceil_div(size, block)) // (blocksize // block)]
    return _arranged(shape, dtype, tables, packing.in_rows(scales, Packing.GROUP // block).view(uint32), codes)


def _flat(name: str, array: np.ndarray, count: int, dtype: DType | type) -> np.ndarray:
    if array.size != count or dtypes.kind_of(array.dtype) != np.dtype(dtype).kind:
        wanted = f"{count:,} of {np.dtype(dtype)}"
        raise ValueError(f"a 4-bit weight's {name} has {array.size:,} values of {array.dtype}, but needs {wanted}")
    return np.asarray(array, dtype).reshape(-1)


def _arranged(
    shape: layout.Shape, dtype: DType, tables: np.ndarray, scales: np.ndarray, codes: np.ndarray
) -> Parameter:
    words = upload(packing.arrange(dtype, math.prod(shape), tables, scales, codes))
    return Parameter(packing.from_words(words, shape, dtype), requires_grad=False)
