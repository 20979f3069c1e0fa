"""Adagrad."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from wgtensor.optim.fused import FusedOptimizer
from wgtensor.optim.optimizer import Params


class Adagrad(FusedOptimizer):
    """Divides each gradient by the root of the sum of its squares so far, which starts at `initial_accumulator_value`.

    After `n` steps the rate is `lr / (1 + n * lr_decay)`. `weight_decay` is an L2 penalty.
    """

    _rule = "adagrad"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps, "maximize": maximize}
        super().__init__(params, defaults | {"initial_accumulator_value": initial_accumulator_value})

    def _check_options(self, options: Mapping[str, Any]) -> None:
        for name in ("lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"):
            self._check_range(name, options[name])

    def _moments(self, options: Mapping[str, Any]) -> tuple[str, ...]:
        return ("sum",)

    def _initial_moment(self, options: Mapping[str, Any]) -> float:
        return options["initial_accumulator_value"]

    def _settings(self, options: Mapping[str, Any]) -> Sequence[float]:
        return 0, 0, options["lr"], options["weight_decay"], options["lr_decay"], options["eps"], 0, 0
