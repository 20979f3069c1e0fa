"""A model with its optimiser and loss, and the captured step that trains it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

import wgtensor as wg
from wgtensor import Tensor, distributed, models, nn, optim
from wgtensor.graph.trees import map_leaves
from wgtensor.kernels import generator
from wgtensor.kernels.core import download_later
from wgtensor.optim.fused import FusedOptimizer
from wgtensor.optim.lr_scheduler import LRScheduler, WarmupCosineLR
from wgtensor.runtime.device import Signal
from wgtensor.stream import stream
from wgtensor.training.data import Batch
from wgtensor.training.feeding import Part, Step
from wgtensor.training.settings import Settings

Loss: TypeAlias = Callable[[Any, Any], Tensor]


def models_own_loss(model: Any, batch: Any) -> Tensor:
    if not isinstance(batch, Batch):
        return model.loss(**batch) if isinstance(batch, Mapping) else model.loss(*batch)
    packing = {} if batch.segments is None else {"segments": batch.segments, "positions": batch.positions}
    return model.loss(batch.inputs, batch.targets, **packing)


def has_lora(model: nn.Module) -> bool:
    return any(isinstance(each, models.LoRALinear) for each in model.modules())


def adapt(model: models.LanguageModel, settings: Settings) -> models.LanguageModel:
    """Gives `model` the LoRA layers and the recomputation that `settings` ask for. An adapter keeps its own layers."""
    if settings.lora and not has_lora(model):
        models.add_lora(model, settings.lora, alpha=settings.lora_alpha, targets=settings.lora_targets)
    model.gradient_checkpointing |= settings.recompute
    return model


def mean_loss(model: nn.Module, loss: Loss, batch: Any, is_mixed: bool) -> Tensor:
    with wg.autocast(is_mixed):
        value = loss(model, batch)
    if not isinstance(value, Tensor) or value.size != 1:
        found = f"shape {value.shape}" if isinstance(value, Tensor) else type(value).__name__
        raise TypeError(f"loss: must return a tensor of one number, the batch's mean loss, not {found}")
    return value.reshape(()).astype(wg.float32, copy=False)


def on_device(batch: Any) -> Any:
    """`batch` with its arrays, NumPy's or another library's, as tensors."""
    if isinstance(batch, Batch):
        return Batch(*on_device((batch.inputs, batch.targets, batch.segments, batch.positions)))
    if isinstance(batch, Mapping):
        batch = dict(batch)
    return map_leaves(lambda leaf: wg.asarray(leaf) if hasattr(leaf, "__array__") else leaf, batch, np.ndarray)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Afterwards each module is in the mode that it had."""
    modes = [(each, each.training) for each in model.modules()]
    model.eval()
    try:
        with wg.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


@dataclass(frozen=True)
class QueuedStep:
    """A step that the device may still be working on."""

    step: Step
    random_state: Tensor
    learning_rate: float
    queued_at: float
    _read: Callable[[], np.ndarray]
    _done: Signal

    def wait(self) -> tuple[float, float, float, float]:
        """The loss, the gradient's norm, the loss scale, and the time at which the device finished."""
        stream.device.wait(self._done)
        loss, norm, scale = self._read().tolist()
        return loss, norm, scale, self._done.finished_at


class Trainer:
    """Once a loss or gradient is not finite, no later step changes the weights either."""

    def __init__(
        self,
        model: nn.Module,
        settings: Settings,
        *,
        optimizer: optim.Optimizer | None = None,
        scheduler: LRScheduler | None = None,
        loss: Loss | None = None,
        capture: bool = True,
    ) -> None:
        self.model, self.settings, self._loss = model, settings, loss or models_own_loss
        self.is_mixed = settings.precision == "mixed"
        self.trained = _trained(model, optimizer)
        self.optimizer = optimizer or optim.AdamW(
            self.trained.values(), settings.learning_rate, weight_decay=settings.weight_decay
        )
        self.scaler = optim.GradScaler(enabled=self.is_mixed)
        self._scheduler = scheduler or _scheduler(self.optimizer, settings)
        self._halted = wg.zeros((), dtype=wg.bool)
        # They are apart so that gradients can accumulate, and be averaged over ranks, in between.
        self._accumulate = wg.capture(self._backward) if capture else self._backward
        # Only a fused optimiser can skip a step without reading the decision back.
        is_fused = type(self.optimizer).step is FusedOptimizer.step
        self.update = wg.capture(self._update) if capture and is_fused else self._update

    def skip_schedule(self, steps: int) -> None:
        for _ in range(steps):
            self._advance_schedule()

    def _advance_schedule(self) -> None:
        if self._scheduler is not None:
            self._scheduler.step()

    def queue(self, step: Step) -> QueuedStep:
        queued_at, random_state = time.perf_counter(), generator.snapshot()
        loss = self.accumulate(step.parts)
        if distributed.size() > 1:
            distributed.average_gradients(self.trained.values())
            loss = wg.asarray(np.float32(distributed.average(loss.item())))
        learning_rate = float(self.optimizer.param_groups[0].get("lr", 0.0))
        read = download_later(self.update(loss))
        self._advance_schedule()
        return QueuedStep(step, random_state, learning_rate, queued_at, read, stream.device.signal_when_done())

    def accumulate(self, parts: Sequence[Part]) -> Tensor:
        """Adds the parts' weighted gradients, and returns their weighted loss."""
        first, *rest = [self._accumulate(on_device(batch), wg.asarray(np.float32(weight))) for batch, weight in parts]
        return sum(rest, first)

    def _backward(self, batch: Any, weight: Tensor | float) -> Tensor:
        loss = mean_loss(self.model, self._loss, batch, self.is_mixed) * weight
        self.scaler.scale(loss).backward()
        return loss.detach()

    def _update(self, loss: Tensor) -> Tensor:
        one, parameters = wg.ones(()), self.trained.values()
        if self.settings.clip:
            self.scaler.unscale_(self.optimizer)
            norm = nn.utils.clip_grad_norm_(parameters, self.settings.clip)
        else:
            gradients = [each.grad for each in parameters if each.grad is not None]
            norm = nn.utils.get_total_norm(gradients) / self.scaler.scale(one)
        # Gradients that overflow float16 only mean that the loss scale is too high.
        self._halted |= ~wg.isfinite(loss) if self.is_mixed else ~(wg.isfinite(loss) & wg.isfinite(norm))
        self.scaler.step(self.optimizer, skip=self._halted | ~wg.isfinite(norm))
        self.scaler.update()
        self.model.zero_grad()
        return wg.stack([loss, norm, self.scaler.scale(one)])

    def evaluate(self, batch: Any) -> float:
        with evaluating(self.model):
            return mean_loss(self.model, self._loss, on_device(batch), self.is_mixed).item()

    def is_finite(self) -> bool:
        states = [each for state in self.optimizer.state.values() for each in state.values()]
        moments = [each for each in states if isinstance(each, Tensor) and each.ndim]
        return nn.utils.all_finite([*self.trained.values(), *moments]).item()

    def find_fault(self, step: Step, random_state: Tensor | None) -> str:
        """Names the first op at fault, by running the step again. With no random state, as in validation."""
        for name, parameter in self.model.named_parameters():
            if not nn.utils.all_finite(parameter).item():
                layer = type(dict(self.model.named_modules())[name.rpartition(".")[0]]).__name__
                op = re.sub(r"(?<=.)(?=Norm)", "_", layer).lower()
                return f"the weight {name} is not finite, so the first op at fault is the {op} that reads it"
        try:
            with (
                generator.restored(generator.snapshot() if random_state is None else random_state),
                wg.detect_anomaly(),
            ):
                for batch, weight in step.all_parts:
                    if random_state is None:
                        self.evaluate(batch)
                    else:
                        self._backward(on_device(batch), weight)
        except wg.AnomalyError as error:
            return f"the first op at fault: {error}"
        finally:
            self.model.zero_grad()
        return "every op's result is finite, so their sum or norm overflowed"


def _trained(model: nn.Module, optimizer: optim.Optimizer | None) -> dict[str, Tensor]:
    """By name, in the optimiser's order."""
    if optimizer is None:
        trained: dict[str, Tensor] = {name: each for name, each in model.named_parameters() if each.requires_grad}
    else:
        names = {id(each): name for name, each in model.named_parameters()}
        if strangers := [each for each in optimizer._parameters() if id(each) not in names]:
            raise ValueError(
                f"train: the optimiser has a parameter of shape {strangers[0].shape} that is not the model's, so a "
                "checkpoint could not name it; make it an attribute of the model"
            )
        trained = {names[id(each)]: each for each in optimizer._parameters()}
    if not any(each.requires_grad for each in trained.values()):
        raise ValueError("train: there is nothing to train, since no parameter requires a gradient; see add_lora")
    return trained


def _scheduler(optimizer: optim.Optimizer, settings: Settings) -> LRScheduler | None:
    if not settings.warmup and settings.schedule == "constant":
        return None
    final = settings.final_lr_fraction if settings.schedule == "cosine" else 1.0
    return WarmupCosineLR(optimizer, settings.warmup, settings.steps or 1, final)
