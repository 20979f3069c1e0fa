"""Adam and AdamW."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from wgtensor.optim.fused import FusedOptimizer
from wgtensor.optim.optimizer import Params

# Stands for the logarithm of a beta of 0: its exponential is 0 in float32.
_LOG_ZERO = -200.0


class Adam(FusedOptimizer):
    """Adam. `weight_decay` is an L2 penalty that joins the gradient, unless `decoupled_weight_decay` is set.

    Its moments are float32, also for float16 parameters. `fused` is accepted and ignored: it always is.
    """

    _rule = "adam"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, defaults | {"maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay})

    def _check_options(self, options: Mapping[str, Any]) -> None:
        for name in ("lr", "eps", "weight_decay"):
            self._check_range(name, options[name])
        if len(options["betas"]) != 2:
            raise ValueError(f"{self._name}: betas must be two numbers, not {options['betas']}")
        for beta in options["betas"]:
            self._check_range("each of the betas", beta, 1)

    def _moments(self, options: Mapping[str, Any]) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq") if options["amsgrad"] else ("exp_avg", "exp_avg_sq")

    def _settings(self, options: Mapping[str, Any]) -> Sequence[float]:
        lr, decay, betas = options["lr"], options["weight_decay"], options["betas"]
        penalty, shrink = (0, 1 - lr * decay) if options["decoupled_weight_decay"] else (decay, 1)
        logarithms = [math.log(beta) if beta else _LOG_ZERO for beta in betas]
        return *logarithms, 1 - betas[0], 1 - betas[1], lr, options["eps"], penalty, shrink


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, by `lr * weight_decay` each step.

    >>> model = nn.Linear(4, 2)
    >>> opt = optim.AdamW([{"params": [model.weight]}, {"params": [model.bias], "weight_decay": 0.0}], lr=3e-4)
    >>> [group["weight_decay"] for group in opt.param_groups]
    [0.01, 0.0]
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True)
