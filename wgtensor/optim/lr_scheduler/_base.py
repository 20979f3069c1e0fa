"""What every schedule shares."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from wgtensor.optim.optimizer import Optimizer
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.stream import replays
from wgtensor.stream.settings import Settings


class LRScheduler:
    """The base of the schedules. For one of your own, define `get_lr` from `base_lrs` and `last_epoch`."""

    #: Attributes that `state_dict` leaves out.
    _unsaved: ClassVar[tuple[str, ...]] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        groups = self._groups_of(optimizer)
        if optimizer._resumed_rates is None and all("initial_lr" in group for group in groups):
            optimizer._resumed_rates = [group["lr"] for group in groups]
        for group in groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"{type(self).__name__}: resuming needs 'initial_lr'; load the optimiser's state first")
            group.setdefault("initial_lr", group["lr"])
        replays.note_new_state(self)
        self.optimizer = optimizer
        self.base_lrs: list[float] = [group["initial_lr"] for group in groups]
        self.last_epoch = last_epoch
        self._start()

    def _start(self) -> None:
        self._advance()

    def _require(self, condition: bool, rule: str) -> None:
        if not condition:
            raise ValueError(f"{type(self).__name__}: {rule}")

    def _for_each_group(self, name: str, value: Any, optimizer: Optimizer) -> list[Any]:
        """An option that is one value, or a list of one for each group."""
        count = len(self._groups_of(optimizer))
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, f"{name} has {len(values)} values for {count} groups")
        return values

    def _groups_of(self, optimizer: Optimizer) -> list[Settings]:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: needs an optimiser, not {type(optimizer).__name__}")
        return optimizer.param_groups

    def get_lr(self) -> list[float]:
        """Works out each group's rate for step `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method")

    def get_last_lr(self) -> list[float]:
        """The rate that this schedule last gave each group."""
        return self._last_lr

    def step(self) -> None:
        """Moves to the next step's rates."""
        replays.now_and_on_replay(self._step, self._entries)

    def _step(self) -> None:
        with DeferredInterrupt():
            self._advance()
            self.optimizer._resumed_rates = None

    def _entries(self) -> list[tuple[dict[str, Any], str]]:
        """What a step changes, as dicts and keys."""
        rates = [(group, "lr") for group in self.optimizer.param_groups]
        return [(vars(self), "last_epoch"), (vars(self), "_last_lr"), *rates]

    def _advance(self) -> None:
        self.last_epoch += 1
        self._last_lr = list(self.get_lr())
        self._apply(self._last_lr)

    def _apply(self, rates: Sequence[float]) -> None:
        # A group that was added after the schedule keeps its own rate.
        for group, lr in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = lr

    def state_dict(self) -> dict[str, Any]:
        """The schedule's options and position."""
        return copy.deepcopy({key: value for key, value in vars(self).items() if key not in self._unsaved})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continues from a `state_dict`. The rates are the optimiser's: load that too, earlier or later."""
        if missing := sorted(vars(self).keys() - {*self._unsaved, *state_dict}):
            raise ValueError(f"{type(self).__name__}.load_state_dict: missing keys {missing}")
        vars(self).update(copy.deepcopy({key: state_dict[key] for key in state_dict if key not in self._unsaved}))
        self._apply(self.optimizer._resumed_rates or ())


class Absolute(LRScheduler):
    """A schedule that alone decides the rates, so loading it restores them."""

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continues from a `state_dict`."""
        super().load_state_dict(state_dict)
        self._apply(self._last_lr)


def along_cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


def along_line(start: float, end: float, fraction: float) -> float:
    return start + (end - start) * fraction


#: By the value of an `anneal_strategy`.
ANNEALING = {"cos": along_cosine, "linear": along_line}
