"""Writes a model's folder in Hugging Face's format, with LoRA updates merged in, a block of rows at a time."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import wgtensor as wg
from wgtensor import nn
from wgtensor._serialization import Deferred
from wgtensor._tensor import Tensor
from wgtensor.models import _hub
from wgtensor.models._lora import LoRALinear, updated
from wgtensor.models._naming import HEAD
from wgtensor.models._storing import named_weights
from wgtensor.models._weights import Stored, Weight, row_blocks
from wgtensor.stream import Storage

if TYPE_CHECKING:
    from wgtensor.models._base import LanguageModel

#: For weights that were rounded on loading: by storage and offset, their versions then and their place in a file.
_originals: weakref.WeakKeyDictionary[Storage, dict[int, tuple[list[int], Stored]]] = weakref.WeakKeyDictionary()


def _blocks(weight: Any) -> list[Tensor]:
    return [weight] if isinstance(weight, Tensor) else list(weight.blocks)


def _versions(weight: Any) -> list[int]:
    return [block._storage.version for block in _blocks(weight)]


def remember_original(weight: Any, stored: Stored) -> None:
    first = _blocks(weight)[0]
    _originals.setdefault(first._storage, {})[first._layout.offset] = _versions(weight), stored


def _unrounded(weight: Any) -> Weight:
    """The values in the file that `weight` came from, unless it has been changed since."""
    first = _blocks(weight)[0]
    versions, stored = _originals.get(first._storage, {}).get(first._layout.offset, (None, None))
    if stored is not None and versions == _versions(weight) and stored.as_weight().shape == weight.shape:
        return stored.as_weight()
    return Weight(weight.shape, weight.dtype, lambda rows: weight[rows if weight.shape else ...].detach())


def with_update(weight: Weight, a: Any, b: Any, scale: float) -> Weight:
    return replace(weight, rows=lambda rows: updated(weight.rows(rows), wg.asarray(a), wg.asarray(b[rows]), scale))


def merged_weights(model: nn.Module) -> dict[str, Weight]:
    """The parameters, under each of their names, with LoRA's updates added. The model does not change."""
    weights = {name: _unrounded(each) for name, each in named_weights(model)}
    for name, layer in model.named_modules(remove_duplicate=False):
        if isinstance(layer, LoRALinear):
            weights[f"{name}.weight"] = with_update(weights[f"{name}.weight"], layer.lora_a, layer.lora_b, layer.scale)
            del weights[f"{name}.lora_a"], weights[f"{name}.lora_b"]
    return weights


def write_folder(model: LanguageModel, folder: Path) -> None:
    if _hub.is_adapter(folder):
        raise FileExistsError(f"{folder}: holds an adapter, which would be applied on top; choose another folder")
    weights, naming = merged_weights(model), model._naming
    # The layers have the last word, since a head may have been tied or replaced after the model was made.
    is_tied = model._head() is model.get_submodule(naming.embedding.removesuffix(".weight")).weight
    config = replace(model.config, tie_word_embeddings=is_tied)
    if is_tied:
        weights.pop(HEAD, None)
    _check_fit(weights, config, f"{type(model).__name__}.save_pretrained")

    files = {} if model.source is None else _hub.companion_files(model.source)
    if files and model._origin is not None and (base := model._origin.path / _hub.GENERATION_CONFIG).is_file():
        files.setdefault(_hub.GENERATION_CONFIG, base.read_bytes())
    # config.json comes last, so a new folder is not taken for a model until it is complete.
    files[_hub.CONFIG] = _hub.json_bytes(config.to_dict() | {"dtype": weights[naming.embedding].dtype.name})
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        naming.stored_name(name): _deferred(each, name.endswith(naming.transposed)) for name, each in weights.items()
    }
    wg.save(tensors, folder / _hub.WEIGHTS, {"format": "pt"})
    _hub.write_files(folder, files)


def _check_fit(weights: Mapping[str, Weight], config: Any, op: str) -> None:
    """The folder must load as the same function. A subclass may add parameters outside the layers that it inherits."""
    shapes = config._all_shapes()
    for name, shape in shapes.items():
        if name not in weights or weights[name].shape != shape:
            found = f"it has shape {weights[name].shape}" if name in weights else "the model has none"
            raise ValueError(f"{op}: the model's settings call for {name!r} of shape {shape}, but {found}")
    for name in sorted(weights.keys() - shapes):
        if name.startswith(f"{config._naming.blocks}.{config.num_hidden_layers}.") or (
            f"{name.rpartition('.')[0]}.weight" in shapes
        ):
            raise ValueError(f"{op}: the model's settings have no place for {name!r}")


def _deferred(weight: Weight, is_transposed: bool) -> Deferred:
    def whole() -> Tensor:
        return weight.rows(slice(None)).T

    def blocks() -> Iterator[Tensor]:
        return map(weight.rows, row_blocks(weight.shape))

    if is_transposed or not weight.shape:
        return Deferred(weight.shape[::-1], weight.dtype, whole)
    return Deferred(weight.shape, weight.dtype, blocks)
