"""Averages of a model's weights over training: stochastic weight averaging and exponential moving averages."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor.graph.modes import no_grad
from wgtensor.kernels.core import filled, overwrite
from wgtensor.nn.batch_norm import _BatchNorm
from wgtensor.nn.module import Module
from wgtensor.ops.datatypes import check_device
from wgtensor.ops.math.elementwise import maximum
from wgtensor.ops.math.exponentials import GAP
from wgtensor.ops.math.logic import where
from wgtensor.ops.op import wide
from wgtensor.optim.lr_scheduler._base import ANNEALING, LRScheduler
from wgtensor.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

_AvgFn: TypeAlias = Callable[[Tensor, Tensor, Any], Tensor]
_MultiAvgFn: TypeAlias = Callable[[list[Tensor], list[Tensor], Any], None]


def _moved_towards(average: Tensor, current: Tensor, share: Callable[[Tensor], Tensor]) -> Tensor:
    # With `GAP`, an infinity in a buffer, such as a mask, stays one.
    return (wide(average) + share(GAP(wide(current), wide(average)))).astype(average.dtype, copy=False)


# These are not closures, so that an `AveragedModel` can be pickled.
def _mean(average: Tensor, current: Tensor, count: Any) -> Tensor:
    return _moved_towards(average, current, lambda gap: gap / (count + 1))


def _moving_mean(decay: float, average: Tensor, current: Tensor, count: Any) -> Tensor:
    return _moved_towards(average, current, lambda gap: gap * (1 - decay))


def _update_each(avg_fn: _AvgFn, averages: list[Tensor], currents: list[Tensor], count: Any) -> None:
    with no_grad():
        for average, current in zip(averages, currents, strict=True):
            average.copy_(avg_fn(average, current, count))


def get_swa_avg_fn() -> _AvgFn:
    """The `avg_fn` that gives every update the same weight."""
    return _mean


def get_ema_avg_fn(decay: float = 0.999) -> _AvgFn:
    """The `avg_fn` that gives `decay * average + (1 - decay) * current`."""
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: decay must be between 0 and 1, not {decay}")
    return partial(_moving_mean, float(decay))


def get_swa_multi_avg_fn() -> _MultiAvgFn:
    """`get_swa_avg_fn` as a `multi_avg_fn`."""
    return partial(_update_each, _mean)


def get_ema_multi_avg_fn(decay: float = 0.999) -> _MultiAvgFn:
    """`get_ema_avg_fn` as a `multi_avg_fn`."""
    return partial(_update_each, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model`, held as `module`, whose parameters are the average of those given to `update_parameters`.

    Args:
        avg_fn: Returns the new average from the old one, the current tensor, and the number of updates so far as a
            tensor. The default gives every update the same weight.
        multi_avg_fn: The same for lists of tensors of one type. It changes the averages in place.
        use_buffers: Averages the buffers too. Otherwise each update copies them.

    >>> model = nn.Linear(1, 1)
    >>> averaged = optim.swa_utils.AveragedModel(model)
    >>> for value in (1.0, 2.0, 6.0):
    ...     _ = nn.init.constant_(model.weight, value)
    ...     averaged.update_parameters(model)
    >>> averaged.module.weight.item(), averaged.n_averaged.item()
    (3.0, 3)
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: _AvgFn | None = None,
        multi_avg_fn: _MultiAvgFn | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(model, Module):
            raise TypeError(f"AveragedModel: needs a module, not {type(model).__name__}")
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        check_device(device, "AveragedModel")
        self.register_buffer("n_averaged", filled((), 0, dtypes.int32))
        self.module = copy.deepcopy(model)
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Adds the parameters of `model` to the average. The first call copies them. Nothing is read back."""
        pairs = _paired("parameters", self.module.parameters(), model.parameters())
        buffers = _paired("buffers", self.module.buffers(), model.buffers())
        with no_grad():
            # The device decides whether this is the first update. If so, what the function gives is not used.
            is_first, count = self.n_averaged == 0, maximum(self.n_averaged, 1)
            for batch in self._batches(pairs + buffers if self.use_buffers else pairs):
                averages, currents = map(list, zip(*batch, strict=True))
                (self.multi_avg_fn or partial(_update_each, self.avg_fn or _mean))(averages, currents, count)
                for average, current in batch:
                    overwrite(average, where(is_first, current, average))
            for kept, current in () if self.use_buffers else buffers:
                overwrite(kept, current)
            self.n_averaged += 1

    def _batches(self, pairs: list[tuple[Tensor, Tensor]]) -> Iterable[list[tuple[Tensor, Tensor]]]:
        """One for each type, or where that cannot be told apart one for each tensor, whose steps then fuse."""
        if self.multi_avg_fn is None or getattr(self.multi_avg_fn, "func", None) is _update_each:
            return ([pair] for pair in pairs)
        by_type = defaultdict(list)
        for pair in pairs:
            by_type[pair[0].dtype].append(pair)
        return by_type.values()


def _paired(kind: str, kept: Iterable[Tensor], current: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    kept, current = list(kept), list(current)
    if [each.shape for each in kept] != [each.shape for each in current]:
        raise ValueError(f"AveragedModel.update_parameters: the model's {kind} differ in number or shape from its own")
    # A quantised weight never changes, and cannot be written.
    return [(a.detach(), b.detach()) for a, b in zip(kept, current, strict=True) if not a._storage.is_packed]


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Sets the running statistics of each batch norm in `model` to their mean over the batches of `loader`.

    A batch is the model's input, or a tuple or list that starts with it.
    """
    check_device(device, "update_bn")
    momentums = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not momentums:
        return
    modes = {module: module.training for module in model.modules()}
    try:
        model.train()
        for layer in momentums:
            layer.reset_running_stats()
            layer.momentum = None
        with no_grad():
            for batch in loader:
                model(batch[0] if isinstance(batch, list | tuple) else batch)
    finally:
        for layer, momentum in momentums.items():
            layer.momentum = momentum
        for module, mode in modes.items():
            module.training = mode


class SWALR(LRScheduler):
    """Takes the rate from wherever it is to `swa_lr` in `anneal_epochs` steps, and keeps it there.

    `anneal_strategy` is "cos" or "linear".
    """

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._require(anneal_strategy in ANNEALING, f"anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}")
        self._require(anneal_epochs >= 0, f"anneal_epochs must not be negative, but is {anneal_epochs}")
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        for rate, group in zip(self._for_each_group("swa_lr", swa_lr, optimizer), optimizer.param_groups, strict=True):
            group["swa_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        kept = 0.0
        if self.last_epoch < self.anneal_epochs:
            steps = max(self.last_epoch - 1, 0), self.last_epoch
            before, now = (ANNEALING[self._anneal_strategy](1.0, 0.0, step / self.anneal_epochs) for step in steps)
            kept = now / before
        groups = self.optimizer.param_groups[: len(self.base_lrs)]
        return [group["swa_lr"] * (1 - kept) + group["lr"] * kept for group in groups]
