"""Schedules that are made of others."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from wgtensor.optim.lr_scheduler._base import Absolute, LRScheduler
from wgtensor.optim.lr_scheduler._plateau import ReduceLROnPlateau
from wgtensor.optim.optimizer import Optimizer


class _Combined(Absolute):
    _unsaved = ("optimizer", "_schedulers")

    def _adopt(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer) -> None:
        for each in schedulers:
            self._require(each.optimizer is optimizer, "the schedules must share its optimiser")
            self._require(not isinstance(each, ReduceLROnPlateau), "ReduceLROnPlateau needs a metric; step it yourself")
        self._schedulers = list(schedulers)

    def _entries(self) -> list[tuple[dict[str, Any], str]]:
        return super()._entries() + [each for inner in self._schedulers for each in inner._entries()]

    def state_dict(self) -> dict[str, Any]:
        """The position of this schedule, and the state of each inside it."""
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continues from a `state_dict`."""
        saved = state_dict.get("_schedulers", ())
        self._require(len(saved) == len(self._schedulers), f"the state has {len(saved)} schedules")
        for each, state in zip(self._schedulers, saved, strict=True):
            each.load_state_dict(state)
        super().load_state_dict(state_dict)


class SequentialLR(_Combined):
    """Runs `schedulers` in turn. At each step in `milestones` the next one starts, from the initial rate."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        self._require(len(schedulers) == len(milestones) + 1, "needs one more schedule than milestones")
        self._require(all(a <= b for a, b in itertools.pairwise([0, *milestones])), "milestones must ascend from 0")
        self._adopt(schedulers, optimizer)
        self._milestones = list(milestones)
        super().__init__(optimizer, -1)
        for _ in range(last_epoch + 1):
            self._advance()

    def get_lr(self) -> list[float]:
        current = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            self._last_lr, current.last_epoch = self.base_lrs, -1
            self._apply(self._last_lr)
        current._advance()
        return current.get_last_lr()


class ChainedScheduler(_Combined):
    """Steps each of `schedulers` at every step, in order, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self._require(len(schedulers) > 0, "needs at least one schedule")
        optimizer = optimizer or schedulers[0].optimizer
        self._adopt(schedulers, optimizer)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        # Each took its first step when it was made.
        for each in self._schedulers if self.last_epoch else ():
            each._advance()
        return [group["lr"] for group in self.optimizer.param_groups]
