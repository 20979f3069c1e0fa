"""What every op family builds on: new tensors, host data, and elementwise WGSL with no gradient."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.dtypes import WGSL_TYPES, DType, Scalar
from wgtensor.graph.nodes import Variable, wrap
from wgtensor.layout import Layout, Shape
from wgtensor.stream import Expression, Fault, expression, kernel, replays, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

#: A tensor, a NumPy array, a Python scalar, or nested lists of numbers.
ArrayLike: TypeAlias = Any


def allocate(shape: Shape, dtype: DType) -> Tensor:
    """A dense tensor with no contents, for a kernel to write."""
    dense = layout.dense(shape)
    return wrap(stream.allocate(dense.size, dtype), dense)


def with_layout(x: Tensor, through: Layout) -> Tensor:
    """`x`'s storage through another layout, with no history."""
    return wrap(x._storage, through)


def upload(array: np.ndarray) -> Tensor:
    """A copy of an array from `dtypes.host_array`."""
    with stream.lock:
        if replays.is_recording():
            constant = replays.outside(lambda: upload(array))
            replays.keep_constant(constant, array)
            # The function may change its tensor, and the next replay needs the constant again.
            return converted(constant)
        out = allocate(array.shape, dtypes.canonical(array.dtype))
        stream.upload(out._storage, array)
        return out


def feed(source: Callable[[], np.ndarray]) -> Tensor:
    """Uploads what `source` returns. In a recording, each replay asks `source` again. Treat it as read-only."""
    with stream.lock:
        latest = source().copy()
        out = replays.outside(lambda: upload(latest))

        def refresh() -> None:
            nonlocal latest
            if (current := source()).tobytes() != latest.tobytes():
                stream.upload(out._storage, current)
                latest = current.copy()

        replays.on_replay(refresh)
        return out


def as_tensor(x: ArrayLike, op: str) -> Tensor:
    """`x` if it is a tensor, else its upload."""
    if isinstance(x, Variable):
        return x  # type: ignore[return-value]
    array = dtypes.host_array(x, None, op)
    out = filled((), array.item(), dtypes.canonical(array.dtype)) if array.ndim == 0 else upload(array)
    return as_asked(out, getattr(x, "dtype", None))


def as_asked(out: Tensor, dtype: Any) -> Tensor:
    """Notes whether the new tensor `out` is int32 because `dtype` asked for just that."""
    if out.dtype is dtypes.int32:
        out._storage.wraps_silently = out.dtype == dtype
    return out


def as_float(x: ArrayLike, op: str) -> Tensor:
    """`x` as a tensor of a float type: integers and booleans become float32."""
    tensor = as_tensor(x, op)
    if dtypes.is_float(tensor.dtype):
        return tensor
    if tensor.dtype is dtypes.complex64:
        raise dtypes.not_for_complex(op)
    return tensor.astype(dtypes.float32)


def as_inexact(x: ArrayLike, op: str) -> Tensor:
    """As `as_float`, for an op that takes complex numbers too."""
    tensor = as_tensor(x, op)
    return tensor if tensor.dtype is dtypes.complex64 else as_float(tensor, op)


def _readable(x: Tensor) -> Tensor:
    return converted(x) if x._storage.is_packed else dense(x)


def download(x: Tensor) -> np.ndarray:
    if stream.observer is not None:
        stream.observer("readback", (x,), ())
    return stream.read(_readable(x)).reshape(x.shape)


def download_later(x: Tensor) -> Callable[[], np.ndarray]:
    """Starts a readback, and returns the function that waits for it. Work queued meanwhile overlaps."""
    result, shape = stream.read_later(_readable(x)), x.shape
    return lambda: result().reshape(shape)


class ComplexCode(str):
    """WGSL that is written for complex64 operands or results, which are `vec2f`. `compute` refuses them otherwise."""


def compute(label: str, code: str, dtype: DType, shape: Shape | None = None, /, **operands: Any) -> Tensor:
    """One WGSL expression of the named operands at each element, with no gradient. It fuses like any op.

    A tensor is broadcast, and appears as f32, i32 or u32 (bool is 0u or 1u). A Python float is an f32, an
    int an i32 and a `np.uint32` a u32. A `Layout` gives, as an i32, the place that it assigns to each
    element, so `layout.dense(shape)` is the flat index. The code may call anything in `wgsl/lib`.
    """
    if shape is None:
        shapes = tuple(each.shape for each in operands.values() if isinstance(each, Variable | Layout))
        shape = layout.broadcast_shapes(shapes, label)
    inputs: list[Any] = []
    layouts: list[Layout | None] = []
    types = []
    source: Any
    for operand in operands.values():
        if isinstance(operand, Variable):
            source, through, kind = operand, operand._layout, operand.dtype
        elif isinstance(operand, Layout):
            source, through, kind = None, operand, dtypes.int32
        else:
            kind = dtypes.float32 if isinstance(operand, float) else dtypes.canonical(type(operand), label)
            source, through = dtypes.scalar_bits(operand, kind, label), None
        inputs.append(source)
        layouts.append(
            through if through is None or through.shape == shape else layout.broadcast(through, shape, label)
        )
        types.append(WGSL_TYPES[kind])
    if (dtype is dtypes.complex64 or "vec2f" in types) and type(code) is not ComplexCode:
        raise dtypes.not_for_complex(label)
    out = allocate(shape, dtype)
    stream.step(expression(label, code, tuple(zip(operands, types, strict=True)), dtype), inputs, out, layouts)
    return out


def refuse_negative(x: Tensor, op: str, message: str, error: type[Exception] = ValueError) -> None:
    """Makes the next readback raise `error` if the int32 tensor `x` has a negative element."""
    stream.launch(
        kernel("math/refuse_negative.wgsl", op, span=256, streams=("x",)),
        layout.ceil_div(x.size, 256),
        reads={"x": dense(x)},
        params={"count": x.size},
        fault=Fault(error, message),
    )


@cache
def conversion(source: DType, target: DType) -> Expression:
    """As NumPy's `astype`. A float that does not fit an integer type gives an unspecified value there too."""
    code = "a"
    if source is dtypes.complex64:
        dtypes.check_keeps_imaginary(target, "astype")
        code = "!complex_is_zero(a)" if target is dtypes.bool_ else code
    elif target is dtypes.complex64:
        code = "vec2f(f32(a), 0.0)"
    elif target is dtypes.bool_ and source is not target:
        code = "magnitude_bits(a) != 0u" if dtypes.is_float(source) else "a != 0"
    elif target is dtypes.uint32 and dtypes.is_float(source):
        code = "select(u32(a), u32(i32(a)), a < 0.0)"
    return expression("copy" if source is target else "astype", code, (("a", WGSL_TYPES[source]),), target)


def converted(x: Tensor, dtype: DType | None = None) -> Tensor:
    """A dense copy, with no gradient."""
    out = allocate(x.shape, x.dtype if dtype is None else dtype)
    stream.step(conversion(x.dtype, out.dtype), (x,), out, (x._layout,))
    return out


def dense(x: Tensor) -> Tensor:
    """`x`, or a copy if it does not lie in order from the start of its storage. For passing to kernels."""
    return x if x._layout.is_dense else converted(x)


def filled(shape: Shape, value: Scalar | complex, dtype: DType, op: str = "full") -> Tensor:
    if isinstance(value, complex):
        return compute(op, ComplexCode("vec2f(a, b)"), dtype, shape, a=value.real, b=value.imag)
    out = allocate(shape, dtype)
    stream.step(conversion(dtype, dtype), (dtypes.scalar_bits(value, dtype, op),), out, (None,))
    return out


def _in_vectors(place: Layout) -> Layout | None:
    """The same elements, counted in aligned vectors of four, if they lie so."""
    *outer, (size, stride) = place.dims or ((1, 0),)
    if stride != 1 or any(each % 4 for each in (size, place.offset, *(step for _, step in outer))):
        return None
    shape, strides = zip(*((count, step // 4) for count, step in outer), (size // 4, 1), strict=True)
    return layout.strided(shape, strides, place.offset // 4)


def overwrite(target: Tensor, source: Tensor, op: str = "assignment") -> None:
    """Writes `source`, broadcast and converted, into `target`. The graph hears nothing of it."""
    through = layout.broadcast(source._layout, target.shape, op)
    place = target._layout
    if place.is_dense and place.size == target._storage.value.size:
        stream.step(conversion(source.dtype, target.dtype), (source,), target, (through,), in_place=True)
    elif place.size:
        vec4: tuple[str, ...] = ()
        # Single 16-bit elements may take atomic operations to write.
        if dtypes.is_half(target.dtype) and (vectors := _in_vectors(place)) is not None:
            place, vec4 = vectors, ("source", "out")
        stream.launch(
            kernel("core/scatter_copy.wgsl", "assign", vec4=vec4, fuses="source", takes_complex=True),
            layout.ceil_div(place.size, 256),
            reads={"source": converted(with_layout(source, through), target.dtype)},
            updates={"out": target},
            params={"count": place.size, "destination": place},
        )
