"""What a run tells whoever is watching."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass


@dataclass(slots=True)
class StepReport:
    step: int
    train_loss: float
    #: Before clipping. None where a float16 overflow made the optimiser skip the step.
    grad_norm: float | None
    learning_rate: float
    step_ms: float
    tokens_per_second: float
    loss_scale: float | None = None
    val_loss: float | None = None
    #: The validation loss before the first step.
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
