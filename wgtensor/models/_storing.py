"""How each of a model's matrices is stored on the device, and models that are built without theirs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from wgtensor import nn
from wgtensor._tensor import Tensor
from wgtensor.graph.modes import switched
from wgtensor.layout import Shape
from wgtensor.nn.frozen import KINDS, SplitWeight

WEIGHT_KINDS = tuple(KINDS)
# Embeddings and heads suffer most from 4 bits. Up to this size they keep 16, as in bitsandbytes, and past it 8.
_LARGE_TABLE = 1 << 26

_is_hollow: ContextVar[bool] = ContextVar("hollow", default=False)


def check_kind(weights: object) -> None:
    if not isinstance(weights, str) or weights not in WEIGHT_KINDS:
        raise ValueError(f"weights must be one of {', '.join(map(repr, WEIGHT_KINDS))}, not {weights!r}")


def kind_of(shape: Shape, is_table: bool, weights: str, unquantised: str = "bfloat16") -> str:
    """How a parameter is stored under `weights=`. A table is a matrix outside the blocks."""
    if len(shape) != 2:
        return "float32"
    if weights == "nf4" and is_table:
        return "int8" if math.prod(shape) > _LARGE_TABLE else unquantised
    return weights


def is_quantised(tensor: Tensor) -> bool:
    return tensor._storage.is_packed


def hollow(enabled: bool) -> AbstractContextManager[None]:
    """Inside the block, `linear` and `embedding` give their matrices no columns, until `put` replaces them."""
    return switched(_is_hollow, enabled)


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(0 if _is_hollow.get() else inputs, outputs, bias)
    layer.in_features = inputs
    return layer


def embedding(count: int, width: int, padding_idx: int | None = None) -> nn.Embedding:
    layer = nn.Embedding(count, 0 if _is_hollow.get() else width, padding_idx)
    layer.embedding_dim = width
    return layer


def put(model: nn.Module, name: str, weight: Any) -> None:
    layer = model.get_submodule(name.rpartition(".")[0])
    if isinstance(weight, SplitWeight):
        del layer.weight
    layer.weight = weight


def named_weights(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The parameters under each of their names, with a matrix that is split into blocks as one."""
    for name, member in (*module._parameters.items(), *module._modules.items()):
        if isinstance(member, Tensor | SplitWeight):
            yield prefix + name, member
        elif member is not None:
            yield from named_weights(member, f"{prefix}{name}.")
