"""Printing that is safe whatever the text, and whatever has become of the output."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from tqdm import tqdm

#: What a shell reports for a program that SIGPIPE ended.
BROKEN_PIPE_STATUS = 141
# Control characters but tab and newline, and the marks that reverse the text after them.
_HARMFUL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """`text` with its control characters spelled out, as in `\\x1b`."""
    return _HARMFUL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, io.StringIO())
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def show(text: str, end: str = "\n") -> None:
    print(harmless(text), end=end, flush=True)


def tell(text: str) -> None:
    """For messages that are not a command's result."""
    try:
        print(harmless(text), file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Sends the rest of a closed stream nowhere, or Python would complain of it at exit."""
    with suppress(OSError, ValueError), open(os.devnull, "w") as null:
        os.dup2(null.fileno(), stream.fileno())


@contextmanager
def progress(label: str, total: int, unit: str = "B") -> Iterator[Callable[[int], object]]:
    """A bar that shows only on a terminal, and only while the work lasts."""
    with tqdm(desc=label, total=total, disable=None, unit=unit, unit_scale=unit == "B", leave=False) as bar:
        yield bar.update
