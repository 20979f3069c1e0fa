"""A run's settings. Each field is named after its flag."""

from __future__ import annotations

import dataclasses
import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

TINY = "tiny"
#: The byte-level model and its training. With no arguments this takes about two minutes on a software adapter.
TINY_DEFAULTS: dict[str, Any] = {
    "layers": 2,
    "heads": 4,
    "width": 64,
    "batch_size": 16,
    "seq_len": 32,
    "steps": 250,
    "learning_rate": 2e-3,
    "warmup": 30,
    "clip": 1.0,
    "val_every": 50,
    "val_batches": 4,
    "sample_every": 250,
    "sample_tokens": 256,
}
#: Layers, heads and width of the GPT-2 sizes, under llm.c's names: 124M, 355M, 774M and 1558M.
SIZES = {"d12": (12, 12, 768), "d24": (24, 16, 1024), "d36": (36, 20, 1280), "d48": (48, 25, 1600)}

DATA_FIELDS = ("data", "train_tokens", "val_tokens")
# These leave the steps already taken as they were. The data is judged by its tokens, wherever they now lie.
_FREE_ON_RESUME = {"steps", "recompute", "val_every", "val_batches", "sample_every", "sample_tokens"}
_FREE_ON_RESUME |= {"checkpoint_every", "log_file", "save_llmc", "encoding", "text_field", *DATA_FIELDS}


@dataclass(frozen=True)
class Settings:
    """The defaults are those of llm.c's float32 trainer."""

    model: str = TINY
    from_scratch: bool = False
    layers: int | None = None
    heads: int | None = None
    width: int | None = None
    dropout: float = 0.0
    lora: int | None = None
    tokenizer: str | None = None

    data: list[str] | None = None
    train_tokens: list[str] | None = None
    val_tokens: list[str] | None = None
    encoding: str | None = None
    text_field: str = "text"
    data_seed: int = 42
    data_version: int = 2

    batch_size: int = 4
    seq_len: int = 1024
    accumulate: int = 1
    #: Zero stands for one epoch, until the data has been counted.
    steps: int = 0
    learning_rate: float = 3e-4
    warmup: int = 0
    schedule: str = "constant"
    final_lr_fraction: float = 0.0
    weight_decay: float = 0.0
    clip: float = 0.0
    precision: str = "f32"
    recompute: bool = False
    seed: int = 42

    val_every: int = 20
    val_batches: int = 20
    sample_every: int = 20
    sample_tokens: int = 64
    #: None saves by the clock.
    checkpoint_every: int | None = None
    log_file: str | None = None
    save_llmc: bool = False

    @property
    def validates(self) -> bool:
        return self.val_every > 0 and self.val_batches > 0

    @property
    def samples(self) -> bool:
        return self.sample_every > 0 and self.sample_tokens > 0

    def resumed_with(self, given: Mapping[str, Any]) -> Settings:
        """These settings with the flags that came with --resume, unless those would make it another run."""
        given = anchored(given)
        for name, value in given.items():
            if name not in _FREE_ON_RESUME and value != (old := getattr(self, name)):
                change = f"--{name.replace('_', '-')} is {value} but was {'not set' if old is None else old}"
                raise ValueError(f"cannot resume: {change}. Leave that out, or start anew in another --out")
        if "data" in given or "train_tokens" in given:
            given = {"data": None, "train_tokens": None} | given
        return dataclasses.replace(self, **given)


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
        elif value and (name == "log_file" or (name in ("model", "tokenizer") and is_path(value))):
            result[name] = absolute(value)
    return result


def is_path(name: str) -> bool:
    return name not in (TINY, "bytes", *SIZES) and os.path.exists(os.path.expanduser(name))
