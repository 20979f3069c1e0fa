"""Turns the data flags into training and validation tokens."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wgtensor.errors import format_bytes
from wgtensor.training.data.corpus import Corpus
from wgtensor.training.data.files import are_token_files, checksum, find_files
from wgtensor.training.data.token_files import Shard, split_of
from wgtensor.training.data.tokenizers import Tokenizer
from wgtensor.training.data.tokenizing import tokenize, validation_size, written_files
from wgtensor.training.reporting import Reporter
from wgtensor.training.settings import Settings

TOKENS_FOLDER_PREFIX = "tokens-"


@dataclass(frozen=True)
class Dataset:
    name: str
    train: list[Shard]
    val: list[Shard]
    #: Of the training tokens, so that a resumed run notices other data.
    checksum: int
    largest_token: int
    largest_in: Shard

    @staticmethod
    def scanned(name: str, train: list[Shard], val: list[Shard], reporter: Reporter) -> Dataset:
        shards = [*train, *val]
        scans = []
        with reporter.progress("checking tokens", sum(each.count * each.dtype.itemsize for each in shards)) as advance:
            for shard in shards:
                scans.append(shard.scan())
                advance(shard.count * shard.dtype.itemsize)
        largest, checksums = np.array(scans, "<i8").T
        total = zlib.crc32(checksums[: len(train)].tobytes())
        return Dataset(name, train, val, total, int(largest.max()), shards[int(largest.argmax())])

    def check_vocabulary(self, vocab_size: int) -> None:
        if self.largest_token >= vocab_size:
            raise ValueError(
                f"{self.largest_in.path}: token {self.largest_token} is outside the model's vocabulary of "
                f"{vocab_size}. Use the tokenizer and the --model that belong together"
            )


def find_data(settings: Settings, out: Path | None, scratch: Path, reporter: Reporter) -> Corpus | Dataset:
    """Text that is still to be tokenized, or token files that have been checked."""
    val: list[Shard]
    if settings.train_tokens:
        name, train, val = " ".join(settings.train_tokens), _open_shards(settings.train_tokens), []
    elif settings.data:
        name, files = " ".join(settings.data), [path for each in settings.data for path in find_files(each, out)]
        if not are_token_files(files):
            return Corpus(name, files, settings.encoding, settings.text_field)
        train, val = ([Shard.open(path) for path in files], []) if settings.val_tokens else _split(files)
    else:
        return _python_documentation(scratch)
    return Dataset.scanned(name, train, _open_shards(settings.val_tokens or []) or val, reporter)


def tokenized(corpus: Corpus, tokenizer: Tokenizer, settings: Settings, home: Path, reporter: Reporter) -> Dataset:
    """The token files go in `home`, under a name that lets a resumed run find them again."""
    recipe = repr((corpus.encoding, corpus.text_field, tokenizer.end_of_text, [each.suffix for each in corpus.files]))
    key = zlib.crc32(recipe.encode() + b"".join(tokenizer.files().values()), checksum(corpus.files))
    folder = home / f"{TOKENS_FOLDER_PREFIX}{key:08x}"
    if not (folder / "val.bin").exists():
        reporter.note(f"tokenizing {corpus.name} ({format_bytes(corpus.size)})")
        with reporter.progress("tokenizing", corpus.size) as advance:
            tokenize(corpus, tokenizer, folder, advance)
    val, *train = map(Shard.open, written_files(folder))
    if settings.val_tokens:
        return Dataset.scanned(corpus.name, [val, *train], _open_shards(settings.val_tokens), reporter)
    return Dataset.scanned(corpus.name, train, [val], reporter)


def _open_shards(patterns: Sequence[str]) -> list[Shard]:
    files = [path for pattern in patterns for path in find_files(pattern)]
    if files and not are_token_files(files):
        raise ValueError(f"{files[0]}: not a token file. -i and -j take .bin token files; --data takes text")
    return [Shard.open(path) for path in files]


def _split(files: list[Path]) -> tuple[list[Shard], list[Shard]]:
    """Validation is the files named so, or those beside a file named "train", or else the first tokens."""
    val = [path for path in files if split_of(path) == "val"]
    train = [path for path in files if path not in val]
    if not train:
        train, val = val, []
    elif not val:
        twins = [path.with_name("val".join(path.name.rsplit("train", 1))) for path in train]
        val = [path for path in twins if path not in train and path.is_file()]
    shards = [Shard.open(path) for path in train]
    if val:
        return shards, [Shard.open(path) for path in val]
    held_out, rest = shards[0].split(min(validation_size(sum(each.count for each in shards)), shards[0].count))
    return [each for each in (rest, *shards[1:]) if each.count], [held_out] if held_out.count else []


def _python_documentation(scratch: Path) -> Corpus:
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise ValueError("this Python lacks pydoc_data, the demo's text; name a text file with --data") from None
    path = scratch / "topics.txt"
    path.write_bytes("\n".join(topics.values()).encode())
    return Corpus("Python's documentation (pydoc_data.topics)", [path])
