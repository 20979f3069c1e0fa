"""Turns a data set, or a user's own batches, into steps whose parts are weighted to give one mean."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from wgtensor import distributed
from wgtensor.graph.trees import map_leaves
from wgtensor.layout import ceil_div
from wgtensor.training.data import Batch, Dataset
from wgtensor.training.settings import Settings


class Part(NamedTuple):
    """What the device takes at once, and the factor on its mean loss."""

    batch: Any
    weight: float


@dataclass(frozen=True)
class Step:
    #: This rank's. Their weighted losses, added and then averaged over the ranks, are the step's mean loss.
    parts: list[Part]
    #: Other ranks' too, where this one knows them, to look for a fault in.
    all_parts: list[Part]
    #: Over all ranks. None for batches that are not tokens.
    tokens: int | None


class Feed(Protocol):
    #: How many steps `validation` gives.
    val_count: int

    def steps(self, taken: int) -> Iterator[Step]:
        """Epoch after epoch, from the step that follows `taken`."""

    def validation(self) -> Iterator[Step]:
        """Here the weights are counts, of whatever each loss is a mean over."""


def count_in(batch: Any) -> int:
    """What a batch's loss is taken to be the mean over: its trained tokens, or else the rows of its first array."""
    if isinstance(batch, Batch):
        return batch.trained
    leaves: list[Any] = []
    map_leaves(leaves.append, dict(batch) if isinstance(batch, Mapping) else batch)
    return next((each.shape[0] for each in leaves if getattr(each, "shape", ())), 1)


class DatasetFeed:
    """Every rank reads the same batches, and takes its own rows of each."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self._data, self._settings = data, settings
        self._rank, self._ranks = distributed.rank(), distributed.size()
        rows = settings.batch_size * self._ranks
        self._val_batches = () if data.val is None else data.val.ordered(rows, settings.seq_len)
        self.val_count = min(len(self._val_batches), settings.val_batches)

    def steps(self, taken: int) -> Iterator[Step]:
        settings, each = self._settings, self._settings.accumulate
        count = each * self._ranks
        for batch in self._data.train.shuffled(
            settings.batch_size * count, settings.seq_len, settings.data_seed, taken
        ):
            scale = self._ranks / batch.trained
            parts = [Part(share, trained * scale) for share, trained in _shares(batch, count)]
            used = [part for part in parts if part.weight]
            # An epoch may end in rows of padding. Ranks must all draw as many random numbers, so they skip none.
            mine = [part if part.weight else Part(used[0].batch, 0.0) for part in parts[self._rank * each :][:each]]
            yield Step(used if self._ranks == 1 else mine, used, batch.inputs.size)

    def validation(self) -> Iterator[Step]:
        for batch in itertools.islice(self._val_batches, self.val_count):
            parts = _shares(batch, self._ranks)
            yield Step(_used([parts[self._rank]]), _used(parts), batch.inputs.size)


class OwnFeed:
    """Each rank brings its own batches, and as many as the others."""

    def __init__(self, batches: Iterable[Any], val_batches: Iterable[Any] | None, settings: Settings) -> None:
        self._batches, self._accumulate = batches, settings.accumulate
        self._val_batches: Any = () if val_batches is None else val_batches
        if (count := own_steps_per_epoch(self._val_batches, 1)) is None:
            # An iterator could be read only once.
            self._val_batches = list(itertools.islice(self._val_batches, settings.val_batches))
        self.val_count = min(count or len(self._val_batches), settings.val_batches)

    def steps(self, taken: int) -> Iterator[Step]:
        if steps_per_epoch := own_steps_per_epoch(self._batches, self._accumulate):
            taken %= steps_per_epoch
        for group in itertools.islice(self._groups(), taken, None):
            parts = _counted(group)
            if not parts:
                raise ValueError("train: a step's batches are empty, or have no target that is trained")
            total = distributed.average(sum(part.weight for part in parts))
            parts = [Part(batch, count / total) for batch, count in parts]
            are_tokens = all(isinstance(batch, Batch) for batch in group)
            tokens = sum(batch.inputs.size for batch in group) * distributed.size() if are_tokens else None
            yield Step(parts, parts, tokens)

    def _groups(self) -> Iterator[list[Any]]:
        has_more = True
        while has_more:
            batches, has_more = iter(self._batches), False
            while group := list(itertools.islice(batches, self._accumulate)):
                has_more = True
                yield group

    def validation(self) -> Iterator[Step]:
        for batch in itertools.islice(self._val_batches, self.val_count):
            parts = _counted([batch])
            yield Step(parts, parts, None)


def own_steps_per_epoch(batches: object, accumulate: int) -> int | None:
    """None where the batches cannot be counted ahead."""
    try:
        return ceil_div(len(batches), accumulate) if isinstance(batches, Sized) else None
    except TypeError:
        # PyTorch's DataLoader has a __len__ even over a data set that has none.
        return None


def _counted(batches: Iterable[Any]) -> list[Part]:
    """Each batch that holds anything, with its count as its weight."""
    return _used(Part(batch, count_in(batch)) for batch in batches)


def _shares(batch: Batch, count: int) -> list[Part]:
    shares = [batch.share(index, count) for index in range(count)]
    return [Part(share, share.trained) for share in shares]


def _used(parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if part.weight]
