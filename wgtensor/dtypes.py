"""The element types, how they promote, and how host data becomes one of them."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]
Scalar: TypeAlias = bool | int | float

bool_: DType = np.dtype("bool")
int32: DType = np.dtype("int32")
uint32: DType = np.dtype("uint32")
float16: DType = np.dtype("float16")
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype("float32")
#: No tensor has these types. Asking for one gives the 32-bit type, so that code written for NumPy runs.
int64: DType = np.dtype("int64")
float64: DType = np.dtype("float64")

# Kernels index with 32 bits, and indices are int32.
MAX_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class Element:
    """How the device holds one type."""

    #: The WGSL type that kernels compute in. The 16-bit floats are only storage formats, and bool is 0 or 1.
    computed: str
    #: The NumPy type that has the bytes of an element in a buffer.
    stored: DType
    has_gradients: bool = False


ELEMENTS = {
    bool_: Element("u32", uint32),
    int32: Element("i32", int32),
    uint32: Element("u32", uint32),
    float16: Element("f32", float16, has_gradients=True),
    float32: Element("f32", float32, has_gradients=True),
}
ALL = tuple(ELEMENTS)
WGSL_TYPES = {dtype: element.computed for dtype, element in ELEMENTS.items()}
#: Whether a tensor of a type can require gradients.
has_gradients = frozenset(dtype for dtype, element in ELEMENTS.items() if element.has_gradients).__contains__

_INTEGER_RANGES = {int32: (-(2**31), 2**31 - 1), uint32: (0, 2**32 - 1)}


def is_float(dtype: DType) -> bool:
    """Whether `dtype` is a real floating-point type. NumPy does not know that of bfloat16."""
    return dtype.kind == "f" or dtype.type is ml_dtypes.bfloat16


def kind_of(dtype: DType) -> str:
    """NumPy's letter for the kind of `dtype`, with bfloat16 among the floats."""
    return "f" if dtype.type is ml_dtypes.bfloat16 else dtype.kind


def canonical(dtype: Any, op: str = "dtype") -> DType:
    """The supported type that stands for `dtype`: float64 narrows to float32, other integers to int32."""
    try:
        given = np.dtype(dtype)
    except TypeError:
        raise TypeError(f"{op}: {dtype!r} is not a data type") from None
    if given.kind == "f":
        return float16 if given.itemsize == 2 else float32
    if given.kind in "iu":
        return uint32 if (given.kind, given.itemsize) == ("u", 4) else int32
    if given.kind == "b":
        return bool_
    raise TypeError(f"{op}: type {given} is not supported; use bool, int32, uint32, float16 or float32")


def is_narrowed_integer(dtype: Any) -> bool:
    """Whether `dtype` asks for a 64-bit integer, and so for values that the type standing for it may not hold."""
    return np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize > 4


def promote(first: DType, second: DType) -> DType:
    """NumPy's result type, narrowed to a supported one."""
    return first if first is second else canonical(np.promote_types(first, second))


def promote_with_scalar(dtype: DType, scalar: Scalar) -> DType:
    """A Python scalar widens the kind of a type, never its size."""
    if isinstance(scalar, float):
        return dtype if is_float(dtype) else float32
    if dtype is bool_ and not isinstance(scalar, bool):
        return int32
    return dtype


def scalar_bits(scalar: Scalar, dtype: DType, op: str) -> bytes:
    """`scalar` converted to `dtype`, as the four bytes of the type that kernels compute it in."""
    if dtype is float32 and abs(scalar) < 3e38:
        return struct.pack("<f", scalar)
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return np.float32(dtype.type(scalar)).tobytes()
    if dtype is bool_:
        return struct.pack("<I", bool(scalar))
    if scalar != scalar:
        raise ValueError(f"{op}: NaN cannot be converted to {dtype}")
    low, high = _INTEGER_RANGES[dtype]
    if not low - 1 < scalar < high + 1:
        raise OverflowError(f"{op}: {scalar} does not fit in {dtype}")
    return struct.pack("<I", int(scalar) & 0xFFFFFFFF)


def check_size(shape: tuple[int, ...], size: int) -> None:
    if size > MAX_ELEMENTS:
        raise ValueError(f"shape {shape} has {size:,} elements; the limit for a tensor is {MAX_ELEMENTS:,}")


def _hides_gradient(items: list[Any] | tuple[Any, ...]) -> bool:
    if set(map(type, items)) <= {bool, int, float}:
        return False
    return any(
        _hides_gradient(item) if isinstance(item, list | tuple) else getattr(item, "requires_grad", False)
        for item in items
    )


def host_array(data: Any, dtype: Any, op: str) -> np.ndarray:
    """`data` as a C-ordered, native-endian array of a supported type. It may share memory with `data`."""
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError(f"{op}: a masked array would lose its mask; pass data.filled(value)")
    if isinstance(data, list | tuple) and _hides_gradient(data):
        raise TypeError(f"{op}: the tensors in a list would lose their gradients; join them with stack first")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{op}: {error}") from None
    check_size(array.shape, array.size)
    if array.dtype.kind == "O" and all(isinstance(item, int | float) for item in array.flat):
        # NumPy keeps integers past 64 bits as objects.
        if dtype is None and all(isinstance(item, int) for item in array.flat):
            dtype = int32
        array = array.astype(np.float64)
    natural = canonical(array.dtype, op)
    target = natural if dtype is None else canonical(dtype, op)
    if target.kind in "iu" and array.size and not np.can_cast(array.dtype, target):
        for extreme in (array.min(), array.max()):
            scalar_bits(extreme.item(), target, op)
    with np.errstate(over="ignore"):
        return np.asarray(array, dtype=target, order="C")
