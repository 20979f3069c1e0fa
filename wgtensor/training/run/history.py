"""The losses of a run: metrics.jsonl, llm.c's log file and the plot."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from wgtensor._serialization import atomic_file
from wgtensor.errors import missing_extra
from wgtensor.training.reporting import StepReport

_LOG_LINE = re.compile(rb"s:(\d+) (trl|tel):")


class History:
    """Appends each step to the files. Lines past `step` are dropped first, since those steps are taken again."""

    def __init__(self, metrics: Path | None, log: Path | None, step: int) -> None:
        self._metrics, self._log = metrics, log
        if metrics is not None:
            _rewind(metrics, step, lambda line: json.loads(line)["step"])
        if log is not None:
            _rewind(log, step, _step_of_log_line)

    def add(self, report: StepReport) -> None:
        row = {name: value for name, value in dataclasses.asdict(report).items() if value is not None}
        if report.grad_norm is None:
            row["skipped"] = True
        _append(self._metrics, json.dumps(row) + "\n")
        # llm.c numbers both kinds of line by the steps taken before.
        before = report.step - 1
        lines = [(before, "tel", report.initial_val_loss), (before, "trl", report.train_loss)]
        lines.append((report.step, "tel", report.val_loss))
        _append(self._log, "".join(f"s:{step} {kind}:{loss:.4f}\n" for step, kind, loss in lines if loss is not None))

    def sync(self) -> None:
        """Call this before a checkpoint, so that the checkpoint is never ahead of the metrics."""
        if self._metrics is not None:
            with self._metrics.open("ab") as file:
                os.fsync(file.fileno())


def plot_losses(metrics: Path, target: Path) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise missing_extra("The loss plot", "plot") from None
    rows = [json.loads(line) for line in metrics.read_bytes().splitlines()]
    validation = [(0, row["initial_val_loss"]) for row in rows[:1] if "initial_val_loss" in row]
    validation += [(row["step"], row["val_loss"]) for row in rows if "val_loss" in row]
    figure = Figure(figsize=(8, 4.5), dpi=120, layout="constrained")
    axes = figure.subplots()
    steps, losses = [row["step"] for row in rows], [row["train_loss"] for row in rows]
    axes.plot(steps, losses, linewidth=1, marker="." if len(rows) < 30 else None, label="training")
    if validation:
        axes.plot(*zip(*validation, strict=True), marker="o", markersize=4, label="validation")
    axes.set(xlabel="step", ylabel="loss")
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_file(target) as file:
        figure.savefig(file, format="png")


def _step_of_log_line(line: bytes) -> int:
    if not (found := _LOG_LINE.match(line)):
        raise ValueError(line)
    return int(found[1]) + (found[2] == b"trl")


def _rewind(path: Path, step: int, step_of: Callable[[bytes], int]) -> None:
    if path.exists() and not path.is_file():
        return
    size = 0
    with path.open("a+b") as file:
        file.seek(0)
        # A crash may have torn the last line.
        with suppress(ValueError, LookupError, TypeError):
            for line in file if step else ():
                if not line.endswith(b"\n") or step_of(line) > step:
                    break
                size += len(line)
        file.truncate(size)


def _append(path: Path | None, text: str) -> None:
    if path is not None:
        try:
            with path.open("ab") as file:
                file.write(text.encode())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
