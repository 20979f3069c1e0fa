"""Finds a model's folder: on this machine, in the Hugging Face cache, or by downloading it."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from wgtensor._serialization import PathLike
from wgtensor.errors import missing_extra

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
#: Files that travel with a model, though the model itself never reads them.
COMPANIONS = (
    "added_tokens.json",
    "chat_template.jinja",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
)
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def read_json(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(contents, dict):
        raise ValueError(f"{path}: must hold a JSON object, not {type(contents).__name__}")
    return contents


def weight_files(folder: Path) -> list[Path]:
    """The safetensors files of the model in `folder`. All of them exist."""
    if (folder / WEIGHTS).exists():
        return [folder / WEIGHTS]
    if not (folder / INDEX).exists():
        has_pickle = any(folder.glob("pytorch_model*.bin"))
        hint = ". Its pytorch_model.bin is a pickle, which is never loaded; convert it to safetensors"
        raise FileNotFoundError(f"{folder}: has neither {WEIGHTS} nor {INDEX}{hint if has_pickle else ''}")
    places = read_json(folder / INDEX).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(x, str) and Path(x).name == x for x in places.values()):
        raise ValueError(f"{folder / INDEX}: its weight_map must name a file in the same folder for each tensor")
    shards = [folder / name for name in sorted(set(places.values()))]
    for shard in shards:
        if not shard.is_file():
            raise FileNotFoundError(f"{shard}: this shard is missing, though {INDEX} lists it")
    return shards


def locate(name_or_path: PathLike, weights: bool = False) -> Path:
    """The folder, or llm.c file, of a model. A hub name is downloaded, with its weights if asked for."""
    name = os.fspath(name_or_path)
    path = Path(name).expanduser()
    if name and path.exists():
        if path.is_dir() and not (path / CONFIG).is_file():
            raise FileNotFoundError(f"{path}: not a model folder, because it has no {CONFIG}")
        return path
    if not isinstance(name_or_path, str) or not _HUB_NAME.fullmatch(name) or name.endswith((".bin", ".safetensors")):
        raise FileNotFoundError(f"{name!r}: there is no such model folder or file")
    return _download(name, weights)


def _download(name: str, weights: bool) -> Path:
    try:
        import huggingface_hub as hub
    except ImportError:
        raise missing_extra(f"{name!r} is not a local folder, and downloading it", "hub") from None

    cached = None
    with suppress(OSError, ValueError):
        config = hub.try_to_load_from_cache(name, CONFIG)
        if isinstance(config, str) and (not weights or weight_files(Path(config).parent)):
            cached = Path(config).parent
    # A complete copy starts at once, and does not change in the middle of a project.
    if cached is not None and (cached / "tokenizer.json").exists():
        return cached
    try:
        return _snapshot(hub, name, weights)
    except OSError:
        if cached is None:
            raise
        return cached


def _snapshot(hub: Any, name: str, weights: bool) -> Path:
    wanted = [CONFIG, *COMPANIONS, *([WEIGHTS, INDEX, "model-*.safetensors"] if weights else [])]
    try:
        folder = Path(hub.snapshot_download(name, allow_patterns=wanted))
    except hub.errors.GatedRepoError:
        raise PermissionError(
            f"{name!r} is a gated model: accept its terms on the Hugging Face hub, then run `hf auth login`"
        ) from None
    except (hub.errors.RepositoryNotFoundError, hub.errors.HFValidationError):
        raise FileNotFoundError(f"{name!r} is neither a local folder nor a model on the Hugging Face hub") from None
    except Exception as error:
        # The client passes on the errors of whichever HTTP library it uses.
        reason = (str(error.__cause__ or error).strip() or type(error).__name__).splitlines()[0]
        raise OSError(
            f"{name!r} is not a local folder, is not in the Hugging Face cache, and could not be downloaded "
            f"({reason}). Check the name and the connection, or give the path of a folder"
        ) from error
    if not (folder / CONFIG).is_file():
        raise FileNotFoundError(f"{name!r}: not a transformers model, because it has no {CONFIG}")
    return folder
