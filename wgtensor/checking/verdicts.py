"""What a check found, and the cache that keeps it."""

from __future__ import annotations

import json
import math
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")
VERSION = 1
#: In place of a candidate's name: all of the family.
FAMILY = "family"
WRONG, UNCOMPILED = "gave wrong answers", "did not compile"
_FILE = "result.json"


def checked_rates(rates: Any) -> dict[str, float]:
    if not isinstance(rates, dict) or not all(type(each) is float and 0 <= each < math.inf for each in rates.values()):
        raise ValueError(f"{rates!r} are not rates")
    return rates


@dataclass(frozen=True)
class Choice:
    """All that decides which of a family's kernels run, and so the last bits of their results."""

    is_used: bool = True
    #: The FLOP/s of candidates by name, where the profile's guesses do not serve. 0 rules one out.
    rates: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def parse(cls, stored: Any) -> Choice:
        if not isinstance(stored["is_used"], bool):
            raise ValueError(f"{stored!r} is not a choice")
        return cls(stored["is_used"], checked_rates(stored["rates"]))


@dataclass(frozen=True)
class Verdict:
    #: `WRONG` or `UNCOMPILED`, by the name of a candidate or by `FAMILY`.
    faults: Mapping[str, str] = field(default_factory=dict)
    #: What the timings favour.
    choice: Choice = field(default_factory=Choice)

    @classmethod
    def parse(cls, stored: Any) -> Verdict:
        if any(fault not in (WRONG, UNCOMPILED) for fault in stored["faults"].values()):
            raise ValueError(f"{stored!r} is not a verdict")
        return cls(stored["faults"], Choice.parse(stored["choice"]))


@dataclass(frozen=True)
class Rates:
    """What the slowest kernels reach."""

    flops_per_second: float
    bytes_per_second: float

    @classmethod
    def parse(cls, stored: Any) -> Rates:
        if not all(checked_rates(stored).values()):
            raise ValueError(f"{stored!r} are not rates")
        return cls(**stored)


class Entry(Generic[T]):
    """One result in the cache. It has a folder to itself, since renaming a folder never replaces a full one.

    So of several processes that check at once, the first to finish decides for all.
    """

    def __init__(self, folder: Path, parse: Callable[[Any], T]) -> None:
        self._folder, self._parse = folder, parse

    def read(self) -> T | None:
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            stored = json.loads((self._folder / _FILE).read_bytes())
            if stored["version"] == VERSION:
                return self._parse(stored["result"])
        return None

    def can_be_written(self) -> bool:
        try:
            with self._draft():
                return True
        except OSError:
            return False

    def write(self, result: Any, replaces: bool = False) -> None:
        stored = {"format": "wgtensor-check", "version": VERSION, "result": asdict(result)}
        with suppress(OSError), self._draft() as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            (draft / _FILE).write_text(json.dumps(stored, indent=1), encoding="utf-8")
            if self._folder.exists() and (replaces or self.read() is None):
                shutil.move(self._folder, Path(scratch, "old"))
            draft.rename(self._folder)

    def _draft(self) -> tempfile.TemporaryDirectory[str]:
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=self._folder.parent)
