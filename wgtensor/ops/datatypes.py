"""Questions about types, the Array API's inspection namespace, and its constants."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType
from wgtensor.graph.nodes import Variable
from wgtensor.ops.op import public_op
from wgtensor.runtime.adapters import Adapter
from wgtensor.stream import stream

__all__ = [
    "__array_namespace_info__",
    "can_cast",
    "e",
    "finfo",
    "iinfo",
    "inf",
    "isdtype",
    "nan",
    "ndim",
    "newaxis",
    "pi",
    "promote_types",
    "result_type",
    "shape",
    "size",
]

e = math.e
inf = math.inf
nan = math.nan
newaxis = None
pi = math.pi

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def check_device(device: Any, op: str) -> None:
    """Refuses a `device=` argument other than None and the adapter in use."""
    if device is not None and device != stream.device.adapter:
        raise ValueError(f"{op}: device must be None or current_device(), not {device!r}; choose one with set_device")


def _named_type(x: Any, op: str) -> DType:
    if x is None:
        raise TypeError(f"{op}: None is not a data type")
    return dtypes.named(x.dtype if isinstance(x, Variable | np.ndarray | np.generic) else x, op)


def _dtype_of(x: Any, op: str) -> DType:
    return dtypes.canonical(_named_type(x, op))


@public_op
def shape(x: Any, /) -> layout.Shape:
    """The shape of a tensor, an array or nested lists."""
    return x.shape if isinstance(x, Variable) else np.shape(x)


@public_op
def ndim(x: Any, /) -> int:
    """The number of axes."""
    return len(shape(x))


@public_op
def size(x: Any, /, axis: int | None = None) -> int:
    """The number of elements, in all or along `axis`."""
    sizes = shape(x)
    return math.prod(sizes) if axis is None else sizes[layout.normalize_axis(axis, len(sizes), "size")]


@public_op
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The type that an op gives for these tensors, types and Python scalars.

    >>> wg.result_type(wg.float16, 2.0) == wg.float16
    True
    """
    if not arrays_and_dtypes:
        raise ValueError("result_type: needs at least one argument")
    scalars = [each for each in arrays_and_dtypes if type(each) in (bool, int, float, complex)]
    types = [
        _dtype_of(each, "result_type") for each in arrays_and_dtypes if type(each) not in (bool, int, float, complex)
    ]
    return functools.reduce(dtypes.promote_with_scalar, scalars, functools.reduce(dtypes.promote, types, dtypes.bool_))


@public_op
def promote_types(type1: Any, type2: Any, /) -> DType:
    """The type that an op gives for operands of these two types."""
    return dtypes.promote(_dtype_of(type1, "promote_types"), _dtype_of(type2, "promote_types"))


@public_op
def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    """Whether NumPy's `casting` rule allows the conversion. By default, whether it keeps every value."""
    return dtypes.can_cast(_named_type(from_, "can_cast"), _named_type(to, "can_cast"), casting)


@public_op
def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of a kind: a type, a name such as "integral" or "real floating", or a tuple of those."""
    if not isinstance(dtype, np.dtype | type):
        raise TypeError(f"isdtype: needs a data type, not {type(dtype).__name__}")
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return bool(np.dtype(dtype) == kind)
    if kind not in _KINDS:
        raise ValueError(f"isdtype: {kind!r} is not a kind; use one of {', '.join(map(repr, _KINDS))}")
    return dtypes.kind_of(np.dtype(dtype)) in _KINDS[kind]


@dataclass(frozen=True)
class FloatInfo:
    """What `finfo` returns. `tiny` is NumPy's other name for `smallest_normal`."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    tiny: float
    resolution: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    """What `iinfo` returns."""

    bits: int
    max: int
    min: int
    dtype: DType


@public_op
def finfo(type: Any, /) -> FloatInfo:
    """The `bits`, `eps`, `max`, `min` and `smallest_normal` of a float type, or of a tensor's.

    NumPy's types get NumPy's answers. `wg.float64` gets those of float32, for which it stands.
    """
    dtype = _named_type(type, "finfo")
    if dtypes.kind_of(dtype) not in "fc":
        raise ValueError(f"finfo: needs a float type, not {dtype}")
    info = ml_dtypes.finfo(dtype)
    tiny = float(info.smallest_normal)
    return FloatInfo(
        info.bits,
        float(info.eps),
        float(info.max),
        float(info.min),
        tiny,
        tiny,
        float(info.resolution),
        np.dtype(info.dtype),
    )


@public_op
def iinfo(type: Any, /) -> IntegerInfo:
    """The `bits`, `max` and `min` of an integer type, or of a tensor's.

    NumPy's types get NumPy's answers. `wg.int64` gets those of int32, for which it stands.

    >>> wg.iinfo(np.uint8).max
    255
    """
    dtype = _named_type(type, "iinfo")
    if dtype.kind not in "iu":
        raise ValueError(f"iinfo: needs an integer type, not {dtype}")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


class __array_namespace_info__:
    """The Array API's inspection namespace."""

    def capabilities(self) -> dict[str, bool | int]:
        """Which of the standard's optional behaviours exist."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": layout.MAX_RANK}

    def default_device(self) -> Adapter:
        """The adapter in use."""
        return stream.device.adapter

    def devices(self) -> list[Adapter]:
        """The adapters that can hold tensors. A process uses only one."""
        return [self.default_device()]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The default type of each kind."""
        check_device(device, "default_dtypes")
        return {
            "real floating": dtypes.float32,
            "complex floating": dtypes.complex64,
            "integral": dtypes.int32,
            "indexing": dtypes.int32,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The supported types that the standard names, which leaves out 16-bit floats. `kind` is as for `isdtype`."""
        check_device(device, "dtypes")
        standard = [each for each in dtypes.ALL if not dtypes.is_half(each)]
        return {each.name: each for each in standard if kind is None or isdtype(each, kind)}
