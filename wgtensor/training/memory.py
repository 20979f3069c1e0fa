"""Predicts a run's peak memory without allocating any, and finds the changes that make a run fit."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import wgtensor as wg
from wgtensor import models, nn
from wgtensor.errors import format_bytes
from wgtensor.graph.modes import switched
from wgtensor.kernels import generator, tuning
from wgtensor.models._sizes import lora_parameter_count, parameter_count, weight_bytes
from wgtensor.stream import stream
from wgtensor.stream.rehearsal import rehearsing
from wgtensor.training.data import Batch
from wgtensor.training.feeding import Part
from wgtensor.training.settings import Settings
from wgtensor.training.trainer import Trainer, adapt

MAX_LAYERS = 512
#: Stands for the device's memory where the runtime does not report it.
LARGEST_DEVICE_BYTES = 256 << 30
#: For each number that trains: itself, its gradient and AdamW's two moments.
_TRAINED_BYTES = 16
_SMALLER_WEIGHTS = ("float32", "bfloat16", "int8", "nf4")
_ADVISED_RANK, _SHORTEST_ROW = 16, 64

Changes = dict[str, Any]


def free_bytes() -> int:
    stats = wg.memory_stats()
    return (stats["budget_bytes"] or LARGEST_DEVICE_BYTES) - (stats["allocated_bytes"] or 0)


class MemoryPlanner:
    """For one model's configuration, under any settings."""

    def __init__(self, config: Any, is_packed: bool) -> None:
        self._config, self._is_packed = config, is_packed
        self._peaks: dict[str, float] = {}
        #: Why the settings whose peak is infinite cannot run in any amount of memory.
        self._refusals: dict[str, str] = {}

    def check_size(self, settings: Settings) -> None:
        """Refuses, by arithmetic alone, a model that no choice of batch or storage can make fit."""
        smallest, limit = settings, free_bytes()
        if not settings.from_scratch:
            smallest = dataclasses.replace(settings, weights="nf4", lora=1)
        if (needed := self._state_bytes(smallest)) > limit:
            what = "its weights, gradients and optimiser state" if settings.from_scratch else "even its 4-bit weights"
            raise MemoryError(
                f"a model of {parameter_count(self._config):,} parameters does not fit in memory: {what} need "
                f"{format_bytes(needed)}, and the limit is {format_bytes(limit)}. Choose a smaller model"
            )
        if (layers := self._config.num_hidden_layers) > MAX_LAYERS:
            raise ValueError(f"a model of {layers:,} layers is too deep to train; the limit is {MAX_LAYERS}")

    def check(self, settings: Settings, *, is_resumed: bool) -> int:
        """The peak, if it fits."""
        limit = free_bytes()
        if (peak := self.peak(settings, limit)) <= limit:
            return int(peak)
        if self._state_bytes(settings) > limit:
            what = f"its weights, gradients and optimiser state alone need {format_bytes(self._state_bytes(settings))}"
        else:
            what = self._refusals.get(repr(settings)) or f"a step needs {format_bytes(peak)}"
        raise self.refusal(settings, f"{what}, and {format_bytes(limit)} is free", limit, is_resumed=is_resumed)

    def refusal(self, settings: Settings, cause: str, limit: float, *, is_resumed: bool) -> MemoryError:
        """The error for a run that does not fit, with changes whose peak has been planned and is within `limit`."""
        if changes := self.advise(settings, limit, is_resumed=is_resumed):
            peak = self.peak(dataclasses.replace(settings, **changes))
            advice = f"It needs {format_bytes(peak)} with: {_as_flags(changes)}"
        elif is_resumed:
            advice = "Resume it on a larger device, or start anew in another --out"
        else:
            advice = f"No change of batch, precision or storage brings it within {format_bytes(limit)}"
        batch = f"-b {settings.batch_size} -t {settings.seq_len}"
        return MemoryError(f"a run with {batch} does not fit in memory: {cause}. {advice}")

    def advise(self, settings: Settings, limit: float, *, is_resumed: bool = False) -> Changes | None:
        """Piles up remedies, mildest first, until the run fits. Then it takes back those that were not needed."""

        def peak(changes: Changes) -> float:
            return self.peak(dataclasses.replace(settings, **changes), limit)

        changes: Changes = {}
        remedies: Any = [{"recompute": True}] if is_resumed else _remedies(settings)
        for remedy in remedies:
            # Mixed precision adds a float16 copy of each float32 weight, so it may well need more.
            if "precision" not in remedy or peak(changes | remedy) < peak(changes):
                changes |= remedy
            if peak(changes) <= limit:
                break
        else:
            return None
        for name in ("precision", "recompute"):
            if peak(fewer := {key: changes[key] for key in changes if key != name}) <= limit:
                changes = fewer
        rows = settings.batch_size
        while (size := 2 * changes.get("batch_size", rows)) <= rows:
            larger = _split_batch(settings, size if rows % size == 0 else rows)
            if peak(changes | larger) > limit:
                break
            changes |= larger
        # On chats the default batch grows as rows shrink, so a shorter row is advised together with its batch.
        named = ("batch_size", "accumulate") if "seq_len" in changes else ()
        return {name: value for name, value in changes.items() if name in named or value != getattr(settings, name)}

    def peak(self, settings: Settings, limit: float = math.inf) -> float:
        """The most bytes in use at once. Infinite if the weights and their state alone are over `limit`."""
        if self._state_bytes(settings) > limit:
            return math.inf
        if (key := repr(settings)) not in self._peaks:
            try:
                self._peaks[key] = self._rehearse(settings)
            except MemoryError as error:
                self._peaks[key], self._refusals[key] = math.inf, str(error)
        return self._peaks[key]

    def _state_bytes(self, settings: Settings) -> int:
        config = self._config
        if not settings.lora:
            return _TRAINED_BYTES * parameter_count(config)
        trained = lora_parameter_count(config, settings.lora, settings.lora_targets)
        return weight_bytes(config, settings.weights) + _TRAINED_BYTES * trained

    def _rehearse(self, settings: Settings) -> int:
        """Takes two real steps with no memory behind them. The optimiser's state is there only in the second."""
        with rehearsing() as pool, generator.restored(wg.zeros(4, wg.uint32)), switched(tuning.searching, False):
            with nn.init.skipped():
                model = adapt(models.from_config(self._config.to_dict(), weights=settings.weights), settings)
            trainer, shape = Trainer(model, settings), (settings.batch_size, settings.seq_len)
            arrays: list[Any] = [wg.zeros(shape, wg.int32) for _ in range(4 if self._is_packed else 2)]
            for count in (1, min(settings.accumulate, 2)):
                trainer.update(trainer.accumulate([Part(Batch(*arrays), 1.0)] * count))
            stream.flush()
            return pool.peak_allocated


def _split_batch(settings: Settings, size: int) -> Changes:
    return {"batch_size": size, "accumulate": settings.accumulate * settings.batch_size // size}


def _remedies(settings: Settings) -> Iterator[Changes]:
    """The first two leave the losses as they were."""
    mixed: list[Changes] = [{"precision": "mixed"}] if stream.caps.f16 else []
    yield from [_split_batch(settings, 1), {"recompute": True}, *mixed]
    if not settings.from_scratch:
        yield from [{"lora": settings.lora or _ADVISED_RANK}, *mixed]
        present = "bfloat16" if settings.weights == "float16" else settings.weights
        for kind in _SMALLER_WEIGHTS[_SMALLER_WEIGHTS.index(present) + 1 :]:
            yield from [{"weights": kind}, *mixed]
    length = settings.seq_len
    while (length := length // 2) >= _SHORTEST_ROW:
        yield {"seq_len": length}


def _as_flags(changes: Changes) -> str:
    short = {"batch_size": "-b", "seq_len": "-t"}
    flags = [short.get(name, f"--{name}") + ("" if value is True else f" {value}") for name, value in changes.items()]
    return " ".join(flags)
