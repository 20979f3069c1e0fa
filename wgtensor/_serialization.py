"""Safetensors files, and writes that either finish or leave the old file as it was."""

from __future__ import annotations

import json
import mmap
import os
import secrets
import shutil
import struct
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeAlias

import numpy as np
import safetensors

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import upload
from wgtensor.layout import Shape

__all__ = ["load", "save"]

PathLike: TypeAlias = str | os.PathLike[str]

FORMAT_VERSION = 1
_VERSION_KEY = "wgtensor_format"
_WINDOWS_PAUSES = (0.05, 0.2, 0.75, 2, 4)
_METADATA = "__metadata__"
_TYPES = {"BOOL": np.dtype("bool"), "BF16": dtypes.bfloat16, "C64": dtypes.complex64} | {
    f"{kind.upper()}{bits}": np.dtype(f"<{kind}{bits // 8}")
    for kind, sizes in (("f", (16, 32, 64)), ("i", (8, 16, 32, 64)), ("u", (8, 16, 32, 64)))
    for bits in sizes
}
_TYPE_NAMES = {dtype.name: name for name, dtype in _TYPES.items()}


@dataclass(frozen=True)
class Deferred:
    """A tensor that is computed only when its turn to be written comes, so that memory holds one at a time."""

    shape: Shape
    dtype: dtypes.DType
    #: Gives a tensor or an array, or an iterator of its blocks of rows. They are converted to `dtype`.
    compute: Callable[[], Any]


def _sync(path: Path) -> None:
    # Windows and some network file systems cannot sync a folder.
    with suppress(*((OSError,) if path.is_dir() else ())):
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _replace(source: Path, target: Path) -> None:
    """Windows cannot replace a file that any program has open, and virus scanners open each new one for a moment."""
    for pause in _WINDOWS_PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    try:
        os.replace(source, target)
    except PermissionError as error:
        if sys.platform == "win32":
            error.strerror = "it is read-only, or another program has it open"
        raise


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A free name beside `path`. What the block makes there is synced and renamed, or else removed."""
    target = path.resolve()
    temporary = target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.partial")
    try:
        yield temporary
        _sync(temporary)
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        _replace(temporary, target)
        _sync(target.parent)
    except OSError as error:
        if error.errno is None or not (error.filename is None or temporary.name in str(error.filename)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block has finished."""
    path = Path(path)
    if path.exists() and not path.is_file():
        error = IsADirectoryError if path.is_dir() else OSError
        raise error(f"{path}: cannot be replaced, because it is not a regular file")
    with _replacing(path) as temporary, temporary.open("xb") as file:
        yield file


def map_file(path: Path) -> np.ndarray:
    """A file's bytes, read as they are used. The mapping ends with the last array that looks into it."""
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            raise ValueError(f"{path}: the file is empty")
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


class TensorFile:
    """A safetensors file whose header has been checked against its size."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._bytes = map_file(self.path)
        self._start = 8 + int.from_bytes(self._bytes[:8].tobytes(), "little")
        try:
            with safetensors.safe_open(self.path, "numpy"):
                self._entries: dict[str, Any] = self._header()
        except safetensors.SafetensorError as error:
            raise ValueError(f"{self.path}: {self._diagnose(error)}") from None
        self.metadata: dict[str, str] = self._entries.pop(_METADATA, None) or {}
        self.shapes: dict[str, Shape] = {name: tuple(entry["shape"]) for name, entry in self._entries.items()}
        self.is_ours = _VERSION_KEY in self.metadata
        version = self.metadata.pop(_VERSION_KEY, str(FORMAT_VERSION))
        if version != str(FORMAT_VERSION):
            raise ValueError(
                f"{self.path}: has format version {version!r}, but this wgtensor reads {FORMAT_VERSION}; upgrade it"
            )

    def _header(self) -> Any:
        return json.loads(self._bytes[8 : self._start].tobytes())

    def _diagnose(self, error: Exception) -> str:
        size, lead = len(self._bytes), self._bytes[:9].tobytes()
        if lead[8:] != b"{" and size > 8:
            is_pickle = lead.startswith((b"PK\x03\x04", b"\x80"))
            return "not a safetensors file" + ("; it looks like a pickle, which is never loaded" if is_pickle else "")
        needed = self._start
        if needed <= size:
            with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
                needed += max(entry["data_offsets"][1] for name, entry in self._header().items() if name != _METADATA)
        if needed > size:
            return f"truncated: its header claims at least {needed:,} bytes, but the file holds {size:,}"
        return f"not a valid safetensors file: {str(error)!r}"

    def raw(self, name: str) -> np.ndarray:
        """One tensor in its stored type, as a view of the file."""
        if name not in self._entries:
            raise ValueError(f"{self.path}: has no tensor named {name!r}")
        kind, (start, end) = self._entries[name]["dtype"], self._entries[name]["data_offsets"]
        if kind not in _TYPES:
            raise ValueError(f"{self.path}: {name!r} has type {kind}, which is not supported")
        return self._bytes[self._start + start : self._start + end].view(_TYPES[kind]).reshape(self.shapes[name])

    def array(self, name: str) -> np.ndarray:
        """As `raw`, but bfloat16 becomes float32."""
        array = self.raw(name)
        return array.astype(np.float32) if array.dtype == dtypes.bfloat16 else array

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        del self._bytes


def _header_for(tensors: Mapping[str, Any], metadata: Mapping[str, str]) -> dict[str, Any]:
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save: needs a dict of tensors by name and then a path, not {type(tensors).__name__}")
    if not isinstance(metadata, Mapping) or not all(isinstance(x, str) for pair in metadata.items() for x in pair):
        raise TypeError("save: metadata must be a dict of strings to strings")
    entries = {}
    for name, value in tensors.items():
        if not isinstance(name, str) or name == _METADATA:
            raise TypeError(f"save: names must be strings other than {_METADATA!r}, not {name!r}")
        if not isinstance(value, Tensor | np.ndarray | np.generic | Deferred) or isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"save: {name!r} must be a tensor or a NumPy array, not {type(value).__name__}")
        if (kind := _TYPE_NAMES.get(value.dtype.name)) is None:
            raise TypeError(f"save: {name!r} has type {value.dtype}, which cannot be saved")
        entries[name] = {"dtype": kind, "shape": value.shape}
    # With the widest types first, every tensor is aligned.
    offset = 0
    for name in sorted(entries, key=lambda name: -tensors[name].dtype.itemsize):
        end = offset + prod(tensors[name].shape) * tensors[name].dtype.itemsize
        entries[name]["data_offsets"], offset = (offset, end), end
    return {_METADATA: {**metadata, _VERSION_KEY: str(FORMAT_VERSION)}, **entries}


def save(tensors: Mapping[str, Any], path: PathLike, metadata: Mapping[str, str] | None = None) -> None:
    """Writes named tensors or NumPy arrays to a safetensors file, with optional text metadata.

    The write is atomic: after a crash or a full disk, `path` holds what it held before.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     wg.save({"w": wg.tensor([1.0, 2.0])}, f"{folder}/w.safetensors")
    ...     wg.load(f"{folder}/w.safetensors")["w"].tolist()
    [1.0, 2.0]
    """
    header = _header_for(tensors, {} if metadata is None else metadata)
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    with atomic_file(path) as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name in sorted(tensors, key=lambda name: header[name]["data_offsets"]):
            _write(file, name, tensors[name], _TYPES[header[name]["dtype"]])


def _write(file: BinaryIO, name: str, tensor: Any, dtype: dtypes.DType) -> None:
    value, written = tensor.compute() if isinstance(tensor, Deferred) else tensor, 0
    for block in value if isinstance(value, Iterator) else (value,):
        array = np.ascontiguousarray(block.numpy() if isinstance(block, Tensor) else block, dtype)
        file.write(array.reshape(-1).view(np.uint8).data)
        written += array.size
    if written != prod(tensor.shape):
        raise ValueError(f"save: {name!r} has {written:,} elements, which does not fit its shape {tensor.shape}")


def load(path: PathLike) -> dict[str, Tensor]:
    """The tensors in a safetensors file, by name. Nothing in the file is ever run.

    What `save` wrote from tensors keeps its type. float64, and bfloat16 from other programs, become float32, and
    other integer types int32. A file that is truncated, or whose header does not match its contents, raises
    `ValueError`.
    """
    with TensorFile(path) as file:
        read = file.raw if file.is_ours else file.array
        return {name: upload(dtypes.host_array(read(name), None, f"{path}: {name!r}")) for name in file.shapes}
