"""llm.c's GPT-2 model file: a header of 256 int32s, then each kind of parameter for all layers in turn."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from wgtensor import dtypes
from wgtensor._serialization import PathLike, atomic_file, map_file
from wgtensor.layout import Shape, round_up
from wgtensor.models._weights import Stored, Weight

_MAGIC = 20240326
_FLOAT32, _BFLOAT16 = 3, 5
_HEADER_BYTES = 1024
_SIZES = ("n_positions", "vocab_size", "n_layer", "n_head", "n_embd")
_END_OF_TEXT = 50256


def _block_shapes(width: int) -> Iterator[tuple[str, Shape]]:
    for name, shape in (
        ("ln_1", (width,)),
        ("attn.c_attn", (3 * width, width)),
        ("attn.c_proj", (width, width)),
        ("ln_2", (width,)),
        ("mlp.c_fc", (4 * width, width)),
        ("mlp.c_proj", (width, 4 * width)),
    ):
        yield f"{name}.weight", shape
        yield f"{name}.bias", shape[:1]


def _contents(settings: Mapping[str, Any], padded_vocabulary: int) -> Iterator[tuple[str, Shape]]:
    width = settings["n_embd"]
    yield "wte.weight", (padded_vocabulary, width)
    yield "wpe.weight", (settings["n_positions"], width)
    for name, shape in _block_shapes(width):
        for layer in range(settings["n_layer"]):
            yield f"h.{layer}.{name}", shape
    yield "ln_f.weight", (width,)
    yield "ln_f.bias", (width,)


def read(path: Path) -> tuple[dict[str, Any], dict[str, Stored]]:
    """The settings and parameters in a model file, whose size must be what its header implies."""
    data = map_file(path)
    if data[:4].tobytes() != _MAGIC.to_bytes(4, "little"):
        raise ValueError(f"{path}: not an llm.c model file. For a Hugging Face model, give its folder")
    if len(data) < _HEADER_BYTES:
        raise ValueError(f"{path}: truncated: the file holds {len(data)} bytes, less than its header")
    _, version, *sizes, padded = data[:32].view("<i4").tolist()
    if version not in (_FLOAT32, _BFLOAT16):
        raise ValueError(f"{path}: has llm.c version {version}; only 3 (float32) and 5 (bfloat16) are supported")
    settings = dict(zip(_SIZES, sizes, strict=True))
    if min(sizes) < 1 or padded < settings["vocab_size"]:
        raise ValueError(f"{path}: its header is damaged: {settings}, padded vocabulary {padded}")

    stored_as = dtypes.float32 if version == _FLOAT32 else dtypes.bfloat16
    count = sum(prod(shape) for _, shape in _contents(settings | {"n_layer": 0}, padded))
    count += settings["n_layer"] * sum(prod(shape) for _, shape in _block_shapes(settings["n_embd"]))
    if (needed := _HEADER_BYTES + count * stored_as.itemsize) != len(data):
        cause = "truncated" if needed > len(data) else "too long"
        raise ValueError(f"{path}: {cause}: its header claims {needed:,} bytes, but the file holds {len(data):,}")

    rest, weights = data[_HEADER_BYTES:].view(stored_as), {}
    for name, shape in _contents(settings, padded):
        array, rest = rest[: prod(shape)].reshape(shape), rest[prod(shape) :]
        if name == "wte.weight":
            array = array[: settings["vocab_size"]]
        weights[name] = Stored(path, array.shape, stored_as, array.view)
    end = _END_OF_TEXT if settings["vocab_size"] > _END_OF_TEXT else None
    return settings | {"model_type": "gpt2", "bos_token_id": end, "eos_token_id": end}, weights


def write(path: PathLike, settings: Mapping[str, Any], weights: Mapping[str, Weight], bfloat16: bool) -> None:
    padded = round_up(settings["vocab_size"], 128)
    header = [_MAGIC, _BFLOAT16 if bfloat16 else _FLOAT32, *(settings[name] for name in _SIZES), padded]
    with atomic_file(path) as file:
        file.write(np.array(header, "<i4").tobytes().ljust(_HEADER_BYTES, b"\0"))
        for name, shape in _contents(settings, padded):
            array = weights[name].read().astype(dtypes.bfloat16 if bfloat16 else dtypes.float32, copy=False)
            file.write(array.reshape(-1).view(np.uint8).data)
            file.write(bytes((prod(shape) - array.size) * array.itemsize))
