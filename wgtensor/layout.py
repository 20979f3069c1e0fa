"""Shapes, strides and broadcasting. Strides and offsets count elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from numpy.exceptions import AxisError

from wgtensor import dtypes

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = int | Sequence[int] | None

MAX_RANK = 32
MAX_ELEMENTS = dtypes.MAX_ELEMENTS

_cached = lru_cache(maxsize=16384)


class Layout:
    """Where each element of a tensor lies in its storage. Made by `strided` and `dense`, never changed."""

    __slots__ = ("dims", "is_broadcast", "is_contiguous", "is_dense", "offset", "shape", "size", "strides")

    def __init__(self, shape: Shape, strides: Shape, offset: int) -> None:
        self.shape = shape
        self.strides = strides
        self.size = math.prod(shape)
        self.offset = offset if self.size else 0
        if len(shape) > MAX_RANK:
            raise ValueError(f"a tensor can have at most {MAX_RANK} dimensions, not {len(shape)}")
        dtypes.check_size(shape, self.size)
        #: (size, stride) pairs that address the same elements with as few dimensions as possible.
        self.dims = _merge_dimensions(shape, strides) if self.size else ()
        self.is_contiguous = not self.dims or self.dims == ((self.size, 1),)
        #: Contiguous from the start of the storage.
        self.is_dense = self.is_contiguous and self.offset == 0
        self.is_broadcast = any(stride == 0 for _, stride in self.dims)

    def __repr__(self) -> str:
        return f"Layout({self.shape}, {self.strides}, {self.offset})"


def _merge_dimensions(shape: Shape, strides: Shape) -> tuple[tuple[int, int], ...]:
    merged: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if merged and merged[-1][1] == size * stride:
            merged[-1] = (merged[-1][0] * size, stride)
        else:
            merged.append((size, stride))
    return tuple(merged)


@_cached
def strided(shape: Shape, strides: Shape, offset: int) -> Layout:
    return Layout(shape, strides, offset)


@_cached
def dense(shape: Shape) -> Layout:
    """Row-major, from the start of the storage."""
    return strided(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))), 0)


@_cached
def broadcast(layout: Layout, shape: Shape, op: str) -> Layout:
    extra = len(shape) - len(layout.shape)
    if extra < 0 or any(old not in (1, new) for old, new in zip(layout.shape, shape[extra:], strict=True)):
        raise ValueError(f"{op}: cannot broadcast shape {layout.shape} to {shape}")
    kept = (0 if size == 1 else stride for size, stride in zip(layout.shape, layout.strides, strict=True))
    return strided(shape, (0,) * extra + tuple(kept), layout.offset)


@_cached
def permute(layout: Layout, axes: Shape) -> Layout:
    shape = tuple(layout.shape[axis] for axis in axes)
    return strided(shape, tuple(layout.strides[axis] for axis in axes), layout.offset)


def stacked(layout: Layout, count: int, stride: int) -> Layout:
    """`count` of `layout` along a new first axis, `stride` apart."""
    return strided((count, *layout.shape), (stride, *layout.strides), layout.offset)


def narrow(layout: Layout, axis: int, start: int, stop: int) -> Layout:
    shape = (*layout.shape[:axis], stop - start, *layout.shape[axis + 1 :])
    return strided(shape, layout.strides, layout.offset + start * layout.strides[axis])


def select(layout: Layout, axis: int, index: int) -> Layout:
    shape, strides = (each[:axis] + each[axis + 1 :] for each in (layout.shape, layout.strides))
    return strided(shape, strides, layout.offset + index * layout.strides[axis])


def flip(layout: Layout, axes: Shape) -> Layout:
    strides = tuple(-stride if axis in axes else stride for axis, stride in enumerate(layout.strides))
    offset = layout.offset + sum((layout.shape[axis] - 1) * layout.strides[axis] for axis in axes)
    return strided(layout.shape, strides, offset)


def diagonal(layout: Layout, rows: int, columns: int, shift: int) -> Layout:
    """The elements [i, i + shift] of the axes `rows` and `columns`, which become one last axis."""
    shape, strides = layout.shape, layout.strides
    row, column = max(-shift, 0), max(shift, 0)
    length = max(min(shape[rows] - row, shape[columns] - column), 0)
    others = [axis for axis in range(len(shape)) if axis not in (rows, columns)]
    return strided(
        (*(shape[axis] for axis in others), length),
        (*(strides[axis] for axis in others), strides[rows] + strides[columns]),
        layout.offset + row * strides[rows] + column * strides[columns],
    )


@_cached
def reshape(layout: Layout, shape: Shape) -> Layout | None:
    """The same elements in the same order under another shape, or None if that takes a copy."""
    if layout.is_contiguous:
        return strided(shape, dense(shape).strides, layout.offset)
    runs = list(layout.dims)
    left, stride = runs.pop()
    strides = []
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return strided(shape, tuple(reversed(strides)), layout.offset)


@_cached
def broadcast_shapes(shapes: tuple[Shape, ...], op: str) -> Shape:
    rank = max(map(len, shapes), default=0)
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise ValueError(f"{op}: shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


def is_sequence(values: Any) -> bool:
    return isinstance(values, Iterable) and getattr(values, "ndim", None) != 0


def as_integer(value: Any, op: str, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, not {value!r}") from None


def as_integers(values: Any, op: str, name: str) -> Shape:
    """One integer or several, as a tuple of Python ints."""
    try:
        if is_sequence(values):
            return tuple(map(operator.index, values))
        return (operator.index(values),)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer or a sequence of integers, not {values!r}") from None


def as_shape(shape: Any, op: str) -> Shape:
    sizes = as_integers(shape, op, "shape")
    if any(size < 0 for size in sizes):
        raise ValueError(f"{op}: shape {sizes} has a negative size")
    return sizes


def normalize_axis(axis: int, ndim: int, op: str) -> int:
    axis = as_integer(axis, op, "axis")
    if not -ndim <= axis < ndim:
        raise AxisError(axis, ndim, op)
    return axis % ndim


def normalize_axes(axes: Axes, ndim: int, op: str) -> Shape:
    """Non-negative axes in the order given. None stands for all of them."""
    if axes is None:
        return tuple(range(ndim))
    result = tuple(normalize_axis(axis, ndim, op) for axis in as_integers(axes, op, "axis"))
    if len(set(result)) != len(result):
        raise ValueError(f"{op}: repeated axis in {axes}")
    return result


def shifted(axes: Shape) -> Shape:
    """The same axes of a tensor that has gained a first one."""
    return tuple(axis + 1 for axis in axes)


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
