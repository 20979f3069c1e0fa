"""Embedding, and the scatter-add behind its gradient."""

import numpy as np
import pytest

import wgtensor as wg
from tests.support import counting, gpu_kernels
from wgtensor.ops.neural.embedding import embedding


def gradient_of(ids, size, upstream, **options):
    weight = wg.zeros((size, upstream.shape[-1]), upstream.dtype, requires_grad=True)
    embedding(ids, weight, **options).backward(upstream)
    return weight.grad.numpy()


@pytest.mark.parametrize("width", [1, 3, 16])
@pytest.mark.parametrize("kind", ["equal", "skewed"])
def test_repeated_ids_sum_to_the_same_bits_every_time(kind, width):
    random = np.random.default_rng(0)
    ids = np.full(4096, 7) if kind == "equal" else random.zipf(1.3, 4099) % 300
    upstream = random.normal(size=(ids.size, width)).astype("f4")
    expected = np.zeros((300, width))
    np.add.at(expected, ids, upstream)
    with gpu_kernels():
        first, second = (gradient_of(ids, 300, upstream) for _ in range(2))
    np.testing.assert_allclose(first, expected, rtol=1e-6, atol=3e-5)
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize(("size", "dtype"), [(1, "f4"), (256, "f4"), (70001, "i4")])
def test_scatter_add_of_a_million_numbers(size, dtype):
    random = np.random.default_rng(0)
    indices, updates = random.integers(0, size, 2**20), random.uniform(0, 9, 2**20).astype(dtype)
    total = wg.scatter_add(wg.zeros(size, dtype), wg.tensor(indices), updates)
    np.testing.assert_allclose(total.numpy(), np.bincount(indices, updates, size), rtol=5e-7)


def test_float16_gradients_accumulate_in_float32():
    assert gradient_of([0] * 4096, 1, np.ones((4096, 2), "f2")).tolist() == [[4096, 4096]]


@pytest.mark.parametrize(("size", "count"), [(5, 100), (256, 100), (256, 140_000)])
def test_the_padding_row_gets_no_gradient(size, count):
    ids = np.resize([0, size - 1, 1, size - 1, 1], count)
    expected = np.bincount(ids, minlength=size)
    expected[1] = 0
    found = gradient_of(ids, size, np.ones((count, 1), "f4"), padding_idx=1 - size)
    np.testing.assert_array_equal(found[:, 0], expected)


@pytest.mark.parametrize("convert", [list, np.int64, np.uint16, np.int8, wg.tensor])
def test_ids_of_any_integer_type(convert):
    assert embedding(convert([2, 0]), wg.tensor([[1.0], [2.0], [3.0]])).tolist() == [[3], [1]]


@pytest.mark.parametrize("bad", [3, -1, 2**40])
def test_bad_ids_from_the_host_raise_at_the_call(bad):
    with pytest.raises(IndexError, match=f"embedding: index {bad} is out of range"):
        embedding([0, bad], wg.ones((3, 2)))


def test_a_bad_id_on_the_device_changes_no_row():
    weight = wg.ones((3, 1), requires_grad=True)
    embedding(wg.tensor([1, 3]), weight).sum().backward()
    with pytest.raises(IndexError, match="index 3"):
        wg.synchronize()
    assert weight.grad.tolist() == [[0], [1], [0]]


def test_a_tied_table_takes_its_gradient_in_place_and_in_few_kernels():
    ids, upstream = wg.tensor(np.arange(2048) % 100), wg.ones((2048, 8))
    with gpu_kernels():
        weight = wg.ones((200_000, 8), requires_grad=True)
        loss = (embedding(ids, weight) * upstream).sum() + (weight * 2).sum()
        wg.synchronize()
        wg.reset_peak_memory_stats()
        before = wg.memory_stats()["allocated_bytes"]
        with counting() as count:
            loss.backward()
        assert wg.memory_stats()["peak_allocated_bytes"] - before < 1.5 * 4 * weight.size
    assert count.kernels <= 9
    np.testing.assert_array_equal(weight.grad[:, 0].numpy(), 2 + np.bincount(ids.numpy(), minlength=200_000))


def test_the_last_row_of_a_table_past_one_binding():
    with gpu_kernels(binding_bytes=4096, max_groups=3):
        weight = wg.tensor(np.arange(2000, dtype="f4").reshape(250, 8), requires_grad=True)
        rows = embedding(wg.tensor([249, 0] * 40), weight)
        rows.sum().backward()
        assert rows[0].tolist() == list(range(1992, 2000))
        np.testing.assert_array_equal(weight.grad[:, 7].numpy(), np.bincount([249, 0] * 40))
