"""Decides which tuned kernels the device may use. Each family is checked when a program first needs it.

Timings differ from one run to the next, and results must not. So a timing counts only once it is in the cache, and
a training run keeps its own record of the choices.
"""

from __future__ import annotations

import hashlib
import os
import platform
import sys
import time
import warnings
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from wgtensor import wgsl
from wgtensor._version import __version__
from wgtensor.checking import examining
from wgtensor.checking.examining import name_of
from wgtensor.checking.isolation import aside
from wgtensor.checking.trials import TRIALS
from wgtensor.checking.verdicts import FAMILY, UNCOMPILED, VERSION, WRONG, Choice, Entry, Verdict
from wgtensor.kernels.tuning import cache_folder
from wgtensor.runtime.capabilities import Capabilities, Family
from wgtensor.runtime.device import Device
from wgtensor.runtime.profiles import NVIDIA, SOFTWARE
from wgtensor.stream import stream

# Past this, the families that remain are checked but not timed, which keeps the whole within ten seconds.
_TIMING_SECONDS = 5.0
# The profiles whose fragments the project has run. Any other's are used only once they have passed.
_TRIED_FRAGMENTS = (NVIDIA, SOFTWARE)


def is_switched_on() -> bool:
    return os.environ.get("WGTENSOR_CHECK", "").strip() != "0"


class Judge:
    """The `judge` of `caps`. A choice in `imposed` takes the place of the timings, but not of the check."""

    def __init__(self, device: Device, imposed: Mapping[Family, Choice] | None = None) -> None:
        self._device = device
        self.imposed = dict(imposed or {})
        self.verdicts: dict[Family, Verdict] = {}
        self.choices: dict[Family, Choice] = {}
        self._measured: dict[Hashable, float] = {}
        self._seconds = 0.0
        self.caps = device.caps.changed(judge=self, measured=self._measured)

    def __call__(self, family: Family) -> bool:
        if family not in self.choices:
            with stream.lock:
                self.choices[family] = self._decide(family)
        return self.choices[family].is_used

    def _decide(self, family: Family) -> Choice:
        trial = TRIALS[family]
        if trial.follows is not None:
            self(trial.follows)
        candidates = trial.candidates(examining.only(family))
        if not trial.applies(self.caps) or self._rules_out_all(candidates):
            return Choice(is_used=False)
        if family not in self.verdicts:
            self.verdicts[family] = self._verdict(family)
        self._set_pace()
        faults, choice = self.verdicts[family].faults, self.imposed.get(family, self.verdicts[family].choice)
        if WRONG in faults.values():
            what = "are not used" if FAMILY in faults else "are not all used"
            message = (
                f"the tuned kernels for {trial.title} {WRONG} on {self._device.adapter}, so they {what}. Results "
                "are right, but may be slower. Please report it with the output of `wgtensor check`"
            )
            warnings.warn_explicit(message, RuntimeWarning, "wgtensor", 0)
        rates = {} if trial.follows else {**choice.rates, **dict.fromkeys(faults.keys() - {FAMILY}, 0.0)}
        self._measured.update((each, rates[name_of(each)]) for each in candidates if name_of(each) in rates)
        return Choice(choice.is_used and FAMILY not in faults and not self._rules_out_all(candidates), rates)

    def rule_out(self, family: Family) -> None:
        self.choices[family] = Choice(is_used=False)

    def _rules_out_all(self, candidates: list[Hashable]) -> bool:
        return bool(candidates) and all(self._measured.get(each) == 0 for each in candidates)

    def _verdict(self, family: Family) -> Verdict:
        if not is_switched_on():
            is_untried = family.endswith("fragments") and self.caps.profile not in _TRIED_FRAGMENTS
            return Verdict({FAMILY: UNCOMPILED} if is_untried else {})
        entry, started = self.entry(family), time.perf_counter()
        verdict = entry.read()
        if verdict is None:
            is_timed = not self.caps.is_cpu and self._seconds < _TIMING_SECONDS and entry.can_be_written()
            self._say(f"checking{' and timing' * is_timed} {TRIALS[family].title}")
            verdict = self.examine(family, is_timed)[0]
            entry.write(verdict)
            verdict = entry.read() or Verdict(verdict.faults)
        self._seconds += time.perf_counter() - started
        return verdict

    def examine(self, family: Family, is_timed: bool) -> tuple[Verdict, Mapping[str, float]]:
        """A fresh verdict, and the FLOP/s behind it."""
        trial = TRIALS[family]
        candidates = trial.candidates(examining.only(family)) if trial.follows else []
        ruled_out = [each for each in candidates if self._measured.get(each) == 0]
        return aside(lambda: examining.examine(family, ruled_out, is_timed))

    def _set_pace(self) -> None:
        """It decides where work is cut for the watchdog, which changes no result."""
        # The tiles come first in `TRIALS`, and their pace allows for the portable kernel too.
        paces = (self.verdicts[family].pace for family in TRIALS if family in self.verdicts)
        if pace := next(filter(None, paces), None):
            for caps in (self.caps, self._device.caps):
                caps.set_rates(pace.flops_per_second, pace.bytes_per_second)

    def _say(self, doing: str) -> None:
        if sys.stderr is not None:
            with suppress(OSError, ValueError):
                sys.stderr.write(f"wgtensor: {doing} on {self._device.adapter.name} (once for each driver)\n")

    def entry(self, family: Family) -> Entry:
        return Entry(self._folder / family)

    @cached_property
    def _folder(self) -> Path:
        """One for each adapter, driver, runtime, set of features and release. Metal's driver is a part of macOS."""
        adapter, caps = self._device.adapter, self._device.caps
        features = (caps.f16, caps.subgroups, caps.matrices, caps.workgroup_bytes, caps.max_lanes)
        digest = hashlib.sha256(f"{adapter} {adapter.driver} {platform.mac_ver()[0]} {features} {__version__}".encode())
        for path in sorted(Path(wgsl.__file__).parent.rglob("*.wgsl")):
            digest.update(path.read_bytes())
        return cache_folder() / f"check-{digest.hexdigest()[:16]}"


def judged(device: Device) -> Capabilities:
    return Judge(device).caps


def choices(settle: bool = False) -> dict[str, Any]:
    """The choices made so far, as JSON. With `settle`, it first makes all others that timings could sway."""
    with stream.lock:
        judge = stream.caps.judge
        made: dict[Family, Choice] = {}
        if isinstance(judge, Judge):
            for family in TRIALS if settle and not judge.caps.is_cpu else ():
                judge(family)
            made = judge.imposed | judge.choices
        families = {family: asdict(made[family]) for family in sorted(made)}
        return {"version": VERSION, "adapter": str(stream.device.adapter), "families": families}


def impose(record: Any) -> None:
    """Has this process follow a record from `choices`, unless it is None or is another adapter's."""
    if record is None:
        return
    try:
        if record["version"] != VERSION:
            raise ValueError(f"their version is {record['version']!r}")
        adapter, stored = record["adapter"], record["families"]
        wanted = {family: Choice.parse(stored[family]) for family in TRIALS if family in stored}
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"the record of kernel choices cannot be read: {error!r}") from None
    with stream.lock:
        before = stream.caps.judge
        if adapter != str(stream.device.adapter) or not isinstance(before, Judge):
            return
        if all(before.choices.get(family, choice) == choice for family, choice in wanted.items()):
            before.imposed |= wanted
        else:
            # Launchers remember their plans for each `Capabilities`.
            judge = Judge(stream.device, before.imposed | wanted)
            judge.verdicts = before.verdicts
            stream.choose_by(judge.caps)
