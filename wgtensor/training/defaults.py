"""The defaults that depend on the model or on the data."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection
from typing import Any

from wgtensor import distributed
from wgtensor.layout import ceil_div, round_up
from wgtensor.training.data import Dataset
from wgtensor.training.settings import Settings, last_step

#: The byte-level model that text trains when no other is named.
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

_LONGEST_ROW, _ROW_MULTIPLE = 2048, 64
#: Short examples leave little of such a row empty.
_ROOMY_ROW = 256
#: In tokens: what the device takes at once, and what a step takes on each rank where there is data enough.
_BATCH, _STEP = 1024, 8192
# Packing puts many examples in a row, so with large steps a small file would be over before anything was learnt.
_FEWEST_STEPS_IN_AN_EPOCH = 32
#: For LoRA on a model with this many channels. The rate falls with the root of the width.
_LORA_RATE, _AT_WIDTH = 1e-3, 576
_FULL_RATE_FRACTION = 0.1


def row_length(data: Dataset, context: int) -> int:
    """A length that holds the longest example, if that is within reason, and several where there are many."""
    longest = max(split.longest or 1 for split in (data.train, data.val) if split is not None)
    roomy = min(_ROOMY_ROW, data.train.tokens // (2 * _FEWEST_STEPS_IN_AN_EPOCH * distributed.size()))
    return min(round_up(max(longest, roomy), _ROW_MULTIPLE), _LONGEST_ROW, context)


def for_examples(settings: Settings, kept: Collection[str], data: Dataset, config: Any, is_lora: bool) -> Settings:
    """`settings` with all but those in `kept` chosen to suit chats and other packed examples."""

    def choose(**defaults: Any) -> None:
        nonlocal settings
        settings = dataclasses.replace(settings, **{name: defaults[name] for name in defaults if name not in kept})

    ranks = distributed.size()
    choose(seq_len=row_length(data, config.context_length if config else _LONGEST_ROW))
    length = settings.seq_len
    rows = max(min(data.train.count_batches(1, length) // (_FEWEST_STEPS_IN_AN_EPOCH * ranks), _STEP // length), 1)
    choose(batch_size=max(min(rows // settings.accumulate, _BATCH // length), 1))
    if "batch_size" not in kept:
        choose(accumulate=max(rows // settings.batch_size, 1))
    steps = last_step(settings, data.train.count_batches(settings.batch_size * settings.accumulate * ranks, length))
    choose(
        warmup=ceil_div(steps, 20) if steps > 1 else 0,
        schedule="cosine",
        final_lr_fraction=0.1,
        clip=1.0,
        val_every=max(Settings.val_every, steps // 20),
        sample_every=0,
    )
    if config and not settings.from_scratch:
        rate = _LORA_RATE * math.sqrt(_AT_WIDTH / max(config.hidden_size, _AT_WIDTH))
        choose(learning_rate=float(f"{rate * (1 if is_lora else _FULL_RATE_FRACTION):.2g}"))
    return settings
