"""Shows a run: a progress bar on a terminal, and llm.c's plain lines anywhere else."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from tqdm import tqdm

import wgtensor as wg
from wgtensor.cli import terminal
from wgtensor.cli.info import speed_note, tensor_cores
from wgtensor.training.reporting import Reporter, StepReport

_BAR = "step {n_fmt}/{total_fmt} |{bar}| {desc}{remaining} left"


class PrintingReporter(Reporter):
    def __init__(self) -> None:
        self._bar: Any = None
        self._steps = 0
        self._latest: StepReport | None = None

    def end(self) -> None:
        if self._bar is not None:
            with suppress(OSError):
                self._bar.close()

    def stopping(self) -> None:
        # Python's buffered streams refuse to be entered twice.
        with suppress(OSError):
            os.write(2, b"\nstopping after this step; another Ctrl-C quits at once, without saving\n")

    def progress(self, label: str, total: int, unit: str = "B") -> AbstractContextManager[Callable[[int], object]]:
        return terminal.progress(label, total, unit)

    def settings(self, rows: Mapping[str, object]) -> None:
        rows = {**rows, "adapter": wg.current_device(), "tensor cores": tensor_cores()}
        width = max(map(len, rows))
        self.note("\n".join(f"{label:{width}} | {value}" for label, value in rows.items()))
        if note := speed_note():
            self.note(note)

    def note(self, text: str) -> None:
        with self._printing():
            terminal.show(text)

    def start(self, step: int, steps: int) -> None:
        self._steps = steps
        if sys.stdout.isatty():
            self._bar = tqdm(initial=step, total=steps, file=sys.stdout, bar_format=_BAR, dynamic_ncols=True)

    def step(self, report: StepReport) -> None:
        self._latest = report
        if self._bar is None:
            self.note(self._line(report))
        else:
            status = f"loss {report.train_loss:.4f}, {report.step_ms:.1f} ms, {report.tokens_per_second:,.0f} tok/s, "
            with suppress(OSError):
                self._bar.set_description_str(status, refresh=False)
                self._bar.update()
        if report.grad_norm is None:
            self.note(f"update skipped: float16 gradients overflowed; the loss scale is now {report.loss_scale:g}")

    def validation(self, loss: float) -> None:
        # The bar keeps no history, so leave the training loss beside each validation loss.
        if self._bar is not None and self._latest is not None:
            self.note(self._line(self._latest))
        self.note(f"val loss {loss:f}")

    def sample(self, text: Iterable[str]) -> None:
        with self._printing():
            terminal.show("generating:\n---")
            for piece in text:
                terminal.show(piece, end="")
            terminal.show("\n---")

    def _line(self, report: StepReport) -> str:
        speed = f"{report.step_ms:f} ms, {report.tokens_per_second:.0f} tok/s"
        return f"step {report.step:4d}/{self._steps}: train loss {report.train_loss:f} ({speed})"

    @contextmanager
    def _printing(self) -> Iterator[None]:
        """Ctrl-C on `wgtensor train | tee` ends the reader too, and the run must still get to save."""
        try:
            with tqdm.external_write_mode(sys.stdout):
                yield
        except OSError:
            terminal.discard(sys.stdout)
            self.is_gone = True
