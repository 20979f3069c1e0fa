"""Streams a corpus into validation and training token files."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from wgtensor.training.data.corpus import Corpus, Piece
from wgtensor.training.data.token_files import Shard, TokenWriter
from wgtensor.training.data.tokenizers import Tokenizer

VALIDATION_TOKENS = 32768
#: The header counts tokens in 31 bits.
SHARD_TOKENS = 1 << 30
_VALIDATION_SHARE = 10
_GROUP_CHARACTERS = 1 << 18
_GROUP_PIECES = 4096


def validation_size(tokens: int) -> int:
    """llm.c's split, but never more than a tenth of the corpus."""
    return min(VALIDATION_TOKENS, tokens // _VALIDATION_SHARE)


def written_files(folder: Path) -> list[Path]:
    """The files that `tokenize` left in `folder`: validation first, then the training shards in order."""
    return [*folder.glob("val.bin"), *folder.glob("train.bin"), *sorted(folder.glob("train_" + "[0-9]" * 4 + ".bin"))]


def tokenize(
    corpus: Corpus, tokenizer: Tokenizer, folder: Path, advance: Callable[[int], object] = lambda count: None
) -> list[Shard]:
    """Writes `val.bin` and `train.bin`. The folder changes only once the whole corpus has been read."""
    runs = tokenizer.encode_corpus(_groups(corpus.pieces(advance)))
    head = np.empty(0, np.uint32)
    for run in runs:
        head = np.concatenate([head, run])
        if validation_size(len(head)) == VALIDATION_TOKENS:
            break
    held_out = validation_size(len(head))
    if not held_out:
        raise ValueError(f"{corpus.name}: the corpus is too small: it has only {len(head)} tokens")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        scratch = Path(name)
        _write(scratch, "val", [head[:held_out]], tokenizer.vocab_size)
        _write(scratch, "train", itertools.chain([head[held_out:]], runs), tokenizer.vocab_size)
        for stale in written_files(folder):
            stale.unlink()
        # Validation goes last, so that its presence shows a complete set.
        for path in reversed(written_files(scratch)):
            path.replace(folder / path.name)
    return [Shard.open(path) for path in written_files(folder)]


def _groups(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Enough text to keep the tokenizer's threads busy, and little enough to keep its memory small."""
    group, size = [], 0
    for piece in pieces:
        group.append(piece)
        size += len(piece.text)
        if size >= _GROUP_CHARACTERS or len(group) == _GROUP_PIECES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _write(folder: Path, stem: str, runs: Iterable[np.ndarray], vocab_size: int) -> None:
    names = itertools.chain([f"{stem}.bin"], (f"{stem}_{number:04d}.bin" for number in itertools.count(1)))
    writer = None
    with ExitStack() as writers:
        for run in runs:
            while len(run):
                if writer is None or writer.count == SHARD_TOKENS:
                    writer = writers.enter_context(closing(TokenWriter(folder / next(names), vocab_size)))
                room = SHARD_TOKENS - writer.count
                writer.write(run[:room])
                run = run[room:]
