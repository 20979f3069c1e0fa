"""run.json: what --resume recalls."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wgtensor.models._loading import config_from_dict
from wgtensor.training.request import REPLACED_BY
from wgtensor.training.settings import COUNT, POSITIVE_COUNT, RULES, SEED, Rule, Settings

RUN_VERSION = 2
_NEW_SETTINGS = (
    "weights lora_alpha lora_targets val_data layout chat_template skip_bad_records train_on_everything "
    "special_tokens_as_text epochs keep_best tensorboard merge"
)
_OBJECT = Rule(dict, "a JSON object")
_FIELDS = {
    "objects": Rule(list, f"a list from {', '.join(REPLACED_BY)}", lambda names: set(names) <= REPLACED_BY.keys()),
    "settings": _OBJECT,
    "config": _OBJECT,
    "data_checksum": SEED,
    "ranks": POSITIVE_COUNT,
    "saved_step": COUNT,
}


@dataclass(frozen=True)
class RunRecord:
    settings: Settings
    #: The model's config.json. Empty for a model that is not a `LanguageModel`.
    config: dict[str, Any]
    #: Zero for a user's own batches.
    data_checksum: int
    ranks: int
    #: The parts that were passed from Python as objects.
    objects: list[str]
    #: The step of the latest checkpoint, so that its loss is noticed.
    saved_step: int = 0

    def to_json(self) -> str:
        return json.dumps({"version": RUN_VERSION, **dataclasses.asdict(self)}, indent=2) + "\n"

    @staticmethod
    def read(path: Path) -> RunRecord:
        try:
            fields = json.loads(path.read_bytes())
            version = fields.pop("version")
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise ValueError(f"{path}: damaged, or not the record of a run ({error})") from None
        if version not in (1, RUN_VERSION):
            raise ValueError(f"{path}: has version {version}, but this wgtensor reads 1 and {RUN_VERSION}; upgrade it")
        try:
            return _checked(fields, version)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path}: damaged: {error}") from None


def _checked(fields: dict[str, Any], version: int) -> RunRecord:
    if version == 1:
        fields = {"objects": [], "saved_step": 0} | fields
    _check_names(fields, _FIELDS)
    for name, rule in _FIELDS.items():
        if not rule.allows(fields[name]):
            raise ValueError(f"{name} must be {rule.wanted}, not {fields[name]!r}")
    values = fields["settings"]
    if version == 1:
        values = {name: getattr(Settings, name) for name in _NEW_SETTINGS.split()} | {"data_version": 1} | values
    _check_names(values, RULES)
    is_named = "model" not in fields["objects"]
    for name in ("steps", "model") if is_named else ("steps",):
        if values[name] is None:
            raise ValueError(f"{name} must be {RULES[name].wanted}, not None")
    settings = Settings(**values)
    if is_named:
        try:
            context = config_from_dict(fields["config"]).context_length
        except ValueError as error:
            raise ValueError(f"config: {error}") from None
        if settings.seq_len > context:
            raise ValueError(f"seq_len is {settings.seq_len}, but the model has {context} positions")
    return dataclasses.replace(RunRecord(**fields), settings=settings)


def _check_names(found: Mapping[str, Any], wanted: Collection[str]) -> None:
    """A field that was lost must not quietly take its default."""
    if odd := found.keys() ^ set(wanted):
        raise ValueError(f"the field {min(odd)!r} is {'unknown' if min(odd) in found else 'missing'}")
