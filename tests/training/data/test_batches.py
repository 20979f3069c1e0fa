import itertools
import random

import numpy as np
import pytest

from tests.training.support import write_tokens
from wgtensor.training.data.batches import Stream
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
def text(tmp_path):
    spans = [(0, 43), (1000, 24), (2000, 61)]
    return Stream([Shard.open(write_tokens(tmp_path / f"{at}.bin", np.arange(at, at + n))) for at, n in spans])


def test_the_reference_generator_gives_llmcs_first_words():
    word = twister(42)
    assert (word(), word()) == (1608637542, 3421126067)


@pytest.mark.parametrize("start", [0, 1, 7, 20, 33])
def test_training_follows_llmcs_order_from_any_step(text, start):
    expected = itertools.islice(llmc_starts([0, 1000, 2000], [7, 3, 10], 6), start, 70)
    for first, batch in zip(expected, text.shuffled(2, 3, 42, start), strict=False):
        ids = np.arange(first, first + 6, dtype=np.int32).reshape(2, 3)
        np.testing.assert_array_equal(batch.inputs, ids, strict=True)
        np.testing.assert_array_equal(batch.targets, ids + 1, strict=True)


def test_validation_reads_in_order(text):
    starts = [batch.inputs[0, 0] for batch in text.ordered(4, 5)]
    assert starts == [0, 20, 1000, 2000, 2020, 2040]
    assert text.count_batches(4, 5) == len(text.ordered(4, 5)) == len(starts)


@pytest.mark.parametrize("shape", [(4, 5), (9, 50), (1, 100)])
def test_a_whole_pass_predicts_every_token_but_each_shards_first(text, shape):
    targets = np.concatenate([batch.targets.ravel() for batch in text.ordered(*shape, whole=True)])
    assert targets[targets != -100].tolist() == [*range(1, 43), *range(1001, 1024), *range(2001, 2061)]


def test_a_shard_smaller_than_a_batch_is_passed_over(text):
    assert {int(batch.inputs[0, 0]) for batch in itertools.islice(text.shuffled(5, 6), 6)} == {0, 2000, 2030}


def test_shares_cover_a_batch_once(text):
    batch = next(iter(text.ordered(5, 2)))
    np.testing.assert_array_equal(np.concatenate([batch.share(index, 3).targets for index in range(3)]), batch.targets)
