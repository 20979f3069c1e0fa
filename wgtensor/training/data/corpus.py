"""Reads files as documents or as chats, and cuts long documents into pieces that tokenize alike."""

from __future__ import annotations

import itertools
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from wgtensor.training.data.layouts import document_of, layouts_of
from wgtensor.training.data.options import DataOptions
from wgtensor.training.data.records import JSON_SUFFIXES, RECORD_SUFFIXES, Record, read_records, suffix_of
from wgtensor.training.data.text import read_text

PIECE_CHARACTERS = 1 << 15
_SEPARATOR = "\n\n"
_BLANK = " \t\n"
_MOST_HELD_BACK = 1 << 20
_RECORDS_TO_JUDGE = 100
# The last place that no token spans: before a space if possible, else at the end of a line or of a word that is not
# inside the brackets of a special token.
_BOUNDARIES = [re.compile(each, re.DOTALL) for each in (r".*\S(?= )", r".*[^\W_](?=[^\w'|>\]｜▁])", r".*\S(?=\s)")]
Advance = Callable[[int], object]


class Piece(NamedTuple):
    text: str
    starts_document: bool


@dataclass
class Tally:
    """What reading a corpus came upon."""

    counts: Counter[str] = field(default_factory=Counter)
    first_bad_record: str | None = None


def holds_records(path: Path, options: DataOptions) -> bool:
    return suffix_of(path) in (JSON_SUFFIXES if options.is_first_version else RECORD_SUFFIXES)


def records_in(path: Path, options: DataOptions, advance: Advance = lambda count: None) -> Iterator[Record]:
    def is_header(names: Sequence[str]) -> bool:
        return bool(layouts_of(names, options.text_field))

    return read_records(path, options.encoding, is_header, advance)


def layouts_in(path: Path, options: DataOptions) -> list[str]:
    """Those that fit the first record that any fits, the preferred one first."""
    if not holds_records(path, options):
        return ["text"]
    records = itertools.islice(records_in(path, options), _RECORDS_TO_JUDGE)
    found = next(filter(None, (layouts_of(each.fields, options.text_field) for each in records)), [])
    if options.text_field != DataOptions.text_field or options.layout:
        return [each for each in found if each == (options.layout or "text")]
    return found


def file_checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while data := file.read(1 << 20):
            total = zlib.crc32(data, total)
    return total


@dataclass(frozen=True)
class Corpus:
    #: What the user called it, for messages.
    name: str
    files: list[Path]
    options: DataOptions
    #: Text that is in no file.
    text: str = ""

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.files) + len(self.text)

    def fingerprint(self) -> list[object]:
        """All that decides which records are read."""
        options = self.options
        reading = options.encoding, options.text_field, options.layout, options.skip_bad_records, options.data_version
        return [self.text, *reading, *((suffix_of(path), file_checksum(path)) for path in self.files)]

    @contextmanager
    def judging(self, record: Record, tally: Tally) -> Iterator[None]:
        """Names the record in a ValueError that the block raises, or counts it as skipped."""
        try:
            yield
        except (ValueError, RecursionError) as error:
            message = f"{record.place}: {record.problem or error}"
            if not self.options.skip_bad_records:
                raise ValueError(f"{message}\nTo leave out such records, add --skip-bad-records") from None
            tally.counts["bad"] += 1
            tally.first_bad_record = tally.first_bad_record or message

    def nothing_found(self, tally: Tally) -> ValueError:
        cause = f"every record is bad; the first is {tally.first_bad_record}" if tally.first_bad_record else None
        return ValueError(f"{self.name}: {cause or 'the corpus is empty'}")

    def pieces(self, tally: Tally, advance: Advance) -> Iterator[Piece]:
        """A document is a record's text, or a text file's section up to and including a blank line."""
        has_text = False
        in_files = itertools.chain.from_iterable(self._pieces_in(path, tally, advance) for path in self.files)
        for piece in itertools.chain(_sections(_trimmed([self.text])), in_files):
            has_text = has_text or bool(piece.text.strip())
            yield piece
        if not has_text:
            raise self.nothing_found(tally)

    def _pieces_in(self, path: Path, tally: Tally, advance: Advance) -> Iterator[Piece]:
        if not holds_records(path, self.options):
            yield from _sections(_trimmed(read_text(path, self.options.encoding, advance)))
            return
        for record in records_in(path, self.options, advance):
            text = ""
            with self.judging(record, tally):
                text = document_of(record.fields, self.options.text_field)
            if text:
                yield from _cut(text, True)


def _trimmed(chunks: Iterable[str]) -> Iterator[str]:
    """Drops the blank lines at both ends. Those in between are part of the text, as in llm.c."""
    blank, has_begun = "", False
    for chunk in chunks:
        text = blank + chunk
        if not has_begun:
            text = text[text.rfind("\n", 0, len(text) - len(text.lstrip(_BLANK))) + 1 :]
        end = max(len(text.rstrip(_BLANK)), len(text) - _MOST_HELD_BACK)
        blank, has_begun = text[end:], has_begun or end > 0
        yield text[:end]
    if has_begun:
        yield "".join(blank.partition("\n")[:2])


def _sections(chunks: Iterable[str]) -> Iterator[Piece]:
    rest, is_start, is_empty = "", True, True
    for chunk in chunks:
        is_empty = is_empty and not chunk
        *sections, rest = (rest + chunk).split(_SEPARATOR)
        for section in sections:
            yield from _cut(section + _SEPARATOR, is_start)
            is_start = True
        *finished, (rest, is_start) = _cut(rest, is_start)
        yield from finished
    if not is_empty:
        yield Piece(rest, is_start)


def _cut(text: str, is_start: bool) -> Iterator[Piece]:
    start = 0
    while len(text) - start > PIECE_CHARACTERS:
        limit = start + PIECE_CHARACTERS
        end = next((found.end() for each in _BOUNDARIES if (found := each.match(text, start, limit))), limit)
        yield Piece(text[start:end], is_start)
        start, is_start = end, False
    yield Piece(text[start:], is_start)
