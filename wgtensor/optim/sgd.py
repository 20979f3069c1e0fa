"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from wgtensor.optim.fused import FusedOptimizer
from wgtensor.optim.optimizer import Params


class SGD(FusedOptimizer):
    """Gradient descent, with optional momentum and an L2 penalty.

    >>> w = nn.Parameter([1.0])
    >>> opt = optim.SGD([w], lr=0.25)
    >>> (w * w).sum().backward()
    >>> opt.step()
    >>> w.tolist()
    [0.5]
    """

    _rule = "sgd"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"nesterov": nesterov, "maximize": maximize})

    def _check_options(self, options: Mapping[str, Any]) -> None:
        for name in ("lr", "momentum", "dampening", "weight_decay"):
            self._check_range(name, options[name])
        if options["nesterov"] and (options["momentum"] == 0 or options["dampening"] != 0):
            raise ValueError(f"{self._name}: nesterov needs a momentum and zero dampening")

    def _moments(self, options: Mapping[str, Any]) -> tuple[str, ...]:
        return ("momentum_buffer",) if options["momentum"] else ()

    def _settings(self, options: Mapping[str, Any]) -> Sequence[float]:
        momentum = options["momentum"], 1 - options["dampening"], float(options["nesterov"])
        return 0, 0, options["lr"], options["weight_decay"], *momentum, 0
