"""Kinds of fault that GPU engines are known for, each on a small input."""

import numpy as np
import pytest
from numpy import inf, nan

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.runtime.scripts import run
from tests.support import gpu_kernels
from wgtensor.stream import stream


@pytest.fixture(params=["native", "gpu", "no subgroups"])
def every_variant(request):
    """Runs a test with this adapter's kernels, with a GPU's, and with a GPU's that has no subgroups."""
    if request.param == "native":
        yield
    else:
        with gpu_kernels(subgroups=stream.caps.subgroups and request.param == "gpu"):
            yield


def check(tensor, expected, rtol=1e-6):
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=rtol)


def test_a_loss_is_finite_for_any_finite_logits(every_variant):
    check(F.cross_entropy(wg.tensor([[-100.0, -101.0]]), [1]), 1.3132617, 1e-5)
    check(F.cross_entropy(wg.tensor([[0.0, -200.0]]), [1]), 200)
    row = np.random.default_rng(0).normal(-100, 1, 50257).astype("f4")
    logits = wg.tensor(row[None], requires_grad=True)
    loss = F.cross_entropy(logits, [50256])
    loss.backward()
    log_probabilities = row - np.logaddexp.reduce(row.astype("f8"))
    check(loss, -log_probabilities[-1], 1e-5)
    check(logits.grad[0], np.exp(log_probabilities) - (np.arange(50257) == 50256), 1e-4)


def test_scatter_add_loses_no_update_and_repeats_bit_for_bit():
    seed, runs = np.random.default_rng(0).uniform(size=(4096, 3)).astype("f4"), []
    for _ in range(3):
        table = wg.zeros((9, 3)).requires_grad_()
        F.embedding([7] * 4096, table).backward(seed)
        runs.append(table.grad.numpy().tobytes())
    check(table.grad, np.outer(np.arange(9) == 7, seed.sum(axis=0, dtype="f8")), 1e-5)
    assert len(set(runs)) == 1


@pytest.mark.parametrize("kind", [list, np.int64, np.uint16, np.int32])
def test_ids_of_any_integer_type(kind):
    values, ids = np.arange(9.0).reshape(3, 3) ** 0.5, [2, 0, 1]
    check(F.embedding(kind(ids), wg.tensor(values)), values[ids])
    losses = F.cross_entropy(wg.tensor(values), kind(ids), reduction="none")
    check(losses, np.logaddexp.reduce(values, axis=1) - values[range(3), ids], 1e-5)


def test_float_ids_are_refused():
    with pytest.raises(TypeError):
        F.embedding(np.array([1.0]), wg.ones((3, 3)))
    with pytest.raises(TypeError):
        F.cross_entropy(wg.ones((1, 3)), np.array([1.0]))


@pytest.mark.parametrize("size", [1, 255, 257, 4099])
def test_tail_lanes(size, every_variant):
    values = np.arange(size + 2.0) % 7
    x = wg.tensor(values)
    x[1:-1] += 1
    values[1:-1] += 1
    check(x, values)
    x, values = x[2:], values[2:]
    check(x.sum(), values.sum())
    check(wg.cumsum(x), values.cumsum())
    check(wg.softmax(x), np.exp(values) / np.exp(values).sum(), 1e-5)


def test_nan_is_never_missed(every_variant):
    x = wg.tensor([2, nan, 5])
    assert (wg.isnan(x).tolist(), (x != x).tolist(), x.argmax().item()) == ([False, True, False],) * 2 + (1,)
    for result, expected in [(x.max(), nan), (F.relu(x), [2, nan, 5]), (wg.clip(x, 0, 3), [2, nan, 3])]:
        check(result, expected)
    check(wg.maximum(x, 3), [3, nan, 5])
    check(x * 0, [0, nan, 0])


def test_scalars_that_are_not_finite():
    check(wg.tensor([2.0, -2.0]) * inf, [inf, -inf])
    check(wg.tensor([1.0]) + nan, [nan])


def test_nothing_overflows_inside_a_function():
    assert wg.tanh(wg.tensor([45.0, 1000.0])).tolist() == [1, 1]
    assert F.gelu(wg.tensor([20.625, -14.0]), approximate="tanh").tolist() == [20.625, 0]


def test_powers_of_negative_numbers_and_zero():
    assert (wg.tensor([-3.0, 2.0]) ** 2).tolist() == [9, 4]
    check(wg.tensor([-2.0, -2.0, 0.0]) ** wg.tensor([2.0, 3.0, 0.0]), [4, -8, 1])
    assert (wg.tensor(0.0) ** 0).item() == 1


@pytest.mark.parametrize(
    ("name", "points"),
    [("tanh", [1e-6, -1e-3]), ("log", [1.00001, 0.9999]), ("asin", [1e-4, 0.3, 0.99]), ("sin", [1e7, 3e9, 1e30])],
)
def test_functions_are_accurate_where_the_built_in_ones_are_not(name, points):
    points = np.array(points, "f4")
    check(getattr(wg, name)(wg.tensor(points)), getattr(np, name)(points.astype("f8")), 1e-5)


def test_signed_division_floors():
    assert ((wg.tensor([-1, -5]) % 768).tolist(), (wg.tensor(-7) // 3).item()) == ([767, 763], -3)


def test_a_long_sum_keeps_its_accuracy(every_variant):
    check(wg.full(1 << 20, 0.1).sum(), float(np.float32(0.1)) * (1 << 20), 2e-6)


def test_a_grid_past_65535_groups():
    assert np.all((wg.ones((70000, 2, 3)) @ wg.ones((70000, 3, 2))).numpy() == 3)


def test_tensors_past_one_binding():
    with stream.limited(binding_bytes=128 << 20):
        assert np.all((wg.tensor(np.ones(33_792_000, "f4")) + 1).numpy() == 2)
        table = wg.arange(50257.0)[:, None] + wg.zeros(768)
        assert np.all(F.embedding([50256], table).numpy() == 50256)
    del table
    wg.empty_cache()


@pytest.mark.parametrize(
    "make", [lambda: wg.zeros(2**31), lambda: wg.ones((65536, 1)) + wg.ones(65536), lambda: wg.ones((1,) * 33)]
)
def test_a_tensor_past_the_limits_is_refused_at_once(make):
    with pytest.raises(ValueError, match=r"2,147,483,647|at most 32"):
        make()


def test_long_loops_are_not_cut_short(every_variant):
    assert (wg.ones((1, 100000)) @ wg.ones((100000, 1))).item() == 100000
    check(wg.softmax(wg.zeros(70000)), np.full(70000, 1 / 70000), 1e-5)


def test_one_buffer_bound_twice():
    values = np.arange(9.0).reshape(3, 3)
    x = wg.tensor(values)
    check(wg.concat([x, x]), np.concat([values, values]))
    x += x.T
    check(x, values + values.T)
    x[1:] = x[:-1]
    check(x, (values + values.T)[[0, 0, 1]])


def test_empty_tensors():
    assert (wg.zeros((3, 0)) + wg.zeros((3, 1))).numpy().shape == (3, 0)
    assert (wg.ones((2, 0)) @ wg.ones((0, 1))).tolist() == [[0], [0]]


def test_the_sum_of_40_tensors():
    assert sum(wg.tensor([float(n)]) for n in range(40)).item() == 780


def test_close_scalars_do_not_share_a_cached_kernel():
    assert [wg.minimum(wg.tensor(2e6), each).item() for each in (1000015.0, 1000025.0)] == [1000015, 1000025]


@pytest.mark.parametrize("vector_bits", ["128", "512"])
def test_no_subgroup_size_is_assumed(vector_bits):
    if "llvmpipe" not in wg.current_device().name or not stream.caps.subgroups:
        pytest.skip("only lavapipe's subgroup size can be set")
    code = """
        import wgtensor.nn.functional as F
        with stream.limited(is_cpu=False):
            x = wg.tensor(np.arange(5000.0) % 2)
            print(x.sum().item(), x.cumsum()[-1].item(), round(wg.softmax(x).sum().item(), 4))
            print(round(F.layer_norm(x, (5000,)).max().item(), 3))
    """
    assert run(code, LP_NATIVE_VECTOR_WIDTH=vector_bits) == ["2500.0 2500.0 1.0", "1.0"]


def test_a_write_in_place_to_a_strided_view():
    base = wg.arange(6.0)
    x = base.reshape(2, 3).T
    x += 1
    assert (x.tolist(), base.tolist()) == ([[1, 4], [2, 5], [3, 6]], [1, 2, 3, 4, 5, 6])


def test_masked_softmax_and_attention(every_variant):
    check(wg.softmax(wg.tensor([-inf] * 4096 + [0, 0])), [0] * 4096 + [0.5, 0.5])
    x = wg.ones((1, 1, 2, 4))
    attended = F.scaled_dot_product_attention(x, x, x, attn_mask=wg.tensor([[True, True], [False, False]]))
    check(attended[0, 0], [[1] * 4, [0] * 4])


def test_float16_statistics_accumulate_in_float32(every_variant):
    check(F.layer_norm(wg.tensor([800, -800, 0, 0], wg.float16), (4,)), [1.414, -1.414, 0, 0], 1e-3)
