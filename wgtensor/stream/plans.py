"""Remembers how a flush was planned, so that a later one of the same structure only needs its buffers."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, MutableSequence, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from wgtensor.runtime.commands import Dispatch
from wgtensor.runtime.pool import Buffer, Pool
from wgtensor.stream.drafting import Draft
from wgtensor.stream.instructions import Instruction
from wgtensor.stream.values import Value

_MAX_BINDINGS_KEPT = 16
_buffer = attrgetter("buffer")
_form, _values, _dtype = attrgetter("form"), attrgetter("values"), attrgetter("dtype")


def structure(instructions: list[Instruction]) -> tuple[Hashable, list[Value]]:
    """All that planning depends on, and the values in the order that it numbers them."""
    uses = list(itertools.chain.from_iterable(map(_values, instructions)))
    numbers = dict(zip(dict.fromkeys(uses), itertools.count()))
    states = [
        4 * value.size + 2 * (value.buffer is None) + ((home := value.home()) is not None and home.value is value)
        for value in numbers
    ]
    forms, types = tuple(map(_form, instructions)), tuple(map(_dtype, numbers))
    return (forms, tuple(map(numbers.__getitem__, uses)), tuple(states), types), list(numbers)


class _Planned(NamedTuple):
    """One group, with its values by number."""

    bound: list[int]
    #: By result, the value whose buffer it takes over.
    takeovers: dict[int, int]
    dispatches: list[Dispatch]


class Notes:
    """What the planner does with one flush. It keeps alive no value that the planner would let go."""

    def __init__(self, values: list[Value]) -> None:
        self._numbers = {id(value): number for number, value in enumerate(values)}
        self.capacities = [value.capacity for value in values]
        self.existing = [number for number, value in enumerate(values) if value.buffer is not None]
        #: Their storages too, which the collector might otherwise free while the plan is being made.
        self.held = {number: value.home() for number, value in enumerate(values) if value.is_held()}
        self.groups: list[_Planned] = []

    def add(self, draft: Draft, dispatches: list[Dispatch]) -> None:
        numbers = self._numbers
        takeovers = {numbers[id(new)]: numbers[id(old)] for new, old in draft.takeovers}
        self.groups.append(_Planned([numbers[id(value)] for value in draft.bound], takeovers, dispatches))


class Plan:
    """Dispatches on numbered slots: the fault record, then the values that have buffers, then borrowed buffers."""

    def __init__(self, notes: Notes, kernels: int) -> None:
        self.kernels = kernels
        last_use = {
            number: index
            for index, group in enumerate(notes.groups)
            for number in (*group.bound, *group.takeovers, *group.takeovers.values())
        }
        self._inputs = [number for number in notes.existing if number in last_use]
        self._dead_inputs = [number for number in self._inputs if number not in notes.held]
        self._borrowed: list[int] = []
        self._dispatches: list[tuple[Dispatch, Callable[[list[Buffer]], Any]]] = []
        #: The dispatches for the sets of buffers that it has had, as the layers of a model take turns.
        self._bound: dict[tuple[Buffer, ...], list[Dispatch]] = {}
        self._peak = in_use = 0
        slots = {number: slot for slot, number in enumerate(self._inputs, 1)}
        free: defaultdict[int, list[int]] = defaultdict(list)
        for index, (bound, takeovers, dispatches) in enumerate(notes.groups):
            slots.update({new: slots[old] for new, old in takeovers.items()})
            for number in bound:
                if number not in slots:
                    slots[number] = self._slot(free, notes.capacities[number])
                    in_use += notes.capacities[number]
            self._peak = max(self._peak, in_use)
            used = [slots[number] for number in bound]
            for each in dispatches:
                self._dispatches.append((each, _picker(used + [0] * (len(each.buffers) - len(used)))))
            for number in dict.fromkeys((*bound, *takeovers)):
                if last_use[number] == index and number not in notes.held and number not in takeovers.values():
                    free[notes.capacities[number]].append(slots[number])
                    in_use -= notes.capacities[number]
        self._results = [(number, slots[number]) for number in slots.keys() - self._inputs if number in notes.held]
        self._returned = [slot for each in free.values() for slot in each]

    def _slot(self, free: defaultdict[int, list[int]], capacity: int) -> int:
        if free[capacity]:
            return free[capacity].pop()
        self._borrowed.append(capacity)
        return len(self._inputs) + len(self._borrowed)

    def follow(self, values: Sequence[Value], pool: Pool, fault: Buffer, ready: MutableSequence[Dispatch]) -> bool:
        """Plans `values`' instructions into `ready`. If there is no memory for that, it changes nothing."""
        borrowed = pool.take_all(self._borrowed, self._peak)
        if borrowed is None:
            return False
        buffers: list[Any] = [fault, *map(_buffer, map(values.__getitem__, self._inputs)), *borrowed]
        if (dispatches := self._bound.get(key := tuple(buffers))) is None:
            if len(self._bound) >= _MAX_BINDINGS_KEPT:
                self._bound.clear()
            dispatches = self._bound[key] = [each.with_buffers(pick(buffers)) for each, pick in self._dispatches]
        ready.extend(dispatches)
        for number in self._dead_inputs:
            values[number].buffer = None
        lend = pool.lend
        for number, slot in self._results:
            value = values[number]
            value.buffer = buffers[slot]
            lend(buffers[slot], value)
        for slot in self._returned:
            pool.give_back(buffers[slot])
        return True


def _picker(slots: list[int]) -> Callable[[list[Buffer]], Any]:
    return itemgetter(*slots) if len(slots) > 1 else lambda buffers: tuple([buffers[slot] for slot in slots])
