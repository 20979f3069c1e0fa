"""Drops dead instructions and gathers the rest into groups, each of which becomes one kernel.

A group stays open until something outside it reads one of its values. Nothing depends on an open group,
so it can take in another step, or merge with another open group, without making a cycle, and running
groups in the order of their last instructions is always valid.
"""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter

from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream.instructions import Instruction, Launch, Step
from wgtensor.stream.values import Value

MAX_STEPS = 40
# A heavy kernel inlines its accessor many times, and compile time grows with it.
MAX_STEPS_IN_LAUNCH = 20
# Joining delays the whole group, which keeps its inputs in memory for longer.
_MAX_DELAY = 48
_MAX_DELAY_OF_LAUNCH = 12


class Group:
    """Steps over the same elements, with at most one launch before or after them."""

    __slots__ = ("bindings", "launch", "position", "seed", "steps")

    def __init__(self, position: int, launch: Launch | None, bindings: int) -> None:
        self.position = position
        self.launch = launch
        self.steps: list[Step] = []
        #: The launch's output that steps may continue from.
        self.seed: Value | None = None
        #: An upper bound that is cheap to keep. Near the limit, `_count_bindings` gives a tight one.
        self.bindings = bindings

    def instructions(self) -> list[Instruction]:
        if self.launch is None:
            return [*self.steps]
        return [*self.steps, self.launch] if self.seed is None else [self.launch, *self.steps]

    def values(self) -> Iterator[Value]:
        for step in self.steps:
            yield step.out
        if self.launch is not None:
            yield from self.launch.outputs.values()

    def close(self) -> None:
        for step in self.steps:
            step.out.group = None
        if self.launch is not None:
            for value in self.launch.outputs.values():
                value.group = None


def drop_dead(instructions: list[Instruction]) -> list[Instruction]:
    """The instructions that matter, with each value's `readers` counted."""
    live: list[Instruction] = []
    for instruction in reversed(instructions):
        if isinstance(instruction, Step):
            out = instruction.out
            if not out.readers and not out.is_held():
                continue
        elif instruction.fault is None and not any(
            out.readers or out.is_held() for out in instruction.outputs.values()
        ):
            continue
        for value in instruction.reads:
            value.readers += 1
        live.append(instruction)
    live.reverse()
    return live


def fuse(instructions: list[Instruction], caps: Capabilities, enabled: bool = True) -> list[Group]:
    """Groups in an order that can run. Afterwards `readers` counts only reads from other groups."""
    groups: list[Group] = []
    for position, instruction in enumerate(drop_dead(instructions)):
        if isinstance(instruction, Step):
            group = _place_step(instruction, position, groups, caps)
        else:
            group = _place_launch(instruction, position, groups, caps)
        if not enabled:
            group.close()
    groups = [group for group in groups if group.position >= 0]
    for group in groups:
        group.close()
    groups.sort(key=attrgetter("position"))
    return groups


def _place_step(step: Step, position: int, groups: list[Group], caps: Capabilities) -> Group:
    size, largest = step.out.size, caps.binding_bytes
    bindings = 1 if step.out.capacity <= largest else caps.parts(step.out.capacity)
    producers: list[Value] = []
    for operand in step.operands:
        if isinstance(operand, bytes) or (value := operand[0]) is None:
            continue
        bindings += 1 if value.capacity <= largest else caps.parts(value.capacity)
        if (source := value.group) is None:
            continue
        if source.launch is None:
            usable = position - source.position <= _MAX_DELAY
        else:
            usable = position - source.position <= _MAX_DELAY_OF_LAUNCH and (
                value is source.seed or value not in source.launch.outputs.values()
            )
        if usable and value.size == size and operand[1].is_dense:
            producers.append(value)
        else:
            source.close()

    # Of two launches only one can be joined. Delaying the older would keep its inputs in memory for longer.
    if len(producers) > 1:
        producers.sort(key=lambda value: -value.group.position if value.group else 0)
    group, bound = None, bindings
    for value in producers:
        source = value.group
        if source is None or source is group:
            continue
        joined = _bindings_if_joined(source, group, step, bindings, caps)
        if joined is None:
            source.close()
        elif group is None:
            group, bound = source, joined
        else:
            _merge(group, source)
            bound = joined
    if group is None:
        group = Group(position, None, 0)
        groups.append(group)
    for value in producers:
        if value.group is group:
            bindings -= _absorb_read(value, caps)
    group.steps.append(step)
    group.position = position
    bindings += group.bindings
    group.bindings = bindings if bindings < bound else bound
    step.out.group = group
    return group


def _bindings_if_joined(group: Group, other: Group | None, step: Step, bindings: int, caps: Capabilities) -> int | None:
    """An upper bound for the groups and `step`, which alone takes `bindings`, or None if they do not fit a kernel."""
    steps, has_launch = len(group.steps), group.launch is not None
    bindings += group.bindings - 1
    if other is not None:
        if has_launch and other.launch is not None:
            return None
        steps, has_launch = steps + len(other.steps), has_launch or other.launch is not None
        bindings += other.bindings - 1
    if steps >= (MAX_STEPS_IN_LAUNCH if has_launch else MAX_STEPS):
        return None
    if bindings > caps.max_bindings:
        bindings = _count_bindings([group] if other is None else [group, other], step, caps)
    return bindings if bindings <= caps.max_bindings else None


def _count_bindings(groups: list[Group], joining: Step | None, caps: Capabilities) -> int:
    """What `groups` and a step that is about to join them would bind as one kernel, if it ended there."""
    steps = [step for group in groups for step in group.steps]
    absorbed: list[Value] = []
    if joining is not None:
        steps.append(joining)
        absorbed = joining.reads
    computed = {step.out for step in steps}
    count = 0
    for group in groups:
        if group.launch is not None and group.seed is not None:
            computed.add(group.seed)
            count += _launch_bindings(group.launch, caps) - caps.parts(group.seed.capacity)
    # A value takes a binding for each layout that it is read through, however often.
    for operand in {operand for step in steps for operand in step.operands}:
        if not isinstance(operand, bytes) and (value := operand[0]) is not None and value not in computed:
            count += caps.parts(value.capacity)
    stored = [value for value in computed if value.readers > absorbed.count(value) or value.is_held()]
    return count + sum([caps.parts(value.capacity) for value in stored])


def _launch_bindings(launch: Launch, caps: Capabilities) -> int:
    bindings = int(launch.fault is not None)
    for value in (*launch.inputs.values(), *launch.outputs.values()):
        bindings += caps.parts(value.capacity)
    return bindings


def _merge(group: Group, other: Group) -> None:
    for value in other.values():
        value.group = group
    group.steps += other.steps
    group.bindings += other.bindings
    if other.launch is not None:
        group.launch, group.seed = other.launch, other.seed
    other.position, other.steps, other.launch, other.seed = -1, [], None, None


def _absorb_read(value: Value, caps: Capabilities) -> int:
    """Notes that a read of `value` comes from a register, and returns the bindings that this saves."""
    value.readers -= 1
    parts = caps.parts(value.capacity)
    return parts if value.readers or value.is_held() else 2 * parts


def _close_readers(launch: Launch, position: int, groups: list[Group]) -> None:
    """Has work that reads a small part of what `launch` changes run first. Otherwise all of it would be copied."""
    changed = launch.previous.values()
    for group in reversed(groups):
        if position - group.position > 4 * _MAX_DELAY and group.position >= 0:
            return
        last = group.steps[-1].out if group.steps else group.seed
        if last is None or last.group is not group:
            continue
        if any(value in changed and value.size > last.size for each in group.instructions() for value in each.reads):
            group.close()


def _place_launch(launch: Launch, position: int, groups: list[Group], caps: Capabilities) -> Group:
    bindings = _launch_bindings(launch, caps)
    fused = launch.inputs.get(launch.fuses or "")
    for value in launch.reads:
        if value.group is not None and (value is not fused or launch.reads.count(value) > 1):
            value.group.close()

    if launch.previous:
        _close_readers(launch, position, groups)

    if fused is not None and (group := fused.group) is not None:
        group.close()
        room = caps.max_bindings - bindings + 1
        if (
            group.launch is None
            and position - group.position <= _MAX_DELAY
            and len(group.steps) <= MAX_STEPS_IN_LAUNCH
            and (group.bindings <= room or _count_bindings([group], None, caps) <= room)
        ):
            fused.readers -= 1
            group.launch, group.position = launch, position
            return group

    group = Group(position, launch, bindings)
    groups.append(group)
    if launch.fuses in launch.outputs and launch.fuses not in launch.previous:
        group.seed = launch.outputs[launch.fuses]
        for value in launch.outputs.values():
            value.group = group
    return group
