"""Checks one family of tuned kernels against known answers, and times it. Call these through `aside`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial

from wgtensor.checking.cases import Case
from wgtensor.checking.isolation import chosen_by, setting
from wgtensor.checking.trials import TRIALS, noise, product_work
from wgtensor.checking.verdicts import FAMILY, UNCOMPILED, WRONG, Choice, Rates
from wgtensor.dtypes import float32
from wgtensor.errors import CompileError, DeviceError
from wgtensor.kernels.tuning import seconds_of
from wgtensor.runtime.capabilities import Capabilities, Family
from wgtensor.stream import stream

# A smaller difference may be noise, or may not hold for other shapes, so the profile's choice stays.
_CLEARLY_SLOWER = 1.15
_COPIED_ELEMENTS = 1 << 23
# Gathers and serial kernels fall this far short of the work that is timed.
_FLOPS_MARGIN, _BYTES_MARGIN = 2, 8


def name_of(candidate: Hashable) -> str:
    return " ".join(map(str, candidate)) if isinstance(candidate, tuple) else str(candidate)


def only(family: Family | None, ruled_out: Sequence[Hashable] = ()) -> Capabilities:
    """The device with one tuned family, or with none."""
    others = frozenset(TRIALS.keys() - {family})
    return stream.device.caps.changed(disabled=others, measured=dict.fromkeys(ruled_out, 0.0))


def faults_of(runs: Sequence[tuple[Capabilities, Case]]) -> list[str | None]:
    """What is wrong with each case, on the kernels that its capabilities allow."""
    try:
        # Otherwise a kernel that never ran could pass with the answer that another left in the buffer.
        with stream.set_aside(), setting(stream.planner, poison=True):
            started = [chosen_by(caps, case.start) for caps, case in runs]
            return [None if case.is_right(each) else WRONG for (_, case), each in zip(runs, started, strict=True)]
    except DeviceError as error:
        if not isinstance(error.__context__, CompileError):
            raise
        # Only the check's own tensors were lost.
        stream.device.failure = None
    return [UNCOMPILED] if len(runs) == 1 else [fault for run in runs for fault in faults_of([run])]


def _each_alone(family: Family, candidates: Sequence[Hashable]) -> list[Capabilities]:
    every = TRIALS[family].candidates(only(family))
    return [only(family, [other for other in every if other != candidate]) for candidate in candidates]


def find_faults(family: Family, ruled_out: Sequence[Hashable] = ()) -> dict[str, str]:
    """As `Verdict.faults`. It raises DeviceError if the portable kernel fails too, since nothing can replace that."""
    trial, portable = TRIALS[family], only(None)
    # A software adapter takes seconds to compile each case.
    cases = trial.cases(portable)[: 1 if portable.is_cpu else None]
    candidates = trial.candidates(only(family, ruled_out))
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


def time_family(family: Family, ruled_out: Sequence[Hashable]) -> tuple[Choice, Mapping[str, float]]:
    """What the timings favour, and the FLOP/s of the launcher's pick, of its fallback and of each candidate."""
    trial, picked = TRIALS[family], only(family, ruled_out)
    if trial.workload is None:
        return Choice(), {}
    work, flops = trial.workload(picked.cores)
    stream.synchronize()
    candidates = [] if trial.follows else trial.candidates(picked)
    paths = [picked, only(trial.gives_way_to), *_each_alone(family, candidates)]
    usual, rival, *each = (flops / took for took in seconds_of([partial(chosen_by, caps, work) for caps in paths]))
    rates, best = dict(zip(map(name_of, candidates), each, strict=True)), max([usual, *each])
    choice = Choice(rival < _CLEARLY_SLOWER * best, rates if best > _CLEARLY_SLOWER * usual else {})
    return choice, {"as picked": usual, "without": rival, **rates}


def time_slowest_kernels() -> Rates:
    work, flops = product_work(float32, max(stream.caps.cores // 4, 1))
    x = noise((_COPIED_ELEMENTS,))
    stream.synchronize()
    multiplying, copying = seconds_of([partial(chosen_by, only(None), work), lambda: x + 1])
    return Rates(flops / multiplying / _FLOPS_MARGIN, 2 * x.nbytes / copying / _BYTES_MARGIN)
