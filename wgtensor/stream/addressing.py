"""Turns layouts into kernel parameters, so that a new shape rarely needs a new shader."""

from __future__ import annotations

import struct
from functools import lru_cache

from wgtensor.layout import Layout, next_power_of_two


def _pack(dims: tuple[tuple[int, int], ...], offset: int) -> tuple[int, bytes]:
    rank = 3 if len(dims) == 3 else next_power_of_two(len(dims))
    words = [offset]
    for size, stride in (*reversed(dims), *[(1, 0)] * (rank - len(dims))):
        words += (size, stride)
    # The outermost dimension needs no size.
    del words[-2]
    return rank, struct.pack(f"<{len(words)}I", *(word & 0xFFFFFFFF for word in words))


@lru_cache(maxsize=16384)
def address(layout: Layout) -> tuple[int, bytes]:
    """The rank of the layout's `_at` function, and its parameters."""
    return _pack(layout.dims, layout.offset)


@lru_cache(maxsize=16384)
def access(layout: Layout, width: int) -> tuple[str, int, bytes]:
    """How a fused step reads `width` neighbouring elements: a kind of line, then as `address`."""
    if layout.is_dense and layout.size > 1:
        return "dense", 0, b""
    if width == 1:
        return "gather", *address(layout)
    *outer, (size, stride) = layout.dims or ((1, 0),)
    # A lone dimension may end in a partial vector, which lands in the buffer's padding.
    if size % 4 == 0 or not outer:
        vectors = -(-size // 4)
        if stride == 0:
            return "splat", *_pack((*outer, (vectors, 0)), layout.offset)
        if stride == 1 and layout.offset % 4 == 0 and all(step % 4 == 0 for _, step in outer):
            return "vector", *_pack((*((count, step // 4) for count, step in outer), (vectors, 1)), layout.offset // 4)
    return "gather", *address(layout)
