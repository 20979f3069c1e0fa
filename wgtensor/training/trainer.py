"""A model with its optimiser, and the captured step that trains it."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import wgtensor as wg
from wgtensor import Tensor, distributed, nn, optim
from wgtensor.kernels import generator
from wgtensor.kernels.core import download_later
from wgtensor.models import LanguageModel
from wgtensor.runtime.device import Signal
from wgtensor.stream import stream
from wgtensor.training.data import Batch
from wgtensor.training.settings import Settings
from wgtensor.transforms.capture import Trace


@dataclass(frozen=True)
class QueuedStep:
    """A step that the device may still be working on."""

    batch: Batch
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

    def __init__(self, model: LanguageModel, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.is_mixed = settings.precision == "mixed"
        self.trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
        self.optimizer = optim.AdamW(self.trained.values(), settings.learning_rate, weight_decay=settings.weight_decay)
        self.scaler = optim.GradScaler(enabled=self.is_mixed)
        self.start_schedule(0)
        self._halted = wg.zeros((), dtype=wg.bool)
        # They are apart so that gradients can accumulate, and be averaged over ranks, in between.
        self._accumulate = wg.capture(self._backward)
        self._apply = wg.capture(self._update)

    def start_schedule(self, steps_taken: int) -> None:
        settings = self.settings
        final = settings.final_lr_fraction if settings.schedule == "cosine" else 1.0
        self._schedule = optim.lr_scheduler.WarmupCosineLR(
            self.optimizer, settings.warmup, settings.steps, final, last_epoch=steps_taken - 1
        )

    def queue(self, batch: Batch) -> QueuedStep:
        """Starts a step on this rank's share of `batch`."""
        queued_at, random_state, count = time.perf_counter(), generator.snapshot(), self.settings.accumulate
        mine = batch.share(distributed.rank(), distributed.size())
        parts = [mine.share(index, count) for index in range(count)]
        first, *rest = [self._accumulate(wg.asarray(each.inputs), wg.asarray(each.targets)) for each in parts]
        loss = sum(rest, first)
        if distributed.size() > 1:
            distributed.average_gradients(self.trained.values())
            loss = wg.asarray(np.float32(distributed.average(loss.item())))
        read, (learning_rate,) = download_later(self._apply(loss)), self._schedule.get_last_lr()
        self._schedule.step()
        return QueuedStep(batch, random_state, learning_rate, queued_at, read, stream.device.signal_when_done())

    def _loss(self, ids: Tensor | np.ndarray, targets: Tensor | np.ndarray) -> Tensor:
        with wg.autocast(self.is_mixed):
            return self.model.loss(ids, targets)

    def _backward(self, ids: Tensor | np.ndarray, targets: Tensor | np.ndarray) -> Tensor:
        loss = self._loss(ids, targets) / self.settings.accumulate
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
        self.optimizer.zero_grad()
        return wg.stack([loss, norm, self.scaler.scale(one)])

    def evaluate(self, batch: Batch) -> float:
        self.model.eval()
        try:
            with wg.no_grad():
                return self._loss(batch.inputs, batch.targets).item()
        finally:
            self.model.train()

    def bytes_needed(self) -> int:
        """For the weights, gradients, activations and moments. This plans a step and runs nothing."""
        shape = (self.settings.batch_size, self.settings.seq_len)
        inputs = [wg.zeros(shape, dtype=wg.int32) for _ in range(2)]
        recording = Trace(self._backward, (inputs, {}), inputs).recording
        return sum(recording.slot_sizes) + sum(2 * 4 * each.size for each in self.trained.values())

    def is_finite(self) -> bool:
        moments = [each for state in self.optimizer.state.values() for each in state.values() if each.ndim]
        return nn.utils.all_finite([*self.model.parameters(), *moments]).item()

    def find_fault(self, batch: Batch, random_state: Tensor | None) -> str:
        """Names the first op at fault, by running the batch again. With no random state, as in validation."""
        for name, parameter in self.model.named_parameters():
            if not nn.utils.all_finite(parameter).item():
                layer = type(dict(self.model.named_modules())[name.rpartition(".")[0]]).__name__
                op = re.sub(r"(?<=.)(?=Norm)", "_", layer).lower()
                return f"the weight {name} is not finite, so the first op at fault is the {op} that reads it"
        parts = math.ceil(len(batch.inputs) / self.settings.batch_size)
        run = self.evaluate if random_state is None else lambda rows: self._backward(rows.inputs, rows.targets)
        try:
            with (
                generator.restored(generator.snapshot() if random_state is None else random_state),
                wg.detect_anomaly(),
            ):
                for index in range(parts):
                    run(batch.share(index, parts))
        except wg.AnomalyError as error:
            return f"the first op at fault: {error}"
        return "every op's result is finite, so their sum or norm overflowed"
