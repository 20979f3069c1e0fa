"""RMSprop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from wgtensor.optim.fused import FusedOptimizer
from wgtensor.optim.optimizer import Params


class RMSprop(FusedOptimizer):
    """Divides each gradient by the root of a running mean of its square, which decays by `alpha` each step.

    With `centered`, it divides by the running standard deviation instead. `weight_decay` is an L2 penalty.
    """

    _rule = "rmsprop"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, defaults | {"centered": centered, "maximize": maximize})

    def _check_options(self, options: Mapping[str, Any]) -> None:
        for name in ("lr", "alpha", "eps", "weight_decay", "momentum"):
            self._check_range(name, options[name])
        if options["alpha"] > 1:
            raise ValueError(f"{self._name}: alpha must be at most 1, not {options['alpha']}")

    def _moments(self, options: Mapping[str, Any]) -> tuple[str, ...]:
        wanted = {"square_avg": True, "momentum_buffer": options["momentum"], "grad_avg": options["centered"]}
        return tuple(name for name, is_wanted in wanted.items() if is_wanted)

    def _settings(self, options: Mapping[str, Any]) -> Sequence[float]:
        alpha = options["alpha"]
        return 0, 0, options["lr"], options["weight_decay"], alpha, 1 - alpha, options["eps"], options["momentum"]
