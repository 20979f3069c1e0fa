"""Finds the files that a data flag names."""

from __future__ import annotations

import glob
import mimetypes
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from wgtensor.training.data.token_files import is_token_file, split_of

_NOT_TEXT_SUFFIXES = {".bin", ".json", ".safetensors", ".npy", ".npz", ".pt", ".pkl", ".pyc", ".so", ".db", ".parquet"}
_NOT_TEXT_SUFFIXES |= {".pdf", ".zip", ".tar", ".gz", ".bz2", ".xz", ".zst", ".doc", ".docx", ".xls", ".xlsx", ".epub"}
_NOT_TEXT_TYPES = ("image/", "audio/", "video/", "font/")
# Python's own table, so that every machine reads the same files.
_TYPES = mimetypes.MimeTypes()


def find_files(pattern: str, exclude: Path | None = None) -> list[Path]:
    """The file itself, a folder's token shards or else its text files, or a glob's matches; in name order."""
    path = Path(pattern).expanduser()
    if path.is_dir():
        everything = list(_walk(path, exclude))
        shards = [each for each in everything if each.parent == path and each.suffix == ".bin"]
        texts = [each for each in everything if _may_be_text(each)]
        files = shards if not texts or any(split_of(each) == "train" for each in shards) else texts
        if not files:
            raise ValueError(f"{pattern}: this folder holds no text, JSON Lines or token files")
    elif path.exists():
        files = [path]
    else:
        files = [Path(each) for each in sorted(glob.glob(str(path), recursive=True)) if os.path.isfile(each)]
        if not files:
            cause = "no file matches this pattern" if glob.escape(pattern) != pattern else "no such file or folder"
            raise FileNotFoundError(f"{pattern}: {cause}")
    for each in files:
        if not each.is_file():
            raise ValueError(f"{each}: this is not a regular file; save the data to one first")
    return files


def are_token_files(files: list[Path]) -> bool:
    """Whether these hold tokens rather than text. A mixture is refused."""
    kinds = {is_token_file(each): each for each in files}
    if len(kinds) > 1:
        raise ValueError(f"{kinds[True]} holds tokens but {kinds[False]} holds text; name files of one kind")
    return True in kinds


def checksum(files: Iterable[Path]) -> int:
    total = 0
    for path in files:
        with path.open("rb") as file:
            while data := file.read(1 << 20):
                total = zlib.crc32(data, total)
        total = zlib.crc32(b"end of file", total)
    return total


def _walk(folder: Path, exclude: Path | None) -> Iterator[Path]:
    for each in sorted(folder.iterdir()):
        if each.name.startswith(".") or (exclude is not None and each.resolve() == exclude.resolve()):
            continue
        if each.is_file():
            yield each
        elif each.is_dir() and not each.is_symlink():
            yield from _walk(each, exclude)


def _may_be_text(path: Path) -> bool:
    kind = _TYPES.guess_type(path.name)[0] or ""
    return path.suffix.lower() not in _NOT_TEXT_SUFFIXES and not kind.startswith(_NOT_TEXT_TYPES)
