"""Losses as modules. Their options are those of the functions in `nn.functional`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike
from wgtensor.nn import functional as F
from wgtensor.nn.module import Module

_BUFFERS = ("weight", "pos_weight")


class _Loss(Module):
    def __init__(self, function: Callable[..., Tensor], **options: Any) -> None:
        super().__init__()
        self._function, self._options = function, tuple(options)
        for name, value in options.items():
            if name in _BUFFERS:
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return self._function(input, target, **{name: getattr(self, name) for name in self._options})


class MSELoss(_Loss):
    """The squared error: `mse_loss`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(F.mse_loss, reduction=reduction)


class L1Loss(_Loss):
    """The absolute error: `l1_loss`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(F.l1_loss, reduction=reduction)


class HuberLoss(_Loss):
    """Quadratic for small errors and linear for large ones: `huber_loss`."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(F.huber_loss, reduction=reduction, delta=delta)


class SmoothL1Loss(_Loss):
    """The absolute error, rounded off below `beta`: `smooth_l1_loss`."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(F.smooth_l1_loss, reduction=reduction, beta=beta)


class BCELoss(_Loss):
    """The cross-entropy of yes-or-no probabilities: `binary_cross_entropy`."""

    def __init__(self, weight: ArrayLike | None = None, *, reduction: str = "mean") -> None:
        super().__init__(F.binary_cross_entropy, weight=weight, reduction=reduction)


class BCEWithLogitsLoss(_Loss):
    """The cross-entropy of yes-or-no logits: `binary_cross_entropy_with_logits`."""

    def __init__(
        self, weight: ArrayLike | None = None, *, reduction: str = "mean", pos_weight: ArrayLike | None = None
    ) -> None:
        super().__init__(F.binary_cross_entropy_with_logits, weight=weight, reduction=reduction, pos_weight=pos_weight)


class KLDivLoss(_Loss):
    """The Kullback-Leibler divergence: `kl_div`."""

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(F.kl_div, reduction=reduction, log_target=log_target)


class NLLLoss(_Loss):
    """The negative log-likelihood of log-probabilities: `nll_loss`."""

    def __init__(self, weight: ArrayLike | None = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(F.nll_loss, weight=weight, ignore_index=ignore_index, reduction=reduction)


class CrossEntropyLoss(_Loss):
    """The cross-entropy of logits: `cross_entropy`."""

    def __init__(
        self,
        weight: ArrayLike | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            F.cross_entropy,
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )
