"""Every family of product kernels, in every form, at sizes that leave partial tiles."""

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.support import counting, gpu_kernels
from wgtensor.kernels import product
from wgtensor.kernels.product_plans import Problem, tiled_plan
from wgtensor.ops.neural import cross_entropy
from wgtensor.stream import stream


def stored(array, is_transposed):
    return wg.tensor(array.swapaxes(-1, -2)).mT if is_transposed else wg.tensor(array)


def check(multiply, m, n, k, form, dtype="float32", batch=()):
    """Small integers make every order of summation exact."""
    random = np.random.default_rng(m + n + k)
    a, b = (random.integers(-3, 4, (*batch, *shape)).astype(dtype) for shape in ((m, k), (k, n)))
    found = multiply(stored(a, form[0] == "t"), stored(b, form[1] == "t"))
    np.testing.assert_array_equal(found.numpy(), a.astype(np.float64) @ b.astype(np.float64))


def with_choice(choice):
    def multiply(a, b):
        plan = tiled_plan(stream.caps, Problem.of(a._layout, b._layout, b.shape[-1]), choice)
        return product.run_plan(plan, a, b, wg.float32, (*a.shape[:-1], b.shape[-1]))

    return multiply


def to_float32(a, b):
    return product.product(a, b, wg.float32)


def needs_matrices():
    if stream.caps.matrices is None:
        pytest.skip("this adapter or runtime has no subgroup matrices")


@pytest.mark.parametrize("form", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("sizes", [(36, 44, 100), (37, 45, 101)])
def test_gpu_kernels_in_each_form(form, sizes):
    with gpu_kernels():
        check(wg.matmul, *sizes, form, batch=(2, 1))


@pytest.mark.parametrize("form", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("sizes", [(72, 40, 104), (37, 45, 101)])
def test_subgroup_matrices_in_each_form(form, sizes):
    needs_matrices()
    with stream.limited(cores=1):
        check(to_float32, *sizes, form, "float16", batch=(2,))


@pytest.mark.parametrize(("sizes", "form"), [((132, 200, 160), "nt"), ((132, 200, 160), "tn"), ((3, 1501, 1001), "nn")])
def test_kernel_without_barriers(sizes, form):
    with stream.limited(is_cpu=True):
        check(wg.matmul, *sizes, form)


@pytest.mark.parametrize("form", ["nn", "nt"])
@pytest.mark.parametrize(
    "sizes", [(1, 77, 256), (2, 9, 1028), (7, 50, 301), (50, 1, 9000), (1, 1, 100_000), (20, 20, 70_000)]
)
def test_thin_and_long_products(sizes, form):
    with gpu_kernels():
        check(wg.matmul, *sizes, form)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_elements_beside_a_slice_do_not_leak_in(dtype):
    a, b = np.full((2, 40, 40), np.nan, dtype)
    a[:33, :21], b[:35, :21] = 2, 3
    with gpu_kernels():
        found = to_float32(wg.tensor(a)[:33, :21], wg.tensor(b)[:35, :21].T)
        np.testing.assert_array_equal(found.numpy(), np.full((33, 35), 126))


def test_a_transpose_is_not_copied():
    a, b = wg.tensor(np.ones((40, 24))), wg.tensor(np.ones((32, 40)))
    with gpu_kernels(), counting() as count:
        found = a.T @ b.T
    assert count.kernels == 1
    assert found.numpy().tolist() == [[40] * 32] * 24


@pytest.mark.parametrize(
    ("first", "second", "folded"),
    [
        ((5, 1, 24), (24, 20), (5, 24)),
        ((2, 3, 4, 24), (2, 1, 24, 20), (2, 12, 24)),
        ((20, 24), (5, 24, 1), (5, 24)),
        ((1, 3, 4, 24), (2, 3, 24, 20), (2, 3, 4, 24)),
    ],
)
def test_a_shared_matrix_turns_the_batch_into_rows(first, second, folded, monkeypatch):
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype("f4") for shape in (first, second))
    batch, launched, run_plan = np.broadcast_shapes(first[:-2], second[:-2]), [], product.run_plan
    monkeypatch.setattr(
        product, "run_plan", lambda plan, a, *rest: launched.append(a.shape) or run_plan(plan, a, *rest)
    )
    found = to_float32(*(wg.broadcast_to(wg.tensor(each), batch + each.shape[-2:]) for each in (a, b)))
    np.testing.assert_array_equal(found.numpy(), a @ b)
    assert launched == [folded]


def test_short_matrices_that_lie_apart_are_copied_together():
    a, b = np.arange(48, dtype="f4").reshape(2, 3, 8), np.arange(40, dtype="f4").reshape(8, 5)
    found = to_float32(wg.permute_dims(wg.tensor(a), (1, 0, 2)), wg.broadcast_to(wg.tensor(b), (3, 8, 5)))
    np.testing.assert_array_equal(found.numpy(), a.swapaxes(0, 1) @ b)


def test_outer_products_fuse_with_what_reads_them():
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype("f4") for shape in ((6, 5, 1), (6, 1, 8)))
    x, y = wg.tensor(a), wg.tensor(b)
    with counting() as count:
        found = wg.square(x @ y).sum((1, 2))
    assert count.kernels == 1
    np.testing.assert_array_equal(found.numpy(), np.square(a @ b).sum((1, 2)))


def test_fused_classifier_never_holds_all_the_logits(monkeypatch):
    monkeypatch.setattr(cross_entropy, "MAX_LOGITS_BYTES", 1 << 17)
    random = np.random.default_rng(0)
    data, targets = (random.normal(size=(900, 4)), random.normal(size=(1001, 4))), random.integers(0, 1001, 900)

    def run(loss_of):
        x, weight = (wg.tensor(each, requires_grad=True) for each in data)
        wg.reset_peak_memory_stats()
        before = wg.memory_stats()["allocated_bytes"]
        loss = loss_of(x, weight)
        (3 * loss).backward()
        return loss.item(), x.grad.numpy(), weight.grad.numpy(), wg.memory_stats()["peak_allocated_bytes"] - before

    *fused, peak = run(lambda x, weight: F.linear_cross_entropy(x, weight, targets))
    *plain, _ = run(lambda x, weight: F.cross_entropy(x @ weight.T, targets))
    for found, expected in zip(fused, plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    assert peak < 900 * 1001 * 4 / 8
