"""What a check found, and the cache that keeps it."""

from __future__ import annotations

import json
import math
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

VERSION = 1
#: In place of a candidate's name: all of the family.
FAMILY = "family"
WRONG, UNCOMPILED = "gave wrong answers", "did not compile"
_FILE = "verdict.json"


def _checked_rates(rates: Any) -> dict[str, float]:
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
        return cls(stored["is_used"], _checked_rates(stored["rates"]))


@dataclass(frozen=True)
class Pace:
    """What even the slow kernels should reach."""

    flops_per_second: float
    bytes_per_second: float


@dataclass(frozen=True)
class Verdict:
    #: `WRONG` or `UNCOMPILED`, by the name of a candidate or by `FAMILY`.
    faults: Mapping[str, str] = field(default_factory=dict)
    #: What the timings favour.
    choice: Choice = field(default_factory=Choice)
    pace: Pace | None = None

    @classmethod
    def parse(cls, stored: Any) -> Verdict:
        faults, pace = stored["faults"], stored["pace"]
        if not set(faults.values()) <= {WRONG, UNCOMPILED} or not (pace is None or all(_checked_rates(pace).values())):
            raise ValueError(f"{stored!r} is not a verdict")
        return cls(faults, Choice.parse(stored["choice"]), None if pace is None else Pace(**pace))


class Entry:
    """One verdict in the cache. It has a folder to itself, since renaming a folder never replaces a full one.

    So of several processes that check at once, the first to finish decides for all.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self) -> Verdict | None:
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            stored = json.loads((self._folder / _FILE).read_bytes())
            if stored["version"] == VERSION:
                return Verdict.parse(stored["verdict"])
        return None

    def can_be_written(self) -> bool:
        try:
            with self._draft():
                return True
        except OSError:
            return False

    def write(self, verdict: Verdict, replaces: bool = False) -> None:
        stored = {"format": "wgtensor-check", "version": VERSION, "verdict": asdict(verdict)}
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
