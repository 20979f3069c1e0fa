"""llm.c's batches, in llm.c's order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from wgtensor.training.data.token_files import Shard

#: Inputs and targets, each int32 of shape (rows, length).
Batch = tuple[np.ndarray, np.ndarray]


def count_batches(shards: Sequence[Shard], rows: int, length: int) -> int:
    return sum((shard.count - 1) // (rows * length) for shard in shards)


def shuffled_batches(shards: Sequence[Shard], rows: int, length: int, seed: int, start: int = 0) -> Iterator[Batch]:
    """Epoch after epoch, from batch number `start`. So the number of steps taken is the whole data position."""
    words = np.random.RandomState(seed)
    order = list(shards)
    while True:
        _shuffle(order, words)
        for shard in order:
            indices = list(range(count_batches([shard], rows, length)))
            _shuffle(indices, words)
            if start < len(indices):
                tokens = shard.map()
                yield from (_batch(tokens, index, rows, length) for index in indices[start:])
            start = max(start - len(indices), 0)


def ordered_batches(shards: Sequence[Shard], rows: int, length: int) -> Iterator[Batch]:
    for shard in shards:
        tokens = shard.map()
        yield from (_batch(tokens, index, rows, length) for index in range(count_batches([shard], rows, length)))


def share(batch: Batch, index: int, count: int) -> Batch:
    """One of `count` runs of rows, as equal as they can be."""
    rows = slice(len(batch[0]) * index // count, len(batch[0]) * (index + 1) // count)
    return batch[0][rows], batch[1][rows]


def _shuffle(items: list, words: np.random.RandomState) -> None:
    places = range(len(items) - 1, 0, -1)
    # Over the whole 32-bit range, these are the Mersenne Twister's own words.
    for place, word in zip(places, words.randint(0, 1 << 32, len(places), np.uint32).tolist(), strict=True):
        other = word % (place + 1)
        items[place], items[other] = items[other], items[place]


def _batch(tokens: np.ndarray, index: int, rows: int, length: int) -> Batch:
    start = index * rows * length
    window = np.array(tokens[start : start + rows * length + 1], np.int32)
    return window[:-1].reshape(rows, length), window[1:].reshape(rows, length)
