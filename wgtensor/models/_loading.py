"""Picks a model's family from its settings, and answers questions about a model without loading it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wgtensor._serialization import PathLike
from wgtensor.models import _hub, _opening, _storing, _weights
from wgtensor.models._adapters import read_adapter
from wgtensor.models._base import LanguageModel
from wgtensor.models._decoder import Decoder, Llama
from wgtensor.models._gpt2 import GPT2
from wgtensor.models._saving import with_update


def _model_class(settings: Mapping[str, Any]) -> type[LanguageModel]:
    model_type = settings.get("model_type")
    return GPT2 if model_type == "gpt2" else Llama if model_type == "llama" else Decoder


def from_pretrained(
    name_or_path: PathLike, weights: str = "float32", revision: str | None = None, **config_changes: Any
) -> LanguageModel:
    """Loads a model from a Hugging Face name or folder, or from an llm.c model file.

    A PEFT adapter gives its base with the adapter loaded. Further keyword arguments replace the model's settings.
    Dropout is off unless it is asked for in that way.

    Args:
        weights: How the matrices are stored: "float32", "bfloat16", "float16", "int8" or "nf4". With any but the
            first the model is frozen, and trains through `add_lora`.
        revision: A branch, tag or commit on the hub.
    """
    _storing.check_kind(weights)
    cls = _model_class(_opening.read_settings(_hub.locate(name_or_path, revision=revision)))
    return cls.from_pretrained(name_or_path, weights, revision, **config_changes)


def from_config(settings: Mapping[str, Any], weights: str = "float32") -> LanguageModel:
    """A model with random weights, from the contents of a config.json or from `config.to_dict()`."""
    return _opening.random_model(_model_class(settings), config_from_dict(settings), weights)


def config_from_dict(settings: Mapping[str, Any]) -> Any:
    return _model_class(settings)._config_class.from_dict(settings)


def _config_at(path: Path) -> Any:
    return _opening.stored_config(_model_class(_opening.read_settings(path))._config_class, path, {})


def read_config(name_or_path: PathLike, revision: str | None = None) -> Any:
    """The configuration that `from_pretrained` would give its model, without fetching any weights."""
    return _config_at(_hub.locate(name_or_path, revision=revision))


def stop_tokens(name_or_path: PathLike, revision: str | None = None) -> tuple[int, ...]:
    location = _hub.find(name_or_path, revision=revision)
    return _opening.distinct_tokens(_config_at(location.path).eos_token_id, _opening.generation_stop_tokens(location))


def fingerprint(name_or_path: PathLike, revision: str | None = None) -> str:
    """Tells one base model's weights from another's, wherever they lie and however they are sharded."""
    path = _hub.locate(name_or_path, weights=True, revision=revision)
    return _weights.fingerprint(_opening.stored_weights(path, _config_at(path)))


def merged_checkpoint(name_or_path: PathLike, revision: str | None = None) -> tuple[Any, dict[str, _weights.Weight]]:
    """A model's configuration, and its weights with any adapter merged in. No model is put on the device."""
    location = _hub.find(name_or_path, weights=True, revision=revision)
    config = _config_at(location.path)
    stored = _opening.stored_weights(location.path, config)
    shapes = config._all_shapes()
    matched = _weights.matched(stored, shapes, config._naming, location.path)
    weights = {name: each.as_weight() for name, each in matched.items()}
    if location.adapter is not None:
        layers = {name.removesuffix(".weight"): shape for name, shape in shapes.items() if len(shape) == 2}
        updates = read_adapter(location.adapter, config._naming, layers, _weights.fingerprint(stored))
        for name, update in updates.items():
            weights[f"{name}.weight"] = with_update(weights[f"{name}.weight"], *update)
    return config, weights
