"""Reads and writes a model's settings and weights in Hugging Face's folder format."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import wgtensor as wg
from wgtensor import dtypes
from wgtensor._serialization import Deferred, TensorFile, atomic_file
from wgtensor._tensor import Tensor
from wgtensor.layout import Shape
from wgtensor.models._hub import COMPANIONS, CONFIG, WEIGHTS, weight_files
from wgtensor.stream import stream

HEAD = "lm_head.weight"
# Older checkpoints also store the causal mask or the rotary frequencies, which follow from the settings.
_DERIVED = re.compile(r".*\.(attn\.bias|attn\.masked_bias|rotary_emb\.inv_freq)")


@dataclass(frozen=True)
class Stored:
    """A parameter's values in a file. The file may hold their transpose."""

    path: Path
    shape: Shape
    read: Callable[[], np.ndarray]
    is_transposed: bool = False

    def copy_to(self, parameter: Tensor) -> None:
        if not dtypes.is_float((array := self.read()).dtype):
            raise ValueError(f"{self.path}: holds weights of type {array.dtype}; quantised models are not supported")
        if self.is_transposed:
            with wg.no_grad():
                parameter[...] = wg.tensor(array).T
        else:
            stream.upload(parameter._storage, dtypes.host_array(array, parameter.dtype, str(self.path)))


@dataclass(frozen=True)
class Naming:
    """How transformers stores a family's parameters."""

    prefix: str
    #: The token embedding, which a tied head shares.
    embedding: str
    #: The endings of the names of matrices that are stored as (in, out).
    transposed: tuple[str, ...] = ()


def read_folder(folder: Path, naming: Naming) -> dict[str, Stored]:
    """Checks every shard's header. The values stay in the files until they are read."""
    found: dict[str, Stored] = {}
    for file in map(TensorFile, weight_files(folder)):
        for key, shape in file.shapes.items():
            name = key.removeprefix(naming.prefix)
            if name in found:
                raise ValueError(f"{file.path}: holds {name!r}, which {found[name].path.name} holds too")
            if not _DERIVED.fullmatch(name):
                found[name] = Stored(file.path, shape, partial(file.array, key), name.endswith(naming.transposed))
    return found


def fill(parameters: Mapping[str, Tensor], stored: dict[str, Stored], naming: Naming, origin: Path) -> None:
    """Copies `stored` into `parameters`, once their names and shapes are known to agree."""
    if HEAD in stored and HEAD not in parameters:
        head = stored.pop(HEAD)
        embedding = stored.setdefault(naming.embedding, head)
        if embedding is not head and not np.array_equal(head.read(), embedding.read()):
            raise ValueError(f"{origin}: tie_word_embeddings is true, but {HEAD} differs from {naming.embedding}")
    for problem, names in (
        ("the checkpoint lacks", parameters.keys() - stored),
        (f"the model in its {CONFIG} has no place for", stored.keys() - parameters),
    ):
        if names:
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise ValueError(f"{origin}: {problem} the tensor {min(names)!r}{more}")
    for name, each in stored.items():
        needed = parameters[name].shape[:: -1 if each.is_transposed else 1]
        if each.shape != needed:
            raise ValueError(f"{each.path}: {name!r} has shape {each.shape}, but the settings call for {needed}")
    for name, each in stored.items():
        each.copy_to(parameters[name])


def write_folder(
    folder: Path, settings: dict[str, Any], weights: Mapping[str, Deferred], naming: Naming, source: Path | None
) -> None:
    def as_stored(name: str, weight: Deferred) -> Deferred:
        if not name.endswith(naming.transposed):
            return weight
        return Deferred(weight.shape[::-1], weight.dtype, lambda: weight.compute().T)

    settings = settings | {"dtype": weights[naming.embedding].dtype.name}
    files = {CONFIG: json.dumps(settings, indent=2, sort_keys=True, default=np.generic.item).encode() + b"\n"}
    if source is not None:
        files = {name: (source / name).read_bytes() for name in COMPANIONS if (source / name).is_file()} | files
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {("" if name == HEAD else naming.prefix) + name: as_stored(name, each) for name, each in weights.items()}
    # config.json comes last, so a new folder is not taken for a model until it is complete.
    wg.save(tensors, folder / WEIGHTS, {"format": "pt"})
    for name, contents in files.items():
        with atomic_file(folder / name) as file:
            file.write(contents)
