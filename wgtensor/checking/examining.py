"""Checks one family of tuned kernels against known answers, and times it. Call these through `aside`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from wgtensor.checking.cases import Case
from wgtensor.checking.isolation import chosen_by, setting
from wgtensor.checking.trials import TRIALS, noise
from wgtensor.checking.verdicts import FAMILY, UNCOMPILED, WRONG, Choice, Pace, Verdict
from wgtensor.errors import CompileError, DeviceError
from wgtensor.kernels.tuning import seconds_of
from wgtensor.runtime.capabilities import Capabilities, Family
from wgtensor.stream import stream

# A smaller difference may be noise, or may not hold for other shapes, so the profile's choice stays.
_CLEARLY_SLOWER = 1.15
_COPIED_ELEMENTS = 1 << 23
# Serial kernels and gathers may be this many times slower than the work that is timed.
_BELOW_TILES, _BELOW_PORTABLE, _BELOW_COPIES = 32, 2, 8


def name_of(candidate: Hashable) -> str:
    return " ".join(map(str, candidate)) if isinstance(candidate, tuple) else str(candidate)


def only(family: Family | None, ruled_out: Sequence[Hashable] = ()) -> Capabilities:
    """The device with one tuned family, or with none."""
    others = frozenset(TRIALS.keys() - {family})
    return stream.device.caps.changed(disabled=others, measured=dict.fromkeys(ruled_out, 0.0))


@contextmanager
def _surviving_compile_errors() -> Iterator[None]:
    """A kernel that does not compile ends the block, and loses only the block's own tensors."""
    try:
        with stream.set_aside():
            yield
    except DeviceError as error:
        if not isinstance(error.__context__, CompileError):
            raise
        stream.device.failure = None


def faults_of(runs: Sequence[tuple[Capabilities, Case]]) -> list[str | None]:
    """What is wrong with each case, on the kernels that its capabilities allow."""
    # Without the poison, a kernel that never ran could pass with the answer that another left in the buffer.
    with _surviving_compile_errors(), setting(stream.planner, poison=True):
        started = [chosen_by(caps, case.start) for caps, case in runs]
        return [None if case.is_right(each) else WRONG for (_, case), each in zip(runs, started, strict=True)]
    return [UNCOMPILED] if len(runs) == 1 else [fault for run in runs for fault in faults_of([run])]


def _each_alone(family: Family, candidates: Sequence[Hashable]) -> list[Capabilities]:
    every = TRIALS[family].candidates(only(family))
    return [only(family, [other for other in every if other != candidate]) for candidate in candidates]


def find_faults(family: Family, ruled_out: Sequence[Hashable], is_brief: bool) -> dict[str, str]:
    """As `Verdict.faults`. It raises DeviceError if the portable kernel fails too, since nothing can replace that."""
    trial, portable = TRIALS[family], only(None)
    # A software adapter takes seconds to compile each case.
    cases = trial.cases(portable)[: 1 if portable.is_cpu else None]
    # Candidates that are shared have each passed in the family that this one follows.
    candidates = [] if is_brief and trial.follows else trial.candidates(only(family, ruled_out))
    runs = [(caps, cases[0]) for caps in _each_alone(family, candidates)] + [(portable, case) for case in cases]
    found = faults_of(runs)
    for case, fault in zip(cases, found[len(candidates) :], strict=True):
        if fault is not None:
            raise DeviceError(
                f"the portable kernel for {trial.title} {fault} on {stream.device.adapter} ({case.name}), so this "
                "adapter cannot be trusted. Try another driver, and report it with the output of `wgtensor check`"
            )
    failed = {candidate: fault for candidate, fault in zip(candidates, found, strict=False) if fault}
    if failed and (trial.follows or len(failed) == len(candidates)):
        whole = list(failed.values())
    else:
        picked = only(family, [*ruled_out, *failed])
        whole = [fault for fault in faults_of([(picked, case) for case in cases]) if fault]
    faults = {name_of(candidate): fault for candidate, fault in failed.items()}
    return faults | ({FAMILY: WRONG if WRONG in whole else UNCOMPILED} if whole else {})


def time_family(family: Family, ruled_out: Sequence[Hashable], works: bool) -> tuple[Verdict, Mapping[str, float]]:
    """What the timings favour, and the FLOP/s behind that. Of a family that does not work, it times the fallback."""
    trial, picked = TRIALS[family], only(family, ruled_out)
    if trial.workload is None:
        return Verdict(), {}
    paths = {"without": only(trial.gives_way_to)}
    candidates = trial.candidates(picked) if works and not trial.follows else []
    if works:
        paths |= {"as picked": picked} | dict(
            zip(map(name_of, candidates), _each_alone(family, candidates), strict=True)
        )
    work, flops = trial.workload(picked.cores)
    stream.synchronize()
    seconds = seconds_of([partial(chosen_by, caps, work) for caps in paths.values()])
    rates = {name: flops / took for name, took in zip(paths, seconds, strict=True)}
    rival, *tuned = rates.values()
    best = max(tuned, default=rival)
    is_better_known = works and best > _CLEARLY_SLOWER * rates["as picked"]
    known = {name: rates[name] for name in map(name_of, candidates) if is_better_known}
    pace = None
    if trial.sets_pace:
        slowest = rival / _BELOW_TILES if trial.gives_way_to else max(best / _BELOW_TILES, rival / _BELOW_PORTABLE)
        pace = Pace(slowest, _copied_bytes_per_second() / _BELOW_COPIES)
    return Verdict({}, Choice(rival < _CLEARLY_SLOWER * best, known), pace), rates


def _copied_bytes_per_second() -> float:
    x = noise((_COPIED_ELEMENTS,))
    stream.synchronize()
    return 2 * x.nbytes / seconds_of([lambda: x + 1])[0]


def examine(family: Family, ruled_out: Sequence[Hashable], is_timed: bool) -> tuple[Verdict, Mapping[str, float]]:
    """A fresh verdict, and the FLOP/s behind it."""
    faults = find_faults(family, ruled_out, is_brief=not is_timed)
    failed = [each for each in TRIALS[family].candidates(only(family)) if name_of(each) in faults]
    if is_timed:
        # The program may have left no room for the large operands, and the fallback may be unchecked.
        with suppress(MemoryError), _surviving_compile_errors():
            timed, rates = time_family(family, [*ruled_out, *failed], FAMILY not in faults)
            return replace(timed, faults=faults), rates
    return Verdict(faults), {}
