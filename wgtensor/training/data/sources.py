"""Takes the data flags to training and validation tokens: first to files, and with a tokenizer to a `Dataset`."""

from __future__ import annotations

import dataclasses
import functools
import os
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from wgtensor._serialization import PathLike
from wgtensor.training.data.batches import Split, Stream
from wgtensor.training.data.cache import cached_tokens
from wgtensor.training.data.corpus import Corpus, Tally, file_checksum, holds_records
from wgtensor.training.data.datasets import Dataset
from wgtensor.training.data.examples import ExampleEncoder, read_examples, write_examples
from wgtensor.training.data.files import Selection, describe_passed_over, listing, select_files
from wgtensor.training.data.layouts import TITLES
from wgtensor.training.data.options import DataOptions
from wgtensor.training.data.packing import Examples
from wgtensor.training.data.token_files import Shard
from wgtensor.training.data.tokenizer_lookup import load_tokenizer
from wgtensor.training.data.tokenizers import Tokenizer
from wgtensor.training.data.tokenizing import tokenize, validation_size, written_files
from wgtensor.training.reporting import Reporter

# With fewer, each example is too dear to spare.
_FEWEST_TO_HOLD_OUT = 100
_HELD_OUT_SHARE, _MOST_HELD_OUT = 20, 500


@dataclass(frozen=True)
class _Part:
    """The files of one split."""

    kind: str
    corpus: Corpus
    layouts: list[str]


@dataclass
class Source:
    """Data whose files have been found, but not yet tokenized."""

    options: DataOptions
    train: _Part
    val: _Part | None
    passed_over: dict[Path, str]
    reporter: Reporter
    _scans: dict[Shard, tuple[int, int]] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.train.kind

    @property
    def largest_token(self) -> int | None:
        """Known only for token files."""
        if self.kind != "tokens":
            return None
        parts = [each for each in (self.train, self.val) if each and each.kind == "tokens"]
        return max(largest for each in parts for largest, _ in self._scanned(self._shards(each)))

    def prepare(self, tokenizer: Tokenizer | None, cache: Path, reporter: Reporter | None = None) -> Dataset:
        """Tokens go in folders in `cache`, under names that let a resumed run find them again."""
        self.reporter = reporter or self.reporter
        holds_out = self.val is None and self.options.hold_out and not self.options.train_tokens
        train, val, tally = self._splits(self.train, tokenizer, cache, holds_out)
        largest = [(tally.counts["largest token"], self.train.corpus.name)]
        if self.val is not None:
            val, _, more = self._splits(self.val, tokenizer, cache, holds_out=False)
            largest.append((more.counts["largest token"], self.val.corpus.name))
            tally = Tally(tally.counts + more.counts, tally.first_bad_record or more.first_bad_record)
        shards = [shard for each in (train, val) if isinstance(each, Stream) for shard in each.shards]
        largest += [(scan[0], str(shard.path)) for shard, scan in zip(shards, self._scanned(shards), strict=True)]
        origins = self.describe(tally)
        if self.kind == "examples" and tokenizer is not None:
            origins["chat template"] = _describe_template(self._encoder(self.train, tokenizer), self.options)
        return Dataset(
            self.train.corpus.name, self.kind, train, val, self._checksum(train), max(largest), origins, tally
        )

    def describe(self, tally: Tally) -> dict[str, str]:
        layouts = [TITLES[each] for each in TITLES if tally.counts[each]]
        if self.kind == "tokens":
            widths = sorted({8 * each.dtype.itemsize for each in self._shards(self.train)})
            layouts = [f"{width}-bit tokens" for width in widths]
        elif self.kind == "text":
            has_fields = any(holds_records(each, self.options) for each in self.train.corpus.files)
            layouts = [TITLES["text"] + (f' in the field "{self.options.text_field}"' if has_fields else "")]
            layouts += [f"--layout {each} would read its {TITLES[each]} instead" for each in self.train.layouts[1:2]]
        rows = {
            "read": listing(self.train.corpus.files),
            "read for validation": listing(self.val.corpus.files) if self.val else "",
            "passed over": describe_passed_over(self.passed_over),
            "layout": "; ".join(layouts),
        }
        return {name: text for name, text in rows.items() if text}

    def _splits(
        self, part: _Part, tokenizer: Tokenizer | None, cache: Path, holds_out: bool
    ) -> tuple[Split, Split | None, Tally]:
        corpus, options = part.corpus, self.options
        if part.kind == "tokens":
            shards = self._shards(part)
            return (*_without_first_tokens(shards), Tally()) if holds_out else (Stream(shards), None, Tally())
        if tokenizer is None:
            raise ValueError(f"{corpus.name}: there is no tokenizer for this text; name one with --tokenizer")
        recipe = [part.kind, options.special_tokens_as_text, tokenizer.fingerprint()]
        if part.kind == "examples":
            encoder = self._encoder(part, tokenizer)
            write = functools.partial(write_examples, corpus, encoder)
            folder, tally = cached_tokens(corpus, [*recipe, encoder.fingerprint()], cache, write, self.reporter)
            examples = read_examples(folder)
            return (*_without_a_sample(examples), tally) if holds_out else (examples, None, tally)
        # Beside -j, the first tokens have always been a training shard of their own, which decides the batches.
        parts_head = holds_out or (part is self.train and bool(options.val_tokens))
        write = functools.partial(tokenize, corpus, tokenizer, parts_head)
        folder, tally = cached_tokens(corpus, [*recipe, parts_head], cache, write, self.reporter)
        shards = [Shard.open(path) for path in written_files(folder)]
        return (Stream(shards[1:]), Stream(shards[:1]), tally) if holds_out else (Stream(shards), None, tally)

    def _encoder(self, part: _Part, tokenizer: Tokenizer) -> ExampleEncoder:
        return ExampleEncoder(tokenizer, self.options, needs_template=part.layouts[:1] not in ([], ["completion"]))

    def _shards(self, part: _Part) -> list[Shard]:
        return [Shard.open(path, not self.options.is_first_version) for path in part.corpus.files]

    def _scanned(self, shards: Sequence[Shard]) -> list[tuple[int, int]]:
        """Each one's largest token and checksum."""
        if new := [each for each in shards if each not in self._scans]:
            with self.reporter.progress("checking tokens", sum(each.size for each in new)) as advance:
                for shard in new:
                    self._scans[shard] = shard.scan()
                    advance(shard.size)
        return [self._scans[each] for each in shards]

    def _checksum(self, split: Split) -> int:
        if isinstance(split, Examples):
            return zlib.crc32(np.stack([split.starts, split.sizes]).astype("<i8").tobytes(), file_checksum(split.path))
        assert isinstance(split, Stream)
        return zlib.crc32(np.array([checksum for _, checksum in self._scanned(split.shards)], "<i8").tobytes())


def _describe_template(encoder: ExampleEncoder, options: DataOptions) -> str:
    if encoder.format is None:
        return "none, so each completion directly follows its prompt"
    warning = ". It ends no answer with a special token, so the model will not learn to stop"
    return (options.chat_template or "the model's own") + (warning if encoder.format.end_of_turn is None else "")


def _without_first_tokens(shards: list[Shard]) -> tuple[Stream, Stream | None]:
    held_out, rest = shards[0].split(min(validation_size(sum(each.count for each in shards)), shards[0].count))
    return Stream([each for each in (rest, *shards[1:]) if each.count]), Stream([held_out]) if held_out.count else None


def _without_a_sample(examples: Examples) -> tuple[Examples, Examples | None]:
    if len(examples) < _FEWEST_TO_HOLD_OUT:
        return examples, None
    # Files are often sorted by source or topic, so their first examples would not stand for the rest.
    order = np.random.RandomState(0).permutation(len(examples))
    is_held_out = order < min(len(examples) // _HELD_OUT_SHARE, _MOST_HELD_OUT)
    return examples.only(~is_held_out), examples.only(is_held_out)


def find_data(options: DataOptions, exclude: Path | None = None, reporter: Reporter | None = None) -> Source:
    """With no training data named, it is Python's own documentation. The folder `exclude` is never read."""

    def selected(patterns: Sequence[str], only_tokens: object) -> Selection:
        # In version 1, all token files trained when -j was given, whatever their names.
        has_splits = not only_tokens and not (options.val_tokens and options.is_first_version)
        selection = select_files(patterns, options, exclude, has_splits)
        if only_tokens and selection.kind != "tokens":
            raise ValueError(
                f"{selection.train[0]}: not a token file. -i and -j take .bin token files; --data takes text"
            )
        return selection

    def part(patterns: Sequence[str], selection: Selection, files: list[Path]) -> _Part:
        return _Part(selection.kind, Corpus(" ".join(patterns), files, options), selection.layouts)

    val, passed_over, own_val = None, {}, []
    if patterns := options.train_tokens or options.data:
        found = selected(patterns, options.train_tokens)
        train, passed_over, own_val = part(patterns, found, found.train), found.passed_over, found.val
        if found.kind == "tokens" and not options.train_tokens and options.hold_out:
            own_val = own_val or _validation_twins(found.train)
        val = part(patterns, found, own_val) if own_val else None
    else:
        train = _Part("text", _python_documentation(options), [])
    if patterns := options.val_tokens or options.val_data:
        found = selected(patterns, options.val_tokens)
        val = part(patterns, found, found.val or found.train)
        passed_over = found.passed_over | passed_over | dict.fromkeys(own_val, "other validation data was named")
        passed_over = {path: reason for path, reason in passed_over.items() if path not in val.corpus.files}
    source = Source(options, train, val, passed_over, reporter or Reporter())
    for each in (train, val):
        if each is not None and each.kind == "tokens":
            # A bad header should be refused before any model is fetched.
            source._shards(each)
    return source


def _validation_twins(files: list[Path]) -> list[Path]:
    """As in llm.c, `val.bin` goes with the `train.bin` beside it."""
    twins = [path.with_name("val".join(path.name.rsplit("train", 1))) for path in files]
    return [path for path in twins if path not in files and path.is_file()]


def _python_documentation(options: DataOptions) -> Corpus:
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise ValueError("this Python lacks pydoc_data, the demo's text; name a text file with --data") from None
    return Corpus("Python's documentation (pydoc_data.topics)", [], options, "\n".join(topics.values()))


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="wgtensor-", ignore_cleanup_errors=True)


def _patterns(paths: PathLike | Sequence[PathLike]) -> list[str]:
    return [os.fspath(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def load_data(
    paths: PathLike | Sequence[PathLike],
    tokenizer: Tokenizer | PathLike | None = None,
    *,
    val_data: PathLike | Sequence[PathLike] = (),
    cache: PathLike | None = None,
    **options: Any,
) -> Dataset:
    """Reads and tokenizes data as `wgtensor train --data` does.

    Args:
        paths: Files, folders or globs.
        tokenizer: One from `load_tokenizer`, or a name for it, such as the model's. Token files need none.
        val_data: The validation data. By default it is a split of `paths`, or a part that is held out.
        cache: A folder that keeps the tokens for the next time. By default they go when the program ends.
        options: As the flags of the same names: `encoding`, `text_field`, `layout`, `chat_template`,
            `skip_bad_records`, `train_on_everything` and `special_tokens_as_text`. With `hold_out=False`, nothing
            is held out.
    """
    if unknown := options.keys() - {each.name for each in dataclasses.fields(DataOptions)}:
        raise TypeError(f"load_data: there is no option named {min(unknown)!r}")
    if not (patterns := _patterns(paths)):
        raise ValueError("load_data: name at least one file or folder")
    source = find_data(DataOptions(patterns, _patterns(val_data), **options))
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = load_tokenizer(os.fspath(tokenizer))
    return source.prepare(tokenizer, Path(_scratch().name if cache is None else cache).expanduser())
