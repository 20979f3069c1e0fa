"""Schedules that are a function of the step."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable, Sequence

from wgtensor.optim.lr_scheduler._base import Absolute, LRScheduler, along_cosine
from wgtensor.optim.optimizer import Optimizer


class _Curve(LRScheduler):
    """A closed form that keeps any factor which another schedule, or the user, has put on the rate."""

    def _rate(self, base: float, step: int) -> float:
        raise NotImplementedError

    def _start(self) -> None:
        last, found = self.last_epoch, [group["lr"] for group in self.optimizer.param_groups]
        self._advance()
        if last == -1:
            return
        # An optimiser that was saved after its schedule's step has this step's rate already.
        self._last_lr = [
            self._rate(base, last + 1) if rate == base or math.isclose(rate, self._rate(base, last)) else rate
            for base, rate in zip(self.base_lrs, found, strict=True)
        ]
        self._apply(self._last_lr)

    def get_lr(self) -> list[float]:
        rates = []
        for base, group in zip(self.base_lrs, self.optimizer.param_groups, strict=False):
            before = self._rate(base, self.last_epoch - 1) if self.last_epoch else base
            rates.append(self._rate(base, self.last_epoch) * (group["lr"] / before if before else 1.0))
        return rates


class LambdaLR(Absolute):
    """The initial rate times `lr_lambda(step)`. Give a list for one function a group. Functions are not saved."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        count = len(optimizer.param_groups)
        self.lr_lambdas = [lr_lambda] * count if callable(lr_lambda) else list(lr_lambda)
        self._require(len(self.lr_lambdas) == count, f"got {len(self.lr_lambdas)} functions for {count} groups")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(LambdaLR):
    """Multiplies the rate by `lr_lambda(step)` at every step. It takes the arguments of `LambdaLR`."""

    # It keeps the factors of other schedules, so it does not decide the rates alone.
    load_state_dict = LRScheduler.load_state_dict

    def get_lr(self) -> list[float]:
        pairs = zip(self.optimizer.param_groups, self.lr_lambdas, strict=False)
        return [group["lr"] * (factor(self.last_epoch) if self.last_epoch else 1) for group, factor in pairs]


class ConstantLR(_Curve):
    """The rate times `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self._require(0 <= factor <= 1, f"factor must be between 0 and 1, not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, step: int) -> float:
        return base * self.factor if step < self.total_iters else base


class LinearLR(_Curve):
    """The rate times a factor that moves from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, f"start_factor must be above 0 and at most 1, not {start_factor}")
        self._require(0 <= end_factor <= 1, f"end_factor must be between 0 and 1, not {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, step: int) -> float:
        done = step / self.total_iters if step < self.total_iters else 1.0
        return base * (self.start_factor * (1 - done) + self.end_factor * done)


class StepLR(_Curve):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self._require(step_size >= 1, f"step_size must be at least 1, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, step: int) -> float:
        return base * self.gamma ** (step // self.step_size)


class MultiStepLR(_Curve):
    """Multiplies the rate by `gamma` at each of the steps in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, step: int) -> float:
        return base * self.gamma ** bisect.bisect_right(self.milestones, step)


class ExponentialLR(_Curve):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, step: int) -> float:
        return base * self.gamma**step


class PolynomialLR(_Curve):
    """The rate times `(1 - step / total_iters) ** power`, which stays at zero after `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self._require(total_iters >= 1, f"total_iters must be at least 1, not {total_iters}")
        self._require(power >= 0, f"power must not be negative, but is {power}")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, step: int) -> float:
        return base * max(1 - step / self.total_iters, 0.0) ** self.power


class CosineAnnealingLR(_Curve):
    """Follows a cosine from the initial rate down to `eta_min` at step `T_max`, and up again after it."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self._require(T_max >= 1, f"T_max must be at least 1, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, step: int) -> float:
        return along_cosine(base, self.eta_min, step / self.T_max)


class WarmupCosineLR(Absolute):
    """Rises in `warmup_steps` equal parts, then follows a cosine to `final_factor` times the rate, and stays.

    >>> opt = optim.SGD([nn.Parameter([0.0])], lr=1.0)
    >>> schedule, rates = optim.lr_scheduler.WarmupCosineLR(opt, warmup_steps=2, total_steps=4), []
    >>> for _ in range(5):
    ...     rates += schedule.get_last_lr()
    ...     schedule.step()
    >>> rates
    [0.5, 1.0, 1.0, 0.5, 0.0]
    """

    def __init__(
        self, optimizer: Optimizer, warmup_steps: int, total_steps: int, final_factor: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(min(warmup_steps, total_steps) >= 0, f"negative steps: {warmup_steps} and {total_steps}")
        self._require(0 <= final_factor <= 1, f"final_factor must be between 0 and 1, not {final_factor}")
        self.warmup_steps, self.total_steps, self.final_factor = warmup_steps, total_steps, final_factor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, warmup = self.last_epoch, self.warmup_steps
        if step < warmup:
            factor = (step + 1) / warmup
        else:
            done = (step - warmup) / (self.total_steps - warmup) if step < self.total_steps else 1.0
            factor = along_cosine(1.0, self.final_factor, done)
        return [base * factor for base in self.base_lrs]
