"""Scans and sorts at sizes that take several workgroups and passes."""

import contextlib
import itertools

import numpy as np
import pytest

import wgtensor as wg
from tests.ops.harness import SPECIAL_FLOATS
from tests.ops.records.ordering import argsort
from tests.support import counting, gpu_kernels


def split_bindings():
    return gpu_kernels(binding_bytes=2**19, max_groups=7)


either_kernels = pytest.mark.parametrize("kernels", [contextlib.nullcontext, gpu_kernels], ids=["native", "gpu"])


@either_kernels
@pytest.mark.parametrize("shape", [(4096,), (4097,), (50257,), (3, 8200), (3, 8201), (2, 4200, 3)], ids=str)
def test_integer_sums_are_exact(kernels, shape):
    x, axis = np.random.default_rng(0).integers(-(2**31), 2**31, shape).astype("i4"), min(len(shape) - 1, 1)
    with kernels():
        np.testing.assert_array_equal(wg.cumsum(x, axis, "i4").numpy(), np.cumsum(x, axis, "i4"))


@either_kernels
def test_long_float_sums_stay_accurate(kernels):
    x = np.random.default_rng(0).random(2**20 + 3, "f4")
    with kernels():
        np.testing.assert_allclose(wg.cumsum(x).numpy(), np.cumsum(x, dtype="f8"), rtol=1e-6)


@either_kernels
def test_a_nan_or_an_infinity_reaches_only_later_sums(kernels):
    x = np.ones(9001, "f4")
    x[[4099, 8190]] = np.inf, np.nan
    with kernels():
        np.testing.assert_array_equal(wg.cumsum(x).numpy(), np.cumsum(x))


@either_kernels
def test_float16_sums_accumulate_in_float32(kernels):
    with kernels():
        np.testing.assert_array_equal(wg.cumsum(wg.ones(9001, wg.float16)).numpy(), np.arange(1, 9002).astype("f2"))


def test_a_product_survives_chunks_that_overflow_on_their_own():
    assert not wg.cumprod(wg.arange(5000.0)).any()
    x = np.ones(5000, "f4")
    x[[3, 4500, 4501, 4800, 4801]] = 1e-30, 1e30, -1e30, 1e-30, 1e-30
    np.testing.assert_allclose(wg.cumprod(x).numpy(), np.cumprod(x, dtype="f8"), rtol=1e-6)


@pytest.mark.parametrize("zeros", [[], [0], [2], [4], [1, 3], [1, 2]], ids=str)
def test_product_gradient_with_zeros(zeros):
    x, upstream = np.array([2.0, -3, 0.5, 4, 5]), np.arange(1.0, 6)
    x[zeros] = 0
    tensor = wg.tensor(x, requires_grad=True)
    wg.cumprod(tensor).backward(upstream)
    expected = [(np.cumprod(np.where(np.arange(5) == i, 1, x)) * upstream)[i:].sum() for i in range(5)]
    np.testing.assert_allclose(tensor.grad.numpy(), expected, rtol=1e-6)


def test_scans_take_a_dtype():
    assert wg.cumsum(wg.tensor([1.5, 1.5]), dtype=wg.int32).tolist() == [1, 2]
    assert wg.cumsum(wg.tensor([0, 1, 1]), dtype=wg.bool).tolist() == [False, True, True]
    assert wg.cumprod(wg.tensor([2**20, 2**20]), dtype=wg.float32).tolist() == [2**20, 2**40]


def with_ties(shape, dtype):
    random = np.random.default_rng(0)
    if dtype == "bool":
        return random.random(shape) < 0.5
    pool = random.integers(0, 2**32, 3000).astype("u4").view(dtype)
    if dtype == "float32":
        pool = np.concatenate([pool, np.tile(SPECIAL_FLOATS, 20)])
    return random.choice(pool, shape)


@pytest.mark.parametrize(
    ("kernels", "shape", "dtype", "descending"),
    [
        (contextlib.nullcontext, (4097,), "float32", False),
        (gpu_kernels, (2049,), "int32", True),
        (gpu_kernels, (5, 1025), "uint32", False),
        (gpu_kernels, (50257,), "float32", True),
        (gpu_kernels, (500, 300), "float32", False),
        (contextlib.nullcontext, (36 * 3840,), "uint32", False),
        (gpu_kernels, (150_001,), "float32", True),
        (gpu_kernels, (3, 50_257), "int32", False),
        (gpu_kernels, (140_000,), "bool", True),
    ],
)
def test_sorts_are_stable(kernels, shape, dtype, descending):
    x = with_ties(shape, dtype)
    order = argsort(x, descending=descending)
    with kernels():
        np.testing.assert_array_equal(wg.argsort(x, descending=descending).numpy(), order)
        assert wg.sort(x, descending=descending).numpy().tobytes() == np.take_along_axis(x, order, -1).tobytes()


@pytest.mark.slow
def test_radix_sort_with_split_bindings_and_grids():
    x = with_ties(140_000, "int32")
    with split_bindings():
        try:
            order = wg.argsort(x)
        except MemoryError:
            pytest.skip("this adapter has too few bindings")
        np.testing.assert_array_equal(order.numpy(), argsort(x))


def test_scans_with_split_bindings_and_grids():
    x = np.random.default_rng(0).integers(0, 9, 140_001)
    with split_bindings():
        np.testing.assert_array_equal(wg.cumsum(x).numpy(), np.cumsum(x))
        np.testing.assert_array_equal(wg.flatnonzero(x).numpy(), np.flatnonzero(x))


def test_sorting_and_summing_a_vocabulary_takes_few_kernels():
    x = wg.tensor(np.random.default_rng(0).random(50257))
    with gpu_kernels(), counting() as count:
        sums = wg.cumsum(wg.sort(x, descending=True))
    assert count.kernels <= 8
    np.testing.assert_allclose(sums.numpy(), np.cumsum(np.sort(x.numpy())[::-1], dtype="f8"), rtol=1e-6)


def test_unique_of_many_elements():
    x = np.random.default_rng(0).integers(-2000, 2000, (100, 91))
    for found, expected in zip(wg.unique_all(x), np.unique_all(x), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected)


@pytest.mark.parametrize("dtypes", list(itertools.permutations(["i4", "u4", "f4"], 2)), ids=str)
def test_searches_compare_different_types_exactly(dtypes):
    near = np.add.outer([-(2**31), -(2**24), 0, 2**24, 2**31, 2**32], [-129, -2, -1, 0, 1, 2, 129]).ravel()
    limits = {"i4": (-(2**31), 2**31 - 1), "u4": (0, 2**32 - 1), "f4": (-(2**33), 2**33)}
    values, queries = (near.clip(*limits[dtype]).astype(dtype) for dtype in dtypes)
    for side in ("left", "right"):
        assert wg.searchsorted(values, queries, side).tolist() == np.searchsorted(values, queries, side).tolist()
    assert wg.isin(queries, values).tolist() == np.isin(queries, values).tolist()


@pytest.mark.parametrize(("shape", "k"), [((1024,), 1), ((2, 4099), 50), ((200_001,), 100), ((3, 1500), 101)], ids=str)
def test_the_top_of_a_long_row_is_the_start_of_its_sorted_order(shape, k):
    random = np.random.default_rng(0)
    with_specials = random.standard_normal(shape, "f4")
    with_specials[..., -len(SPECIAL_FLOATS) :] = SPECIAL_FLOATS
    # Large values 256 apart all fall to the same few lanes.
    crowded = np.broadcast_to(-(np.arange(shape[-1], dtype="f4") % 256), shape)
    for x in (with_specials, crowded, np.zeros(shape, "u4"), random.integers(0, 9, shape).astype("i4")):
        for largest in (True, False):
            expected = wg.argsort(x, descending=largest).numpy()[..., :k]
            np.testing.assert_array_equal(wg.topk(x, k, largest=largest).indices.numpy(), expected)
