"""Picks a model's family from its settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from wgtensor._serialization import PathLike
from wgtensor.models._base import LanguageModel, read_settings
from wgtensor.models._gpt2 import GPT2
from wgtensor.models._hub import locate
from wgtensor.models._llama import Llama

_FAMILIES: dict[str, type[LanguageModel]] = {"gpt2": GPT2, "llama": Llama}


def _family(settings: Mapping[str, Any], origin: object) -> type[LanguageModel]:
    model_type = settings.get("model_type")
    if not isinstance(model_type, str) or model_type not in _FAMILIES:
        raise ValueError(f"{origin}: model_type is {model_type!r}; the supported ones are {' and '.join(_FAMILIES)}")
    return _FAMILIES[model_type]


def read_config(name_or_path: PathLike) -> Any:
    """The configuration that `from_pretrained` would give its model, without fetching any weights."""
    path = locate(name_or_path)
    return _family(read_settings(path), name_or_path)._stored_config(path, {})


def from_pretrained(name_or_path: PathLike, **config_changes: Any) -> LanguageModel:
    """As `LanguageModel.from_pretrained`, for whichever family the model's files name."""
    family = _family(read_settings(locate(name_or_path)), name_or_path)
    return family.from_pretrained(name_or_path, **config_changes)


def from_config(settings: Mapping[str, Any]) -> LanguageModel:
    """A model with random weights, from the contents of a config.json or from `config.to_dict()`."""
    family = _family(settings, "from_config")
    return family(family._config_class.from_dict(settings))
