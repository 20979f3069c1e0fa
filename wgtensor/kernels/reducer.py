"""The reduction kernel, with no gradient: `reductions` and every backward pass that sums build on it."""

from __future__ import annotations

import math
import struct
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType
from wgtensor.kernels.core import ComplexCode, allocate, compute, converted, dense, filled, with_layout
from wgtensor.layout import Shape, ceil_div, next_power_of_two
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream import Kernel, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

Combine: TypeAlias = Literal["sum", "prod", "max", "min"]

_LANES = 256
# Loads in one lane's loop. Short loops keep float sums accurate, and stay under Mesa's limit on trips.
_MAX_RUN = 128
_MIN_RUN = 8
_UNROLL = 4
# Up to these sizes a reduction takes one dispatch.
_QUICK_COUNT = 2048
_QUICK_LOADS = 1 << 21
_CODE = {"sum": "a + b", "prod": "a * b", "max": "max(a, b)", "min": "min(a, b)"}
_FLOAT_CODE = _CODE | {"max": "float_max(a, b)", "min": "float_min(a, b)"}
_RANGES = {"f": (-math.inf, math.inf), "i": (-(2**31), 2**31 - 1), "u": (0, 2**32 - 1), "b": (0, 1)}


def reduce(x: Tensor, combine: Combine, axes: Shape, dtype: DType | None = None, scale: float = 1.0) -> Tensor:
    """Combines `x` over non-negative `axes`, which stay with size 1, in an order that only its shape decides.

    Floats combine as float32, are multiplied by `scale`, and are stored as `dtype`, which must be of the
    same kind as `x`'s type.
    """
    if x.dtype is dtypes.complex64:
        if combine != "sum":
            raise dtypes.not_for_complex(combine)
        parts = (compute("sum", ComplexCode(code), dtypes.float32, z=x) for code in ("z.x", "z.y"))
        real, imaginary = (reduce(part, combine, axes, scale=scale) for part in parts)
        return compute("sum", ComplexCode("vec2f(a, b)"), x.dtype, a=real, b=imaginary)
    dtype = x.dtype if dtype is None else dtype
    shape, identity, order, passes = _passes(stream.caps, x._layout.shape, x.dtype, combine, axes, dtype, scale)
    if x._layout.size == 0:
        return filled(shape, identity * scale if dtypes.is_float(dtype) else identity, dtype)
    if not passes:
        return converted(x if scale == 1.0 else with_layout(x, x._layout) * scale, dtype)
    x = dense(x if order is None else with_layout(x, layout.permute(x._layout, order)))
    for stage, groups, params, out_shape, out_dtype in passes:
        out = allocate(out_shape, out_dtype)
        stream.launch(stage, groups, reads={"x": x}, writes={"out": out}, params=params, flops=x._layout.size)
        x = out
    return x


class _Pass(NamedTuple):
    kernel: Kernel
    groups: int
    params: dict[str, Any]
    shape: Shape
    dtype: DType


@lru_cache(maxsize=4096)
def _passes(
    caps: Capabilities, given: Shape, source: DType, combine: Combine, axes: Shape, dtype: DType, scale: float
) -> tuple[Shape, float, Shape | None, list[_Pass]]:
    """The result's shape, the value of an empty one, the order that the axes must first be put in, and the launches."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(given))
    low, high = _RANGES[dtypes.kind_of(source)]
    identity = {"sum": 0, "prod": 1, "max": low, "min": high}[combine]
    reduced = sorted(axis for axis in axes if given[axis] > 1)
    if 0 in given or not reduced:
        return shape, identity, None, []
    count, inner = math.prod(given[axis] for axis in reduced), math.prod(given[reduced[-1] + 1 :])
    order = None
    if math.prod(given[reduced[0] :]) != count * inner:
        # Kept axes lie between reduced ones. The copy that moves them fuses into the kernel's loads.
        outer = [axis for axis in range(reduced[-1]) if axis not in reduced]
        order = (*outer, *reduced, *range(reduced[-1] + 1, len(given)))
    rows, partial = math.prod(given) // (count * inner), dtypes.float32 if dtypes.is_float(dtype) else dtype
    (identity_bits,) = struct.unpack("<I", dtypes.scalar_bits(identity, partial, combine))
    passes = []
    while count > 1:
        stage, groups, count, sizes = _stage(caps, combine, dtypes.is_float(source), rows, count, inner)
        params = sizes | {"identity": identity_bits, "scale": float(scale) if count == 1 else 1.0}
        passes.append(
            _Pass(stage, groups, params, *((shape, dtype) if count == 1 else ((rows, count, inner), partial)))
        )
    return shape, identity, order, passes


def _stage(
    caps: Capabilities, combine: Combine, is_float: bool, rows: int, count: int, inner: int
) -> tuple[Kernel, int, int, dict[str, int]]:
    """One pass over (rows, count, inner), which leaves (rows, chunks, inner)."""
    vectors = ""
    if rows * count * inner >= caps.vector_threshold:
        if inner % 4 == 0:
            vectors, inner = "across", inner // 4
        elif inner == 1 and count % 4 == 0:
            vectors, count = "along", count // 4
    # A workgroup is a box of lanes: `wide` across the inner axis, `deep` along the reduced one.
    wide = min(next_power_of_two(inner), _LANES if caps.is_cpu or count <= _MIN_RUN else 16)
    # Where a second dispatch would cost more than the reading, narrow boxes fill the device in one.
    is_quick = not caps.is_cpu and count <= _QUICK_COUNT and rows * count * inner <= _QUICK_LOADS
    if is_quick and count > _MIN_RUN:
        while wide > (2 if vectors else 8) and 3 * rows * ceil_div(inner, wide) < 2 * caps.cores:
            wide //= 2
    deep = 1 if caps.is_cpu else min(_LANES // wide, next_power_of_two(ceil_div(count, 4)))
    if inner > 1 and count <= _MIN_RUN:
        deep = 1
    tall = _LANES // (wide * deep)
    boxes = ceil_div(inner, wide) * ceil_div(rows, tall)
    chunks = ceil_div(count, deep * _MAX_RUN)
    if not caps.is_cpu and not is_quick and count > 2 * deep * _MIN_RUN:
        chunks = max(chunks, min(ceil_div(8 * caps.cores, boxes), count // (deep * _MIN_RUN)))
    chunk = layout.round_up(ceil_div(count, chunks), deep)
    chunks = ceil_div(count, chunk)
    tree = "none" if deep == 1 else "memory"
    if deep == _LANES and caps.subgroups and combine == "sum" and caps.allows("subgroup_sums"):
        tree = "subgroups"
    stage = kernel(
        "reduce/reduce.wgsl",
        combine,
        vec4={"": (), "along": ("x",), "across": ("x", "out")}[vectors],
        fuses="x",
        code=(_FLOAT_CODE if is_float else _CODE)[combine],
        vectors=vectors,
        tree=tree,
        unroll=_UNROLL,
    )
    params = {"rows": rows, "count": count, "inner": inner, "chunk": chunk, "chunks": chunks}
    return stage, boxes * chunks, chunks, params | {"wide": wide, "deep": deep}


def sum_to_shape(x: Tensor, shape: Shape, dtype: DType | None = None) -> Tensor:
    """Undoes broadcasting: the gradient of a tensor of `shape` whose repeats got the gradient `x`."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])
    if not axes:
        return x.reshape(shape)
    return with_layout(reduce(x, "sum", axes, dtype), layout.dense(shape))
