"""The training loop. It reads each step's loss while the device works on the next."""

from __future__ import annotations

import itertools
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import wgtensor as wg
from wgtensor import Tensor, distributed, models
from wgtensor.errors import format_bytes
from wgtensor.training.data.tokenizers import Tokenizer
from wgtensor.training.demo import sample_lines
from wgtensor.training.feeding import Feed, Step
from wgtensor.training.reporting import Reporter, StepReport
from wgtensor.training.request import Callback
from wgtensor.training.run.checkpoint import Best, Progress
from wgtensor.training.run.output import Output
from wgtensor.training.sampling import sample_text
from wgtensor.training.settings import DEMO, Settings
from wgtensor.training.stopping import StopRequest
from wgtensor.training.trainer import QueuedStep, Trainer

CHECKPOINT_SECONDS = 300
#: Behind a slower step there is nothing to gain from queueing another, and its line would come late.
OVERLAP_BELOW_SECONDS = 0.5
# By then the loss scale has been halved to far below 1, so it is not the cause.
_MOST_SKIPS_IN_A_ROW = 32


@dataclass(frozen=True)
class Result:
    """What `train` returns.

    Attributes:
        model: The trained model. With `keep_best`, it has the weights of `best_step`.
        settings: The settings that were used, defaults included.
        steps: The steps taken, those before a resumption included. It is below `settings.steps` if the run stopped.
        history: A `StepReport` for each step of this call.
        val_loss: The last validation loss, or with `keep_best` the lowest. None if there was none.
        best_step: With `keep_best`, the step that had the lowest validation loss.
    """

    model: Any = field(repr=False)
    settings: Settings
    steps: int
    history: list[StepReport] = field(repr=False)
    val_loss: float | None
    best_step: int | None


class Loop:
    """Every rank runs this, and takes every decision alike."""

    def __init__(
        self,
        trainer: Trainer,
        feed: Feed,
        progress: Progress,
        output: Output,
        reporter: Reporter,
        tokenizer: Tokenizer | None,
        callbacks: Sequence[Callback],
    ) -> None:
        self._trainer, self._settings, self._feed = trainer, trainer.settings, feed
        self._output, self._reporter, self._tokenizer, self._callbacks = output, reporter, tokenizer, callbacks
        #: Its step is the last whose loss has been read.
        self._progress = progress
        self._last_step = self._settings.steps or 0
        self._validates = bool(feed.val_count and self._settings.val_every)
        self.stop = StopRequest(reporter.stopping)
        self._is_stopping = self._was_told_to_stop = False
        self._skips = 0
        self._history: list[StepReport] = []
        self._finished_at = 0.0
        self._saved_at = time.monotonic()
        self._val_loss: float | None = None

    def run(self) -> Result:
        progress = self._progress
        with self.stop.listening():
            if self._validates and not progress.step:
                self._validate()
            self._reporter.start(progress.step, self._last_step)
            try:
                self._take_steps()
            finally:
                self._reporter.end()
            self._summarise()
            # The checkpoint goes first: --resume can write the rest from it.
            self._output.checkpoint(self._trainer, progress)
            if best := progress.best:
                best.restore(self._trainer)
                self._reporter.note(f"keeping the weights of step {best.step}, whose val loss is {best.val_loss:f}")
            if progress.step:
                self._output.save_model(self._trainer.model)
            distributed.barrier()
        if progress.step < self._last_step:
            self._reporter.note(f"stopped after step {progress.step}; {self._output.describe_resuming()}")
        val_loss, best_step = (best.val_loss, best.step) if best else (self._val_loss, None)
        return Result(self._trainer.model, self._settings, progress.step, self._history, val_loss, best_step)

    def _take_steps(self) -> None:
        settings, steps, behind = self._settings, self._feed.steps(self._progress.step), None
        for number in range(self._progress.step + 1, self._last_step + 1):
            if (behind is None and self._should_stop()) or (step := self._next(steps, behind)) is None:
                return
            queued = self._trainer.queue(step)
            if behind is not None:
                self._output.add(self._finish(behind))
            validates = self._validates and self._is_due(number, settings.val_every)
            samples = self._is_due(number, settings.sample_every) and settings.sample_tokens > 0
            saves = self._is_time_to_save(number)
            # Validating, sampling and saving need the weights of exactly this step.
            pauses = self._should_stop() or validates or samples or saves or number == self._last_step
            behind = queued if self._may_overlap() and not pauses else None
            if behind is None:
                self._finish_and_pause(queued, validates, samples, saves)

    def _next(self, steps: Iterator[Step], behind: QueuedStep | None) -> Step | None:
        """The steps so far are kept even if the data fails, or runs out."""
        try:
            return next(steps)
        except Exception as error:
            if behind is not None:
                self._output.add(self._finish(behind))
            self._output.checkpoint(self._trainer, self._progress)
            if not isinstance(error, StopIteration):
                raise
        message = f"train: the batches ran out after step {self._progress.step} of {self._last_step}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None

    def _is_due(self, step: int, interval: int) -> bool:
        return interval > 0 and (step % interval == 0 or step == self._last_step)

    def _is_time_to_save(self, step: int) -> bool:
        interval = self._settings.checkpoint_every
        if interval is None:
            return distributed.any_rank(time.monotonic() - self._saved_at > CHECKPOINT_SECONDS)
        return interval > 0 and step % interval == 0

    def _should_stop(self) -> bool:
        if not self._is_stopping:
            is_asked = bool(self.stop.signal) or self._reporter.is_gone or self._was_told_to_stop
            self._is_stopping = distributed.any_rank(is_asked)
        return self._is_stopping

    def _may_overlap(self) -> bool:
        """Ranks wait for their gradients in every step anyway, and a callback may look at the weights."""
        is_quick = bool(self._history) and self._history[-1].step_ms < 1000 * OVERLAP_BELOW_SECONDS
        return is_quick and distributed.size() == 1 and not self._callbacks

    def _finish_and_pause(self, queued: QueuedStep, validates: bool, samples: bool, saves: bool) -> None:
        report, progress = self._finish(queued), self._progress
        try:
            report.val_loss = loss = self._validate() if validates else None
        finally:
            self._output.add(report)
        if self._settings.keep_best and loss is not None and (not progress.best or loss < progress.best.val_loss):
            progress.best = Best.of(self._trainer, progress.step, loss)
        try:
            for callback in self._callbacks:
                self._was_told_to_stop |= callback(report) is True
        except Exception:
            saves = True
            raise
        finally:
            if saves:
                self._output.checkpoint(self._trainer, progress)
                self._saved_at = time.monotonic()
        if samples and distributed.rank() == 0 and not self._is_stopping:
            self._sample()

    def _finish(self, queued: QueuedStep) -> StepReport:
        loss, norm, scale, finished_at = queued.wait()
        # A step's time runs from when the device could start on it.
        seconds = finished_at - max(queued.queued_at, self._finished_at)
        self._progress.step += 1
        self._finished_at, number, tokens = finished_at, self._progress.step, queued.step.tokens
        self._skips = 0 if math.isfinite(norm) else self._skips + 1
        if not math.isfinite(loss):
            self._fail(f"step {number}: the loss", queued.step, queued.random_state)
        if self._skips > (_MOST_SKIPS_IN_A_ROW if self._trainer.is_mixed else 0):
            self._fail(f"step {number}: the gradient", queued.step, queued.random_state)
        report = StepReport(
            step=number,
            train_loss=loss,
            grad_norm=None if self._skips else norm,
            learning_rate=queued.learning_rate,
            step_ms=1000 * seconds,
            tokens_per_second=tokens and tokens / max(seconds, 1e-9),
            loss_scale=scale if self._trainer.is_mixed else None,
            initial_val_loss=self._val_loss if number == 1 else None,
        )
        self._history.append(report)
        self._reporter.step(report)
        return report

    def _fail(self, what: str, step: Step, random_state: Tensor | None) -> NoReturn:
        if distributed.rank() > 0:
            # The first rank ends the job once it has found the cause.
            distributed.barrier()
        cause = self._trainer.find_fault(step, random_state)
        remedy = "--clip 1, more --warmup or a lower -l" + (", or --precision f32" if self._trainer.is_mixed else "")
        raise FloatingPointError(
            f"{what} is non-finite (NaN or infinite); {cause}\nThe run stopped before that reached the weights. "
            f"{self._output.describe_checkpoint()} If it diverged, try {remedy}"
        )

    def _validate(self) -> float | None:
        """The mean over all that the batches count. None if they count nothing, or the run is stopping."""
        total = count = 0.0
        with self._reporter.progress("validating", self._feed.val_count, "batch") as advance:
            for step in self._feed.validation():
                if self._should_stop():
                    return None
                total += distributed.average(sum(self._trainer.evaluate(each) * n for each, n in step.parts))
                count += distributed.average(sum(part.weight for part in step.parts))
                if not math.isfinite(total):
                    when = f"after step {self._progress.step}" if self._progress.step else "before step 1"
                    self._fail(f"{when}: the validation loss", step, None)
                advance(1)
        if not count:
            return None
        self._val_loss = total / count
        self._reporter.validation(self._val_loss)
        return self._val_loss

    def _sample(self) -> None:
        # A seed of its own keeps the sample from changing the run.
        count, seed = self._settings.sample_tokens, (self._settings.seed << 32) + self._progress.step
        if isinstance(model := self._trainer.model, models.LanguageModel):
            with wg.autocast(self._trainer.is_mixed):
                if self._settings.model == DEMO and not (self._settings.data or self._settings.train_tokens):
                    text = sample_lines(model, self._tokenizer, count, seed)
                else:
                    text = sample_text(model, self._tokenizer, "", count, stops_at_end=False, seed=seed)
                self._reporter.sample(itertools.takewhile(lambda piece: not self.stop.signal, text))

    def _summarise(self) -> None:
        if self._history:
            mean = sum(each.step_ms for each in self._history) / len(self._history)
            self._reporter.note(f"total average iteration time: {mean:f} ms")
            self._reporter.note(f"peak device memory: {format_bytes(wg.memory_stats()['peak_allocated_bytes'] or 0)}")
