"""Streams the records of JSON, CSV and Parquet files, each with its place in the file."""

from __future__ import annotations

import csv
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from wgtensor.errors import missing_extra
from wgtensor.training.data.text import lines_of, plain_name, read_text, unpacked

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|"}
_PARQUET = ".parquet"
RECORD_SUFFIXES = (*JSON_SUFFIXES, *_DELIMITERS, _PARQUET)
_LINES_ABOVE_HEADER = 20
_LONGEST_CELL = 2**31 - 1
_PARQUET_ROWS = 256
_LONGEST_JSON_WORD = len("-Infinity")
_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")


class Record(NamedTuple):
    #: Such as "chats.jsonl, line 3".
    place: str
    fields: dict[str, Any]
    #: Why it could not be read, if so.
    problem: str | None = None


def suffix_of(path: Path) -> str:
    return plain_name(path).suffix.lower()


def read_records(
    path: Path, encoding: str | None, is_header: Callable[[Sequence[str]], bool], advance: Callable[[int], object]
) -> Iterator[Record]:
    """`is_header` knows a table's header by its names. `advance` hears how many bytes were read."""
    suffix = suffix_of(path)
    if suffix == _PARQUET:
        return _parquet_rows(path, advance)
    chunks = read_text(path, encoding, advance)
    if suffix in _DELIMITERS:
        return _table_rows(path, lines_of(chunks), _DELIMITERS[suffix], is_header)
    head = ""
    while len(head.lstrip()) < _LONGEST_JSON_WORD and (chunk := next(chunks, None)) is not None:
        head += chunk
    spans_lines = re.match(r"\s*(\[|\{[ \t]*\n)", head)
    chunks = itertools.chain([head], chunks)
    return _json_values(path, chunks) if spans_lines else _json_lines(path, lines_of(chunks))


def _json_record(place: str, value: object) -> Record:
    if isinstance(value, dict):
        return Record(place, value)
    return Record(place, {}, 'each record must be a JSON object, such as {"text": "..."} or {"messages": [...]}')


def _json_lines(path: Path, lines: Iterator[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if line := line.strip():
            place = f"{path}, line {number}"
            try:
                yield _json_record(place, _DECODER.decode(line))
            except (ValueError, RecursionError) as error:
                yield Record(place, {}, f"not JSON ({getattr(error, 'msg', error)}); each line must hold one object")


def _json_values(path: Path, chunks: Iterator[str]) -> Iterator[Record]:
    """The items of an array, or objects that each span lines. Past bad JSON there is no next record to skip to."""
    text, start, line, is_in_array = "", 0, 1, False

    def read_more() -> bool:
        # Doubling keeps the time for a long record linear.
        nonlocal text, start
        more = "".join(itertools.islice(filter(None, chunks), 1))
        while len(more) < len(text) - start and (chunk := next(chunks, None)) is not None:
            more += chunk
        text, start = text[start:] + more, 0
        return bool(more)

    while start < len(text) or read_more():
        end = _BETWEEN_RECORDS.match(text, start).end()  # type: ignore[union-attr]
        if end == start and text[start] == "[]"[is_in_array]:
            end, is_in_array = start + 1, not is_in_array
        elif end == start:
            try:
                value, end = _DECODER.raw_decode(text, start)
            except json.JSONDecodeError as error:
                at = line + text.count("\n", start, error.pos)
                is_cut = error.msg.startswith("Unterminated") or error.pos + _LONGEST_JSON_WORD >= len(text)
                if is_cut and read_more():
                    continue
                raise ValueError(f"{path}, line {at}: not JSON ({error.msg})") from None
            except RecursionError:
                raise ValueError(f"{path}, line {line}: this record is nested too deeply") from None
            yield _json_record(f"{path}, line {line}", value)
        line, start = line + text.count("\n", start, end), end
    if is_in_array:
        raise ValueError(f"{path}, line {line}: truncated: the JSON array has no closing bracket")


def _find_header(head: list[str], delimiters: str, is_header: Callable[[Sequence[str]], bool]) -> tuple[int, str]:
    """The header's line and delimiter. Spreadsheets put titles above it, and the delimiter varies by country."""
    for index, line in enumerate(head):
        for delimiter in delimiters:
            if is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])):
                return index, delimiter
    first = next((index for index, line in enumerate(head) if line.strip()), 0)
    return first, max(delimiters, key=head[first].count)


def _table_rows(
    path: Path, lines: Iterator[str], delimiters: str, is_header: Callable[[Sequence[str]], bool]
) -> Iterator[Record]:
    csv.field_size_limit(_LONGEST_CELL)
    head = list(itertools.islice(lines, _LINES_ABOVE_HEADER))
    above, delimiter = _find_header(head, delimiters, is_header)
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": f"{delimiter} " in head[above]}
    names = next(csv.reader([head[above]], **dialect), [])
    if repeated := [name for name in names if name.strip() and names.count(name) > 1]:
        raise ValueError(f'{path}, line {above + 1}: two columns are named "{repeated[0]}"')
    rows = csv.reader(itertools.chain(head[above + 1 :], lines), strict=True, **dialect)
    while True:
        place = f"{path}, line {above + rows.line_num + 2}"
        try:
            cells = next(rows, None)
        except csv.Error as error:
            yield Record(place, {}, f'badly quoted ({error}); a " inside a quoted cell is written as ""')
            continue
        if cells is None:
            return
        if "".join(cells[len(names) :]).strip():
            problem = f"{len(cells)} cells under {len(names)} columns; put quotes round a cell that has {delimiter!r}"
            yield Record(place, {}, problem)
        elif "".join(cells).strip() and cells != names:
            yield Record(place, dict(zip(names, cells, strict=False)))


def _parquet_rows(path: Path, advance: Callable[[int], object]) -> Iterator[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra(f"{path}: Parquet", "parquet") from None
    with path.open("rb") as stored:
        # A name that ends in .parquet.gz often means only that the columns inside are compressed.
        is_bare = stored.peek(4).startswith(b"PAR1")
        with nullcontext(stored) if is_bare else unpacked(path, stored) as file:
            try:
                table, numbers = pyarrow.parquet.ParquetFile(file), itertools.count(1)
                for batch in table.iter_batches(_PARQUET_ROWS, use_threads=False):
                    for row in batch.to_pylist():
                        fields = {name: _without_nulls(value) for name, value in row.items()}
                        yield Record(f"{path}, row {next(numbers)}", fields)
                    advance(path.stat().st_size * len(batch) // table.metadata.num_rows)
            except (pyarrow.ArrowException, OSError) as error:
                raise ValueError(f"{path}: truncated, or not a Parquet file ({error})") from None


def _without_nulls(value: Any) -> Any:
    """A column gives each of its objects every key that any of them has, with nulls for those that it lacked."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
