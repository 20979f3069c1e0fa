"""Weights in files. Their values stay there until they are read, a block of rows at a time."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import wgtensor as wg
from wgtensor import dtypes
from wgtensor._serialization import TensorFile
from wgtensor._tensor import Tensor
from wgtensor.layout import Shape
from wgtensor.models._hub import CONFIG, weight_files
from wgtensor.models._naming import HEAD, Naming
from wgtensor.nn.frozen import from_bitsandbytes

_BLOCK_ELEMENTS = 1 << 24
_SAMPLE_BYTES = 1024
_QUANT_STATE = ".quant_state.bitsandbytes__"
_QUANT_PARTS = (".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map")
_ALL = slice(None)


def row_blocks(shape: Shape) -> Iterator[slice]:
    step = max(_BLOCK_ELEMENTS // max(math.prod(shape[1:]), 1), 1)
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


@dataclass(frozen=True)
class Weight:
    """A parameter's values, wherever they are. A matrix is (out, in)."""

    shape: Shape
    #: The type in which to write it.
    dtype: np.dtype[Any]
    rows: Callable[[slice], Tensor]

    def read(self, rows: slice = _ALL) -> np.ndarray:
        """Some rows on the host, as float32."""
        return self.rows(rows).astype(wg.float32, copy=False).numpy()


@dataclass(frozen=True)
class Stored:
    """A parameter's values in a file. The file may hold their transpose, or bitsandbytes' codes for them."""

    path: Path
    shape: Shape
    dtype: np.dtype[Any]
    #: Maps the file anew, so that what has been read does not stay in this process's memory.
    array: Callable[[], np.ndarray]
    is_transposed: bool = False
    quantised: Callable[[], Any] | None = None

    def rows(self, rows: slice = _ALL) -> Any:
        """An array or a tensor."""
        if self.quantised is not None:
            return self.quantised()[rows]
        return wg.tensor(self.array()[:, rows]).T if self.is_transposed else self.array()[rows]

    def as_weight(self) -> Weight:
        shape = self.shape[::-1] if self.is_transposed else self.shape
        return Weight(shape, self.dtype, lambda rows: wg.asarray(self.rows(rows)))


class _Shard:
    """A safetensors file that is open only while it is read, and must be the same each time."""

    def __init__(self, path: Path) -> None:
        self.path, self._absolute = path, path.absolute()
        self._stamp = self._present_stamp()

    def _present_stamp(self) -> object:
        status = self._absolute.stat() if self._absolute.exists() else None
        return status and (status.st_size, status.st_mtime_ns)

    def array(self, key: str) -> np.ndarray:
        if self._present_stamp() != self._stamp:
            raise OSError(
                f"{self.path}: has changed or gone since the model was loaded, and its original weights are needed "
                "again. save_adapter does without them"
            )
        return TensorFile(self._absolute).raw(key)


def read_folder(folder: Path, naming: Naming) -> dict[str, Stored]:
    """The parameters by our names. Every shard's header is checked."""
    tensors: dict[str, Stored] = {}
    for shard in map(_Shard, weight_files(folder)):
        file = TensorFile(shard.path)
        for key, shape in file.shapes.items():
            if (name := naming.own_name(key)) in tensors:
                raise ValueError(f"{file.path}: holds {name!r}, which {tensors[name].path.name} holds too")
            if name is not None:
                is_transposed = name.endswith(naming.transposed)
                tensors[name] = Stored(file.path, shape, file.raw(key).dtype, partial(shard.array, key), is_transposed)
    for state in [name for name in tensors if _QUANT_STATE in name]:
        _gather_quantised(tensors, state)
    return tensors


def _gather_quantised(tensors: dict[str, Stored], state_name: str) -> None:
    """Puts one entry in place of the several that bitsandbytes writes for a matrix."""
    name, described = state_name.partition(_QUANT_STATE)[0], tensors.pop(state_name)

    def damaged(error: Exception) -> ValueError:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        return ValueError(f"{described.path}: the quantised weight {name!r} is damaged: {cause}")

    try:
        state = json.loads(described.array().tobytes())
        codes, shape, dtype = tensors[name], tuple(state["shape"]), np.dtype(state["dtype"])
        is_nested = "nested_offset" in state
        parts = [tensors.pop(name + ending) for ending in _QUANT_PARTS[: 4 if is_nested else 2]]
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(error) from None

    def load() -> Any:
        absmax, levels, *tables = (part.array() for part in parts)
        try:
            nested: Any = (*tables, state["nested_blocksize"], state["nested_offset"]) if is_nested else None
            return from_bitsandbytes(shape, codes.array().view(np.uint8), absmax, levels, state["blocksize"], nested)
        except (ValueError, LookupError, TypeError) as error:
            raise damaged(error) from None

    tensors[name] = Stored(codes.path, shape, dtype, codes.array, quantised=load)


def matched(
    stored: Mapping[str, Stored], shapes: Mapping[str, Shape], naming: Naming, origin: Path
) -> dict[str, Stored]:
    """The entry of `stored` for each of `shapes`, once their names, shapes and types are known to agree."""
    stored = dict(stored)
    if HEAD in stored and HEAD not in shapes:
        head = stored.pop(HEAD)
        embedding = stored.setdefault(naming.embedding, head)
        if embedding is not head and not _are_equal(head, embedding):
            raise ValueError(f"{origin}: tie_word_embeddings is true, but {HEAD} differs from {naming.embedding}")
    for problem, names in (
        ("the checkpoint lacks", shapes.keys() - stored),
        (f"the model in its {CONFIG} has no place for", stored.keys() - shapes),
    ):
        if names:
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise ValueError(f"{origin}: {problem} the tensor {min(names)!r}{more}")
    for name, each in stored.items():
        if not dtypes.is_float(each.dtype):
            raise ValueError(
                f"{each.path}: {name!r} has type {each.dtype}; of quantised models, only bitsandbytes' 4-bit ones load"
            )
        if each.shape != (needed := shapes[name][:: -1 if each.is_transposed else 1]):
            raise ValueError(f"{each.path}: {name!r} has shape {each.shape}, but the settings call for {needed}")
    return {name: stored[name] for name in shapes}


def _are_equal(first: Stored, second: Stored) -> bool:
    return first.shape == second.shape and all(
        np.array_equal(first.array()[rows], second.array()[rows]) for rows in row_blocks(first.shape)
    )


def fingerprint(stored: Mapping[str, Stored]) -> str:
    """A hash of each tensor's name, shape and three samples. Training changes a tensor throughout."""
    digest = hashlib.sha256()
    for name, each in sorted(stored.items()):
        data = each.array().reshape(-1).view(np.uint8)
        digest.update(f"{name} {each.shape} {each.dtype.name}".encode())
        for start in (0, len(data) // 2, max(len(data) - _SAMPLE_BYTES, 0)):
            digest.update(data[start : start + _SAMPLE_BYTES].tobytes())
    return digest.hexdigest()[:32]
