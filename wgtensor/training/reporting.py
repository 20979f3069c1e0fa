"""What a run tells whoever is watching."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

_log = logging.getLogger("wgtensor.training")
#: The rows of the settings table that tell of data which is not trained on.
_LOSSES_OF_DATA = ("too long", "bad records")


@dataclass(slots=True)
class StepReport:
    """What one step did. A callback gets it, and `metrics.jsonl` has a line for it.

    Attributes:
        step: Counted from 1.
        train_loss: The mean loss, before the update.
        grad_norm: Before clipping. None where a float16 overflow made the optimiser skip the step.
        learning_rate: That of the optimiser's first group.
        step_ms, tokens_per_second: The second is None for batches that are not a `Batch`.
        loss_scale: In mixed precision, the scale after this step.
        val_loss: After the update, on steps that validate.
        initial_val_loss: On step 1, the validation loss before any training.
    """

    step: int
    train_loss: float
    grad_norm: float | None
    learning_rate: float
    step_ms: float
    tokens_per_second: float | None
    loss_scale: float | None = None
    val_loss: float | None = None
    initial_val_loss: float | None = None


class Reporter:
    """Shows nothing, as suits every rank but the first. The command line's subclass prints."""

    #: Whether the output has closed, which asks the run to save and stop.
    is_gone = False

    def progress(self, label: str, total: int, unit: str = "B") -> AbstractContextManager[Callable[[int], object]]:
        return nullcontext(lambda count: None)

    def settings(self, rows: Mapping[str, object]) -> None: ...

    def note(self, text: str) -> None: ...

    def start(self, step: int, steps: int) -> None: ...

    def stopping(self) -> None:
        """A signal handler calls this, perhaps in the middle of another call."""

    def end(self) -> None: ...

    def step(self, report: StepReport) -> None: ...

    def validation(self, loss: float) -> None: ...

    def sample(self, text: Iterable[str]) -> None: ...


class LoggingReporter(Reporter):
    """For a run that was started from Python."""

    def settings(self, rows: Mapping[str, object]) -> None:
        for label, value in rows.items():
            # Python shows a warning even where logging has not been set up.
            is_loss = label in _LOSSES_OF_DATA and not str(value).startswith("0 ")
            _log.log(logging.WARNING if is_loss else logging.INFO, "%s: %s", label, value)

    def note(self, text: str) -> None:
        _log.info("%s", text)

    def step(self, report: StepReport) -> None:
        _log.info("step %d: train loss %f", report.step, report.train_loss)

    def validation(self, loss: float) -> None:
        _log.info("val loss %f", loss)

    def sample(self, text: Iterable[str]) -> None:
        if _log.isEnabledFor(logging.INFO):
            _log.info("sample: %r", "".join(text))
