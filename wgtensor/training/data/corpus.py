"""Cuts text and JSON Lines files into documents, and long documents into pieces that tokenize alike."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wgtensor.training.data.text import BYTE_ORDER_MARK, check_encoding, read_text

PIECE_CHARACTERS = 1 << 15
_SEPARATOR = "\n\n"
_BLANK = " \t\n"
_MOST_HELD_BACK = 1 << 20
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
# The last place that no token spans: before a space if possible, else at the end of a word or a line.
_BOUNDARIES = [re.compile(each, re.DOTALL) for each in (r".*\S(?= )", r".*[^\W_](?=[^\w'])", r".*\S(?=\s)")]


class Piece(NamedTuple):
    text: str
    starts_document: bool


@dataclass(frozen=True)
class Corpus:
    #: What the user called it, for messages.
    name: str
    files: list[Path]
    encoding: str | None = None
    text_field: str = "text"

    def __post_init__(self) -> None:
        if self.encoding is not None:
            check_encoding(self.encoding)

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.files)

    def pieces(self, advance: Callable[[int], object] = lambda count: None) -> Iterator[Piece]:
        """A document is a JSON Lines record, or a text file's section up to and including a blank line."""
        has_text = False
        for path in self.files:
            chunks = read_text(path, self.encoding, advance)
            is_json = path.suffix.lower() in _JSON_SUFFIXES
            for piece in self._records(path, chunks) if is_json else _sections(_trimmed(chunks)):
                has_text = has_text or bool(piece.text.strip())
                yield piece
        if not has_text:
            raise ValueError(f"{self.name}: the corpus is empty")

    def _records(self, path: Path, chunks: Iterable[str]) -> Iterator[Piece]:
        for number, line in enumerate(_lines(chunks), 1):
            # Files that were joined end to end have a mark in the middle.
            if line := line.lstrip(BYTE_ORDER_MARK).strip():
                text = self._text_of(line, f"{path}, line {number}")
                text = text.lstrip(BYTE_ORDER_MARK).replace("\r\n", "\n").replace("\r", "\n")
                if text:
                    yield from _cut(text, True)

    def _text_of(self, line: str, place: str) -> str:
        expected = f'each line must be a JSON object such as {{"{self.text_field}": "..."}}'
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{place}: not JSON ({getattr(error, 'msg', error)}); {expected}") from None
        if not isinstance(record, dict):
            raise ValueError(f"{place}: {expected}")
        if self.text_field not in record:
            found = ", ".join(list(record)[:8]) or "none"
            raise ValueError(f'{place}: no "{self.text_field}" field (it has {found}); choose one with --text-field')
        text = record[self.text_field]
        if not isinstance(text, str):
            raise ValueError(f'{place}: "{self.text_field}" must be a string, not {json.dumps(text)[:40]}')
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{place}: {text[error.start]!a} is only half of a Unicode character") from None
        return text


def _lines(chunks: Iterable[str]) -> Iterator[str]:
    unfinished: list[str] = []
    for chunk in chunks:
        *ends, rest = chunk.split("\n")
        for end in ends:
            yield "".join([*unfinished, end])
            unfinished.clear()
        unfinished.append(rest)
    yield "".join(unfinished)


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
