"""Learning-rate schedules. Call `step()` after the optimiser's, inside or outside a captured function."""

from __future__ import annotations

import bisect
import copy
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from wgtensor.optim.optimizer import Optimizer
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.stream import replays

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "SequentialLR",
    "StepLR",
    "WarmupCosineLR",
]


class LRScheduler:
    """The base of the schedules. For one of your own, define `get_lr` from `base_lrs` and `last_epoch`."""

    #: Attributes that `state_dict` leaves out.
    _unsaved: ClassVar[tuple[str, ...]] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: needs an optimiser, not {type(optimizer).__name__}")
        if optimizer._resumed_rates is None and all("initial_lr" in group for group in optimizer.param_groups):
            optimizer._resumed_rates = [group["lr"] for group in optimizer.param_groups]
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"{type(self).__name__}: resuming needs 'initial_lr'; load the optimiser's state first")
            group.setdefault("initial_lr", group["lr"])
        replays.note_new_state(self)
        self.optimizer = optimizer
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._start()

    def _start(self) -> None:
        self._advance()

    def _require(self, condition: bool, rule: str) -> None:
        if not condition:
            raise ValueError(f"{type(self).__name__}: {rule}")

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


class _Absolute(LRScheduler):
    """A schedule that alone decides the rates, so loading it restores them."""

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continues from a `state_dict`."""
        super().load_state_dict(state_dict)
        self._apply(self._last_lr)


class LambdaLR(_Absolute):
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


def _along_cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


class CosineAnnealingLR(_Curve):
    """Follows a cosine from the initial rate down to `eta_min` at step `T_max`, and up again after it."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self._require(T_max >= 1, f"T_max must be at least 1, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, step: int) -> float:
        return _along_cosine(base, self.eta_min, step / self.T_max)


class WarmupCosineLR(_Absolute):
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
            factor = _along_cosine(1.0, self.final_factor, done)
        return [base * factor for base in self.base_lrs]


class SequentialLR(_Absolute):
    """Runs `schedulers` in turn. At each step in `milestones` the next one starts, from the initial rate."""

    _unsaved = ("optimizer", "_schedulers")

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        self._require(len(schedulers) == len(milestones) + 1, "needs one more schedule than milestones")
        self._require(all(each.optimizer is optimizer for each in schedulers), "the schedules must share its optimiser")
        self._require(all(a <= b for a, b in itertools.pairwise([0, *milestones])), "milestones must ascend from 0")
        self._schedulers, self._milestones = list(schedulers), list(milestones)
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
