"""What a user asks of a run."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from wgtensor import models, nn, optim
from wgtensor.optim.lr_scheduler import LRScheduler
from wgtensor.training.data import Dataset
from wgtensor.training.reporting import StepReport
from wgtensor.training.settings import DATA_FIELDS
from wgtensor.training.trainer import Loss

Callback: TypeAlias = Callable[[StepReport], object]

_READING = ("encoding", "text_field", "layout", "chat_template", "skip_bad_records", "train_on_everything")
#: For each object that may be passed, the settings that would be ignored because it does their job.
REPLACED_BY = {
    "model": (
        *("from_scratch", "layers", "heads", "width", "dropout", "weights"),
        *("lora", "lora_alpha", "lora_targets"),
    ),
    "data": (*DATA_FIELDS, *_READING, "special_tokens_as_text"),
    "optimizer": ("learning_rate", "weight_decay"),
    "scheduler": ("warmup", "schedule", "final_lr_fraction"),
    "loss": (),
}
_FOR_BATCHING = ("batch_size", "seq_len", "data_seed")


def _check_plain_step(stepped: optim.Optimizer | LRScheduler) -> None:
    try:
        inspect.signature(stepped.step).bind()
    except TypeError as error:
        name = type(stepped).__name__
        raise TypeError(
            f"train: cannot use {name}, since it calls step() with no argument ({error}); write your own loop"
        ) from None


@dataclass(frozen=True)
class Request:
    #: The settings that were chosen by name, from `settings.checked`. The rest get defaults.
    given: dict[str, Any]
    out: Path | None = None
    resume: bool = False
    overwrite: bool = False
    show_example: bool = False
    #: From Python, objects may take the place of settings.
    model: nn.Module | None = None
    data: Dataset | Iterable[Any] | None = None
    val_data: Iterable[Any] | None = None
    optimizer: optim.Optimizer | None = None
    scheduler: LRScheduler | None = None
    loss: Loss | None = None
    callbacks: Sequence[Callback] = ()
    capture: bool = True

    @property
    def objects(self) -> list[str]:
        """Which parts were passed as objects. A resumed run needs the same ones again."""
        return [name for name in REPLACED_BY if getattr(self, name) is not None]

    @property
    def has_own_batches(self) -> bool:
        return self.data is not None and not isinstance(self.data, Dataset)

    @property
    def replaced_settings(self) -> dict[str, str]:
        """For each setting whose job an object does, that object's name."""
        replaced = {setting: name for name in self.objects for setting in REPLACED_BY[name]}
        return replaced | dict.fromkeys(_FOR_BATCHING if self.has_own_batches else (), "data")

    def __post_init__(self) -> None:
        given = self.given
        needs_folder = self.resume or given.get("save_llmc") or given.get("tensorboard") is True
        if self.out is None and (needs_folder or "checkpoint_every" in given):
            flags = "--resume, --checkpoint-every, --tensorboard and --save-llmc"
            raise ValueError(f"{flags} need the run's folder; add --out DIR")
        if self.resume and self.overwrite:
            raise ValueError("train: resume continues a run and overwrite replaces it; choose one")
        if "data" in given and "train_tokens" in given:
            raise ValueError("train: data and train_tokens both name the training data; give only one of them")
        self._check_objects()

    def _check_objects(self) -> None:
        kinds: dict[str, Any] = {"model": nn.Module, "optimizer": optim.Optimizer, "scheduler": LRScheduler}
        for name in self.objects:
            if name in kinds and not isinstance(value := getattr(self, name), kinds[name]):
                raise TypeError(f"train: {name} must be a wgtensor {kinds[name].__name__}, not {type(value).__name__}")
        for stepped in (self.optimizer, self.scheduler):
            if stepped is not None:
                _check_plain_step(stepped)
        for setting, name in self.replaced_settings.items():
            if setting in self.given:
                raise ValueError(f"train: {setting} would have no effect, because the {name} is your own")
        if not all(isinstance(each, Dataset | Iterable | None) for each in (self.data, self.val_data)):
            raise TypeError("train: data must be paths, a Dataset, or batches that can be iterated over")
        if hasattr(self.data, "shape"):
            raise TypeError("train: data is an array, but batches are needed, such as a list of (inputs, targets)")
        if not all(map(callable, [*self.callbacks, *([] if self.loss is None else [self.loss])])):
            raise TypeError("train: the loss and each callback must be a function")
        if self.optimizer is not None and self.model is None:
            raise ValueError("train: an optimiser needs its model too, as an object")
        if self.scheduler is not None and self.scheduler.optimizer is not self.optimizer:
            raise ValueError("train: a scheduler needs its own optimiser too")
        if self.val_data is not None and not self.has_own_batches:
            raise ValueError("train: val_data can be batches only where data is; name files for both, or neither")
        if self.model is not None and not isinstance(self.model, models.LanguageModel):
            if self.loss is None and not hasattr(self.model, "loss"):
                raise TypeError(f"train: {type(self.model).__name__} has no loss method; pass loss=, a function")
            if self.data is None:
                raise TypeError("train: a model of your own needs batches as data, or a data set from load_data")
            if self.given.get("recompute"):
                raise ValueError("train: recompute is for language models; use wg.checkpoint in a model of your own")
