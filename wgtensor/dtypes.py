"""The element types, how they promote, and how host data becomes one of them."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, TypeAlias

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
complex64: DType = np.dtype("complex64")
#: No tensor has these types. Asking for one gives the narrower type, so that code written for NumPy runs.
#: They equal NumPy's, but are objects of their own: see `named`.
int64: DType = np.dtype("int64", copy=True)
float64: DType = np.dtype("float64", copy=True)
complex128: DType = np.dtype("complex128", copy=True)
#: Quantised weights. Only storages have these types: their tensors read as float32, and cannot be written.
packed_int8: DType = np.dtype([("int8", "u1")])
nf4: DType = np.dtype([("nf4", "u1")])
nf4_small_blocks: DType = np.dtype([("nf4_small_blocks", "u1")])
nf4_nested: DType = np.dtype([("nf4_nested", "u1")])

# Kernels index with 32 bits, and indices are int32.
MAX_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class Packing:
    """A quantised format. An element is the value of its code times the scale of its block.

    The buffer starts with tables: the 16 levels of 4-bit codes, then the 256 levels of nested scales. Groups of
    `GROUP` elements follow, each as its scales and then its codes. Pickles hold this layout, so it must not change.
    """

    GROUP: ClassVar[int] = 16384

    bits: int
    block: int = 64
    #: Each scale is a byte, which stands for its level times the group's spread, plus the group's offset.
    is_nested: bool = False

    @property
    def table_words(self) -> int:
        return (16 if self.bits == 4 else 0) + (256 if self.is_nested else 0)

    @property
    def scale_words(self) -> int:
        """In a group. Nested scales are followed by the spread, the offset, and padding to 32 bytes."""
        blocks = self.GROUP // self.block
        return blocks // 4 + 8 if self.is_nested else blocks

    @property
    def group_words(self) -> int:
        return self.scale_words + self.GROUP * self.bits // 32

    def words(self, size: int) -> int:
        """For `size` elements. The last group ends with its last block."""
        groups, blocks = -(-size // self.GROUP), -(-size // self.block)
        return self.table_words + groups * self.scale_words + blocks * self.block * self.bits // 32


@dataclass(frozen=True)
class Element:
    """How the device holds one type."""

    #: The WGSL type that kernels compute in. The 16-bit floats are only storage formats, and bool is 0 or 1.
    computed: str
    #: The NumPy type of what a buffer holds.
    stored: DType
    has_gradients: bool = False
    #: The file in `wgsl/storage` that loads and stores it.
    accessors: str = "plain"
    #: Functions in `wgsl/lib`. They round a computed value to this type, and turn a word into two values and back.
    rounding: str = ""
    load_pair: str = ""
    store_pair: str = ""
    packing: Packing | None = None


ELEMENTS = {
    bool_: Element("u32", uint32),
    int32: Element("i32", int32),
    uint32: Element("u32", uint32),
    float16: Element("f32", float16, True, "pairs", "nearest_half", "unpack2x16float", "halves_to_word"),
    bfloat16: Element("f32", bfloat16, True, "pairs", "nearest_bfloat", "word_to_bfloats", "bfloats_to_word"),
    float32: Element("f32", float32, True),
    complex64: Element("vec2f", complex64, True),
    packed_int8: Element("f32", uint32, accessors="packed", packing=Packing(8)),
    nf4: Element("f32", uint32, accessors="packed", packing=Packing(4)),
    nf4_small_blocks: Element("f32", uint32, accessors="packed", packing=Packing(4, block=32)),
    nf4_nested: Element("f32", uint32, accessors="packed", packing=Packing(4, is_nested=True)),
}
PACKED = {dtype: element.packing for dtype, element in ELEMENTS.items() if element.packing}
#: A kernel binds all of such a tensor, since a window of it is not a run of words that fits a binding.
BOUND_WHOLE = frozenset({*PACKED, complex64})
#: The types that a tensor can have.
ALL = tuple(dtype for dtype in ELEMENTS if dtype not in PACKED)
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


def is_half(dtype: DType) -> bool:
    """Whether `dtype` is one of the two 16-bit floats."""
    return dtype is float16 or dtype is bfloat16


def device_bytes(size: int, dtype: DType) -> int:
    """What `size` elements take in a buffer."""
    element = ELEMENTS[dtype]
    return element.stored.itemsize * (element.packing.words(size) if element.packing else size)


def canonical(dtype: Any, op: str = "dtype") -> DType:
    """The supported type that stands for `dtype`: wider floats, complex numbers and integers narrow."""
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
    if given.kind == "c":
        return complex64
    if given.type is ml_dtypes.bfloat16:
        return bfloat16
    raise TypeError(f"{op}: type {given} is not supported; use {', '.join(map(str, ALL))}")


def named(dtype: Any, op: str) -> DType:
    """The type that a question about `dtype` means: NumPy's own, but for our wide names and Python's number types."""
    standing_in = canonical(dtype, op)
    is_ours = any(dtype is each for each in (int64, float64, complex128, int, float, complex))
    return standing_in if is_ours else np.dtype(dtype)


def is_narrowed_integer(dtype: Any) -> bool:
    """Whether `dtype` asks for a 64-bit integer, and so for values that the type standing for it may not hold."""
    return np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize > 4


@cache
def promote(first: DType, second: DType) -> DType:
    """NumPy's result type, narrowed to a supported one. bfloat16 promotes as float16 does, and the two give float32."""
    if first is second:
        return first
    if first is bfloat16 or second is bfloat16:
        other = second if first is bfloat16 else first
        return bfloat16 if other is bool_ else promote(float32, other)
    return canonical(np.promote_types(first, second))


def can_cast(source: DType, target: DType, casting: Any = "same_kind") -> bool:
    """As NumPy's, with bfloat16 as a float16 that differs from the real one."""
    if source != target and source in (float16, bfloat16) and target in (float16, bfloat16):
        source = float32
    source, target = (float16 if each == bfloat16 else each for each in (source, target))
    return bool(np.can_cast(source, target, casting))


def promote_with_scalar(dtype: DType, scalar: Scalar | complex) -> DType:
    """A Python scalar widens the kind of a type, never its size."""
    if isinstance(scalar, float):
        return dtype if has_gradients(dtype) else float32
    if isinstance(scalar, complex):
        return complex64
    if dtype is bool_ and not isinstance(scalar, bool):
        return int32
    return dtype


def scalar_bits(scalar: Scalar, dtype: DType, op: str) -> bytes:
    """`scalar` converted to `dtype`, as the four bytes of the type that kernels compute it in."""
    if dtype is float32 and abs(scalar) < 3e38:
        return struct.pack("<f", scalar)
    if dtype is complex64:
        # Kernels add the imaginary zero.
        return scalar_bits(scalar, float32, op)
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return np.float32(dtype.type(float(scalar))).tobytes()
    if dtype is bool_:
        return struct.pack("<I", bool(scalar))
    if scalar != scalar:
        raise ValueError(f"{op}: NaN cannot be converted to {dtype}")
    low, high = _INTEGER_RANGES[dtype]
    if not low - 1 < scalar < high + 1:
        raise OverflowError(f"{op}: {scalar} does not fit in {dtype}")
    return struct.pack("<I", int(scalar) & 0xFFFFFFFF)


def operand_bits(scalar: Scalar, dtype: DType, op: str, compares: bool) -> bytes:
    """As `scalar_bits`, for a scalar that meets a tensor of `dtype` in an op, which computes in float32.

    Beside float16 it is rounded to that type, as in NumPy, and beside bfloat16 it is not, as in PyTorch. Comparisons
    round it for both, so that `x == 0.1` can hold. It is never rounded out of the type's range.
    """
    if dtype is float16:
        is_rounded = (2.0**-24 if compares else 2.0**-14) <= abs(scalar) <= 65504
    else:
        is_rounded = compares or dtype is not bfloat16
    return scalar_bits(scalar, dtype if is_rounded else float32, op)


def check_keeps_imaginary(target: DType, op: str) -> None:
    """Refuses to turn complex numbers into `target` if that would drop a part of them."""
    if target is not complex64 and target is not bool_:
        raise TypeError(f"{op}: complex numbers cannot become {target}; take their real, imag or abs")


def not_for_complex(op: str) -> TypeError:
    return TypeError(f"{op}: not defined for complex64")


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
    if natural is complex64:
        check_keeps_imaginary(target, op)
    if target.kind in "iu" and array.size and not np.can_cast(array.dtype, target):
        for extreme in (array.min(), array.max()):
            scalar_bits(extreme.item(), target, op)
    with np.errstate(over="ignore"):
        return np.asarray(array, dtype=target, order="C")
