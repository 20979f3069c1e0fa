"""Finds the files that a data flag names, and sorts them into training, validation and those passed over."""

from __future__ import annotations

import glob
import mimetypes
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wgtensor.training.data.corpus import holds_records, layouts_in
from wgtensor.training.data.options import DataOptions
from wgtensor.training.data.records import suffix_of
from wgtensor.training.data.text import plain_name
from wgtensor.training.data.token_files import is_token_file

_NOT_TEXT_SUFFIXES = {".bin", ".json", ".safetensors", ".npy", ".npz", ".pt", ".pkl", ".pyc", ".so", ".db", ".parquet"}
_NOT_TEXT_SUFFIXES |= {".pdf", ".zip", ".tar", ".gz", ".bz2", ".xz", ".zst", ".doc", ".docx", ".xls", ".xlsx", ".epub"}
_NOT_TEXT_TYPES = ("image/", "audio/", "video/", "font/")
# Python's own table, so that every machine reads the same files.
_TYPES = mimetypes.MimeTypes()
_ABOUT_THE_DATA = re.compile(r"readme|licen[cs]e|copying|notice|citation|dataset_card", re.IGNORECASE)
_SPLITS = dict.fromkeys(("train", "training"), "train") | dict.fromkeys(("test", "testing"), "test")
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val")


@dataclass
class Selection:
    #: "tokens", "text" or "examples".
    kind: str
    train: list[Path]
    val: list[Path] = field(default_factory=list)
    #: Each with the reason.
    passed_over: dict[Path, str] = field(default_factory=dict)
    #: Those that fit the first file's records, the one in use first.
    layouts: list[str] = field(default_factory=list)


def select_files(patterns: Sequence[str], options: DataOptions, exclude: Path | None, has_splits: bool) -> Selection:
    """Each pattern is a file, a folder or a glob. The folder `exclude` is never looked into."""
    passed_over: dict[Path, str] = {}
    files = [path for each in patterns for path in _files_of(each, options, exclude, passed_over)]
    layouts = {path: ["tokens"] if is_token_file(path) else layouts_in(path, options) for path in files}
    # A file in which nothing was recognised goes with the others, and reading it then says what is wrong.
    kinds = {_kind(found[0]): path for path, found in layouts.items() if found}
    if len(kinds) > 1:
        first, second = list(kinds)[:2]
        raise ValueError(f"{kinds[first]} holds {first} but {kinds[second]} holds {second}; name files of one kind")
    kind = next(iter(kinds), _kind(options.layout or "text"))
    splits = _splits(files, kind, options) if has_splits else {}
    train, val, test = (
        [each for each in files if splits.get(each, "train") == name] for name in ("train", "val", "test")
    )
    if train or val:
        passed_over |= dict.fromkeys(test, "the test split")
    if not train:
        train, val = val or test, []
    return Selection(kind, train, val, passed_over, layouts[train[0]])


def _kind(layout: str) -> str:
    return layout if layout in ("tokens", "text") else "examples"


def _split_of(name: str) -> str | None:
    """The split that a name such as `fineweb_val_000000.bin` or `test/part.json` gives."""
    return next((_SPLITS[word] for word in reversed(re.findall("[a-z]+", name.lower())) if word in _SPLITS), None)


def _splits(files: list[Path], kind: str, options: DataOptions) -> dict[Path, str]:
    """Words such as "test" are in many a name by chance, so they count only where the files look like splits."""
    if options.is_first_version:
        stems = {each: re.sub("dev|eval|test", "x", each.stem.lower()) for each in files if kind == "tokens"}
        return {each: split for each, stem in stems.items() if (split := _split_of(stem))}
    root = os.path.commonpath([os.path.abspath(each.parent) for each in files])
    names = {each: os.path.relpath(each, root) for each in files}
    splits = {each: split for each, name in names.items() if (split := _split_of(name))}
    if kind == "tokens":
        return splits
    whole_names = {plain_name(each).stem.lower() for each in splits}
    if "train" not in splits.values() and not whole_names & _SPLITS.keys():
        return {}
    prose = [each for each in files if not holds_records(each, options)]
    is_prose_split = set(prose) <= splits.keys() or any(plain_name(each).name == "train.txt" for each in prose)
    return {each: split for each, split in splits.items() if is_prose_split or holds_records(each, options)}


def _files_of(pattern: str, options: DataOptions, exclude: Path | None, passed_over: dict[Path, str]) -> list[Path]:
    """The file itself, a folder's data, or a glob's matches; in name order."""
    path = Path(pattern).expanduser()
    if path.is_dir():
        everything = list(_walk(path, exclude))
        reasons = _reasons_to_pass_over(path, everything, options)
        passed_over |= reasons
        if not (files := [each for each in everything if each not in reasons]):
            found = f". It has {describe_passed_over(reasons)}; to read one anyway, name it" if reasons else ""
            raise ValueError(f"{pattern}: this folder holds no text, records or token files{found}")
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


def _walk(folder: Path, exclude: Path | None) -> Iterator[Path]:
    for each in sorted(folder.iterdir()):
        if each.name.startswith(".") or (exclude is not None and each.resolve() == exclude.resolve()):
            continue
        if each.is_file():
            yield each
        elif each.is_dir() and not each.is_symlink():
            yield from _walk(each, exclude)


def _reasons_to_pass_over(folder: Path, files: list[Path], options: DataOptions) -> dict[Path, str]:
    shards = [each for each in files if each.parent == folder and each.suffix == ".bin"]
    if any(_split_of(each.stem) == "train" for each in shards):
        return {each: "not a token file" for each in files if each not in shards}
    if options.is_first_version:
        reasons = {each: "not text" for each in files if not _may_be_text(each)}
    else:
        reasons = _reasons_by_contents(folder, files, options)
    return reasons if len(reasons) < len(files) else {each: reasons[each] for each in files if each not in shards}


def _reasons_by_contents(folder: Path, files: list[Path], options: DataOptions) -> dict[Path, str]:
    reasons: dict[Path, str] = {}
    kinds: set[str] = set()
    for path in filter(lambda each: holds_records(each, options), files):
        # Other JSON files and tables are often only notes about the data.
        is_data = suffix_of(path) in (".jsonl", ".ndjson", ".parquet") or _split_of(path.name) is not None
        try:
            layouts = layouts_in(path, options)
        except ValueError as error:
            if is_data:
                raise
            reasons[path] = str(error).removeprefix(str(path)).lstrip(",: ")
        else:
            kinds.update(map(_kind, layouts[:1]))
            if not layouts and not is_data:
                reasons[path] = f'no "{options.text_field}" field and no chats'
    for path in filter(lambda each: not holds_records(each, options), files):
        name = plain_name(path)
        if not _may_be_text(name) or name.suffix == ".arrow":
            reasons[path] = "not text"
        elif _ABOUT_THE_DATA.fullmatch(name.stem) and (kinds or path.parent == folder):
            reasons[path] = "about the data"
        elif "examples" in kinds or (kinds and name.suffix.lower() not in (".txt", ".md")):
            reasons[path] = "not records"
    return reasons


def _may_be_text(path: Path) -> bool:
    kind = _TYPES.guess_type(path.name)[0] or ""
    return path.suffix.lower() not in _NOT_TEXT_SUFFIXES and not kind.startswith(_NOT_TEXT_TYPES)


def listing(items: Sequence[object], most: int = 12) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def describe_passed_over(reasons: dict[Path, str]) -> str:
    return listing([f"{path} ({reason})" for path, reason in reasons.items()])
