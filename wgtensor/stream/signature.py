"""The structure of a kernel, with no sizes or buffers. Groups with equal signatures share a shader."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from wgtensor.dtypes import DType
from wgtensor.stream.instructions import Expression, Kernel

#: In place of a count of parts: the tensor is bound one window at a time.
WINDOWED = 0


class Argument(NamedTuple):
    """A tensor that a launch binds."""

    name: str
    dtype: DType
    parts: int
    writable: bool


class Field(NamedTuple):
    """A parameter: a WGSL type, or the rank of a layout."""

    name: str
    kind: str | int


class Seed(NamedTuple):
    """The element that the launch has just computed."""

    dtype: DType


class Scalar(NamedTuple):
    type: str


class Position(NamedTuple):
    """The place that a layout gives the element."""

    type: str
    rank: int


class Read(NamedTuple):
    #: See `addressing.access`.
    access: str
    dtype: DType
    parts: int
    rank: int


class Apply(NamedTuple):
    expression: Expression
    registers: tuple[int, ...]


#: Line n of the fused steps fills register n.
Line: TypeAlias = Seed | Scalar | Position | Read | Apply


class Store(NamedTuple):
    register: int
    parts: int
    #: The read whose buffer it overwrites, if any.
    target: int | None


class Signature(NamedTuple):
    kernel: Kernel | None
    #: All of the launch's tensors but the one that is fused.
    tensors: tuple[Argument, ...] = ()
    fields: tuple[Field, ...] = ()
    reports_faults: bool = False
    lines: tuple[Line, ...] = ()
    stores: tuple[Store, ...] = ()
    #: The register that the launch reads, when the steps come first.
    result: int | None = None
    width: int = 1
