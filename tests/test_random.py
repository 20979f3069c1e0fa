import threading

import numpy as np
import pytest
from scipy import special, stats

import wgtensor as wg
from tests.support import counting
from wgtensor import random
from wgtensor.kernels import generator
from wgtensor.ops.neural.dropout import dropout

COUNT = 100_000
# The seeds are fixed, so a test that passes once always passes.
SIGNIFICANCE = 1e-3


def host_threefry(key, counter):
    """Threefry-2x32-20, as its paper describes it."""
    schedule = [int(key[0]), int(key[1]), int(key[0]) ^ int(key[1]) ^ 0x1BD11BDA]
    first, second = (np.atleast_1d(word).astype("u4") + np.uint32(k) for word, k in zip(counter, key, strict=True))
    for number in range(20):
        rotation = (13, 15, 26, 6, 17, 29, 16, 24)[number % 8]
        first = first + second
        second = first ^ (second << rotation | second >> 32 - rotation)
        if number % 4 == 3:
            turn = number // 4 + 1
            first, second = first + schedule[turn % 3], second + schedule[(turn + 1) % 3] + turn
    return first, second


def host_bits(seed, draw, count):
    key = host_threefry(divmod(seed, 2**32)[::-1], divmod(draw, 2**32)[::-1])
    return host_threefry([word.item() for word in key], (np.arange(count), 0))


@pytest.fixture(autouse=True)
def seeded():
    random.seed(1234)


def test_the_published_test_vector():
    random.set_state([0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3])
    assert generator.next_key().tolist() == [0xC4923A9C, 0x483DF7A0]


def test_every_adapter_draws_the_same_bits_and_the_counter_carries():
    random.set_state([7, 1, 2**32 - 1, 0])
    for draw in (2**32 - 1, 2**32):
        np.testing.assert_array_equal(
            random.randint(2**32, size=5000, dtype=wg.uint32).numpy(), host_bits(2**32 + 7, draw, 5000)[0]
        )


def test_seeds_and_states_reproduce():
    first, state, second = random.normal(size=8).tolist(), random.get_state(), random.normal(size=8).tolist()
    assert first != second
    random.set_state(state.tolist())
    assert random.normal(shape=8).tolist() == second
    random.seed(1234)
    assert random.randn(8).tolist() == first
    random.seed()
    assert random.standard_normal(8).tolist() != first


def test_uniform():
    x, y = (random.uniform(-2, 3, COUNT).numpy() for _ in range(2))
    assert stats.kstest(x, stats.uniform(-2, 5).cdf).pvalue > SIGNIFICANCE
    assert stats.pearsonr(x, y).pvalue > SIGNIFICANCE
    assert stats.pearsonr(x[1:], x[:-1]).pvalue > SIGNIFICANCE


def test_uniform_never_rounds_up_to_its_bound():
    assert random.random(COUNT, dtype=wg.float16).numpy().max() < 1
    assert set(random.uniform(2**24 - 2, 2**24, 100).tolist()) == {2**24 - 2, 2**24 - 1}


def test_normal():
    x = random.normal(1, 2, COUNT).numpy()
    assert stats.kstest(x, stats.norm(1, 2).cdf).pvalue > SIGNIFICANCE
    assert stats.binomtest(int((abs(x - 1) > 6).sum()), COUNT, 2 * special.ndtr(-3)).pvalue > SIGNIFICANCE


def test_gradients_reach_parameters():
    loc, scale = wg.zeros((2, 1), requires_grad=True), wg.ones(3, requires_grad=True)
    x = random.normal(loc, scale)
    x.sum().backward()
    assert loc.grad.tolist() == [[3], [3]]
    np.testing.assert_allclose(scale.grad.numpy(), x.numpy().sum(0), atol=1e-6)


def test_gradients_reach_the_bounds_of_uniform():
    low, high = wg.zeros(3, requires_grad=True), wg.ones(3, requires_grad=True)
    x = random.uniform(low, high)
    x.sum().backward()
    np.testing.assert_array_equal([low.grad.numpy(), high.grad.numpy()], [1 - x.numpy(), x.numpy()])


def test_randint():
    counts = np.bincount(random.randint(-3, 4, COUNT).numpy() + 3)
    assert len(counts) == 7
    assert stats.chisquare(counts).pvalue > SIGNIFICANCE
    # Reducing only 32 bits to this range would make every third value twice as likely.
    wide = random.randint(-(2**31), 2**30, COUNT).numpy().astype(int)
    assert stats.chisquare(np.bincount(wide % 3)).pvalue > SIGNIFICANCE
    assert stats.kstest(wide, stats.uniform(-(2**31), 3 * 2**30).cdf).pvalue > SIGNIFICANCE


def test_bernoulli():
    counts = random.bernoulli([0, 0.3, 1], (COUNT, 3)).numpy().sum(0)
    assert (counts[0], counts[2]) == (0, COUNT)
    assert stats.binomtest(int(counts[1]), COUNT, 0.3).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("count", [0, 1, 1000, 5000])
def test_permutation_holds_each_index_once(count):
    order = random.permutation(count).numpy()
    np.testing.assert_array_equal(np.sort(order), np.arange(count))
    assert count < 2 or stats.spearmanr(order, np.arange(count)).pvalue > SIGNIFICANCE


def test_permutation_of_a_tensor():
    rows = np.arange(40).reshape(2, 20)
    shuffled = random.permutation(rows, axis=1).numpy()
    assert shuffled.tolist() != rows.tolist()
    np.testing.assert_array_equal(shuffled[:, np.argsort(shuffled[0])], rows)


def test_categorical():
    logits = np.array([[0, 1, -np.inf, 2], [1e7, 1e7 + 1, -np.inf, 1e7]], "f4")
    samples = random.categorical(logits.T, axis=0, num_samples=COUNT // 4).numpy()
    for row, drawn in zip(logits.astype("f8"), samples, strict=True):
        counts = np.bincount(drawn)
        assert counts[2] == 0
        assert stats.chisquare(counts[[0, 1, 3]], special.softmax(row)[[0, 1, 3]] * drawn.size).pvalue > SIGNIFICANCE
    assert random.categorical(logits).shape == (2,)
    assert random.categorical(logits, size=(5, 2)).shape == (5, 2)


def test_replays_draw_what_eager_calls_do_and_follow_a_new_seed():
    def step():
        return dropout(random.normal(size=16))

    expected = [step().tolist() for _ in range(3)]
    captured = wg.capture(step)
    for _ in range(2):
        random.seed(1234)
        assert [captured().tolist() for _ in range(3)] == expected


def test_restored_repeats_draws_and_leaves_the_stream_alone():
    saved = generator.snapshot()
    first, state = random.rand(4).tolist(), random.get_state()
    for _ in range(2):
        with generator.restored(saved):
            assert random.rand(4).tolist() == first
    np.testing.assert_array_equal(random.get_state(), state)


def test_threads_never_share_a_draw():
    drawn = []
    threads = [threading.Thread(target=lambda: drawn.extend(random.rand(2) for _ in range(20))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({tuple(each.tolist()) for each in drawn}) == 80


def test_dropout_fuses_and_backward_uses_the_same_mask():
    x = wg.ones(COUNT, requires_grad=True)
    with counting() as count:
        y = dropout(x + 0.0, 0.25) + 0.0
    assert count.kernels == 2
    random.seed(5)
    y.sum().backward()
    np.testing.assert_array_equal(x.grad.numpy(), y.numpy())
    assert stats.binomtest(int((y.numpy() == 0).sum()), COUNT, 0.25).pvalue > SIGNIFICANCE
    assert dropout(x, 0.25, training=False) is x


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: random.seed(-1), ValueError, "seed"),
        (lambda: random.seed(1.5), TypeError, "seed"),
        (lambda: random.set_state([1, 2]), ValueError, "set_state"),
        (lambda: random.set_state([1, 2, 3, -4]), OverflowError, "set_state"),
        (lambda: random.uniform(1, 0), ValueError, "uniform"),
        (lambda: random.uniform(size=2, shape=2), TypeError, "only one"),
        (lambda: random.uniform(dtype=wg.int32), TypeError, "uniform: dtype"),
        (lambda: random.normal(0, -1), ValueError, "normal: scale"),
        (lambda: random.normal(np.zeros((2, 3)), size=3), ValueError, "normal: .*do not fit"),
        (lambda: random.randint(3, 3), ValueError, "randint"),
        (lambda: random.randint(2**31 + 1), ValueError, "randint: .*int32"),
        (lambda: random.bernoulli(2), ValueError, "bernoulli"),
        (lambda: random.permutation(-1), ValueError, "permutation"),
        (lambda: random.categorical(np.zeros((2, 0))), ValueError, "categorical"),
        (lambda: random.categorical([[0, 1], [0, np.nan]]).numpy(), ValueError, "categorical: .*NaN"),
        (lambda: random.categorical([-np.inf, -np.inf]).numpy(), ValueError, "categorical: .*-inf"),
    ],
)
def test_bad_arguments(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()
