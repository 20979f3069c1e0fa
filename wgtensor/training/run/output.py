"""All that a run writes. On every rank but the first, and with no --out, that is nothing or only the logs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import wgtensor as wg
from wgtensor import distributed, models, nn
from wgtensor.errors import shell_word
from wgtensor.models._lora import is_update
from wgtensor.training.reporting import Reporter, StepReport
from wgtensor.training.run.checkpoint import Progress, save_checkpoint
from wgtensor.training.run.folder import RunFolder
from wgtensor.training.run.history import History, plot_losses
from wgtensor.training.run.record import RunRecord
from wgtensor.training.trainer import Trainer


class Output:
    def __init__(self, record: RunRecord, folder: RunFolder | None, reporter: Reporter) -> None:
        self._record, self._folder, self._reporter = record, folder, reporter
        if folder is not None:
            folder.remember(record)
        settings, log, board = record.settings, None, None
        if distributed.rank() == 0:
            log = Path(settings.log_file) if settings.log_file else None
            if isinstance(settings.tensorboard, str):
                board = Path(settings.tensorboard)
            elif settings.tensorboard and folder is not None:
                board = folder.tensorboard
        self._history = History(folder.metrics if folder else None, log, board, record.saved_step)
        for path, count in self._history.damage.items():
            reporter.note(f"{path}: {count} of its lines cannot be read; they stay as they are")

    def close(self) -> None:
        self._history.close()

    def describe_resuming(self) -> str:
        if self._folder is None:
            return "with no --out, nothing was saved"
        if self._record.objects:
            return "to continue, call train again with resume=True"
        launcher = f"mpiexec -n {distributed.size()} " if distributed.size() > 1 else ""
        return f"to continue, run: {launcher}wgtensor train --out {shell_word(self._folder.path)} --resume"

    def describe_checkpoint(self) -> str:
        step = self._record.saved_step
        return f"The checkpoint of step {step} is intact." if step else "Nothing was saved."

    def add(self, report: StepReport) -> None:
        with self._explaining_failure():
            self._history.add(report)

    def checkpoint(self, trainer: Trainer, progress: Progress) -> None:
        if self._folder is None or progress.step == self._record.saved_step:
            return
        if not trainer.is_finite():
            raise FloatingPointError(
                f"step {progress.step}: the update made the weights non-finite; lower -l. {self.describe_checkpoint()}"
            )
        with self._explaining_failure():
            self._history.sync()
            save_checkpoint(self._folder.checkpoint, trainer, progress)
            self._record = dataclasses.replace(self._record, saved_step=progress.step)
            self._folder.remember(self._record)
        self._reporter.note(f"saved the checkpoint of step {progress.step}")

    def save_model(self, model: nn.Module) -> None:
        if (folder := self._folder) is None:
            return
        with self._explaining_failure():
            if isinstance(model, models.LanguageModel):
                self._save_language_model(model, folder)
            else:
                wg.save(model.state_dict(), folder.weights)
            try:
                plot_losses(folder.metrics, folder.plot)
            except ImportError as error:
                self._reporter.note(str(error))

    def _save_language_model(self, model: models.LanguageModel, folder: RunFolder) -> None:
        settings = self._record.settings
        # The folder holds the tokenizer and template in use, which need not be those that came with the model.
        source, model.source = model.source, folder.path
        trained = [name for name, each in model.named_parameters() if each.requires_grad]
        try:
            # An adapter cannot hold other weights that a user has unfrozen.
            if is_adapter := all(map(is_update, trained)):
                models.save_adapter(model, folder.adapter)
                self._reporter.note(f"saved the adapter to {folder.adapter}")
            if settings.merge or not is_adapter:
                model.save_pretrained(folder.path)
                self._reporter.note(f"saved the model to {folder.path}")
        finally:
            model.source = source
        if settings.save_llmc and isinstance(model, models.GPT2):
            model.save_llmc(folder.llmc_model)

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._folder is not None:
                error.add_note(f"{self.describe_checkpoint()} Once that is fixed, {self.describe_resuming()}")
            raise
