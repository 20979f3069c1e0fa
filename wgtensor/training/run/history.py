"""The losses of a run: metrics.jsonl, llm.c's log file, TensorBoard's events and the plot."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from wgtensor._serialization import atomic_file
from wgtensor.errors import missing_extra
from wgtensor.training.reporting import StepReport

_LOG_LINE = re.compile(rb"s:(\d+) (trl|tel):")
_BOARD_TAGS = {name: f"train/{name}" for name in ("grad_norm", "learning_rate", "tokens_per_second", "loss_scale")}
_BOARD_TAGS |= {"train_loss": "train/loss", "val_loss": "val/loss", "initial_val_loss": "val/loss"}


class History:
    """Appends each step to the files. Lines past `step` are dropped first, since those steps are taken again."""

    def __init__(self, metrics: Path | None, log: Path | None, board: Path | None, step: int) -> None:
        self._metrics, self._log = metrics, log
        #: Lines that were kept though they cannot be read, for each file that has any.
        self.damage: dict[Path, int] = {}
        for path, step_of in ((metrics, _step_of_row), (log, _step_of_log_line)):
            if path is not None and (count := _rewind(path, step, step_of)):
                self.damage[path] = count
        # TensorBoard hides the events that an earlier writer left from this step on.
        self._board: Any = board and board_writer()(str(board), purge_step=step and step + 1, flush_secs=5)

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
        if self._board is not None:
            for name in sorted(_BOARD_TAGS.keys() & row.keys()):
                self._board.add_scalar(_BOARD_TAGS[name], row[name], 0 if name == "initial_val_loss" else report.step)

    def sync(self) -> None:
        """Call this before a checkpoint, so that the checkpoint is never ahead of the metrics."""
        if self._metrics is not None:
            with self._metrics.open("ab") as file:
                os.fsync(file.fileno())

    def close(self) -> None:
        if self._board is not None:
            self._board.close()


def board_writer() -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise missing_extra("--tensorboard", "tensorboard") from None
    return SummaryWriter


def plot_losses(metrics: Path, target: Path) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise missing_extra("The loss plot", "plot") from None
    rows = [row for line in metrics.read_bytes().split(b"\n") if (row := _row(line))]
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


def _row(line: bytes) -> dict[str, Any] | None:
    """None for a damaged line."""
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        row = json.loads(line)
        if (
            isinstance(row["step"], int)
            and "train_loss" in row
            and all(isinstance(x, int | float) for x in row.values())
        ):
            return row
    return None


def _step_of_row(line: bytes) -> int | None:
    return row["step"] if (row := _row(line)) else None


def _step_of_log_line(line: bytes) -> int | None:
    return int(found[1]) + (found[2] == b"trl") if (found := _LOG_LINE.match(line)) else None


def _rewind(path: Path, step: int, step_of: Callable[[bytes], int | None]) -> int:
    """Drops the lines at the end that are past `step`, or torn. Returns how many of the rest are damaged."""
    if path.exists() and not path.is_file():
        return 0
    with path.open("a+b") as file:
        file.seek(0)
        lines = file.readlines() if step else []
        steps = [step_of(line) for line in lines]
        end = max((place + 1 for place, each in enumerate(steps) if each is not None and each <= step), default=0)
        # A damaged line here may be that of the step itself.
        while step not in steps[end - 1 : end] and steps[end : end + 1] == [None]:
            end += 1
        file.truncate(sum(map(len, lines[:end])))
        if end and not lines[end - 1].endswith(b"\n"):
            file.write(b"\n")
    return steps[:end].count(None)


def _append(path: Path | None, text: str) -> None:
    if path is not None:
        try:
            with path.open("ab") as file:
                file.write(text.encode())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
