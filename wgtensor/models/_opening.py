"""Makes a model from its files, or with random weights, in any kind of storage."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

import wgtensor as wg
from wgtensor import dtypes, nn
from wgtensor._serialization import PathLike
from wgtensor._tensor import Tensor
from wgtensor.layout import Shape
from wgtensor.models import _hub, _llmc, _saving, _stacking, _storing, _weights
from wgtensor.models._adapters import load_adapter
from wgtensor.models._config import ModelConfig, is_token_list
from wgtensor.models._hub import CONFIG, GENERATION_CONFIG, Location, read_json
from wgtensor.models._weights import Stored
from wgtensor.nn.frozen import frozen_weight
from wgtensor.stream import stream

if TYPE_CHECKING:
    from wgtensor.models._base import LanguageModel

Model = TypeVar("Model", bound="LanguageModel")


class Origin(NamedTuple):
    """The base that a model was loaded from. The first three are as in `Location`."""

    name: str
    revision: str | None
    path: Path
    fingerprint: str
    weights: str
    stop_tokens: tuple[int, ...]
    #: Whether the files hold a model that also sees, of which this is the text part.
    has_vision: bool


def read_settings(path: Path) -> dict[str, Any]:
    return read_json(path / CONFIG) if path.is_dir() else _llmc.read(path)[0]


def stored_config(base: type[ModelConfig], path: Path, changes: Mapping[str, Any]) -> Any:
    """The configuration in a model's files with `changes` made, and with no dropout but what they ask for."""
    settings = read_settings(path)
    try:
        _check_quantisation(settings.pop("quantization_config", None))
        family = base._family(settings)
        translated = family._translated(settings)
        if unknown := changes.keys() - settings - translated.keys() - set(family._field_names()):
            raise TypeError(f"from_pretrained: there is no setting named {min(unknown)!r}")
        if "rope_parameters" in changes:
            translated = settings
        return family.from_dict(translated | dict.fromkeys(family._dropout_fields, 0.0) | dict(changes))
    except ValueError as error:
        raise ValueError(f"{path / CONFIG if path.is_dir() else path}: {error}") from None


def _check_quantisation(settings: Any) -> None:
    """Each layer's own tensors say the rest."""
    if settings and not (isinstance(settings, dict) and settings.get("load_in_4bit")):
        method = settings.get("quant_method") if isinstance(settings, dict) else settings
        raise ValueError(
            f"this quantization_config ({method!r}) is not implemented, only bitsandbytes' load_in_4bit. Load the "
            "original model, and choose its weights"
        )


def distinct_tokens(*groups: Any) -> tuple[int, ...]:
    """The tokens in groups that are each None, a token or a list."""
    return tuple(dict.fromkeys(int(token) for group in groups if group is not None for token in np.ravel(group)))


def generation_stop_tokens(location: Location) -> tuple[int, ...]:
    groups = []
    for path in (folder / GENERATION_CONFIG for folder in (location.path, location.adapter) if folder is not None):
        if path.is_file():
            groups.append(read_json(path).get("eos_token_id"))
            if not is_token_list(groups[-1]):
                raise ValueError(f"{path}: eos_token_id must be a token id or a list of them, not {groups[-1]!r}")
    return distinct_tokens(*groups)


def stored_weights(path: Path, config: Any) -> dict[str, Stored]:
    stored = _weights.read_folder(path, config._naming) if path.is_dir() else _llmc.read(path)[1]
    if config.num_hidden_layers > len(stored):
        raise ValueError(f"{path}: has {len(stored)} tensors, too few for {config.num_hidden_layers} layers")
    return stored


def open_model(
    cls: type[Model], name: PathLike, weights: str, revision: str | None, changes: Mapping[str, Any]
) -> Model:
    _storing.check_kind(weights)
    # Settings are refused before any weights are downloaded.
    config = stored_config(cls._config_class, _hub.locate(name, revision=revision), changes)
    location = _hub.find(name, weights=True, revision=revision)
    path, stop_tokens = location.path, generation_stop_tokens(location)
    stored = stored_weights(path, config)
    with nn.init.skipped(), _storing.hollow(weights != "float32"):
        model = cls(config)
    _fill(model, stored, weights, path)
    has_vision = "text_config" in read_settings(path)
    fingerprint = _weights.fingerprint(stored)
    model._origin = Origin(*location[:2], path.resolve(), fingerprint, weights, stop_tokens, has_vision)
    model.source = location.companions.resolve() if path.is_dir() else None
    if location.adapter is not None:
        load_adapter(model, location.adapter)
    return model


def _fill(model: LanguageModel, stored: Mapping[str, Stored], weights: str, origin: Path) -> None:
    parameters, hollow = dict(model.named_parameters()), _hollow_matrices(model)
    shapes = {name: each.shape for name, each in parameters.items()} | hollow
    stored = _weights.matched(stored, shapes, model._naming, origin)
    is_ready, kinds = any(each.quantised for each in stored.values()), dict.fromkeys(stored, "float32")
    for name in stored.keys() - hollow:
        _copy(stored[name], parameters[name])
    for name, shape in hollow.items():
        each, is_table = stored[name], _is_table(model, name)
        own = each.dtype.name if each.dtype.itemsize == 2 else "float32" if is_ready else "bfloat16"
        kinds[name] = _storing.kind_of(shape, is_table, weights, own)
        if kinds[name] == "nf4" and each.quantised is not None:
            _put(model, name, each.quantised())
            continue
        if kinds[name] == "nf4" and is_ready:
            # The layers that a ready-quantised checkpoint left out are those that take it worst.
            kinds[name] = own
        _put(model, name, frozen_weight(shape, kinds[name], each.rows))
    if weights != "float32":
        model.requires_grad_(False)
        for name, weight in _storing.named_weights(model):
            if name in stored and kinds[name] != stored[name].dtype.name:
                _saving.remember_original(weight, stored[name])


def _put(model: LanguageModel, name: str, weight: Any) -> None:
    _storing.put(model, name, weight)
    # At once, so that the next block takes the buffers that this frees.
    if name.endswith(".v_proj.weight"):
        attention = model.get_submodule(name.removesuffix(".v_proj.weight"))
        _stacking.stack((attention.q_proj, attention.k_proj, attention.v_proj))


def _copy(stored: Stored, parameter: Tensor) -> None:
    if isinstance(values := stored.rows(), Tensor):
        with wg.no_grad():
            parameter[...] = values
    else:
        stream.upload(parameter._storage, dtypes.host_array(values, parameter.dtype, str(stored.path)))


def _hollow_matrices(model: LanguageModel) -> dict[str, Shape]:
    shapes = model.config._all_shapes()
    return {name: shapes[name] for name, each in model.named_parameters() if not each.size and name in shapes}


def _is_table(model: LanguageModel, name: str) -> bool:
    return not name.startswith(f"{model._naming.blocks}.")


def random_model(cls: type[Model], config: Any, weights: str) -> Model:
    _storing.check_kind(weights)
    if weights == "float32":
        return cls(config)
    with _storing.hollow(True):
        model = cls(config)
    for name, shape in _hollow_matrices(model).items():
        kind = _storing.kind_of(shape, _is_table(model, name), weights)
        _put(model, name, frozen_weight(shape, kind, partial(_random_rows, shape, model._deviation(name))))
    return model.requires_grad_(False)


def _random_rows(shape: Shape, deviation: float, rows: slice) -> Tensor:
    return nn.init.normal_(wg.zeros((len(range(shape[0])[rows]), shape[1])), std=deviation)
