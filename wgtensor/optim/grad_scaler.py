"""Dynamic loss scaling for float16 training, decided on the device."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_tensor, compute, converted, filled, overwrite
from wgtensor.kernels.tensor_lists import any_not_finite, rescale
from wgtensor.optim.fused import FusedOptimizer, as_flag
from wgtensor.optim.optimizer import Optimizer
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.stream import replays, stream
from wgtensor.stream.settings import Settings, as_settings

# However long gradients stay non-finite, the scale must stay large enough to divide by.
_MIN_SCALE = 2.0**-64
_NEXT_SCALE = """select(
    select(scale, scale * growth, streak + 1 >= interval && is_finite(scale * growth)),
    max(scale * backoff, lowest),
    overflow != 0u)"""
_NEXT_STREAK = "select(streak + 1, 0, overflow != 0u || streak + 1 >= interval)"


@dataclass(slots=True)
class _Progress:
    """Where one optimiser is in the current iteration."""

    #: `"stage"` is "ready", "unscaled" or "stepped". The calls may be spread over captured functions.
    host: Settings
    overflow: Tensor


def _either(first: Tensor, second: Tensor) -> Tensor:
    return compute("either", "a | b", dtypes.bool_, a=first, b=second)


class GradScaler:
    """Multiplies the loss so that small float16 gradients survive, and skips the steps in which they overflow.

    An overflow multiplies the scale by `backoff_factor`; `growth_interval` steps without one multiply it by
    `growth_factor`. Only `get_scale` and `state_dict` read back. With `enabled=False` it does nothing.

    >>> w = nn.Parameter([1.0])
    >>> opt, scaler = optim.SGD([w], lr=0.25), optim.GradScaler()
    >>> scaler.scale((w * w).sum()).backward()
    >>> scaler.step(opt)
    >>> scaler.update()
    >>> w.tolist(), scaler.get_scale()
    ([0.5], 65536.0)
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        replays.note_new_state(self)
        self._enabled = enabled
        self._options = Settings(_checked_options(growth_factor, backoff_factor, growth_interval))
        self._scale = _state(_checked_scale(init_scale), dtypes.float32)
        #: Steps since the last overflow or growth.
        self._streak = _state(0, dtypes.int32)
        self._progress: weakref.WeakKeyDictionary[Optimizer, _Progress] = weakref.WeakKeyDictionary()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _options=as_settings(state["_options"]))

    def is_enabled(self) -> bool:
        """Whether the scaler does anything."""
        return self._enabled

    def get_scale(self) -> float:
        """The current scale. It waits for the device."""
        return self._scale.item() if self._enabled else 1.0

    def scale(self, outputs: Any) -> Any:
        """A loss, or each in a list or tuple, times the current scale."""
        if isinstance(outputs, list | tuple):
            return type(outputs)(self.scale(each) for each in outputs)
        if not isinstance(outputs, Tensor):
            raise TypeError(f"GradScaler.scale: needs a tensor, not {type(outputs).__name__}")
        return outputs * self._scale if self._enabled else outputs

    def _progress_of(self, optimizer: Optimizer) -> _Progress:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"GradScaler: needs an optimiser, not {type(optimizer).__name__}")
        if optimizer not in self._progress:
            progress = _Progress(Settings(stage="ready"), _state(False, dtypes.bool_))
            replays.outside(lambda: self._progress.setdefault(optimizer, progress))
        return self._progress[optimizer]

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the optimiser's gradients by the scale, for clipping. Without it, `step` does that for free."""
        if not self._enabled:
            return
        progress = self._progress_of(optimizer)
        if (stage := progress.host["stage"]) != "ready":
            earlier = "unscale_" if stage == "unscaled" else "step"
            raise RuntimeError(f"GradScaler.unscale_: {earlier}() was already called since the last update()")
        gradients = _gradients(optimizer)

        def unscale() -> None:
            rescale(gradients, 1 / self._scale)
            overwrite(progress.overflow, any_not_finite(gradients))
            progress.host["stage"] = "unscaled"

        stream.all_or_nothing(unscale, [each._storage for each in (*gradients, progress.overflow)])

    def step(self, optimizer: Optimizer, *, skip: ArrayLike | None = None) -> None:
        """Steps with the unscaled gradients, unless one is not finite or `skip` is true.

        An optimiser of your own cannot skip on the device, so for it this reads the decision back.
        """
        progress = self._progress_of(optimizer)
        flag = None if skip is None else as_flag(skip, "GradScaler.step")
        is_fused, scale = type(optimizer).step is FusedOptimizer.step, None
        if self._enabled:
            stage = progress.host["stage"]
            if stage == "stepped":
                raise RuntimeError("GradScaler.step: step() was already called since the last update()")
            if stage == "ready" and is_fused:
                overwrite(progress.overflow, any_not_finite(_gradients(optimizer)))
                scale = self._scale
            elif stage == "ready":
                self.unscale_(optimizer)
            flag = progress.overflow if flag is None else _either(flag, progress.overflow)
        if not is_fused and (flag is None or not flag.item()):
            optimizer.step()
        with DeferredInterrupt():
            if is_fused and isinstance(optimizer, FusedOptimizer):
                optimizer._step(flag, scale)
            if self._enabled:
                progress.host["stage"] = "stepped"

    def overflowed(self, optimizer: Optimizer) -> Tensor:
        """Whether the last `unscale_` or `step` for this optimiser met a non-finite gradient, on the device."""
        return converted(self._progress_of(optimizer).overflow)

    def update(self, new_scale: ArrayLike | None = None) -> None:
        """Ends an iteration: adapts the scale, or sets it to `new_scale`."""
        if not self._enabled:
            return
        used = [each for each in self._progress.values() if each.host["stage"] != "ready"]
        if new_scale is None and not used:
            raise RuntimeError("GradScaler.update: call step() first")

        def end_iteration() -> None:
            if new_scale is None:
                self._adapt(functools.reduce(_either, [each.overflow for each in used]))
            else:
                wanted = new_scale if isinstance(new_scale, Tensor) else _checked_scale(new_scale)
                overwrite(self._scale, as_tensor(wanted, "GradScaler.update").reshape(()))
            for each in used:
                each.host["stage"] = "ready"

        stream.all_or_nothing(end_iteration, [self._scale._storage, self._streak._storage])

    def _adapt(self, overflow: Tensor) -> None:
        options = self._options
        counting = {"streak": self._streak, "interval": options["growth_interval"], "overflow": overflow}
        factors = {"growth": options["growth_factor"], "backoff": options["backoff_factor"], "lowest": _MIN_SCALE}
        overwrite(
            self._scale, compute("loss_scale", _NEXT_SCALE, dtypes.float32, scale=self._scale, **counting, **factors)
        )
        overwrite(self._streak, compute("loss_scale", _NEXT_STREAK, dtypes.int32, **counting))

    def state_dict(self) -> dict[str, Any]:
        """The scale, its options and its progress, as Python numbers. Empty if the scaler is disabled."""
        if not self._enabled:
            return {}
        return {"scale": self.get_scale(), **self._options, "_growth_tracker": self._streak.item()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continues from a `state_dict`."""
        if not self._enabled:
            return
        if missing := [key for key in ("scale", *self._options, "_growth_tracker") if key not in state_dict]:
            raise RuntimeError(f"GradScaler.load_state_dict: missing keys {missing}; was it saved while disabled?")
        scale = filled((), _checked_scale(state_dict["scale"]), dtypes.float32)
        streak = filled((), int(state_dict["_growth_tracker"]), dtypes.int32)
        self._options.update(_checked_options(**{key: state_dict[key] for key in self._options}))
        overwrite(self._scale, scale)
        overwrite(self._streak, streak)


def _state(value: float, dtype: dtypes.DType) -> Tensor:
    return replays.outside(lambda: filled((), value, dtype))


def _gradients(optimizer: Optimizer) -> list[Tensor]:
    gradients = [gradient for each in optimizer._parameters() if (gradient := each.grad) is not None]
    if any(each.dtype is dtypes.complex64 for each in gradients):
        raise dtypes.not_for_complex("GradScaler")
    return gradients


def _checked_scale(scale: float) -> float:
    if isinstance(scale, str) or not _MIN_SCALE <= scale <= 2.0**127:
        raise ValueError(f"GradScaler: the scale must be a number from 2**-64 to 2**127, not {scale!r}")
    return float(scale)


def _checked_options(growth_factor: float, backoff_factor: float, growth_interval: int) -> dict[str, Any]:
    if not (0 < backoff_factor < 1 < growth_factor < math.inf and growth_interval >= 1):
        raise ValueError(
            "GradScaler: needs 0 < backoff_factor < 1 < growth_factor and growth_interval >= 1, "
            f"not {backoff_factor}, {growth_factor} and {growth_interval}"
        )
    factors = {"growth_factor": float(growth_factor), "backoff_factor": float(backoff_factor)}
    return factors | {"growth_interval": int(min(growth_interval, 2**31 - 1))}
