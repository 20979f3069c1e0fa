"""The sorting kernels, with no gradient: a merge sort of few dispatches, and a radix sort for large tensors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.kernels.core import allocate, compute, converted, dense, with_layout
from wgtensor.kernels.scanner import scan
from wgtensor.layout import ceil_div
from wgtensor.stream import Kernel, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# Keys for each lane of a radix tile. The tile and its 256 offsets fill the default 16 KiB of workgroup memory.
_RADIX_ITEMS = 15
_RADIX_TILE = 256 * _RADIX_ITEMS
_MERGE_LANES = 64
#: Up to this many keys, dispatches cost a GPU more than comparisons do.
FEW_KEYS = 1 << 17
# A piece of a row, in `smallest.wgsl`, and the most of its keys to keep, which fit the default workgroup memory.
_PIECE_LANES, _PIECE_ITEMS, _MOST_KEPT = 256, 16, 100


def sort_keys(x: Tensor, descending: bool = False) -> Tensor:
    """uint32 keys that order as `x` does, or in reverse."""
    code = f"{'~' * descending}sort_key_{dtypes.WGSL_TYPES[x.dtype]}(x)"
    return compute("sort_key", code, dtypes.uint32, x=x)


def sort_pairs(keys: Tensor, payload: Tensor | None = None, bits: int = 32) -> tuple[Tensor, Tensor]:
    """Sorts integer keys, read as unsigned, along their last axis. Equal keys keep their order.

    Returns the keys and the payload that moved with them, which by default is their int32 positions. Only the
    low `bits` bits are sure to be compared.
    """
    if keys.size == 0:
        return keys, allocate(keys.shape, dtypes.int32) if payload is None else payload
    keys, payload = dense(keys), None if payload is None else dense(payload)
    if keys.size > FEW_KEYS and keys.shape[-1] > 2 * _RADIX_TILE:
        return _radix_sort(keys, payload, bits)
    return _merge_sort(keys, payload)


def smallest_places(keys: Tensor, count: int) -> Tensor:
    """Where the `count` smallest uint32 keys of each row lie, in the order that `sort_pairs` gives them."""
    *rows, length = keys.shape
    if not (keys.size and 0 < count <= _MOST_KEPT and length >= _PIECE_LANES * 4):
        order = sort_pairs(keys)[1]
        # A copy, so that the places do not keep the whole order in memory.
        return converted(with_layout(order, layout.narrow(order._layout, len(rows), 0, count)))
    stage = kernel("sort/smallest.wgsl", "smallest", lanes=_PIECE_LANES, items=_PIECE_ITEMS, most_kept=_MOST_KEPT)
    reads = {"keys": dense(keys)}
    while True:
        pieces = ceil_div(length, _PIECE_LANES * _PIECE_ITEMS)
        kept, places = (allocate((*rows, pieces * count), dtype) for dtype in (dtypes.uint32, dtypes.int32))
        stream.launch(
            stage,
            math.prod(rows) * pieces,
            reads=reads,
            writes={"sorted_keys": kept, "sorted_payload": places},
            params={"length": length, "pieces": pieces, "kept": count},
            flops=64.0 * reads["keys"].size,
        )
        if pieces == 1:
            return places
        reads, length = {"keys": kept, "payload": places}, pieces * count


def _permute(
    stage: Kernel, groups: int, keys: Tensor, payload: Tensor | None, params: dict[str, int], **reads: Tensor
) -> tuple[Tensor, Tensor]:
    moved = allocate(keys.shape, keys.dtype), allocate(keys.shape, dtypes.int32 if payload is None else payload.dtype)
    reads |= {"keys": keys} if payload is None else {"keys": keys, "payload": payload}
    writes = {"sorted_keys": moved[0], "sorted_payload": moved[1]}
    # A key is compared with about this many others, which counts when long work is cut into pieces.
    stream.launch(stage, groups, reads=reads, writes=writes, params=params, flops=64.0 * keys.size)
    return moved


def _merge_sort(keys: Tensor, payload: Tensor | None) -> tuple[Tensor, Tensor]:
    length = keys.shape[-1]
    span, ways = (64, 32) if keys.size <= FEW_KEYS and not stream.caps.is_cpu else (16, 4)
    stage = kernel("sort/merge.wgsl", "merge_sort", lanes=_MERGE_LANES)
    run = 1
    while True:
        params = {"count": keys.size, "length": length, "run": run, "span": min(span, length)}
        keys, payload = _permute(stage, ceil_div(keys.size, _MERGE_LANES), keys, payload, params)
        if span >= length:
            return keys, payload
        run, span = span, span * ways


def _radix_sort(keys: Tensor, payload: Tensor | None, bits: int) -> tuple[Tensor, Tensor]:
    length = keys.shape[-1]
    rows, tiles = keys.size // length, ceil_div(length, _RADIX_TILE)
    count = kernel("sort/count_digits.wgsl", "radix_count", items=_RADIX_ITEMS)
    scatter = kernel("sort/scatter_digits.wgsl", "radix_scatter", items=_RADIX_ITEMS)
    for shift in range(0, max(bits, 1), 8):
        params = {"length": length, "tiles": tiles, "shift": shift}
        counts = allocate((rows, 256 * tiles), dtypes.uint32)
        stream.launch(count, rows * tiles, reads={"keys": keys}, writes={"counts": counts}, params=params)
        keys, payload = _permute(scatter, rows * tiles, keys, payload, params, ends=scan(counts, "sum", 1))
    assert payload is not None
    return keys, payload
