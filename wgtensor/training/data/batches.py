"""Batches, and the data that gives them. A stream of tokens gives llm.c's, in llm.c's order."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgtensor.training.data.token_files import Shard

#: The target of a position that is not trained on.
IGNORED = -100


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of tokens. Each array is int32, of shape (rows, length).

    Attributes:
        inputs: The tokens that the model reads.
        targets: The token that follows each, or -100 where that is not trained on.
        segments: Which of its row's examples each token belongs to, from 0. Padding is a last one of its own.
            None where a row is one run of text.
        positions: Each token's place in its example; None with `segments`.
    """

    inputs: np.ndarray
    targets: np.ndarray
    segments: np.ndarray | None = None
    positions: np.ndarray | None = None

    @property
    def trained(self) -> int:
        """The number of targets that count. A share of a batch may have none."""
        return int(np.count_nonzero(self.targets != IGNORED))

    def share(self, index: int, count: int) -> Batch:
        """One of `count` runs of rows, as equal as they can be."""
        rows = slice(len(self.inputs) * index // count, len(self.inputs) * (index + 1) // count)
        arrays: list[Any] = [getattr(self, each.name) for each in dataclasses.fields(self)]
        return Batch(*(each if each is None else each[rows] for each in arrays))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Pass:
    """A known number of batches, which can be gone through again and again."""

    count: int
    batches: Callable[[], Iterator[Batch]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()


class Split(ABC):
    """The training or the validation part of a `Dataset`. It gives batches of any shape, (rows, length)."""

    @property
    @abstractmethod
    def tokens(self) -> int:
        """How many it holds."""

    @property
    def longest(self) -> int | None:
        """The tokens in its longest example. None for running text, which is cut to any length."""
        return None

    @abstractmethod
    def count_batches(self, rows: int, length: int) -> int:
        """The batches in one epoch."""

    @abstractmethod
    def shuffled(self, rows: int, length: int, seed: int = 42, start: int = 0) -> Iterator[Batch]:
        """Epoch after epoch, from batch number `start`. So the number of steps taken is the whole position."""

    @abstractmethod
    def ordered(self, rows: int, length: int, whole: bool = False) -> Pass:
        """One pass in a fixed order, which has a `len`.

        Running text that is shorter than one batch gives a smaller one. The text after its last full batch is left
        out, as in llm.c, unless `whole` is set.
        """


@dataclass(frozen=True)
class Stream(Split):
    """Running text."""

    shards: Sequence[Shard]

    @property
    def tokens(self) -> int:
        return sum(shard.count for shard in self.shards)

    def count_batches(self, rows: int, length: int) -> int:
        return sum(_full_batches(shard, rows * length) for shard in self.shards)

    def shuffled(self, rows: int, length: int, seed: int = 42, start: int = 0) -> Iterator[Batch]:
        if not self.count_batches(rows, length):
            raise ValueError(f"{self.tokens} tokens are too few for one batch of {rows} by {length}")
        words = np.random.RandomState(seed)
        order = list(self.shards)
        while True:
            _shuffle(order, words)
            for shard in order:
                indices = list(range(_full_batches(shard, rows * length)))
                _shuffle(indices, words)
                if start < len(indices):
                    tokens = shard.map()
                    yield from (_batch(tokens, index, rows, length) for index in indices[start:])
                start = max(start - len(indices), 0)

    def ordered(self, rows: int, length: int, whole: bool = False) -> Pass:
        longest = max(max(shard.count for shard in self.shards) - 1, 1)
        length = min(length, longest)
        rows = min(rows, -(-longest // length) if whole else longest // length)
        size = rows * length
        counts = [-(-(shard.count - 1) // size) if whole else _full_batches(shard, size) for shard in self.shards]

        def batches() -> Iterator[Batch]:
            for shard, count in zip(self.shards, counts, strict=True):
                tokens = shard.map()
                yield from (_batch(tokens, index, rows, length) for index in range(count))

        return Pass(sum(counts), batches)


def _full_batches(shard: Shard, size: int) -> int:
    return (shard.count - 1) // size


def _shuffle(items: list, words: np.random.RandomState) -> None:
    places = range(len(items) - 1, 0, -1)
    # Over the whole 32-bit range, these are the Mersenne Twister's own words.
    for place, word in zip(places, words.randint(0, 1 << 32, len(places), np.uint32).tolist(), strict=True):
        other = word % (place + 1)
        items[place], items[other] = items[other], items[place]


def _batch(tokens: np.ndarray, index: int, rows: int, length: int) -> Batch:
    size = rows * length
    window = np.array(tokens[index * size : (index + 1) * size + 1], np.int32)
    padding = (0, size + 1 - len(window))
    inputs, targets = np.pad(window[:-1], padding), np.pad(window[1:], padding, constant_values=IGNORED)
    return Batch(inputs.reshape(rows, length), targets.reshape(rows, length))
