"""Gives each group its pipeline and its buffers, or follows the plan of an earlier flush like this one."""

from __future__ import annotations

from collections.abc import Hashable, MutableSequence

from wgtensor.dtypes import WGSL_TYPES
from wgtensor.layout import dense
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.commands import MAX_SECONDS, Dispatch
from wgtensor.runtime.pool import Buffer, Pool
from wgtensor.stream.codegen import pipeline_for
from wgtensor.stream.cutting import cut
from wgtensor.stream.drafting import Draft
from wgtensor.stream.fusion import Group, fuse
from wgtensor.stream.instructions import Instruction, Operand, Step, expression
from wgtensor.stream.plans import Notes, Plan, structure
from wgtensor.stream.values import Value

# Marks values that a stalled instruction still has to read.
_PINNED = 1 << 30
_MAX_PLANS = 512
# The device's pace is that of its slowest kernels. At that pace, work on tensor cores would be cut far too fine.
_FRAGMENTS_FASTER = 4
_MAX_SIGHTINGS = 8192


class Planner:
    def __init__(self, caps: Capabilities, pool: Pool, fault: Buffer) -> None:
        self.caps = caps
        self.pool = pool
        self.fault = fault
        self.fusion = True
        #: For tests: fill each buffer with NaN before lending it.
        self.poison = False
        self.dispatches = 0
        #: How many of those came from a remembered plan.
        self.remembered = 0
        self.refusal: MemoryError | None = None
        self._plans: dict[Hashable, Plan] = {}
        #: The hashes of structures met so far. Only one that comes again is worth a plan.
        self._sightings: set[int] = set()
        self._notes: Notes | None = None

    def plan_flush(self, instructions: list[Instruction], ready: MutableSequence[Dispatch]) -> list[Instruction]:
        """As `plan`, for a short list that may well come again."""
        shape, values = structure(instructions)
        key = self.caps, self.fusion, self.poison, shape
        if (known := self._plans.get(key)) is not None and known.follow(values, self.pool, self.fault, ready):
            instructions.clear()
            self.refusal = None
            self.dispatches += known.kernels
            self.remembered += known.kernels
            return []
        before, sighting = self.dispatches, hash(key)
        notes = Notes(values) if sighting in self._sightings else None
        # Until the notes held them, the collector or another thread could have freed a tensor.
        self._notes = notes = notes if notes is not None and structure(instructions)[0] == shape else None
        del values
        try:
            stalled = self.plan(instructions, ready)
        finally:
            self._notes = None
        if len(self._sightings) >= _MAX_SIGHTINGS:
            self._sightings.clear()
        self._sightings.add(sighting)
        if notes is not None and not stalled:
            if len(self._plans) >= _MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = Plan(notes, self.dispatches - before)
        return stalled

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
        caps = self.caps
        draft = Draft(group, caps)
        pipeline = pipeline_for(caps, draft.signature)
        self._allocate(draft, ready)
        buffers = tuple([value.buffer for value in draft.bound if value.buffer is not None])
        if draft.signature.reports_faults:
            buffers += (self.fault,)
        params = b"".join(draft.words).ljust(pipeline.params_bytes, b"\0")
        rate = caps.flops_per_second * (_FRAGMENTS_FASTER if pipeline.on_fragments and not caps.is_cpu else 1)
        seconds = draft.flops / rate + draft.traffic / caps.bytes_per_second
        dispatches = [Dispatch(pipeline, buffers, None, params, draft.groups, seconds, draft.flops, draft.traffic)]
        is_plain = pipeline.trusted and draft.parts.count(1) == len(draft.parts)
        if not (is_plain and draft.groups <= caps.max_groups and seconds <= MAX_SECONDS):
            dispatches = list(cut(dispatches[0], list(zip(draft.bound, draft.parts, strict=True)), draft.span, caps))
        ready.extend(dispatches)
        if self._notes is not None:
            self._notes.add(draft, dispatches)
        for new, old in draft.takeovers:
            assert new.buffer is not None
            self.pool.lend(new.buffer, new)
            old.buffer = None

    def _allocate(self, draft: Draft, ready: MutableSequence[Dispatch]) -> None:
        pool = self.pool
        for new, old in draft.takeovers:
            new.buffer = old.buffer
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
            for new, _ in draft.takeovers:
                new.buffer = None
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
        group.steps.append(Step(copy, [source], [], value, ()))
        pinned = [value] if keep is None else [value, keep]
        poison, self.poison = self.poison, False
        for each in pinned:
            each.readers += _PINNED
        self._plan_group(group, ready)
        for each in pinned:
            each.readers -= _PINNED
        self.poison = poison


def _set_readers(instructions: list[Instruction], count: int) -> None:
    for instruction in instructions:
        for value in instruction.reads:
            value.readers = count
