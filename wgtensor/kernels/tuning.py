"""The autotuner: times the tilings of a product, and remembers the fastest for each adapter and driver.

A tiling is accepted only if it gives the default's result bit for bit. So tuning, or a cache that appears or
goes, never changes a result: not within a run, and not between a run and its resumption.
"""

from __future__ import annotations

import hashlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from wgtensor import layout
from wgtensor._version import __version__
from wgtensor.graph.modes import switched
from wgtensor.kernels.core import compute, with_layout
from wgtensor.kernels.tilings import Choice
from wgtensor.runtime.timing import timed
from wgtensor.stream import replays, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["autotune"]

CACHE_VERSION = 1
_MAX_CANDIDATES = 8
_RUNS = 5
_ENOUGH_SECONDS = 0.25
# A GPU that was idle runs slowly at first.
_WARM_UP_SECONDS = 0.05
# Below this gain the difference may be noise, and the default stays.
_MIN_GAIN = 0.98

Runner: TypeAlias = Callable[[Choice], "Tensor"]
searching: ContextVar[bool] = ContextVar("searching", default=os.environ.get("WGTENSOR_AUTOTUNE") == "1")


@contextmanager
def autotune() -> Iterator[None]:
    """Searches for the fastest kernel for each new shape of matrix product within the block.

    The choices are kept on disk, and used from then on, outside the block and in later runs too. They never
    change a result. `WGTENSOR_AUTOTUNE=1` switches the search on for a whole program.
    """
    with switched(searching, True):
        yield


def cache_folder() -> Path:
    folder = os.environ.get("WGTENSOR_CACHE_DIR")
    if not folder:
        system = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
        folder = os.path.join(system or os.path.expanduser("~/.cache"), "wgtensor")
    return Path(folder)


def cache_path() -> Path:
    """One file for each adapter, driver, runtime and release."""
    adapter = stream.device.adapter
    digest = hashlib.sha256(f"{adapter} {adapter.driver} {__version__}".encode()).hexdigest()
    return cache_folder() / f"tuning-{digest[:16]}.json"


def _read_cache() -> dict[str, object]:
    with suppress(OSError, ValueError, RecursionError):
        stored = json.loads(cache_path().read_bytes())
        if isinstance(stored, dict) and stored.get("version") == CACHE_VERSION:
            choices = stored.get("choices")
            return choices if isinstance(choices, dict) else {}
    return {}


def _write_cache(choices: dict[str, object]) -> None:
    """A cache that cannot be written only costs the next run a search."""
    path = cache_path()
    stored = {"format": "wgtensor-tuning", "version": CACHE_VERSION, "choices": _read_cache() | choices}
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            draft.write_text(json.dumps(stored, indent=1), encoding="utf-8")
            draft.replace(path)


class Tuner:
    def __init__(self) -> None:
        self._stored: dict[str, object] | None = None

    def _choices(self) -> dict[str, object]:
        if self._stored is None:
            self._stored = _read_cache()
        return self._stored

    def is_active(self) -> bool:
        return bool(self._choices()) or searching.get()

    def choose(self, problem: str, choices: Sequence[Choice], prepare: Callable[[], Runner]) -> Choice:
        """The best known of `choices`, whose first is the default. `prepare` makes operands for a search."""
        default, known = choices[0], self._choices().get(problem)
        if known is None and not searching.get():
            return default
        # Another split of k, or another step along it, would add in another order.
        tilings = dict.fromkeys(each.tiling for each in choices if each.tiling.depth == default.tiling.depth)
        rivals = [Choice(tiling, default.k_chunk) for tiling in tilings]
        for rival in rivals:
            if known == [*rival.tiling, rival.k_chunk]:
                replays.note_choice(rival)
                return rival
        if not searching.get() or stream.observer is not None:
            return default
        try:
            best = replays.outside(lambda: _search(rivals[:_MAX_CANDIDATES], prepare()))
        except MemoryError:
            return default
        self._choices()[problem] = [*best.tiling, best.k_chunk]
        _write_cache(self._choices())
        replays.note_choice(best)
        return best


def _search(rivals: list[Choice], run: Runner) -> Choice:
    default, expected = rivals[0], run(rivals[0])
    rivals = [rival for rival in rivals if (run(rival) == expected).all().item()]
    if len(rivals) < 2:
        return default
    times = dict(zip(rivals, seconds_of([partial(run, rival) for rival in rivals]), strict=True))
    best = min(times, key=times.__getitem__)
    return best if times[best] < _MIN_GAIN * times[default] else default


def seconds_of(works: Sequence[Callable[[], object]]) -> list[float]:
    """The time of the device work that each function queues. The host's clock stands in for missing timestamps."""
    for work in works:
        _by_host(work)
    started = time.perf_counter()
    while time.perf_counter() - started < _WARM_UP_SECONDS:
        _by_host(works[0])
    clock = _by_device if "timestamp-query" in stream.device.native.features else _by_host
    rounds = _rounds(clock, works)
    if not all(map(all, rounds)):
        rounds = _rounds(_by_host, works)
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _rounds(clock: Callable[[Callable[[], object]], float], works: Sequence[Callable[[], object]]) -> list[list[float]]:
    """Taking turns spreads a change of the GPU's clock rate over all of them. Long work needs few repeats."""
    rounds: list[list[float]] = []
    while len(rounds) < _RUNS and sum(map(sum, rounds)) < _ENOUGH_SECONDS:
        rounds.append([clock(work) for work in works])
    return rounds


def _by_host(work: Callable[[], object]) -> float:
    started, result = time.perf_counter(), work()
    stream.synchronize()
    del result
    return time.perf_counter() - started


def _by_device(work: Callable[[], object]) -> float:
    """0 if a timestamp is missing."""
    with timed(stream.device, stream.lock) as spans:
        _by_host(work)
    return sum(span.seconds for span in spans) if all(span.is_timed for span in spans) else 0.0


def noise_like(x: Tensor) -> Tensor:
    """Random values laid out as `x` is. It leaves the state of `wg.random` alone."""
    code = "random_unit(threefry(vec2u(), vec2u(u32(place), 0u))) - 0.5"
    return with_layout(compute("noise", code, x.dtype, place=layout.dense((x._storage.value.size,))), x._layout)


tuner = Tuner()
