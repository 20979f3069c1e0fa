"""The functions that Python users call."""

from __future__ import annotations

import math
import os
import signal
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from wgtensor import distributed, nn, optim
from wgtensor._serialization import PathLike
from wgtensor.optim.lr_scheduler import LRScheduler
from wgtensor.training.data import Dataset
from wgtensor.training.feeding import count_in
from wgtensor.training.launching import launch
from wgtensor.training.loop import Result
from wgtensor.training.reporting import LoggingReporter, Reporter
from wgtensor.training.request import Callback, Request
from wgtensor.training.settings import checked
from wgtensor.training.trainer import Loss, evaluating, mean_loss, models_own_loss, on_device


def train(
    model: nn.Module | PathLike,
    data: Dataset | Iterable[Any] | PathLike | None = None,
    *,
    val_data: Iterable[Any] | PathLike | None = None,
    optimizer: optim.Optimizer | None = None,
    scheduler: LRScheduler | None = None,
    loss: Loss | None = None,
    callbacks: Sequence[Callback] = (),
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    capture: bool = True,
    **settings: Any,
) -> Result:
    """Trains a model, as `wgtensor train` does. Other keywords are `Settings`, such as `steps` or `clip`.

    Ctrl-C and SIGTERM let the step finish and the run save, and then take their usual course. What the command
    would print goes to the logger `wgtensor.training`.

    Args:
        model: A module, which is trained in place, or a name as for `--model`.
        data: Paths as for `--data`; a `Dataset`; or your own batches, each an array or tensor, or a tuple, dict or
            `Batch` of them. They are read again for each epoch, and `accumulate` of them make a step.
        val_data: Paths or batches, as `data` is.
        optimizer: Over parameters of `model`. The default is AdamW.
        scheduler: For `optimizer`, and not yet stepped. It is stepped after each step.
        loss: `loss(model, batch)` gives the batch's mean loss. The batch's arrays arrive as tensors. The default
            passes the batch's parts to `model.loss`.
        callbacks: Each is called with a `StepReport` after every step. One that returns True stops the run.
        out: The folder for the model, the checkpoint and the metrics. With none, nothing is saved.
        resume: Continues the run in `out`. Pass the same objects as at its start, newly made.
        overwrite: Replaces the run in `out`.
        capture: Whether the step is captured. Switch it off for a loss that reads tensors back.

    >>> from wgtensor import training
    >>> x = np.linspace(-1, 1, 16).reshape(8, 2)
    >>> result = training.train(
    ...     nn.Linear(2, 1),
    ...     [(x, x[:, :1] - x[:, 1:])],
    ...     loss=lambda model, batch: F.mse_loss(model(batch[0]), batch[1]),
    ...     epochs=20,
    ...     learning_rate=0.02,
    ... )
    >>> result.steps, result.history[-1].train_loss < result.history[0].train_loss
    (20, True)
    """
    objects: dict[str, Any] = {"optimizer": optimizer, "scheduler": scheduler, "loss": loss}
    for name, value in (("model", model), ("data", data), ("val_data", val_data)):
        (settings if _are_paths(value) else objects)[name] = value
    folder = None if out is None else Path(out).expanduser()
    request = Request(
        checked(settings), folder, resume, overwrite, callbacks=tuple(callbacks), capture=capture, **objects
    )
    result, stop_signal = launch(request, LoggingReporter() if distributed.rank() == 0 else Reporter())
    if stop_signal:
        signal.raise_signal(stop_signal)
    return result


def _are_paths(value: object) -> bool:
    several = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(each, str | os.PathLike) for each in several)


def evaluate(model: nn.Module, batches: Iterable[Any], *, loss: Loss | None = None, precision: str = "f32") -> float:
    """The mean loss over `batches`, with dropout off. For a language model, its exponential is the perplexity.

    `batches` and `loss` are as for `train`. A `Batch` counts by its trained tokens, and any other by its rows.
    A data set gives its batches with `data.val.ordered(rows, length)`.
    """
    if isinstance(batches, Dataset) or _are_paths(batches):
        raise TypeError("evaluate: needs batches, such as load_data(path, tokenizer).train.ordered(4, 512)")
    is_mixed, total, count = checked({"precision": precision})["precision"] == "mixed", 0.0, 0
    with evaluating(model):
        for number, batch in enumerate(batches, 1):
            if size := count_in(batch):
                total += size * mean_loss(model, loss or models_own_loss, on_device(batch), is_mixed).item()
                count += size
            if not math.isfinite(total):
                raise FloatingPointError(f"evaluate: the loss of batch {number} is non-finite (NaN or infinite)")
    if not count:
        raise ValueError("evaluate: the batches hold nothing to score")
    return total / count
