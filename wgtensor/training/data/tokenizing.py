"""Streams a corpus into validation and training token files."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from wgtensor.training.data.corpus import Advance, Corpus, Piece, Tally
from wgtensor.training.data.token_files import TokenWriter
from wgtensor.training.data.tokenizers import ByteTokenizer, Tokenizer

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
    patterns = [stem + ending for stem in ("val", "train") for ending in (".bin", "_" + "[0-9]" * 4 + ".bin")]
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def tokenize(corpus: Corpus, tokenizer: Tokenizer, validation: Corpus | bool, folder: Path, advance: Advance) -> Tally:
    """Writes `train.bin` and `val.bin`. The folder changes only once the whole corpus has been read.

    `validation` is a corpus of its own, or whether to hold out the first tokens of `corpus`.
    """
    tally = Tally()
    runs = _runs(corpus, tokenizer, tally, advance)
    head = np.empty(0, np.uint32)
    for run in runs:
        head = np.concatenate([head, run])
        if validation_size(len(head)) == VALIDATION_TOKENS:
            break
    held_out = validation_size(len(head)) if validation is True else 0
    if len(head) < 2 or (validation is True and not held_out):
        raise ValueError(f"{corpus.name}: the corpus is too small: it has only {len(head)} tokens")
    val_runs = _runs(validation, tokenizer, tally, advance) if isinstance(validation, Corpus) else [head[:held_out]]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        scratch = Path(name)
        _write(scratch, "val", val_runs, tokenizer.vocab_size)
        _write(scratch, "train", itertools.chain([head[held_out:]], runs), tokenizer.vocab_size)
        for stale in written_files(folder):
            stale.unlink()
        # Validation goes last, so that its presence shows a complete set.
        for path in reversed(written_files(scratch)):
            path.replace(folder / path.name)
    return tally


def _runs(corpus: Corpus, tokenizer: Tokenizer, tally: Tally, advance: Advance) -> Iterator[np.ndarray]:
    """The corpus's tokens. Documents are parted by the model's end and start tokens, where they do not spell them."""
    options, start, end = corpus.options, tokenizer.special.start, tokenizer.end_of_text
    if options.is_first_version:
        start, end = [], tokenizer.special.usual_end
    as_letters = options.special_tokens_as_text or options.is_first_version
    controls = set() if as_letters else set(tokenizer.controls.values())
    # As in llm.c, a model with no start token has its end token before the first document too.
    opening = start or ([] if end is None else [end])
    closing = [ord("\n")] if isinstance(tokenizer, ByteTokenizer) else [] if end is None else [end]
    last: list[int] | None = None
    for group in _groups(corpus.pieces(tally, advance)):
        parts: list[Sequence[int]] = []
        for piece, ids in zip(group, tokenizer.encode_pieces(group, as_letters), strict=True):
            if piece.starts_document:
                is_closed = last == closing
                if last is not None and not is_closed and closing != opening:
                    parts.append(closing)
                if list(ids[: len(opening)]) != opening and not (is_closed and closing == opening):
                    parts.append(opening)
            parts.append(ids)
            last = list(ids[-1:]) or last
            tally.counts["spelled"] += sum(map(controls.__contains__, ids)) if controls else 0
        yield np.concatenate(parts, dtype=np.min_scalar_type(tokenizer.vocab_size - 1), casting="unsafe")
    if start and last != closing:
        yield np.array(closing, np.uint32)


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
