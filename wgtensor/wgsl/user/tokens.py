"""Cuts a user's WGSL into tokens, and refuses the names that would lead around the bounds checks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

NAME = re.compile(r"[^\W\d]\w*")
NUMBER = re.compile(r"0[xX][\da-fA-F.]*(?:[pP][+-]?\d+)?\w*|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\w*")
# A ">" is always a token of its own, because it may close a template list.
_SYMBOL = r"(?:\+\+|--)(?=\s*[;)])|->|&&|\|\||(?:<<|[-+*/%&|^<=!])=?|\S"
_TOKEN = re.compile(f"{NAME.pattern}|{NUMBER.pattern}|{_SYMBOL}")
_COMMENT_START = re.compile(r"//.*|/\*")
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_REFUSED = {
    r"wg_(tensor|bounds)\w*": "is reserved; reach a tensor x through x_get and x_set",
    r"subgroupMatrix(Load|Store)|buffer(Array)?View": "is not available, since its accesses cannot be checked",
    r"var\s*<\s*(?!workgroup\b|private\b|function\b)\w+": "is not available; pass data as inputs, outputs and params",
    r"override": "is not available; use const, or params",
}


class SourceError(Exception):
    """A mistake in a user's source, at a line that counts from 1."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


class Token(NamedTuple):
    text: str
    start: int
    line: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def without_comments(source: str) -> str:
    """The same lines, with no comments and no indentation. Block comments nest."""
    source = "\n".join(source.splitlines())
    kept, at = [], 0
    while comment := _COMMENT_START.search(source, at):
        end, depth = comment.end(), int(comment[0] == "/*")
        while depth:
            if (edge := _COMMENT_EDGE.search(source, end)) is None:
                raise SourceError(source.count("\n", 0, comment.start()) + 1, "this comment never ends")
            end, depth = edge.end(), depth + (1 if edge[0] == "/*" else -1)
        kept += [source[at : comment.start()], " ", "\n" * source.count("\n", comment.start(), end)]
        at = end
    return "\n".join(line.strip() for line in "".join([*kept, source[at:]]).split("\n"))


def tokenize(code: str) -> Iterator[Token]:
    """The tokens of source that has no comments."""
    line, at = 1, 0
    for match in _TOKEN.finditer(code):
        line, at = line + code.count("\n", at, match.start()), match.start()
        yield Token(match[0], at, line)


def refuse_unchecked_access(code: str) -> None:
    """Raises if `code` names a raw binding or an unchecked function, or declares a binding."""
    for pattern, reason in _REFUSED.items():
        if found := re.search(rf"(?<!\w)(?:{pattern})(?!\w)", code):
            raise SourceError(code.count("\n", 0, found.start()) + 1, f"{found[0]!r} {reason}")
