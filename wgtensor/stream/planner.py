"""Gives each group its pipeline, its parameters and its buffers."""

from __future__ import annotations

import struct
from collections.abc import MutableSequence
from typing import Any

from wgtensor.dtypes import BOUND_WHOLE, WGSL_TYPES, float32, scalar_bits
from wgtensor.layout import Layout, ceil_div, dense
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.commands import MAX_SECONDS, Dispatch
from wgtensor.runtime.pool import Buffer, Pool
from wgtensor.stream.addressing import access, address
from wgtensor.stream.codegen import MAP_LANES, WINDOWED, pipeline_for
from wgtensor.stream.cutting import cut
from wgtensor.stream.fusion import Group, fuse
from wgtensor.stream.instructions import Instruction, Launch, Operand, Signed, Step, expression
from wgtensor.stream.values import Value

_word = struct.Struct("<I").pack
# `first_group` and `zero`.
_HEADER = bytes(8)
# Marks values that a stalled instruction still has to read.
_PINNED = 1 << 30
_REUSE_INPUT_BYTES = 32 << 20


class _Draft:
    """A group on its way to becoming dispatches."""

    __slots__ = ("bound", "copies", "fresh", "heirs", "parts", "traffic", "words")

    def __init__(self) -> None:
        self.words = [_HEADER]
        #: The value behind each of the kernel's tensors, and its number of parts.
        self.bound: list[Value] = []
        self.parts: list[int] = []
        #: Outputs that need a buffer, and (output, dead value whose buffer it takes over).
        self.fresh: list[Value] = []
        self.heirs: list[tuple[Value, Value]] = []
        #: (output, live value that it must start as a copy of).
        self.copies: list[tuple[Value, Value]] = []
        self.traffic = 0.0


class Planner:
    def __init__(self, caps: Capabilities, pool: Pool, fault: Buffer) -> None:
        self.caps = caps
        self.pool = pool
        self.fault = fault
        self.fusion = True
        #: For tests: fill each buffer with NaN before lending it.
        self.poison = False
        self.dispatches = 0
        self.refusal: MemoryError | None = None

    def plan(self, instructions: list[Instruction], ready: MutableSequence[Dispatch]) -> list[Instruction]:
        """Empties `instructions` into `ready`, and returns those for which there was no memory."""
        groups = fuse(instructions, self.caps, self.fusion)
        instructions.clear()
        groups.reverse()
        stalled: list[Instruction] = []
        missing: set[Value] = set()
        self.refusal = None
        # Each group is dropped once planned, and that returns the buffers of the values it read last.
        while groups:
            group = groups.pop()
            if not (missing and any(value in missing for each in group.instructions() for value in each.reads)):
                try:
                    self._plan_group(group, ready)
                    self.dispatches += 1
                    continue
                except MemoryError as error:
                    self.refusal = self.refusal or error.with_traceback(None)
            stalled += group.instructions()
            missing.update(group.values())
            _set_readers(group.instructions(), _PINNED)
        _set_readers(stalled, 0)
        return stalled

    def _plan_group(self, group: Group, ready: MutableSequence[Dispatch]) -> None:
        caps, launch, draft = self.caps, group.launch, _Draft()
        lines: tuple[Any, ...] = ()
        stores: tuple[Any, ...] = ()
        result = None
        if launch is None:
            size = group.steps[0].out.size
            width = 4 if size >= caps.vector_threshold else 1
            lines, stores, result = self._draft_steps(group, draft, width)
            pipeline = pipeline_for(caps, (None, (), (), False, lines, stores, None, width))
            span = MAP_LANES * width
            count, flops = ceil_div(size, span), 0.0
        else:
            kernel = launch.kernel
            tensors, fields = self._draft_launch(launch, bool(group.steps), draft)
            width = kernel.widths.get(kernel.fuses or "", 1)
            if group.steps:
                lines, stores, result = self._draft_steps(group, draft, width)
            faults = launch.fault is not None
            pipeline = pipeline_for(caps, (kernel, tensors, fields, faults, lines, stores, result, width))
            span, count, flops = kernel.span, launch.groups, launch.flops

        self._allocate(draft, ready)
        buffers = tuple([value.buffer for value in draft.bound if value.buffer is not None])
        if launch is not None and launch.fault is not None:
            buffers += (self.fault,)
        params = b"".join(draft.words).ljust(pipeline.params_bytes, b"\0")
        seconds = flops / caps.flops_per_second + draft.traffic / caps.bytes_per_second
        whole = Dispatch(pipeline, buffers, None, params, count, seconds, flops, draft.traffic)
        is_plain = pipeline.trusted and draft.parts.count(1) == len(draft.parts)
        if is_plain and count <= caps.max_groups and seconds <= MAX_SECONDS:
            ready.append(whole)
        else:
            ready.extend(cut(whole, list(zip(draft.bound, draft.parts, strict=True)), span, caps))
        for heir, dead in draft.heirs:
            assert heir.buffer is not None
            self.pool.lend(heir.buffer, heir)
            dead.buffer = None

    def _parts(self, value: Value, streamed: bool) -> int:
        if value.capacity <= self.caps.binding_bytes:
            return 1
        return WINDOWED if streamed and value.dtype not in BOUND_WHOLE else self.caps.parts(value.capacity)

    def _draft_launch(self, launch: Launch, is_fused: bool, draft: _Draft) -> tuple[Any, Any]:
        kernel, words = launch.kernel, draft.words
        skipped = launch.fuses if is_fused else None
        tensors = []
        for values, writable in ((launch.inputs, False), (launch.outputs, True)):
            for name, value in values.items():
                if name == skipped:
                    continue
                parts = self._parts(value, name in kernel.streams)
                tensors.append((name, value.dtype, parts, writable))
                draft.bound.append(value)
                draft.parts.append(parts)
                if not writable:
                    value.readers -= 1
                elif name not in launch.previous:
                    draft.fresh.append(value)
        for name, old in launch.previous.items():
            new = launch.outputs[name]
            old.readers -= 1
            if old.buffer is None:
                draft.fresh.append(new)
            elif old.readers or old.is_held() or launch.reads.count(old) > 1:
                draft.fresh.append(new)
                draft.copies.append((new, old))
            else:
                draft.heirs.append((new, old))

        fields: list[tuple[str, str | int]] = []
        for name, param in launch.params.items():
            if isinstance(param, float):
                fields.append((name, "f32"))
                words.append(scalar_bits(param, float32, kernel.label))
            elif isinstance(param, Layout):
                rank, packed = address(param)
                fields.append((name, rank))
                words.append(packed)
            else:
                fields.append((name, "i32" if type(param) is Signed else "u32"))
                words.append(_word(param & 0xFFFFFFFF))
        if launch.fault is not None:
            fields.append(("fault_site", "u32"))
            words.append(_word(launch.fault.site()))
        draft.traffic = launch.traffic
        return tuple(tensors), tuple(fields)

    def _draft_steps(self, group: Group, draft: _Draft, width: int) -> tuple[Any, Any, int | None]:
        words, bound, launch = draft.words, draft.bound, group.launch
        size = group.steps[0].out.size
        words.append(_word(size - 1))
        lines: list[tuple[Any, ...]] = []
        computed: dict[Value, int] = {}
        loaded: dict[Operand, int] = {}
        #: Dense reads by the storage that they came from: an in-place result may overwrite one.
        overwritable: dict[int, tuple[Value, int]] = {}
        if group.seed is not None:
            computed[group.seed] = 0
            lines.append(("seed", group.seed.dtype))
        for step in group.steps:
            line: list[Any] = [step.expression]
            for operand in step.operands:
                register: int | None = len(lines)
                if isinstance(operand, bytes):
                    lines.append(("scalar", step.expression.operands[len(line) - 1][1]))
                    words.append(operand)
                elif (value := operand[0]) is None:
                    rank, packed = address(operand[1])
                    lines.append(("position", step.expression.operands[len(line) - 1][1], rank))
                    words.append(packed)
                elif value in computed:
                    register = computed[value]
                elif operand in loaded:
                    value.readers -= 1
                    register = loaded[operand]
                else:
                    value.readers -= 1
                    kind, rank, packed = access(operand[1], width)
                    parts = self._parts(value, launch is None and kind == "dense")
                    if value.size == size and (kind == "dense" or size == width == 1):
                        overwritable[id(value.home)] = value, len(lines)
                    loaded[operand] = len(lines)
                    lines.append((kind, value.dtype, parts, rank))
                    words.append(packed)
                    bound.append(value)
                    draft.parts.append(parts)
                    draft.traffic += min(size, value.size) * value.dtype.itemsize
                line.append(register)
            computed[step.out] = len(lines)
            lines.append(tuple(line))

        stores = []
        for value, register in computed.items():
            if not value.readers and not value.is_held():
                continue
            parts = self._parts(value, launch is None)
            draft.traffic += size * value.dtype.itemsize
            old, target = _take_overwritable(overwritable, value)
            if old is not None and self._is_free_to_overwrite(old, value, draft, launch):
                draft.heirs.append((value, old))
                stores.append((register, parts, target))
            else:
                draft.fresh.append(value)
                bound.append(value)
                draft.parts.append(parts)
                stores.append((register, parts, None))
        result = None
        if launch is not None:
            fused = group.seed or launch.inputs[launch.fuses or ""]
            draft.traffic -= size * fused.dtype.itemsize
            result = None if group.seed else computed[fused]
            self._copy_instead_of_overwriting(draft, launch)
        return tuple(lines), tuple(stores), result

    @staticmethod
    def _is_free_to_overwrite(old: Value, new: Value, draft: _Draft, launch: Launch | None) -> bool:
        return (
            old.buffer is not None
            and old.dtype is new.dtype
            and not old.readers
            and not old.is_held()
            and draft.bound.count(old) == 1
            and (launch is None or old not in launch.reads)
        )

    @staticmethod
    def _copy_instead_of_overwriting(draft: _Draft, launch: Launch) -> None:
        """A launch cannot update a buffer that its fused steps read elsewhere."""
        for new, old in list(draft.heirs):
            if old in draft.bound and old in launch.previous.values():
                draft.heirs.remove((new, old))
                draft.fresh.append(new)
                draft.copies.append((new, old))

    def _allocate(self, draft: _Draft, ready: MutableSequence[Dispatch]) -> None:
        pool = self.pool
        for heir, dead in draft.heirs:
            heir.buffer = dead.buffer
        # Besides the outputs, that is any input which nothing has written, such as an empty tensor.
        needed = [value for value in draft.bound if value.buffer is None]
        try:
            for value in needed:
                if value.buffer is None:
                    value.buffer = pool.take(value.capacity)
                    pool.lend(value.buffer, value)
        except MemoryError:
            for value in needed:
                if value.buffer is not None:
                    pool.give_back(value.buffer)
                    value.buffer = None
            for heir, _ in draft.heirs:
                heir.buffer = None
            raise
        if self.poison:
            for value in draft.fresh:
                self._plan_fill(value, b"\xff\xff\xff\x7f", ready)
        for new, old in draft.copies:
            old.readers += 1
            self._plan_fill(new, (old, dense((old.size,))), ready, keep=old)

    def _plan_fill(
        self, value: Value, source: Operand, ready: MutableSequence[Dispatch], keep: Value | None = None
    ) -> None:
        """Writes all of a value that already has its buffer."""
        if not value.size:
            return
        group = Group(0, None, 0)
        copy = expression("copy", "a", (("a", WGSL_TYPES[value.dtype]),), value.dtype)
        group.steps.append(Step(copy, [source], [], value))
        pinned = [value] if keep is None else [value, keep]
        poison, self.poison = self.poison, False
        for each in pinned:
            each.readers += _PINNED
        self._plan_group(group, ready)
        for each in pinned:
            each.readers -= _PINNED
        self.poison = poison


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


def _set_readers(instructions: list[Instruction], count: int) -> None:
    for instruction in instructions:
        for value in instruction.reads:
            value.readers = count
