"""Works out a group's signature and parameters, and which of its results may overwrite what it read last."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import NamedTuple

from wgtensor.dtypes import BOUND_WHOLE, float32, scalar_bits
from wgtensor.layout import Layout, ceil_div
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream.addressing import access, address
from wgtensor.stream.codegen import MAP_LANES
from wgtensor.stream.fusion import Group
from wgtensor.stream.instructions import Launch, Operand, Signed
from wgtensor.stream.signature import (
    WINDOWED,
    Apply,
    Argument,
    Field,
    Line,
    Position,
    Read,
    Scalar,
    Seed,
    Signature,
    Store,
)
from wgtensor.stream.values import Value

_word = struct.Struct("<I").pack
# `first_group` and `zero`.
_HEADER = bytes(8)
_REUSE_INPUT_BYTES = 32 << 20
_argument = lru_cache(maxsize=4096)(Argument)


class Succession(NamedTuple):
    """A result that takes over the buffer of an earlier value, or starts as a copy of it."""

    new: Value
    old: Value


@lru_cache(maxsize=4096)
def _packed(
    label: str, names: tuple[str, ...], params: tuple[object, ...], _types: object
) -> tuple[tuple[Field, ...], bytes]:
    """`_types` keeps 1 and 1.0 apart in the cache."""
    fields, words = [], []
    for name, param in zip(names, params, strict=True):
        if isinstance(param, float):
            fields.append(Field(name, "f32"))
            words.append(scalar_bits(param, float32, label))
        elif isinstance(param, Layout):
            rank, packed = address(param)
            fields.append(Field(name, rank))
            words.append(packed)
        else:
            fields.append(Field(name, "i32" if type(param) is Signed else "u32"))
            words.append(_word(param & 0xFFFFFFFF))  # type: ignore[operator]
    return tuple(fields), b"".join(words)


class Draft:
    """A group on its way to becoming dispatches. Making it counts the group's reads as done."""

    __slots__ = (
        "_caps",
        "bound",
        "copies",
        "flops",
        "fresh",
        "groups",
        "parts",
        "signature",
        "span",
        "takeovers",
        "traffic",
        "words",
    )

    def __init__(self, group: Group, caps: Capabilities) -> None:
        self._caps = caps
        self.words = [_HEADER]
        #: The value behind each of the kernel's tensors, and its number of parts.
        self.bound: list[Value] = []
        self.parts: list[int] = []
        #: Results that need a buffer of their own.
        self.fresh: list[Value] = []
        self.takeovers: list[Succession] = []
        self.copies: list[Succession] = []
        self.traffic = self.flops = 0.0
        if (launch := group.launch) is None:
            size = group.steps[0].out.size
            width = 4 if size >= caps.vector_threshold else 1
            self.signature = Signature(None, (), (), False, *self._steps(group, width), width)
            self.span = MAP_LANES * width
            self.groups = ceil_div(size, self.span)
            return
        kernel = launch.kernel
        tensors, fields = self._tensors(launch, launch.fuses if group.steps else None), self._fields(launch)
        self.span, self.groups, self.flops, self.traffic = kernel.span, launch.groups, launch.flops, launch.traffic
        width = kernel.widths.get(kernel.fuses or "", 1)
        steps = self._steps(group, width) if group.steps else ((), (), None)
        self.signature = Signature(kernel, tensors, fields, launch.fault is not None, *steps, width)

    def _parts(self, value: Value, streamed: bool) -> int:
        if value.capacity <= self._caps.binding_bytes:
            return 1
        return WINDOWED if streamed and value.dtype not in BOUND_WHOLE else self._caps.parts(value.capacity)

    def _bind(self, value: Value, streamed: bool) -> int:
        parts = 1 if value.capacity <= self._caps.binding_bytes else self._parts(value, streamed)
        self.bound.append(value)
        self.parts.append(parts)
        return parts

    def _tensors(self, launch: Launch, fused: str | None) -> tuple[Argument, ...]:
        streams, tensors = launch.kernel.streams, []
        for name, value in launch.inputs.items():
            if name != fused:
                tensors.append(_argument(name, value.dtype, self._bind(value, name in streams), False))
                value.readers -= 1
        for name, value in launch.outputs.items():
            if name != fused:
                tensors.append(_argument(name, value.dtype, self._bind(value, name in streams), True))
                if name not in launch.previous:
                    self.fresh.append(value)
        for name, old in launch.previous.items():
            new = launch.outputs[name]
            old.readers -= 1
            if old.buffer is None:
                self.fresh.append(new)
            elif old.readers or old.is_held() or launch.reads.count(old) > 1:
                self._start_as_copy(Succession(new, old))
            else:
                self.takeovers.append(Succession(new, old))
        return tuple(tensors)

    def _start_as_copy(self, succession: Succession) -> None:
        self.fresh.append(succession.new)
        self.copies.append(succession)

    def _fields(self, launch: Launch) -> tuple[Field, ...]:
        params = tuple(launch.params.values())
        pack = _packed if launch.kernel.source is None else _packed.__wrapped__
        fields, words = pack(launch.kernel.label, tuple(launch.params), params, tuple(map(type, params)))
        self.words.append(words)
        if launch.fault is None:
            return fields
        self.words.append(_word(launch.fault.site()))
        return (*fields, Field("fault_site", "u32"))

    def _steps(self, group: Group, width: int) -> tuple[tuple[Line, ...], tuple[Store, ...], int | None]:
        words, launch, size = self.words, group.launch, group.steps[0].out.size
        words.append(_word(size - 1))
        lines: list[Line] = []
        computed: dict[Value, int] = {}
        loaded: dict[Operand, int] = {}
        #: Dense reads by the storage that they came from: an in-place result may overwrite one.
        overwritable: dict[int, tuple[Value, int]] = {}
        if group.seed is not None:
            computed[group.seed] = 0
            lines.append(Seed(group.seed.dtype))
        for step in group.steps:
            registers = []
            for operand, (_, wgsl_type) in zip(step.operands, step.expression.operands, strict=True):
                register = len(lines)
                if isinstance(operand, bytes):
                    lines.append(Scalar(wgsl_type))
                    words.append(operand)
                elif (value := operand[0]) is None:
                    rank, packed = address(operand[1])
                    lines.append(Position(wgsl_type, rank))
                    words.append(packed)
                elif value in computed:
                    register = computed[value]
                elif operand in loaded:
                    value.readers -= 1
                    register = loaded[operand]
                else:
                    value.readers -= 1
                    kind, rank, packed = access(operand[1], width)
                    if value.size == size and (kind == "dense" or size == width == 1):
                        overwritable[id(value.home)] = value, register
                    loaded[operand] = register
                    lines.append(Read(kind, value.dtype, self._bind(value, launch is None and kind == "dense"), rank))
                    words.append(packed)
                    self.traffic += min(size, value.size) * value.dtype.itemsize
                registers.append(register)
            computed[step.out] = len(lines)
            lines.append(Apply(step.expression, tuple(registers)))

        kept = [(value, register) for value, register in computed.items() if value.readers or value.is_held()]
        stores = tuple([self._store(value, register, overwritable, launch) for value, register in kept])
        if launch is None:
            return tuple(lines), stores, None
        fused = group.seed or launch.inputs[launch.fuses or ""]
        self.traffic -= size * fused.dtype.itemsize
        # A launch cannot update a buffer that its fused steps read elsewhere.
        for each in [
            each for each in self.takeovers if each.old in self.bound and each.old in launch.previous.values()
        ]:
            self.takeovers.remove(each)
            self._start_as_copy(each)
        return tuple(lines), stores, None if group.seed else computed[fused]

    def _store(self, value: Value, register: int, reads: dict[int, tuple[Value, int]], launch: Launch | None) -> Store:
        self.traffic += value.size * value.dtype.itemsize
        old, target = _take_overwritable(reads, value)
        if (
            old is not None
            and old.buffer is not None
            and old.dtype is value.dtype
            and not old.readers
            and not old.is_held()
            and self.bound.count(old) == 1
            and (launch is None or old not in launch.reads)
        ):
            self.takeovers.append(Succession(value, old))
            return Store(register, self._parts(value, launch is None), target)
        self.fresh.append(value)
        return Store(register, self._bind(value, launch is None), None)


def _take_overwritable(reads: dict[int, tuple[Value, int]], new: Value) -> tuple[Value | None, int | None]:
    """Takes out the read of what `new` replaces, or else one whose tensor is gone."""
    if id(new.home) in reads:
        return reads.pop(id(new.home))
    # Only large results bother, since overwriting takes another shader.
    if new.capacity >= _REUSE_INPUT_BYTES:
        for key, (old, _) in reads.items():
            if old.dtype is new.dtype and not old.readers and old.home() is None:
                return reads.pop(key)
    return None, None
