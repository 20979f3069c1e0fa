"""Settles a run's settings, model shape, tokenizer and data, and refuses what cannot work. Nothing is allocated."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import wgtensor as wg
from wgtensor import distributed, models
from wgtensor.models._hub import ADAPTER_CONFIG, find, read_json
from wgtensor.models._loading import config_from_dict, fingerprint, read_config
from wgtensor.models._sizes import lora_parameter_count
from wgtensor.training.data import DataOptions, Dataset, Source, find_data
from wgtensor.training.data.examples import NO_TEMPLATE
from wgtensor.training.data.tokenizer_lookup import (
    GPT2_NAME,
    GPT2_VOCAB_SIZE,
    decoder_for,
    encoder_for,
    folder_of,
    load_tokenizer,
)
from wgtensor.training.data.tokenizers import Tokenizer
from wgtensor.training.defaults import TINY_DEFAULTS, for_examples
from wgtensor.training.demo import demo_defaults
from wgtensor.training.feeding import own_steps_per_epoch
from wgtensor.training.memory import MemoryPlanner
from wgtensor.training.reporting import Reporter
from wgtensor.training.request import Request
from wgtensor.training.run.checkpoint import Base, Checkpoint
from wgtensor.training.run.folder import RunFolder
from wgtensor.training.run.history import board_writer
from wgtensor.training.run.record import RunRecord
from wgtensor.training.settings import BUILT_IN, DEMO, SIZES, TINY, Settings, anchored, flag, last_step, resumed
from wgtensor.training.trainer import has_lora

_LLMC_STARTER_MODEL = "gpt2_124M.bin"
_SHAPE_FIELDS = ("layers", "heads", "width")
_ALL_BATCHES = 2**31 - 1


@dataclass(frozen=True)
class Plan:
    """All that every rank needs to know."""

    settings: Settings
    #: The contents of the model's config.json. Empty for a model that is not a `LanguageModel`.
    config: dict[str, Any]
    #: None for a user's own batches.
    data: Dataset | None
    steps_per_epoch: int | None
    #: None where the user's own objects make it unknown.
    peak_bytes: int | None
    #: Where to continue from, if anywhere.
    checkpoint: Checkpoint | None

    def record(self, request: Request) -> RunRecord:
        settings = Settings(**anchored(dataclasses.asdict(self.settings)))
        checksum, step = self.data.checksum if self.data else 0, self.checkpoint.step if self.checkpoint else 0
        return RunRecord(settings, self.config, checksum, distributed.size(), request.objects, step)


class Planning:
    """Only the first rank does this. Afterwards `tokenizer` and `memory` are set, where the run has them."""

    def __init__(self, request: Request, scratch: Path, reporter: Reporter) -> None:
        self._request, self._reporter = request, reporter
        self._cache = request.out or scratch
        self.tokenizer: Tokenizer | None = None
        self.memory: MemoryPlanner | None = None
        self._source: Source | None = None

    def new_run(self, given: Mapping[str, Any]) -> Plan:
        self._find_data(Settings(**given))
        if self._request.has_own_batches:
            given = {"val_batches": _ALL_BATCHES, **given}
        name = given.get("model") or self._default_model()
        if self._request.model is not None:
            settings, config = self._own_model(given)
        elif name in BUILT_IN:
            given = _built_in_defaults(name, given) | dict(given)
            settings, config = self._built_in(name, given)
        else:
            settings, config = self._existing(name, given)
        self._check(settings, config)
        # The batch of a run on examples follows from their lengths. Any other can be checked before tokenizing.
        peak = None if self._is_packed else self._peak(settings)
        data = self._prepare_data(config)
        if data is not None and self._is_packed:
            is_lora = bool(settings.lora) or (self._request.model is not None and has_lora(self._request.model))
            kept = [*given, *self._request.replaced_settings]
            settings = for_examples(settings, kept, data, config, is_lora)
            peak = self._peak(settings)
        return self._finished(settings, config, data, peak, None)

    def resumed_run(self, given: Mapping[str, Any], folder: RunFolder) -> Plan:
        request, record = self._request, folder.recall()
        if (objects := record.objects) != request.objects:
            had = f"began in Python with its own {', '.join(objects)}" if objects else "named its model and data"
            raise ValueError(f"cannot resume: the run {had}; resume it in the same way")
        if (ranks := distributed.size()) != record.ranks:
            raise ValueError(f"cannot resume: the run had {record.ranks} MPI ranks, but this has {ranks}")
        checkpoint, settings = folder.find_checkpoint(record), record.settings
        config = config_from_dict(record.config) if request.model is None else _config_of(request.model)
        if checkpoint and checkpoint.base and request.model is None:
            # The base may have moved, since it is known by its weights.
            settings = dataclasses.replace(settings, model=anchored(given).get("model", settings.model))
            _check_base(checkpoint.base, settings, config)
        settings = resumed(settings, given)
        if not settings.merge and folder.weights.exists():
            raise ValueError(f"--no-merge would leave {folder.weights} behind the adapter; move it elsewhere first")
        # The folder holds the tokenizer and the template that the run began with.
        template = NO_TEMPLATE if settings.chat_template == NO_TEMPLATE else given.get("chat_template")
        self._find_data(dataclasses.replace(settings, chat_template=template))
        self._find_tokenizer(None, str(folder.path), folder.path, config)
        self._check(settings, config)
        peak, data = self._peak(settings), self._prepare_data(config)
        if (data.checksum if data else 0) != record.data_checksum:
            raise ValueError(
                f"cannot resume: the training data{f' in {data.name}' if data else ''} has changed since the run "
                "began. Restore it, or start anew in another --out"
            )
        plan = self._finished(settings, config, data, peak, checkpoint)
        if checkpoint and checkpoint.step > (steps := plan.settings.steps or 0):
            raise ValueError(f"cannot resume: the run has already taken {checkpoint.step} steps, more than {steps}")
        return plan

    @property
    def _is_packed(self) -> bool:
        return getattr(self._source or self._request.data, "kind", None) == "examples"

    def _find_data(self, settings: Settings) -> None:
        if self._request.data is None:
            self._source = find_data(DataOptions.of(settings), self._request.out, self._reporter)

    def _default_model(self) -> str:
        """Token files that are not bytes come with llm.c's habit, which is to start from GPT-2."""
        if self._source is not None and not (self._source.options.data or self._source.options.train_tokens):
            return DEMO
        if self._source is None or (self._source.largest_token or 0) < 256:
            return TINY
        return _LLMC_STARTER_MODEL if Path(_LLMC_STARTER_MODEL).exists() else GPT2_NAME

    def _find_tokenizer(self, name: str | None, model: str, folder: Path | None, vocabulary: Any) -> None:
        """`vocabulary` is its size, or the configuration that has it."""
        size = getattr(vocabulary, "vocab_size", vocabulary)
        if name is not None:
            self.tokenizer = load_tokenizer(name)
        elif size is not None:
            must_encode = self._source is not None and self._source.kind != "tokens"
            self.tokenizer = (encoder_for if must_encode else decoder_for)(model, folder, size)

    def _built_in(self, name: str, given: Mapping[str, Any]) -> tuple[Settings, Any]:
        settings = Settings(**{**given, "model": name, "from_scratch": True})
        if given["width"] % given["heads"]:
            raise ValueError(f"--width {settings.width} must be a multiple of --heads {settings.heads}")
        usual_size = GPT2_VOCAB_SIZE if name in SIZES else 256
        self._find_tokenizer(settings.tokenizer, name, None, usual_size)
        vocab_size = self.tokenizer.vocab_size if self.tokenizer else usual_size
        end_of_text = self.tokenizer.end_of_text if self.tokenizer else vocab_size - 1
        config = models.GPT2Config(
            vocab_size=vocab_size,
            n_positions=max(settings.seq_len, Settings.seq_len if name in SIZES else TINY_DEFAULTS["seq_len"]),
            n_layer=given["layers"],
            n_head=given["heads"],
            n_embd=given["width"],
            # GPT-2's 0.02 suits 768 channels. A far narrower model learns slowly from so small a start.
            initializer_range=0.02 if name in SIZES else 0.02 * math.sqrt(768 / given["width"]),
            bos_token_id=end_of_text,
            eos_token_id=end_of_text,
        )
        return settings, _with_dropout(config, settings)

    def _existing(self, name: str, given: Mapping[str, Any]) -> tuple[Settings, Any]:
        if shape := [field for field in _SHAPE_FIELDS if field in given]:
            raise ValueError(f"--{shape[0]} reshapes a built-in model ({', '.join(BUILT_IN)}), not {name}")
        config = read_config(name)
        settings = within_context({**given, **_lora_of_adapter(name, given), "model": name}, config, name)
        self._find_tokenizer(settings.tokenizer, name, folder_of(name), config)
        return settings, _with_dropout(config, settings)

    def _own_model(self, given: Mapping[str, Any]) -> tuple[Settings, Any]:
        model, given = self._request.model, {"sample_every": 0, **given}
        name = type(model).__name__
        if not isinstance(model, models.LanguageModel):
            self._find_tokenizer(given.get("tokenizer"), name, None, None)
            return Settings(**given), None
        self._find_tokenizer(given.get("tokenizer"), name, model.source, model.config)
        return within_context(given, model.config, name), model.config

    def _check(self, settings: Settings, config: Any) -> None:
        """Refuses settings that do not go together."""
        own_model = self._request.model
        if settings.lora and settings.from_scratch:
            raise ValueError("--lora adapts a trained model, but this one has random weights; name one with --model")
        if settings.lora:
            lora_parameter_count(config, settings.lora, settings.lora_targets)
        elif own_model is None or not has_lora(own_model):
            for name in ("weights", "lora_alpha", "lora_targets", "merge"):
                if getattr(settings, name) != getattr(Settings, name):
                    why = "holds the weights frozen, so it needs" if name == "weights" else "has no effect without"
                    raise ValueError(f"{flag(name)} {why} --lora RANK")
        if settings.save_llmc and not isinstance(config, models.GPT2Config):
            raise ValueError(f"--save-llmc: llm.c's model file holds only GPT-2, and {settings.model} is not one")
        if settings.tensorboard:
            board_writer()
        # This refuses an adapter without float16.
        with wg.autocast(settings.precision == "mixed"):
            pass
        if own_model is None:
            memory = MemoryPlanner(config, self._is_packed)
            memory.check_size(settings)
            self.memory = None if self._request.has_own_batches or self._request.loss else memory

    def _peak(self, settings: Settings) -> int | None:
        return self.memory.check(settings, is_resumed=self._request.resume) if self.memory else None

    def _prepare_data(self, config: Any) -> Dataset | None:
        data = self._source.prepare(self.tokenizer, self._cache, self._reporter) if self._source else self._request.data
        if not isinstance(data, Dataset):
            return None
        if config is not None:
            data.check_vocabulary(config.vocab_size)
        return data

    def _finished(
        self, settings: Settings, config: Any, data: Dataset | None, peak: int | None, checkpoint: Checkpoint | None
    ) -> Plan:
        request = self._request
        if data is None:
            steps_per_epoch = own_steps_per_epoch(request.data, settings.accumulate)
            if steps_per_epoch == 0:
                raise ValueError("train: data holds no batches")
            if steps_per_epoch is None and (settings.steps is None or settings.epochs is not None):
                raise ValueError("train: these batches have no length, so epochs cannot be counted; give steps")
        else:
            rows = settings.batch_size * settings.accumulate * distributed.size()
            data.check_batch(rows, settings.seq_len)
            steps_per_epoch = data.train.count_batches(rows, settings.seq_len)
        has_validation = (request.val_data if data is None else data.val) is not None
        if settings.keep_best and not (has_validation and settings.val_every and settings.val_batches):
            raise ValueError("--keep-best needs validation: give --val-data, and leave -v and -m above 0")
        settings = dataclasses.replace(settings, steps=last_step(settings, steps_per_epoch or 0))
        return Plan(settings, config.to_dict() if config else {}, data, steps_per_epoch, peak, checkpoint)


def _built_in_defaults(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    if name in SIZES:
        return dict(zip(_SHAPE_FIELDS, SIZES[name], strict=True))
    defaults = TINY_DEFAULTS if name == TINY else demo_defaults()
    return {key: value for key, value in defaults.items() if key != "steps" or "epochs" not in given}


def _config_of(model: object) -> Any:
    return model.config if isinstance(model, models.LanguageModel) else None


def _with_dropout(config: Any, settings: Settings) -> Any:
    return dataclasses.replace(config, **dict.fromkeys(config._dropout_fields, settings.dropout))


def within_context(given: Mapping[str, Any], config: Any, name: str) -> Settings:
    context = config.context_length
    settings = Settings(**{"seq_len": min(Settings.seq_len, context), **given})
    if settings.seq_len > context:
        raise ValueError(
            f"{name}: the sequence length -t {settings.seq_len} is longer than the model's {context} positions; "
            f"use -t {context} or less"
        )
    return settings


def _lora_of_adapter(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """An adapter is trained further as it is. Its rank is noted, for the plan of memory."""
    if (folder := find(name).adapter) is None or given.get("from_scratch"):
        return {}
    rank = read_json(folder / ADAPTER_CONFIG).get("r", 8)
    if given.get("lora", rank) != rank or given.keys() & {"lora_alpha", "lora_targets"}:
        raise ValueError(f"{name} is an adapter of rank {rank}, and is trained further as it is. Drop the --lora flags")
    return {"lora": rank}


def _check_base(base: Base, settings: Settings, config: Any) -> None:
    name, advice = str(settings.model), "Name the place of the original with --model"
    revision = base.revision_for(name)
    try:
        found = fingerprint(name, revision), _with_dropout(read_config(name, revision), settings)
    except OSError as error:
        raise OSError(f"cannot resume: the checkpoint is an adapter for {base.name}, but {error}. {advice}") from None
    if found != (base.fingerprint, config):
        what = "weights" if found[1] == config else "configuration"
        raise ValueError(f"cannot resume: {name} does not have the {what} that the run began with. {advice}")
