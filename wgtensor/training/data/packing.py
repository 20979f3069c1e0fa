"""Packs whole examples into rows of a fixed length."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from wgtensor.training.data.batches import IGNORED, Batch, Pass, Split
from wgtensor.training.data.chats import Example

STORED = np.dtype("<i4")


def stored(example: Example) -> np.ndarray:
    """One number for each token: its id where it is trained on, and else its id's complement, which is negative."""
    return np.where(example.trained, example.ids, ~example.ids).astype(STORED)


def _restored(numbers: np.ndarray) -> Example:
    return Example(np.where(numbers < 0, ~numbers, numbers), numbers >= 0)


def _rows_for(sizes: np.ndarray, length: int) -> np.ndarray:
    """The row of each of `sizes`, which descend. Each goes in the fullest row that has room."""
    rooms: list[int] = []
    rows_with_room: defaultdict[int, list[int]] = defaultdict(list)
    rows, new_rows = [], itertools.count()
    for size in sizes.tolist():
        if (place := bisect.bisect_left(rooms, size)) == len(rooms):
            row, room = next(new_rows), length
        else:
            room = rooms[place]
            row = rows_with_room[room].pop()
            if not rows_with_room[room]:
                del rooms[place]
        if not rows_with_room[room - size]:
            bisect.insort(rooms, room - size)
        rows_with_room[room - size].append(row)
        rows.append(row)
    return np.array(rows, np.int64)


@dataclass(frozen=True, eq=False)
class Examples(Split):
    """Examples in a file. One that is longer than a row is left out, since cutting it would lose its ending."""

    path: Path
    starts: np.ndarray
    sizes: np.ndarray
    _plans: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Example:
        offset = int(self.starts[index]) * STORED.itemsize
        return _restored(np.fromfile(self.path, STORED, int(self.sizes[index]), offset=offset))

    def only(self, chosen: np.ndarray) -> Examples:
        return Examples(self.path, self.starts[chosen], self.sizes[chosen])

    @property
    def tokens(self) -> int:
        return int(self.sizes.sum())

    @property
    def longest(self) -> int:
        return int(self.sizes.max())

    def count_too_long(self, length: int) -> int:
        return int(np.count_nonzero(self.sizes > length))

    def count_batches(self, rows: int, length: int) -> int:
        return -(-(len(self._plan(length)[1]) - 1) // rows)

    def shuffled(self, rows: int, length: int, seed: int = 42, start: int = 0) -> Iterator[Batch]:
        if not (count := self.count_batches(rows, length)):
            raise ValueError(f"every example is longer than {length} tokens")
        first_epoch, start = divmod(start, count)
        for epoch in itertools.count(first_epoch):
            yield from self._epoch(rows, length, np.random.RandomState([seed, epoch]), start)
            start = 0

    def ordered(self, rows: int, length: int, whole: bool = False) -> Pass:
        # Mixed all the same, or the first few batches would hold only the longest examples.
        return Pass(self.count_batches(rows, length), lambda: self._epoch(rows, length, np.random.RandomState(0), 0))

    def _plan(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The examples that fit, as ranks by size, row after row; and where each row begins and ends among them."""
        if length not in self._plans:
            rows = _rows_for(np.sort(self.sizes[self.sizes <= length])[::-1], length)
            self._plans[length] = np.argsort(rows, kind="stable"), np.cumsum([0, *np.bincount(rows)])
        return self._plans[length]

    def _epoch(self, rows: int, length: int, random: np.random.RandomState, start: int) -> Iterator[Batch]:
        ranks, bounds = self._plan(length)
        # Examples of one size trade places, so each epoch has other neighbours but just as many rows.
        fitting = random.permutation(np.flatnonzero(self.sizes <= length))
        examples = fitting[np.argsort(-self.sizes[fitting], kind="stable")][ranks]
        order = random.permutation(len(bounds) - 1)
        numbers = np.memmap(self.path, STORED, "r")
        for first in range(start * rows, len(order), rows):
            chosen = [examples[bounds[row] : bounds[row + 1]] for row in order[first : first + rows]]
            yield self._batch(numbers, chosen, rows, length)

    def _batch(self, numbers: np.ndarray, chosen: list[np.ndarray], rows: int, length: int) -> Batch:
        inputs, segments = np.zeros((2, rows, length), np.int32)
        targets = np.full((rows, length), IGNORED, np.int32)
        positions = np.tile(np.arange(length, dtype=np.int32), (rows, 1))
        for row, examples in enumerate(chosen):
            at = 0
            for start, size in zip(self.starts[examples].tolist(), self.sizes[examples].tolist(), strict=True):
                ids, trained = _restored(np.asarray(numbers[start : start + size]))
                inputs[row, at : at + size] = ids
                targets[row, at : at + size - 1] = np.where(trained, ids, IGNORED)[1:]
                at += size
                segments[row, at:] += 1
                positions[row, at:] -= size
        return Batch(inputs, targets, segments, positions)
