"""Schedules whose rate both rises and falls."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from wgtensor.optim.lr_scheduler._base import ANNEALING, Absolute, along_cosine, along_line
from wgtensor.optim.optimizer import Optimizer
from wgtensor.stream import replays

PerGroup: TypeAlias = float | Sequence[float]


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


class _WithMomentum(Absolute):
    """Lowers the momentum, or the first of Adam's betas, as the rate rises."""

    def _cycle_momentum(self, optimizer: Optimizer, is_cycled: bool, lowest: PerGroup, highest: PerGroup) -> None:
        self.base_momentums = self._for_each_group("base_momentum", lowest, optimizer)
        self.max_momentums = self._for_each_group("max_momentum", highest, optimizer)
        self.cycle_momentum, self.use_beta1 = is_cycled, "betas" in optimizer.defaults
        has_momentum = self.use_beta1 or "momentum" in optimizer.defaults
        self._require(has_momentum or not is_cycled, f"{optimizer._name} has no momentum; give cycle_momentum=False")

    def _between(self, low: float, high: float) -> float:
        """The value for this step of something that is `high` where the rate peaks."""
        raise NotImplementedError

    def _apply(self, rates: Sequence[float]) -> None:
        super()._apply(rates)
        if not self.cycle_momentum:
            return
        momentums = map(self._between, self.max_momentums, self.base_momentums)
        for group, momentum in zip(self.optimizer.param_groups, momentums, strict=False):
            if self.use_beta1:
                group["betas"] = momentum, group["betas"][1]
            else:
                group["momentum"] = momentum

    def _entries(self) -> list[tuple[dict[str, Any], str]]:
        key = "betas" if self.use_beta1 else "momentum"
        return super()._entries() + [(group, key) for group in self.optimizer.param_groups if self.cycle_momentum]


class OneCycleLR(_WithMomentum):
    """Rises from `max_lr / div_factor` to `max_lr`, then falls to the starting rate over `final_div_factor`.

    Args:
        total_steps: The length of the cycle, or else `epochs * steps_per_epoch`. Stepping past it raises.
        pct_start: The share of the steps in which the rate rises.
        anneal_strategy: "cos" or "linear".
        cycle_momentum: Moves the momentum, or the first of Adam's betas, from `max_momentum` down to `base_momentum`
            while the rate rises, and back while it falls.
        three_phase: Falls back to the starting rate as quickly as it rose, and from there to the final rate.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        rule = f"needs total_steps, or epochs and steps_per_epoch, as positive integers, not {counts}"
        self._require(all(map(_is_count, counts)), rule)
        self._require(0 <= pct_start <= 1, f"pct_start must be between 0 and 1, not {pct_start}")
        self._require(anneal_strategy in ANNEALING, f"anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}")
        self._require(div_factor > 0 and final_div_factor > 0, "div_factor and final_div_factor must be positive")
        self.total_steps, self.pct_start = int(math.prod(counts)), pct_start
        self.anneal_strategy, self.three_phase = anneal_strategy, three_phase
        peaks = self._for_each_group("max_lr", max_lr, optimizer)
        self._cycle_momentum(optimizer, cycle_momentum, base_momentum, max_momentum)
        if last_epoch == -1:
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group.update(initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def _advance(self) -> None:
        self._require(self.last_epoch < self.total_steps, f"was stepped more than its {self.total_steps} total_steps")
        super()._advance()

    def _between(self, low: float, high: float, final: float | None = None) -> float:
        peak = self.pct_start * self.total_steps - 1
        back = [(2 * peak, low)] if self.three_phase else []
        corners = [(0.0, low), (peak, high), *back, (self.total_steps - 1, low if final is None else final)]
        while len(corners) > 2 and self.last_epoch > corners[1][0]:
            del corners[0]
        (first, start), (last, end) = corners[:2]
        fraction = (self.last_epoch - first) / (last - first) if last != first else 1.0
        return ANNEALING[self.anneal_strategy](start, end, fraction)

    def get_lr(self) -> list[float]:
        groups = self.optimizer.param_groups[: len(self.base_lrs)]
        return [self._between(group["initial_lr"], group["max_lr"], group["min_lr"]) for group in groups]


class CyclicLR(_WithMomentum):
    """Rises from `base_lr` to `max_lr` in `step_size_up` steps, falls back in `step_size_down`, and repeats.

    Args:
        mode: "triangular" keeps the height of the peaks, "triangular2" halves it in each cycle, and "exp_range"
            multiplies it by `gamma` at each step.
        scale_fn: Replaces `mode`. It gives the factor on the height from the cycle's number, counted from 1, or with
            `scale_mode="iterations"` from the step. It is not saved.
        cycle_momentum: As for `OneCycleLR`.
    """

    _unsaved = ("optimizer", "_scale_fn")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self.step_size_up, self.step_size_down = (
            step_size_up,
            step_size_up if step_size_down is None else step_size_down,
        )
        self._require(step_size_up > 0 and self.step_size_down >= 0, "step_size_up and step_size_down must be positive")
        self._require(scale_fn is not None or mode in ("triangular", "triangular2", "exp_range"), f"no mode {mode!r}")
        self._require(scale_mode in ("cycle", "iterations"), f"no scale_mode {scale_mode!r}")
        self.mode, self.gamma, self._scale_fn, self.scale_mode = mode, gamma, scale_fn, scale_mode
        self.max_lrs = self._for_each_group("max_lr", max_lr, optimizer)
        bases = self._for_each_group("base_lr", base_lr, optimizer)
        self._cycle_momentum(optimizer, cycle_momentum, base_momentum, max_momentum)
        if last_epoch == -1:
            for group, base in zip(optimizer.param_groups, bases, strict=True):
                group["initial_lr"] = base
        super().__init__(optimizer, last_epoch)

    def _between(self, low: float, high: float) -> float:
        up, down, step = self.step_size_up, self.step_size_down, self.last_epoch
        cycles, place = divmod(step, up + down)
        if self._scale_fn is not None:
            height = self._scale_fn(cycles + 1 if self.scale_mode == "cycle" else step)
        else:
            height = self.gamma**step if self.mode == "exp_range" else 0.5**cycles if self.mode == "triangular2" else 1
        return along_line(low, high, height * (place / up if place <= up else 1 - (place - up) / down))

    def get_lr(self) -> list[float]:
        return list(map(self._between, self.base_lrs, self.max_lrs))


class CosineAnnealingWarmRestarts(Absolute):
    """Follows a cosine down to `eta_min` in `T_0` steps, and starts again. Each period is `T_mult` times the last."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(_is_count(T_0) and _is_count(T_mult), f"T_0 and T_mult are positive integers, not {T_0, T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        #: How far the schedule is past `last_epoch`.
        self._fraction = 0.0
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Moves to the next step's rates, or to those of `epoch`, which may have a fraction."""
        if epoch is not None:
            self._require(0 <= epoch < math.inf, f"epoch must be at least 0 and finite, not {epoch}")
            replays.now_and_on_replay(lambda: self._move_before(epoch), self._entries)
        super().step()

    def _move_before(self, epoch: float) -> None:
        # If `step` mentioned these, capture would watch them, and never replay.
        self.last_epoch, self._fraction = math.floor(epoch) - 1, epoch % 1

    def _entries(self) -> list[tuple[dict[str, Any], str]]:
        return [*super()._entries(), (vars(self), "_fraction")]

    def get_lr(self) -> list[float]:
        place, period = self.last_epoch + self._fraction, self.T_0
        while self.T_mult > 1 and place >= period:
            place, period = place - period, period * self.T_mult
        return [along_cosine(base, self.eta_min, place % period / period) for base in self.base_lrs]
