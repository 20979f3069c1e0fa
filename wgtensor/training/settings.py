"""A run's settings, and the one place that says which values each may take."""

from __future__ import annotations

import dataclasses
import glob
import math
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wgtensor.models._storing import WEIGHT_KINDS
from wgtensor.training.data.options import DATA_VERSION, LAYOUTS

TINY, DEMO = "tiny", "demo"
#: Layers, heads and width of the GPT-2 sizes, under llm.c's names: 124M, 355M, 774M and 1558M.
SIZES = {"d12": (12, 12, 768), "d24": (24, 16, 1024), "d36": (36, 20, 1280), "d48": (48, 25, 1600)}
BUILT_IN = (TINY, DEMO, *SIZES)
PRECISIONS, SCHEDULES = ("f32", "mixed"), ("constant", "cosine")

DATA_FIELDS = ("data", "val_data", "train_tokens", "val_tokens")
# These leave the steps already taken as they were. The data is judged by its tokens, wherever they now lie.
_FREE_ON_RESUME = {"steps", "epochs", "recompute", "val_every", "val_batches", "sample_every", "sample_tokens"}
_FREE_ON_RESUME |= {"checkpoint_every", "log_file", "tensorboard", "save_llmc", "merge", *DATA_FIELDS}
_FREE_ON_RESUME |= {"encoding", "text_field", "layout", "chat_template", "skip_bad_records"}
# With others, the best loss so far could not be compared with later ones.
_FIXED_FOR_THE_BEST = {"val_batches", "val_data", "val_tokens"}


class Rule(NamedTuple):
    kind: Any
    wanted: str
    accepts: Callable[[Any], bool] = lambda value: True

    def allows(self, value: object) -> bool:
        is_right_kind = isinstance(value, self.kind) or (self.kind is float and isinstance(value, int))
        return is_right_kind and not (isinstance(value, bool) and self.kind in (int, float)) and self.accepts(value)


COUNT = Rule(int, "a whole number, 0 or more", lambda value: 0 <= value < 2**31)
POSITIVE_COUNT = Rule(int, "a whole number, 1 or more", lambda value: 0 < value < 2**31)
SEED = Rule(int, "a whole number from 0 to 4294967295", lambda value: 0 <= value < 2**32)
FRACTION = Rule(float, "a number from 0 to 1", lambda value: 0 <= value <= 1)
_PROBABILITY = Rule(float, "at least 0 and below 1", lambda value: 0 <= value < 1)
_POSITIVE = Rule(float, "a finite number above 0", lambda value: 0 < value < 3e38)
# Larger values overflow the float32 in which the optimiser works.
_FACTOR = Rule(float, "a number from 0 to 3e38", lambda value: 0 <= value <= 3e38)
_SWITCH = Rule(bool, "true or false")
_TEXT = Rule(str, "text")
_NAME = Rule(str, "a name or a path", lambda value: bool(value) and "\0" not in value)
_NAMES = Rule(list, "one or more names or paths", lambda value: bool(value) and all(map(_NAME.allows, value)))
_SWITCH_OR_FOLDER = Rule(bool | str, "true, false or a folder", lambda value: value != "")


def _one_of(choices: Collection[str]) -> Rule:
    return Rule(str, f"one of {', '.join(choices)}", lambda value: value in choices)


def _setting(default: Any, rule: Rule) -> Any:
    """Only a setting whose default is None may be None."""
    return dataclasses.field(default=default, metadata={"rule": rule})


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """All the settings of a run. Each is a keyword of `train`, and means what the flag of that name does.

    These defaults are llm.c's. A run on chats or other examples, and the tiny and demo models, have their own;
    `Result.settings` has the values that were used. A value that cannot work raises `ValueError`.
    """

    #: None for a model that was passed as an object.
    model: str | None = _setting(None, _NAME)
    from_scratch: bool = _setting(False, _SWITCH)
    layers: int | None = _setting(None, POSITIVE_COUNT)
    heads: int | None = _setting(None, POSITIVE_COUNT)
    width: int | None = _setting(None, POSITIVE_COUNT)
    dropout: float = _setting(0.0, _PROBABILITY)
    weights: str = _setting("float32", _one_of(WEIGHT_KINDS))
    lora: int | None = _setting(None, POSITIVE_COUNT)
    lora_alpha: float | None = _setting(None, _POSITIVE)
    lora_targets: list[str] | None = _setting(None, _NAMES)
    tokenizer: str | None = _setting(None, _NAME)

    data: list[str] | None = _setting(None, _NAMES)
    val_data: list[str] | None = _setting(None, _NAMES)
    train_tokens: list[str] | None = _setting(None, _NAMES)
    val_tokens: list[str] | None = _setting(None, _NAMES)
    encoding: str | None = _setting(None, _TEXT)
    text_field: str = _setting("text", _TEXT)
    layout: str | None = _setting(None, _one_of(LAYOUTS))
    chat_template: str | None = _setting(None, _NAME)
    skip_bad_records: bool = _setting(False, _SWITCH)
    train_on_everything: bool = _setting(False, _SWITCH)
    special_tokens_as_text: bool = _setting(False, _SWITCH)
    data_seed: int = _setting(42, SEED)
    #: The rules by which files are found and tokenized. A run keeps those that it began with.
    data_version: int = _setting(DATA_VERSION, POSITIVE_COUNT)

    batch_size: int = _setting(4, POSITIVE_COUNT)
    seq_len: int = _setting(1024, POSITIVE_COUNT)
    accumulate: int = _setting(1, POSITIVE_COUNT)
    #: A run ends at the earlier of these two, and with neither, after one epoch.
    steps: int | None = _setting(None, POSITIVE_COUNT)
    epochs: float | None = _setting(None, _POSITIVE)
    learning_rate: float = _setting(3e-4, _FACTOR)
    warmup: int = _setting(0, COUNT)
    schedule: str = _setting("constant", _one_of(SCHEDULES))
    final_lr_fraction: float = _setting(0.0, FRACTION)
    weight_decay: float = _setting(0.0, _FACTOR)
    clip: float = _setting(0.0, _FACTOR)
    precision: str = _setting("f32", _one_of(PRECISIONS))
    recompute: bool = _setting(False, _SWITCH)
    seed: int = _setting(42, SEED)

    val_every: int = _setting(20, COUNT)
    val_batches: int = _setting(20, COUNT)
    keep_best: bool = _setting(False, _SWITCH)
    sample_every: int = _setting(20, COUNT)
    sample_tokens: int = _setting(64, COUNT)
    #: None saves by the clock.
    checkpoint_every: int | None = _setting(None, COUNT)
    log_file: str | None = _setting(None, _NAME)
    tensorboard: bool | str = _setting(False, _SWITCH_OR_FOLDER)
    merge: bool = _setting(True, _SWITCH)
    save_llmc: bool = _setting(False, _SWITCH)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, rule = getattr(self, field.name), RULES[field.name]
            if not (rule.allows(value) or (value is None and field.default is None)):
                raise ValueError(f"{field.name} must be {rule.wanted}, not {value!r}")

    def __repr__(self) -> str:
        changed = [(name, value) for name, value in vars(self).items() if value != getattr(Settings, name)]
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in changed)})"


RULES: dict[str, Rule] = {field.name: field.metadata["rule"] for field in dataclasses.fields(Settings)}


def flag(name: str) -> str:
    return "--no-merge" if name == "merge" else f"--{name.replace('_', '-')}"


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a user chose, in the types that JSON holds. One that is None counts as not given."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value.item() if isinstance(value, np.generic) else value

    if unknown := given.keys() - RULES.keys():
        raise TypeError(f"there is no setting named {min(unknown)!r}; Settings lists them")
    values = {name: plain(value) for name, value in given.items() if value is not None}
    values |= {name: [value] for name, value in values.items() if RULES[name] is _NAMES and isinstance(value, str)}
    Settings(**values)
    return values


def last_step(settings: Settings, steps_per_epoch: int) -> int:
    """Where the run ends."""
    if settings.epochs is None:
        return settings.steps or steps_per_epoch
    # Without the rounding, 1.1 epochs of 100 steps would be 111.
    by_epochs = max(math.ceil(round(settings.epochs * steps_per_epoch, 6)), 1)
    return min(by_epochs, settings.steps or by_epochs)


def resumed(settings: Settings, given: Mapping[str, Any]) -> Settings:
    """`settings` with those that came with --resume, unless they would make it another run."""
    given = anchored(given)
    free = _FREE_ON_RESUME - (_FIXED_FOR_THE_BEST if settings.keep_best else set())
    for name, value in given.items():
        if name not in free and value != (old := getattr(settings, name)):
            change = f"{flag(name)} is {value} but was {'not set' if old is None else old}"
            raise ValueError(f"cannot resume: {change}. Leave that out, or start anew in another --out")
    for rivals in (("data", "train_tokens"), ("val_data", "val_tokens"), ("steps", "epochs")):
        if given.keys() & rivals:
            given = dict.fromkeys(rivals) | given
    return dataclasses.replace(settings, **given)


def anchored(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings by name with their paths made absolute, so that a run can resume from any folder."""

    def absolute(path: str) -> str:
        return os.path.abspath(os.path.expanduser(path))

    def absolute_pattern(pattern: str) -> str:
        path = os.path.expanduser(pattern)
        return absolute(path if os.path.exists(path) else os.path.join(glob.escape(os.getcwd()), path))

    result = dict(values)
    for name, value in values.items():
        if name in DATA_FIELDS and value:
            result[name] = [absolute_pattern(each) for each in value]
        elif isinstance(value, str):
            is_source = name in ("model", "tokenizer", "chat_template") and is_path(value)
            result[name] = absolute(value) if is_source or name in ("log_file", "tensorboard") else value
    return result


def is_path(name: str) -> bool:
    return name not in ("bytes", *BUILT_IN) and os.path.exists(os.path.expanduser(name))
