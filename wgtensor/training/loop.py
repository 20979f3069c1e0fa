"""The training loop. It reads each step's loss while the device works on the next."""

from __future__ import annotations

import itertools
import math
import time
from typing import NoReturn

import wgtensor as wg
from wgtensor import Tensor, distributed
from wgtensor.errors import format_bytes
from wgtensor.training.data import Batch
from wgtensor.training.data.tokenizers import Tokenizer
from wgtensor.training.planning import Plan
from wgtensor.training.reporting import Reporter, StepReport
from wgtensor.training.run.output import Output
from wgtensor.training.sampling import sample_text
from wgtensor.training.stopping import StopRequest
from wgtensor.training.trainer import QueuedStep, Trainer

CHECKPOINT_SECONDS = 300
#: Behind a slower step there is nothing to gain from queueing another, and its line would come late.
OVERLAP_BELOW_SECONDS = 0.5
# By then the loss scale has been halved to far below 1, so it is not the cause.
_MOST_SKIPS_IN_A_ROW = 32


class Loop:
    """Every rank runs this, and takes every decision alike."""

    def __init__(
        self, plan: Plan, trainer: Trainer, tokenizer: Tokenizer | None, output: Output, reporter: Reporter, step: int
    ) -> None:
        self._plan, self._settings, self._trainer, self._tokenizer = plan, plan.settings, trainer, tokenizer
        self._output, self._reporter = output, reporter
        #: The last step whose loss has been read.
        self._step = step
        self._stop = StopRequest(reporter.stopping)
        self._is_stopping = False
        self._skips = 0
        self._first_step, self._total_seconds, self._last_seconds = step, 0.0, math.inf
        self._finished_at = 0.0
        self._saved_at = time.monotonic()
        self._initial_val_loss: float | None = None

    def run(self) -> int:
        """Returns the signal that stopped the run early, or zero."""
        with self._stop.listening():
            if not self._step:
                self._initial_val_loss = self._validate()
            self._reporter.start(self._step, self._settings.steps)
            try:
                self._take_steps()
            finally:
                self._reporter.end()
            self._summarise()
            self._output.finish(self._trainer, self._step)
            distributed.barrier()
        if self._step == self._settings.steps:
            return 0
        command = self._output.resume_command
        advice = f"to continue, run: {command}" if command else "with no --out, nothing was saved"
        self._reporter.note(f"stopped after step {self._step}; {advice}")
        return self._stop.signal

    def _take_steps(self) -> None:
        plan, settings = self._plan, self._settings
        batches = plan.data.train.shuffled(plan.rows, settings.seq_len, settings.data_seed, self._step)
        if self._should_stop():
            return
        behind = None
        for step in range(self._step + 1, settings.steps + 1):
            queued = self._trainer.queue(next(batches))
            if behind is not None:
                self._output.add(self._finish(behind))
            validates = settings.validates and self._is_due(step, settings.val_every)
            samples = settings.samples and self._is_due(step, settings.sample_every)
            saves = self._is_time_to_save(step)
            # Validating, sampling and saving need the weights of exactly this step.
            pauses = self._should_stop() or validates or samples or saves or step == settings.steps
            behind = queued if self._may_overlap() and not pauses else None
            if behind is None:
                self._finish_and_pause(queued, validates, samples, saves)
                if self._should_stop():
                    return

    def _is_due(self, step: int, interval: int) -> bool:
        return step % interval == 0 or step == self._settings.steps

    def _is_time_to_save(self, step: int) -> bool:
        interval = self._settings.checkpoint_every
        if interval is None:
            return distributed.any_rank(time.monotonic() - self._saved_at > CHECKPOINT_SECONDS)
        return interval > 0 and step % interval == 0

    def _should_stop(self) -> bool:
        if not self._is_stopping:
            self._is_stopping = distributed.any_rank(bool(self._stop.signal) or self._reporter.is_gone)
        return self._is_stopping

    def _may_overlap(self) -> bool:
        """Ranks wait for their gradients in every step anyway."""
        return self._last_seconds < OVERLAP_BELOW_SECONDS and self._plan.ranks == 1

    def _finish_and_pause(self, queued: QueuedStep, validates: bool, samples: bool, saves: bool) -> None:
        report = self._finish(queued)
        try:
            report.val_loss = self._validate() if validates else None
        finally:
            self._output.add(report)
        if saves:
            self._output.checkpoint(self._trainer, self._step)
            self._saved_at = time.monotonic()
        if samples and distributed.rank() == 0 and not self._is_stopping:
            self._sample()

    def _finish(self, queued: QueuedStep) -> StepReport:
        loss, norm, scale, finished_at = queued.wait()
        # A step's time runs from when the device could start on it.
        seconds = finished_at - max(queued.queued_at, self._finished_at)
        self._step, self._finished_at = self._step + 1, finished_at
        self._skips = 0 if math.isfinite(norm) else self._skips + 1
        if not math.isfinite(loss):
            self._fail(f"step {self._step}: the loss", queued.batch, queued.random_state)
        if self._skips > (_MOST_SKIPS_IN_A_ROW if self._trainer.is_mixed else 0):
            self._fail(f"step {self._step}: the gradient", queued.batch, queued.random_state)
        self._total_seconds, self._last_seconds = self._total_seconds + seconds, seconds
        report = StepReport(
            step=self._step,
            train_loss=loss,
            grad_norm=None if self._skips else norm,
            learning_rate=queued.learning_rate,
            step_ms=1000 * seconds,
            tokens_per_second=queued.batch.inputs.size / max(seconds, 1e-9),
            loss_scale=scale if self._trainer.is_mixed else None,
            initial_val_loss=self._initial_val_loss if self._step == 1 else None,
        )
        self._reporter.step(report)
        return report

    def _fail(self, what: str, batch: Batch, random_state: Tensor | None) -> NoReturn:
        if distributed.rank() > 0:
            # The first rank ends the job once it has found the cause.
            distributed.barrier()
        cause = self._trainer.find_fault(batch, random_state)
        remedy = "--clip 1, more --warmup or a lower -l" + (", or --precision f32" if self._trainer.is_mixed else "")
        raise FloatingPointError(
            f"{what} is non-finite (NaN or infinite); {cause}\nThe run stopped before that reached the weights. "
            f"{self._output.describe_checkpoint()} If it diverged, try {remedy}"
        )

    def _validate(self) -> float | None:
        """None if it is off, or was cut short."""
        settings, split, ranks = self._settings, self._plan.data.val, self._plan.ranks
        if not settings.validates or split is None:
            return None
        batches = split.ordered(settings.batch_size * ranks, settings.seq_len)
        if not (count := min(settings.val_batches, len(batches))):
            return None
        total = 0.0
        with self._reporter.progress("validating", count, "batch") as advance:
            for batch in itertools.islice(batches, count):
                if self._should_stop():
                    return None
                mine = batch.share(distributed.rank(), ranks)
                loss = (
                    self._trainer.evaluate(mine) * (len(mine.inputs) * ranks / len(batch.inputs))
                    if len(mine.inputs)
                    else 0.0
                )
                total += distributed.average(loss)
                if not math.isfinite(total):
                    when = f"after step {self._step}" if self._step else "before step 1"
                    self._fail(f"{when}: the validation loss", batch, None)
                advance(1)
        self._reporter.validation(total / count)
        return total / count

    def _sample(self) -> None:
        # A seed of its own keeps the sample from changing the run.
        count, seed = self._settings.sample_tokens, (self._settings.seed << 32) + self._step
        with wg.autocast(self._trainer.is_mixed):
            text = sample_text(self._trainer.model, self._tokenizer, "", count, stops_at_end=False, seed=seed)
            self._reporter.sample(itertools.takewhile(lambda piece: not self._stop.signal, text))

    def _summarise(self) -> None:
        if taken := self._step - self._first_step:
            self._reporter.note(f"total average iteration time: {1000 * self._total_seconds / taken:f} ms")
            self._reporter.note(f"peak device memory: {format_bytes(wg.memory_stats()['peak_allocated_bytes'] or 0)}")
