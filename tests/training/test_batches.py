import itertools
import random

import numpy as np
import pytest

from tests.training.support import write_tokens
from wgtensor.training.data.batches import count_batches, ordered_batches, share, shuffled_batches
from wgtensor.training.data.token_files import Shard


def twister(seed):
    """Python's own Mersenne Twister, seeded as the reference implementation is."""
    state = [seed]
    for index in range(1, 624):
        state.append((1812433253 * (state[-1] ^ state[-1] >> 30) + index) % 2**32)
    generator = random.Random()
    generator.setstate((3, (*state, 624), None))
    return lambda: generator.getrandbits(32)


def llmc_starts(firsts, counts, stride):
    word, order = twister(42), list(range(len(counts)))

    def permute(items):
        for i in range(len(items) - 1, 0, -1):
            j = word() % (i + 1)
            items[i], items[j] = items[j], items[i]
        return items

    while True:
        for shard in permute(order):
            yield from (firsts[shard] + index * stride for index in permute(list(range(counts[shard]))))


@pytest.fixture
def shards(tmp_path):
    spans = [(0, 43), (1000, 24), (2000, 61)]
    return [Shard.open(write_tokens(tmp_path / f"{first}.bin", np.arange(first, first + n))) for first, n in spans]


def test_the_reference_generator_gives_llmcs_first_words():
    word = twister(42)
    assert (word(), word()) == (1608637542, 3421126067)


@pytest.mark.parametrize("start", [0, 1, 7, 20, 33])
def test_training_follows_llmcs_order_from_any_step(shards, start):
    expected = itertools.islice(llmc_starts([0, 1000, 2000], [7, 3, 10], 6), start, 70)
    for first, (ids, targets) in zip(expected, shuffled_batches(shards, 2, 3, 42, start), strict=False):
        np.testing.assert_array_equal(ids, np.arange(first, first + 6, dtype=np.int32).reshape(2, 3), strict=True)
        np.testing.assert_array_equal(targets, ids + 1)


def test_validation_reads_in_order(shards):
    starts = [ids[0, 0] for ids, _ in ordered_batches(shards, 4, 5)]
    assert starts == [0, 20, 1000, 2000, 2020, 2040]
    assert count_batches(shards, 4, 5) == len(starts)


def test_a_shard_smaller_than_a_batch_is_passed_over(shards):
    assert {int(ids[0, 0]) for ids, _ in itertools.islice(shuffled_batches(shards, 5, 6, 42), 6)} == {0, 2000, 2030}


def test_shares_cover_a_batch_once(shards):
    batch = next(ordered_batches(shards, 5, 2))
    np.testing.assert_array_equal(np.concatenate([share(batch, index, 3)[1] for index in range(3)]), batch[1])
