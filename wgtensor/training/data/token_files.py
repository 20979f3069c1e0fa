"""llm.c's and nanoGPT's token files."""

from __future__ import annotations

import dataclasses
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

HEADER_BYTES = 1024
TOKENIZER_MAGIC = 20240328
_NARROW, _WIDE = np.dtype("<u2"), np.dtype("<u4")
#: Each magic number's version and token type. llm.c uses the second for Llama 3.
_FORMATS: dict[int, tuple[int, np.dtype[Any]]] = {20240520: (1, _NARROW), 20240801: (7, _WIDE)}
_OTHER_FILES = {TOKENIZER_MAGIC: "tokenizer", 20240326: "model"}
_SCAN_TOKENS = 1 << 22
_SAMPLE_BYTES = 1 << 20
# No vocabulary has many more than 2**18 tokens, so the upper 16 bits of a wide token are at most this.
_MOST_HIGH_BITS = 7
_FEWEST_TO_JUDGE = 8


def magic_of(path: Path) -> int:
    with path.open("rb") as file:
        return int.from_bytes(file.read(4), "little")


def is_token_file(path: Path) -> bool:
    return path.suffix.lower() == ".bin" or magic_of(path) in _FORMATS


def _headerless_type(path: Path, size: int) -> np.dtype[Any]:
    """nanoGPT's tokens have 16 bits. Wider ones show, because read that way they leave columns of zeros."""
    words = np.fromfile(path, _NARROW, min(size, _SAMPLE_BYTES) // 2)
    for dtype in (np.dtype("<u8"), _WIDE):
        if size % dtype.itemsize == 0 and size >= _FEWEST_TO_JUDGE * dtype.itemsize:
            low, high, *rest = words.reshape(-1, dtype.itemsize // 2).max(axis=0).tolist()
            if low and not any(rest) and (not high or high <= _MOST_HIGH_BITS < low):
                return dtype
    return _NARROW


@dataclass(frozen=True)
class Shard:
    """A run of tokens in a file."""

    path: Path
    dtype: np.dtype[Any]
    offset: int
    count: int

    @staticmethod
    def open(path: Path, may_be_wide: bool = True) -> Shard:
        """Checks the header against the file's size. With no header, the file is nanoGPT's."""
        size = path.stat().st_size
        with path.open("rb") as file:
            header = np.frombuffer(file.read(HEADER_BYTES).ljust(HEADER_BYTES, b"\0"), "<i4")
        magic, version, count = header[:3].tolist()
        if magic in _OTHER_FILES:
            raise ValueError(f"{path}: this is an llm.c {_OTHER_FILES[magic]} file, not a token file")
        if magic in _FORMATS:
            shard = Shard(path, _FORMATS[magic][1], HEADER_BYTES, count)
            shard._check_header(size, version, _FORMATS[magic][0])
        elif count > 0 and size - HEADER_BYTES in (2 * count, 4 * count) and not header[3:].any():
            raise ValueError(f"{path}: the header's magic number is {magic}, but a token file's is 20240520")
        elif size % 2:
            raise ValueError(f"{path}: truncated, or not a token file: {size} bytes cannot be 16-bit tokens")
        else:
            dtype = _headerless_type(path, size) if may_be_wide else _NARROW
            shard = Shard(path, dtype, 0, size // dtype.itemsize)
        if not shard.count:
            raise ValueError(f"{path}: the token file is empty")
        return shard

    def _check_header(self, size: int, version: int, known_version: int) -> None:
        if size < HEADER_BYTES:
            raise ValueError(f"{self.path}: truncated: {size} bytes is less than the {HEADER_BYTES}-byte header")
        if version != known_version:
            raise ValueError(f"{self.path}: token file version {version} is unknown; expected {known_version}")
        expected = HEADER_BYTES + self.size
        if size != expected:
            raise ValueError(
                f"{self.path}: {'truncated' if size < expected else 'wrong size'}: the header claims "
                f"{self.count} tokens ({expected} bytes), but the file holds {size} bytes"
            )

    @property
    def size(self) -> int:
        return self.count * self.dtype.itemsize

    def split(self, count: int) -> tuple[Shard, Shard]:
        rest = dataclasses.replace(self, offset=self.offset + count * self.dtype.itemsize, count=self.count - count)
        return dataclasses.replace(self, count=count), rest

    def map(self) -> np.ndarray:
        return np.memmap(self.path, self.dtype, "r", self.offset, (self.count,))

    def scan(self) -> tuple[int, int]:
        """The largest token and a checksum. Plain reads keep the file's pages out of this process's memory."""
        largest = checksum = 0
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.count, _SCAN_TOKENS):
                data = file.read(min(_SCAN_TOKENS, self.count - start) * self.dtype.itemsize)
                largest = max(largest, int(np.frombuffer(data, self.dtype).max()))
                checksum = zlib.crc32(data, checksum)
        return largest, checksum


class TokenWriter:
    """Writes an llm.c token file, with 32-bit tokens if the vocabulary needs them. `close` completes it."""

    def __init__(self, path: Path, vocab_size: int) -> None:
        self.count = 0
        self._magic = next(magic for magic, (_, dtype) in _FORMATS.items() if vocab_size <= 1 << 8 * dtype.itemsize)
        self._file = path.open("wb")
        self._file.write(bytes(HEADER_BYTES))

    def write(self, tokens: np.ndarray) -> None:
        self._file.write(tokens.astype(_FORMATS[self._magic][1]).tobytes())
        self.count += len(tokens)

    def close(self) -> None:
        with self._file as file:
            file.seek(0)
            file.write(np.array([self._magic, _FORMATS[self._magic][0], self.count], "<i4").tobytes())
            file.flush()
            os.fsync(file.fileno())
