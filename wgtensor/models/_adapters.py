"""LoRA adapters in PEFT's folder format."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import wgtensor as wg
from wgtensor import dtypes, nn
from wgtensor._serialization import PathLike, TensorFile
from wgtensor.layout import Shape
from wgtensor.models import _hub, _lora
from wgtensor.models._config import is_positive
from wgtensor.models._hub import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from wgtensor.models._lora import LoRALinear
from wgtensor.models._naming import TEXT_PREFIX, Naming

_PREFIX = "base_model.model."
_MATRIX = re.compile(re.escape(_PREFIX) + r"(?P<layer>.+)\.lora_(?P<side>[AB])\.weight")
_BASE_KEY = "wgtensor_base"
_PLAIN_NAMES = Naming("", "", "")

_HONOURED = (
    "r lora_alpha use_rslora rank_pattern alpha_pattern target_modules exclude_modules layers_to_transform "
    "layers_pattern"
)
# These describe the adapter or how it was trained, or matter only beside an option that is refused.
_BYSTANDERS = (
    "auto_mapping base_model_name_or_path revision peft_version inference_mode lora_dropout fan_in_fan_out "
    "eva_config megatron_core qalora_group_size runtime_config ensure_weight_tying"
)
#: Options of which some values are implemented. Any option that is not named here or above must be off.
_CHOICES: dict[str, tuple[Any, ...]] = {
    "peft_type": ("LORA",),
    "task_type": ("CAUSAL_LM", None),
    "bias": ("none", None),
    # The other ways to start also change the base's weights.
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal", None),
}


class Update(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    scale: float


def save_adapter(model: nn.Module, folder: PathLike) -> None:
    """Writes a model's LoRA updates and tokenizer as a folder that `load_adapter`, `from_pretrained` and PEFT load."""
    folder, origin = Path(folder).expanduser(), getattr(model, "_origin", None)
    naming: Naming = getattr(model, "_naming", _PLAIN_NAMES)
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, LoRALinear)}
    if not layers:
        raise ValueError("save_adapter: the model has no LoRA layers; call add_lora first")
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and not _lora.is_update(name):
            raise ValueError(f"save_adapter: {name} trains too, and an adapter cannot hold it; use save_pretrained")
    if _hub.has_weights(folder):
        raise FileExistsError(f"{folder}: holds a model, which would load with this adapter on top; choose another")

    endings = {name.rpartition(".")[2] for name in layers}
    is_everywhere = all(name in layers for name, _ in model.named_modules() if name.rpartition(".")[2] in endings)
    has_vision = origin is not None and origin.has_vision
    layers = {TEXT_PREFIX + name if has_vision else naming.stored_name(name): layer for name, layer in layers.items()}
    ranks = {name: layer.lora_a.shape[0] for name, layer in layers.items()}
    alphas = {name: _tidy(layer.scale * ranks[name]) for name, layer in layers.items()}
    first = next(iter(layers))
    settings = {
        "peft_type": "LORA",
        "task_type": None if naming is _PLAIN_NAMES else "CAUSAL_LM",
        "base_model_name_or_path": origin and origin.name,
        "revision": origin and origin.revision,
        "target_modules": sorted(endings) if is_everywhere and not (has_vision or naming.renamed) else list(layers),
        "r": ranks[first],
        "lora_alpha": alphas[first],
        "rank_pattern": {name: rank for name, rank in ranks.items() if rank != ranks[first]},
        "alpha_pattern": {name: alpha for name, alpha in alphas.items() if alpha != alphas[first]},
        "lora_dropout": layers[first].dropout,
        "bias": "none",
        "fan_in_fan_out": bool(naming.transposed),
        "inference_mode": True,
    }
    tensors: dict[str, Any] = {}
    for name, layer in layers.items():
        tensors |= {f"{_PREFIX}{name}.lora_A.weight": layer.lora_a, f"{_PREFIX}{name}.lora_B.weight": layer.lora_b}
    folder.mkdir(parents=True, exist_ok=True)
    wg.save(tensors, folder / ADAPTER_WEIGHTS, {"format": "pt"} | ({_BASE_KEY: origin.fingerprint} if origin else {}))
    files = _hub.companion_files(source) if (source := getattr(model, "source", None)) else {}
    _hub.write_files(folder, files | {ADAPTER_CONFIG: _hub.json_bytes(settings)})


def _tidy(number: float) -> float:
    return round(number) if math.isclose(number, round(number), rel_tol=1e-12) else number


def load_adapter(model: nn.Module, folder: PathLike) -> None:
    """Gives `model` the LoRA updates in a PEFT folder or on the hub, in place of any that it has.

    As after `add_lora`, they are all that trains. Their dropout is off. An adapter that does not fit, or that uses
    an option of PEFT's that is not implemented, is refused before anything has changed.
    """
    layers: dict[str, Any] = {
        name: layer for name, layer in model.named_modules() if name and type(layer) in (nn.Linear, LoRALinear)
    }
    origin = getattr(model, "_origin", None)
    updates = read_adapter(
        _hub.fetch(folder, weights=True).path,
        getattr(model, "_naming", _PLAIN_NAMES),
        {name: layer.weight.shape for name, layer in layers.items()},
        origin and origin.fingerprint,
    )
    places = []
    for name, layer in layers.items():
        if (update := updates.get(name)) is not None:
            # Matrices of the same rank stay, so that an optimiser carries on.
            if not isinstance(layer, LoRALinear) or layer.lora_a.shape != update.a.shape:
                with nn.init.skipped():
                    layer = LoRALinear(layer, len(update.a))
            with wg.no_grad():
                layer.lora_a[...], layer.lora_b[...], layer.scale = update
        elif isinstance(layer, LoRALinear):
            layer = _lora.plain_layer(layer, layer.weight)
        parent, _, attribute = name.rpartition(".")
        places.append((model.get_submodule(parent), attribute, layer))
    _lora.install(model, places)


def read_adapter(
    folder: Path, naming: Naming, shapes: Mapping[str, Shape], fingerprint: str | None
) -> dict[str, Update]:
    """The update for each adapted layer, of a base with that fingerprint and linear layers of those shapes."""
    settings = _read_settings(folder)
    if not (folder / ADAPTER_WEIGHTS).is_file():
        hint = ". Its adapter_model.bin is a pickle, which is never loaded" * (folder / "adapter_model.bin").exists()
        raise FileNotFoundError(f"{folder}: has no {ADAPTER_WEIGHTS}{hint}")
    file, updates = TensorFile(folder / ADAPTER_WEIGHTS), {}
    for key in file.shapes:
        if not (match := _MATRIX.fullmatch(key)):
            raise ValueError(f"{file.path}: holds {key!r}, but only LoRA on the blocks' linear layers is implemented")
        layer = match["layer"]
        if (name := naming.own_name(layer)) is None or name in updates:
            continue
        if name not in shapes:
            raise ValueError(f"{file.path}: adapts {layer!r}, which is no linear layer of this model")
        rank, scale = _rank_and_scale(settings, layer, folder / ADAPTER_CONFIG)
        a, b = (file.array(f"{_PREFIX}{layer}.lora_{side}.weight") for side in "AB")
        needed = (rank, shapes[name][1]), (shapes[name][0], rank)
        if (a.shape, b.shape) != needed or not all(dtypes.is_float(each.dtype) for each in (a, b)):
            raise ValueError(
                f"{file.path}: {layer!r} has {a.dtype} matrices of shapes {a.shape} and {b.shape}, but this model "
                f"and a rank of {rank} call for float ones of {needed[0]} and {needed[1]}"
            )
        updates[name] = Update(a.astype(np.float32), b.astype(np.float32), scale)
    if not updates:
        raise ValueError(f"{file.path}: holds no update for a language model")
    if fingerprint and file.metadata.get(_BASE_KEY, fingerprint) != fingerprint:
        warnings.warn(f"{folder}: this adapter was trained on other weights than this model's", stacklevel=3)
    return updates


def _read_settings(folder: Path) -> dict[str, Any]:
    if not _hub.is_adapter(folder):
        raise FileNotFoundError(f"{folder}: not an adapter folder, because it has no {ADAPTER_CONFIG}")
    settings = {"peft_type": None} | _hub.read_json(folder / ADAPTER_CONFIG)
    free = f"{_HONOURED} {_BYSTANDERS}".split()
    for name, value in settings.items():
        if value not in _CHOICES[name] if name in _CHOICES else value and name not in free:
            raise ValueError(f"{folder / ADAPTER_CONFIG}: the option {name!r} = {value!r} is not implemented")
    return settings


def _rank_and_scale(settings: Mapping[str, Any], layer: str, origin: Path) -> tuple[int, float]:
    def chosen(name: str, patterns: str) -> Any:
        exceptions = (settings.get(patterns) or {}).items()
        matching = (value for pattern, value in exceptions if re.fullmatch(rf"(.*\.)?({pattern})", layer))
        if not is_positive(value := next(matching, settings.get(name, 8))):
            raise ValueError(f"{origin}: {name} must be a positive number, not {value!r}")
        return value

    try:
        if not _is_targeted(settings, layer):
            raise ValueError(f"{origin}: its target_modules leave out {layer!r}, which the adapter has an update for")
        rank, alpha = chosen("r", "rank_pattern"), chosen("lora_alpha", "alpha_pattern")
    except (re.error, TypeError, AttributeError) as error:
        raise ValueError(f"{origin}: one of its lists or patterns of layers is malformed: {error}") from None
    return rank, alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)


def _is_targeted(settings: Mapping[str, Any], layer: str) -> bool:
    """PEFT would drop an update that its settings do not ask for."""

    def is_among(names: Any) -> bool:
        if isinstance(names, str):
            return names == "all-linear" or bool(re.fullmatch(names, layer))
        return any(f".{layer}".endswith(f".{name}") for name in names)

    indices, index = settings.get("layers_to_transform"), re.search(r"\.(\d+)\.", layer)
    if indices not in (None, []) and index and int(index[1]) not in np.ravel(indices):
        return False
    return is_among(settings.get("target_modules") or ".*") and not is_among(settings.get("exclude_modules") or ())
