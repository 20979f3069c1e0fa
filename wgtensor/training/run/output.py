"""All that a run writes. On every rank but the first, and with no --out, that is nothing or only the log."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wgtensor import distributed
from wgtensor.models import GPT2
from wgtensor.training.planning import Plan
from wgtensor.training.reporting import Reporter, StepReport
from wgtensor.training.run.checkpoint import save_checkpoint
from wgtensor.training.run.folder import RunFolder
from wgtensor.training.run.history import History, plot_losses
from wgtensor.training.trainer import Trainer


class Output:
    def __init__(self, plan: Plan, folder: RunFolder | None, reporter: Reporter, step: int) -> None:
        self._folder, self._reporter, self._saved_step = folder, reporter, step
        if folder is not None:
            folder.tidy(plan.data.paths)
            folder.remember(plan.record)
        log = plan.record.settings.log_file if distributed.rank() == 0 else None
        self._history = History(folder.metrics if folder else None, Path(log) if log else None, step)

    @property
    def resume_command(self) -> str | None:
        if self._folder is None:
            return None
        launcher = f"mpiexec -n {distributed.size()} " if distributed.size() > 1 else ""
        return f"{launcher}wgtensor train --out {shlex.quote(str(self._folder.path))} --resume"

    def describe_checkpoint(self) -> str:
        return f"The checkpoint of step {self._saved_step} is intact." if self._saved_step else "Nothing was saved."

    def add(self, report: StepReport) -> None:
        with self._explaining_failure():
            self._history.add(report)

    def checkpoint(self, trainer: Trainer, step: int) -> None:
        if self._folder is None or step == self._saved_step:
            return
        if not trainer.is_finite():
            raise FloatingPointError(
                f"step {step}: the update made the weights non-finite; lower -l. {self.describe_checkpoint()}"
            )
        with self._explaining_failure():
            self._history.sync()
            save_checkpoint(self._folder.checkpoint, trainer, step)
        self._saved_step = step
        self._reporter.note(f"saved the checkpoint of step {step}")

    def finish(self, trainer: Trainer, step: int) -> None:
        """The checkpoint goes first: --resume can write the rest from it."""
        folder, model = self._folder, trainer.model
        if folder is None or not step:
            return
        self.checkpoint(trainer, step)
        # The folder already holds the tokenizer in use, which need not be the one that came with the model.
        model.source = None
        with self._explaining_failure():
            model.save_pretrained(folder.path)
            if trainer.settings.save_llmc and isinstance(model, GPT2):
                model.save_llmc(folder.llmc_model)
            self._reporter.note(f"saved the model to {folder.path}")
            try:
                plot_losses(folder.metrics, folder.plot)
            except ImportError as error:
                self._reporter.note(str(error))

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._folder is not None:
                error.add_note(f"{self.describe_checkpoint()} Once that is fixed, run: {self.resume_command}")
            raise
