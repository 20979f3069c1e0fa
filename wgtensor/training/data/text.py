"""Decodes a text file piece by piece, whatever its encoding and line endings."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

CHUNK_BYTES = 1 << 20
BYTE_ORDER_MARK = "\ufeff"
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKED_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-8", "utf-16-le", "utf-16-be")


def plain_name(path: Path) -> Path:
    """The name that the file has once it is unpacked."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


@contextmanager
def unpacked(path: Path, file: Any) -> Iterator[Any]:
    """The open `file`, through gzip if its name says so."""
    try:
        yield file if plain_name(path) == path else gzip.GzipFile(fileobj=file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: truncated, or not a gzip file ({error})") from None


def check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"--encoding {name}: there is no such text encoding; try utf-8, cp1252 or utf-16") from None


def _marked_encoding(head: bytes) -> str | None:
    return next((name for name in _MARKED_ENCODINGS if head.startswith(BYTE_ORDER_MARK.encode(name))), None)


def _unmarked_encoding(head: bytes) -> str:
    """UTF-16 shows in Latin text even with no mark: every other byte is zero, and the rest never are."""
    even, odd = head[0:4096:2], head[1:4096:2]
    for name, high, low in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if high.count(0) > len(high) / 2 and low.count(0) <= len(low) / 50:
            return name
    return "utf-8"


def _undecodable(path: Path, byte: int, offset: int, encoding: str) -> ValueError:
    return ValueError(
        f"{path}: byte 0x{byte:02x} at offset {offset} is not {encoding.upper()} text. If this is a text file, "
        "name its encoding, as in --encoding cp1252"
    )


def read_text(path: Path, encoding: str | None, advance: Callable[[int], object]) -> Iterator[str]:
    """The text with no byte-order mark and with `\\n` line endings. `advance` hears how many bytes were read.

    A byte-order mark settles the encoding, so that `encoding` can serve the other files of a mixed folder.
    """
    with path.open("rb") as stored, unpacked(path, stored) as file:
        data, start, is_first, reported = file.read(CHUNK_BYTES), 0, True, 0
        name = _marked_encoding(data) or encoding or _unmarked_encoding(data)
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(name)(), translate=True)
        while True:
            if encoding is None and name == "utf-8" and b"\0" in data:
                raise _undecodable(path, 0, start + data.index(0), name)
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeDecodeError as error:
                offset = start + len(data) - len(error.object) + error.start
                raise _undecodable(path, error.object[error.start], offset, name) from None
            except UnicodeError as error:
                raise ValueError(f"{path}: {error}; choose another --encoding than {name}") from None
            yield text.lstrip(BYTE_ORDER_MARK) if is_first else text
            if not data:
                return
            advance(stored.tell() - reported)
            reported = stored.tell()
            data, start, is_first = file.read(CHUNK_BYTES), start + len(data), False


def lines_of(chunks: Iterable[str]) -> Iterator[str]:
    """Each line with its ending. Files that were joined end to end have byte-order marks between, which go."""
    unfinished: list[str] = []
    for chunk in chunks:
        *ends, rest = chunk.split("\n")
        for end in ends:
            yield "".join([*unfinished, end, "\n"]).lstrip(BYTE_ORDER_MARK)
            unfinished.clear()
        unfinished.append(rest)
    yield "".join(unfinished).lstrip(BYTE_ORDER_MARK)
