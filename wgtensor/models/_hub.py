"""Finds a model's folder: on this machine, in the Hugging Face cache, or by downloading it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wgtensor._serialization import PathLike, atomic_file
from wgtensor.errors import missing_extra

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
GENERATION_CONFIG = "generation_config.json"
TOKENIZER = "tokenizer.json"
TEMPLATES = "additional_chat_templates"
#: Files that travel with a model, though the model itself never reads them.
COMPANIONS = (
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    GENERATION_CONFIG,
    "merges.txt",
    "special_tokens_map.json",
    TOKENIZER,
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


def json_bytes(contents: dict[str, Any]) -> bytes:
    return json.dumps(contents, indent=2, sort_keys=True, default=np.generic.item).encode() + b"\n"


def companion_files(folder: Path) -> dict[str, bytes]:
    """The files that travel with the model in `folder`, by their paths within it."""
    paths = [*(folder / name for name in COMPANIONS), *sorted((folder / TEMPLATES).glob("*.jinja"))]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with atomic_file(folder / name) as file:
            file.write(contents)


def is_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).is_file()


def has_weights(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and any((folder / name).exists() for name in (WEIGHTS, INDEX))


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


class Location(NamedTuple):
    """Where a model is, and the adapter, if that is what was named."""

    #: The base model's hub name, or else its absolute path.
    name: str
    #: Its commit on the hub.
    revision: str | None
    #: Its folder, or llm.c file.
    path: Path
    adapter: Path | None = None

    @property
    def companions(self) -> Path:
        """The folder with the tokenizer and the chat template."""
        if self.adapter is not None and (self.adapter / TOKENIZER).exists():
            return self.adapter
        return self.path if self.path.is_dir() else self.path.parent


def find(name_or_path: PathLike, weights: bool = False, revision: str | None = None) -> Location:
    """A hub name is downloaded, with its weights if asked for. An adapter leads to the base that it names."""
    named = fetch(name_or_path, weights, revision)
    if not is_adapter(named.path):
        return named
    # As in transformers, weights beside an adapter are its base.
    if has_weights(named.path):
        return named._replace(adapter=named.path)
    origin = named.path / ADAPTER_CONFIG
    settings = read_json(origin)
    base_name, base_revision = settings.get("base_model_name_or_path"), settings.get("revision")
    advice = "Load the base yourself and call load_adapter, or correct base_model_name_or_path"
    if not base_name or not isinstance(base_name, str):
        raise ValueError(f"{origin}: names no base model. {advice}")
    try:
        base = fetch(base_name, weights, None if Path(base_name).expanduser().exists() else base_revision)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{origin}: its base model is missing: {error}. {advice}") from None
    if is_adapter(base.path):
        raise ValueError(f"{origin}: its base {base_name!r} is an adapter too. {advice}")
    return base._replace(adapter=named.path)


def locate(name_or_path: PathLike, weights: bool = False, revision: str | None = None) -> Path:
    """The folder, or llm.c file, of a model or of an adapter's base."""
    return find(name_or_path, weights, revision).path


def companion_folder(name_or_path: PathLike, revision: str | None = None) -> Path:
    return find(name_or_path, revision=revision).companions


def fetch(name_or_path: PathLike, weights: bool, revision: str | None = None) -> Location:
    """The model or adapter of that name itself."""
    name = os.fspath(name_or_path)
    path = Path(name).expanduser()
    if not isinstance(revision, str | None):
        raise TypeError(f"{name!r}: a revision must be a branch, a tag or a commit, not {revision!r}")
    if name and path.exists():
        if path.is_dir() and not (path / CONFIG).is_file() and not is_adapter(path):
            # A run that skipped merging has only this.
            if not is_adapter(path / "adapter"):
                raise FileNotFoundError(f"{path}: not a model folder, because it has no {CONFIG} or {ADAPTER_CONFIG}")
            path /= "adapter"
        if revision is not None:
            raise ValueError(f"{path}: is on this machine, so it has no revision {revision!r}; only hub models do")
        return Location(str(path.resolve()), None, path)
    if not isinstance(name_or_path, str) or not _HUB_NAME.fullmatch(name) or name.endswith((".bin", ".safetensors")):
        raise FileNotFoundError(f"{name!r}: there is no such model folder or file")
    path = _download(name, weights, {} if revision is None else {"revision": revision})
    return Location(name, path.name if path.parent.name == "snapshots" else revision, path)


def _download(name: str, weights: bool, version: dict[str, str]) -> Path:
    try:
        import huggingface_hub as hub
    except ImportError:
        raise missing_extra(f"{name!r} is not a local folder, and downloading it", "hub") from None

    cached = None
    with suppress(OSError, ValueError):
        config = hub.try_to_load_from_cache(name, CONFIG, **version)
        if isinstance(config, str) and (not weights or weight_files(Path(config).parent)):
            cached = Path(config).parent
        elif isinstance(adapter := hub.try_to_load_from_cache(name, ADAPTER_WEIGHTS, **version), str):
            cached = Path(adapter).parent if is_adapter(Path(adapter).parent) else None
    # A complete copy starts at once, and does not change in the middle of a project.
    if cached is not None and ((cached / TOKENIZER).exists() or (cached / ADAPTER_WEIGHTS).exists()):
        return cached
    try:
        return _snapshot(hub, name, weights, version)
    except OSError:
        if cached is None:
            raise
        return cached


def _snapshot(hub: Any, name: str, weights: bool, version: dict[str, str]) -> Path:
    wanted = [CONFIG, ADAPTER_CONFIG, *COMPANIONS, f"{TEMPLATES}/*.jinja"]
    wanted += [WEIGHTS, INDEX, "model-*.safetensors", ADAPTER_WEIGHTS] if weights else []
    try:
        folder = Path(hub.snapshot_download(name, allow_patterns=wanted, **version))
    except hub.errors.GatedRepoError:
        raise PermissionError(
            f"{name!r} is a gated model: accept its terms on the Hugging Face hub, then run `hf auth login`"
        ) from None
    except (hub.errors.RepositoryNotFoundError, hub.errors.HFValidationError):
        raise FileNotFoundError(f"{name!r} is neither a local folder nor a model on the Hugging Face hub") from None
    except hub.errors.RevisionNotFoundError:
        raise FileNotFoundError(f"{name!r} has no revision {version.get('revision', 'main')!r} on the hub") from None
    except Exception as error:
        # The client passes on the errors of whichever HTTP library it uses.
        reason = (str(error.__cause__ or error).strip() or type(error).__name__).splitlines()[0]
        raise OSError(
            f"{name!r} is not a local folder, is not in the Hugging Face cache, and could not be downloaded "
            f"({reason}). Check the name and the connection, or give the path of a folder"
        ) from error
    if not (folder / CONFIG).is_file() and not is_adapter(folder):
        raise FileNotFoundError(f"{name!r}: not a transformers model, because it has no {CONFIG}")
    return folder
