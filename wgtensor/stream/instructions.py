"""What the queue holds: elementwise steps, and launches of hand-written kernels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, TypeAlias

from wgtensor.dtypes import DType
from wgtensor.layout import Layout
from wgtensor.stream.values import Value

#: A value read through a layout, a layout's own positions (no value), or the four bytes of a scalar.
Operand: TypeAlias = tuple[Value | None, Layout] | bytes
Param: TypeAlias = int | float | Layout


class Signed(int):
    """A parameter that the kernel sees as an i32."""


@dataclass(frozen=True, eq=False)
class Expression:
    """WGSL that computes one element of type `dtype` from named scalars. Made by `expression`."""

    label: str
    code: str
    #: (name, WGSL type) for each operand.
    operands: tuple[tuple[str, str], ...]
    dtype: DType


@cache
def expression(label: str, code: str, operands: tuple[tuple[str, str], ...], dtype: DType) -> Expression:
    return Expression(label, code, operands, dtype)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A WGSL template with its constants filled in. Made by `kernel`."""

    template: str
    label: str
    constants: Mapping[str, Any]
    widths: Mapping[str, int]
    fuses: str | None
    span: int
    streams: tuple[str, ...]
    #: WGSL from a user, in place of the template.
    source: str | None = None
    atomic: tuple[str, ...] = ()
    packed: tuple[str, ...] = ()
    takes_complex: bool = False


@cache
def kernel(
    template: str,
    label: str,
    *,
    vec4: tuple[str, ...] = (),
    vec8: tuple[str, ...] = (),
    packed: tuple[str, ...] = (),
    runs: tuple[str, ...] = (),
    atomic: tuple[str, ...] = (),
    fuses: str | None = None,
    span: int = 0,
    streams: tuple[str, ...] = (),
    takes_complex: bool = False,
    **constants: Any,
) -> Kernel:
    """Describes a kernel. A tensor bound as `x` is reached through `x_get(i)` and `x_set(i, value)`.

    `x_get(i)` is also offered in two stages, `x_unpack(x_fetch(i))`, of which the first only loads an `x_raw_t`.
    A kernel that unpacks much has all its lanes, 16 or more, call `x_prepare(lane)` first. That may take 64 bytes of
    workgroup memory.

    Args:
        template: The file under `wgsl/`. It sees `constants`, `caps`, `dtypes` by tensor name, and the names of the
            `quantised` tensors.
        label: The name in profiles and errors.
        vec4: Tensors whose accessors take and count vectors of four elements.
        vec8: Float tensors that are read eight elements at a time, as the two columns of a `mat2x4f`.
        packed: Float tensors that are read eight elements at a time, as float16 in a `vec4u`. Only float16
            tensors can be written so.
        runs: Quantised tensors that are fetched 32 elements at a time. In place of `x_unpack` they have
            `x_eight(raw, part)`, a `mat2x4f` that is still to be multiplied by `x_scale(raw)`.
        atomic: Integer tensors that also get `x_add(i, value)`, `x_min`, `x_max` and `x_exchange`, each of
            which returns the old value.
        fuses: A dense tensor of which the kernel reads, or writes, each element exactly once. The
            elementwise steps that make it, or use it, may then run inside its accessor.
        span: With `streams`, a power of two: group g touches only elements g * span to (g + 1) * span of
            those tensors. They then take one binding each, however large they are.
        takes_complex: Its WGSL is right for complex64, whose elements are `vec2f` and vectors `mat4x2f`.
    """
    widths = dict.fromkeys(vec4, 4) | dict.fromkeys(vec8 + packed, 8) | dict.fromkeys(runs, 32)
    return Kernel(
        template,
        label,
        constants,
        widths,
        fuses,
        span,
        streams,
        atomic=atomic,
        packed=packed,
        takes_complex=takes_complex,
    )


@dataclass(frozen=True)
class Fault:
    """What to raise when a kernel calls `report_fault(value, limit)`. The message may use both names."""

    error: type[Exception]
    message: str

    _sites: ClassVar[dict[Fault, int]] = {}

    def site(self) -> int:
        return self._sites.setdefault(self, len(self._sites))

    @classmethod
    def at(cls, site: int) -> Fault:
        return list(cls._sites)[site]


#: For kernels that call `report_wraparound`.
WRAPAROUND = Fault(
    RuntimeWarning,
    "overflow: an integer result wrapped around at 32 bits, where NumPy would use 64. Use float32 for large values. "
    "To wrap without this warning, convert the operands with astype(wg.int32), and give a total dtype=wg.int32",
)


class Step:
    """One elementwise expression over all of `out`.

    `values` are all that an instruction reads or writes, and `form` is all else that its plan depends on.
    """

    __slots__ = ("expression", "form", "operands", "out", "reads", "values")

    def __init__(
        self, expression: Expression, operands: list[Operand], reads: list[Value], out: Value, form: Hashable
    ) -> None:
        self.expression = expression
        self.operands = operands
        self.reads = reads
        self.out = out
        self.values = [*reads, out]
        self.form = form


#: The kernel, groups, flops, traffic if given, and fault; the names of the tensors that are read, changed and written;
#: their layouts; and the parameters' names and values.
LaunchForm: TypeAlias = tuple[Any, ...]


class Launch:
    """A hand-written kernel. `values` are what it reads, what it changes, what that becomes, and what it writes."""

    __slots__ = (
        "fault",
        "flops",
        "form",
        "fuses",
        "groups",
        "inputs",
        "kernel",
        "outputs",
        "params",
        "previous",
        "reads",
        "traffic",
        "values",
    )

    kernel: Kernel
    groups: int
    flops: float
    fault: Fault | None
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    #: For each output that starts as a copy of an earlier value, that value.
    previous: dict[str, Value]
    #: Every value in `inputs` and `previous`.
    reads: list[Value]
    traffic: float
    #: The tensor that may fuse, if this launch covers all of it.
    fuses: str | None

    def __init__(self, form: LaunchForm, values: list[Value], params: Mapping[str, Param]) -> None:
        self.form, self.values, self.params = form, values, params

    def __getattr__(self, name: str) -> Any:
        """Works out the other attributes at their first use, which a flush with a remembered plan never makes."""
        if name not in self.__slots__:
            raise AttributeError(name)
        self.kernel, self.groups, self.flops, traffic, self.fault, read, changed, written, layouts, *_ = self.form
        values = iter(self.values)
        self.inputs, self.previous = dict(zip(read, values, strict=False)), dict(zip(changed, values, strict=False))
        successors = dict(zip(changed, values, strict=False))
        self.outputs = dict(zip(written, values, strict=False)) | successors
        self.reads = self.values[: len(read) + len(changed)]
        places, tensors = dict(zip((*read, *changed, *written), layouts, strict=True)), self.inputs | self.outputs
        if traffic is None:
            traffic = sum(
                [(min(places[key].size, x.size) << (key in changed)) * x.dtype.itemsize for key, x in tensors.items()]
            )
        self.traffic, fuses = traffic, self.kernel.fuses
        is_whole = fuses is not None and places[fuses].is_dense and places[fuses].size == tensors[fuses].size
        self.fuses = fuses if is_whole else None
        return getattr(self, name)


Instruction: TypeAlias = Step | Launch
