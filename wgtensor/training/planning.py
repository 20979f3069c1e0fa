"""Settles a run's settings, model shape, tokenizer and data, and refuses what cannot work. No device is used."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wgtensor.models import GPT2Config
from wgtensor.models._loading import read_config
from wgtensor.training.data import DataOptions, Dataset, Source, find_data
from wgtensor.training.data.tokenizer_lookup import (
    GPT2_NAME,
    GPT2_VOCAB_SIZE,
    decoder_for,
    encoder_for,
    folder_of,
    load_tokenizer,
)
from wgtensor.training.data.tokenizers import Tokenizer
from wgtensor.training.reporting import Reporter
from wgtensor.training.run.folder import RunFolder, RunRecord
from wgtensor.training.settings import SIZES, TINY, TINY_DEFAULTS, Settings, anchored

_LLMC_STARTER_MODEL = "gpt2_124M.bin"
_SHAPE_FIELDS = ("layers", "heads", "width")


@dataclass(frozen=True)
class Plan:
    """All that every rank needs to know."""

    settings: Settings
    #: The contents of the model's config.json.
    config: dict[str, Any]
    data: Dataset
    ranks: int
    #: Where to continue from, if anywhere.
    checkpoint: Path | None = None

    @property
    def rows(self) -> int:
        """The sequences in one optimiser step, over all ranks."""
        return self.settings.batch_size * self.settings.accumulate * self.ranks

    @property
    def steps_per_epoch(self) -> int:
        return self.data.train.count_batches(self.rows, self.settings.seq_len)

    @property
    def record(self) -> RunRecord:
        settings = Settings(**anchored(dataclasses.asdict(self.settings)))
        return RunRecord(settings, self.config, self.data.checksum, self.ranks)


def plan_new_run(
    given: Mapping[str, Any], folder: RunFolder | None, ranks: int, scratch: Path, reporter: Reporter
) -> tuple[Plan, Tokenizer | None]:
    """`given` holds the settings that the user chose, by name."""
    out = folder.path if folder else None
    data = find_data(DataOptions.of(Settings(**given)), out, reporter)
    name = given.get("model") or _default_model(data)
    if name == TINY or name in SIZES:
        settings, config, tokenizer = _built_in(name, given, data)
    else:
        settings, config, tokenizer = _existing(name, given, data)
    if settings.lora and settings.from_scratch:
        raise ValueError("--lora adapts a trained model, but this one has random weights; name one with --model")
    config = dataclasses.replace(config, **dict.fromkeys(config._dropout_fields, settings.dropout))
    dataset = data.prepare(tokenizer, out or scratch)
    return _checked(settings, config.to_dict(), dataset, ranks), tokenizer


def plan_resumed_run(
    given: Mapping[str, Any], folder: RunFolder, ranks: int, scratch: Path, reporter: Reporter
) -> tuple[Plan, Tokenizer | None]:
    record = folder.recall()
    settings = record.settings.resumed_with(given)
    if ranks != record.ranks:
        raise ValueError(f"cannot resume: the run had {record.ranks} MPI ranks, but this has {ranks}")
    data = find_data(DataOptions.of(settings), folder.path, reporter)
    tokenizer = _tokenizer(None, str(folder.path), folder.path, record.config["vocab_size"], data)
    dataset = data.prepare(tokenizer, folder.path)
    if dataset.checksum != record.data_checksum:
        raise ValueError(
            f"cannot resume: the training data in {dataset.name} has changed since the run began. Restore it, or "
            "start anew in another --out"
        )
    plan = _checked(settings, record.config, dataset, ranks)
    return dataclasses.replace(plan, checkpoint=folder.checkpoint if folder.checkpoint.exists() else None), tokenizer


def _default_model(data: Source) -> str:
    """Token files that are not bytes come with llm.c's habit, which is to start from GPT-2."""
    if (data.largest_token or 0) < 256:
        return TINY
    return _LLMC_STARTER_MODEL if Path(_LLMC_STARTER_MODEL).exists() else GPT2_NAME


def _built_in(name: str, given: Mapping[str, Any], data: Source) -> tuple[Settings, Any, Tokenizer | None]:
    defaults = TINY_DEFAULTS if name == TINY else dict(zip(_SHAPE_FIELDS, SIZES[name], strict=True))
    values = {**defaults, **given, "model": name, "from_scratch": True}
    settings = Settings(**values)
    if values["width"] % values["heads"]:
        raise ValueError(f"--width {settings.width} must be a multiple of --heads {settings.heads}")
    usual_size = 256 if name == TINY else GPT2_VOCAB_SIZE
    tokenizer = _tokenizer(settings.tokenizer, name, None, usual_size, data)
    vocab_size = tokenizer.vocab_size if tokenizer else usual_size
    end_of_text = tokenizer.end_of_text if tokenizer else vocab_size - 1
    config = GPT2Config(
        vocab_size=vocab_size,
        n_positions=max(settings.seq_len, defaults.get("seq_len", Settings.seq_len)),
        n_layer=values["layers"],
        n_head=values["heads"],
        n_embd=values["width"],
        # GPT-2's 0.02 suits 768 channels. A far narrower model learns slowly from so small a start.
        initializer_range=0.02 * math.sqrt(768 / values["width"]) if name == TINY else 0.02,
        bos_token_id=end_of_text,
        eos_token_id=end_of_text,
    )
    return settings, config, tokenizer


def _existing(name: str, given: Mapping[str, Any], data: Source) -> tuple[Settings, Any, Tokenizer | None]:
    if shape := [field for field in _SHAPE_FIELDS if field in given]:
        raise ValueError(f"--{shape[0]} reshapes a built-in model ({', '.join([TINY, *SIZES])}), not {name}")
    config = read_config(name)
    context = config.max_position_embeddings
    settings = Settings(**{"seq_len": min(Settings.seq_len, context), **given, "model": name})
    if settings.seq_len > context:
        raise ValueError(
            f"{name}: the sequence length -t {settings.seq_len} is longer than the model's {context} positions; "
            f"use -t {context} or less"
        )
    tokenizer = _tokenizer(settings.tokenizer, name, folder_of(name), config.vocab_size, data)
    return settings, config, tokenizer


def _tokenizer(name: str | None, model: str, folder: Path | None, vocab_size: int, data: Source) -> Tokenizer | None:
    if name is not None:
        return load_tokenizer(name)
    return (decoder_for if data.kind == "tokens" else encoder_for)(model, folder, vocab_size)


def _checked(settings: Settings, config: dict[str, Any], data: Dataset, ranks: int) -> Plan:
    data.check_vocabulary(config["vocab_size"])
    if settings.save_llmc and config["model_type"] != "gpt2":
        raise ValueError(f"--save-llmc: llm.c's model file holds only GPT-2, and {settings.model} is not one")
    plan = Plan(settings, config, data, ranks)
    if data.kind == "examples":
        raise ValueError(f"{data.name}: chats cannot be trained on")
    data.check_batch(plan.rows, settings.seq_len)
    steps = settings.steps or plan.steps_per_epoch
    return dataclasses.replace(plan, settings=dataclasses.replace(settings, steps=steps))
