"""The schedule that follows a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from wgtensor.optim.lr_scheduler._base import LRScheduler
from wgtensor.optim.optimizer import Optimizer
from wgtensor.runtime.interrupts import DeferredInterrupt


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has failed to improve for more than `patience` steps in a row.

    Args:
        mode: "min" if a lower metric is better, and "max" if a higher one is.
        threshold: The least change that counts: a share of the best value, or with `threshold_mode="abs"` an amount.
        cooldown: The number of steps after a reduction in which failures are not counted.
        min_lr: The lowest rate, or a list of one for each group.
        eps: A reduction by no more than this is not made.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._require(mode in ("min", "max"), f"mode is 'min' or 'max', not {mode!r}")
        self._require(threshold_mode in ("rel", "abs"), f"threshold_mode is 'rel' or 'abs', not {threshold_mode!r}")
        self._require(0 <= factor < 1, f"factor must be at least 0 and less than 1, not {factor}")
        self.min_lrs = self._for_each_group("min_lr", min_lr, optimizer)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.optimizer, self.mode, self.factor, self.patience, self.eps = optimizer, mode, factor, patience, eps
        self.threshold, self.threshold_mode, self.cooldown = threshold, threshold_mode, cooldown
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self.get_lr()

    @property
    def in_cooldown(self) -> bool:
        """Whether failures are not being counted, after a reduction."""
        return self.cooldown_counter > 0

    def get_lr(self) -> list[float]:
        """Each group's current rate."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Takes the latest value of the metric. A tensor is read back, so call this outside a captured function."""
        value, reduced = float(metrics), self._reduced_rates()
        with DeferredInterrupt():
            self.last_epoch += 1
            self.num_bad_epochs += 1
            if self._improves(value):
                self.best, self.num_bad_epochs = value, 0
            if self.in_cooldown:
                self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
            if self.num_bad_epochs > self.patience:
                self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
                self._apply(reduced)
            self._last_lr, self.optimizer._resumed_rates = self.get_lr(), None

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        goal = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < goal if self.mode == "min" else value > goal

    def _reduced_rates(self) -> list[float]:
        rates, floors = self.get_lr(), self.min_lrs
        if len(floors) != len(rates):
            given = floors if self.default_min_lr is None else self.default_min_lr
            floors = self._for_each_group("min_lr", given, self.optimizer)
        lower = [max(rate * self.factor, floor) for rate, floor in zip(rates, floors, strict=True)]
        return [new if old - new > self.eps else old for old, new in zip(rates, lower, strict=True)]
