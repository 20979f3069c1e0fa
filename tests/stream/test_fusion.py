import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.support import counting, gpu_kernels, unfused
from wgtensor.stream import stream

RANDOM = np.random.default_rng(0)
A, B, C = RANDOM.normal(size=(3, 16, 16)).astype("f4")


def assert_close(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-4, atol=1e-5)


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@pytest.mark.parametrize(
    ("program", "kernels"),
    [
        (lambda xp, a, b, c: xp.abs(((a + b) * c - 1) / 2 + a * a - b) * 3, 1),
        (lambda xp, a, b, c: a.T * b[0] + c[:, :1], 1),
        (lambda xp, a, b, c: gelu(xp, a), 1),
        (lambda xp, a, b, c: xp.where(a > 0, b, c).astype("i4") + 1, 1),
        (lambda xp, a, b, c: ((a - b) * (a - b)).sum(axis=1), 1),
        (lambda xp, a, b, c: (a + b).T + c, 2),
        (lambda xp, a, b, c: gelu(xp, a @ b + c[0]) + c, 1),
        (lambda xp, a, b, c: (a @ b + 1) @ c, 2),
    ],
    ids=["chain", "views", "gelu", "types", "reduction", "transposed result", "epilogue", "two products"],
)
def test_kernel_counts(program, kernels):
    tensors = [wg.tensor(each) for each in (A, B, C)]
    with counting() as count:
        result = program(wg, *tensors)
    assert count.kernels == kernels
    assert_close(result, program(np, *(each.astype("f8") for each in (A, B, C))))


def test_a_dead_result_costs_nothing_and_a_live_intermediate_is_kept():
    a = wg.tensor(A)
    with counting() as count:
        (a @ a).sum() + 1
        middle = a + 1
        last = middle * 2
    assert count.kernels == 1
    assert_close(middle, A + 1)
    assert_close(last, 2 * A + 2)


def test_a_backward_pass_fuses_with_its_forward_pass():
    x, seed = wg.tensor(A, requires_grad=True), wg.tensor(B)
    with counting() as count:
        gelu(wg, x).backward(seed)
    assert count.kernels == 1
    assert_close(x.grad, B * (gelu(np, A.astype("f8") + 1e-6) - gelu(np, A.astype("f8") - 1e-6)) / 2e-6)


def test_accumulating_a_weights_gradient_is_an_epilogue():
    weight, x, seed = wg.tensor(A, requires_grad=True), wg.tensor(B), wg.tensor(C)
    F.linear(x, weight).backward(seed)
    with counting() as count:
        F.linear(x, weight).backward(seed)
    assert count.kernels == 1
    assert_close(weight.grad, 2 * C.T @ B)


@pytest.mark.parametrize("order", [1, -1])
def test_a_step_that_reads_two_launches_joins_the_later_one(order):
    if "timestamp-query" not in stream.device.native.features:
        pytest.skip("this device has no timestamp queries")
    a, rows = wg.tensor(A), np.arange(16)
    with wg.profile() as report:
        total = wg.add(*[a @ a, wg.take(a, rows, axis=0)][::order])
    assert "take+add" in [each.name for each in report.kernels]
    assert_close(total, A @ A + A)


def adam(xp, weight, gradient, mean, square):
    mean *= 0.9
    mean += 0.1 * gradient
    square *= 0.999
    square += 0.001 * gradient * gradient
    weight -= 0.01 * (mean / 0.1) / (xp.sqrt(square / 0.001) + 1e-8)


def test_a_hand_written_adam_is_one_kernel_that_works_in_place():
    arrays = [A.copy(), B.copy(), C.copy(), C * C]
    tensors = [wg.tensor(each) for each in arrays]
    buffers = [each._storage.value.buffer for each in tensors]
    with counting() as count:
        adam(wg, *tensors)
    adam(np, *arrays)
    assert count.kernels == 1
    assert [each._storage.value.buffer for each in tensors] == buffers
    for tensor, array in zip(tensors, arrays, strict=True):
        assert_close(tensor, array)


def test_the_sum_of_40_tensors_is_cut_by_the_binding_limit():
    with stream.limited(max_bindings=8):
        tensors = [wg.tensor([n, 1.0]) for n in range(40)]
        with counting() as count:
            total = sum(tensors[1:], tensors[0])
        assert (total.tolist(), count.kernels) == ([780, 40], 7)


def test_a_value_takes_one_binding_for_each_layout_however_often_it_is_read():
    def program(a, b):
        total = a
        for _ in range(6):
            total = total + a + b + b.T
        return total

    with stream.limited(max_bindings=4):
        a, b = wg.tensor(A), wg.tensor(B)
        with counting() as count:
            result = program(a, b)
    assert count.kernels == 1
    assert_close(result, program(A, B))


def test_new_scalars_and_sizes_need_no_new_shader():
    (wg.tensor(A) * 2 + 1).numpy()
    before = len(stream.device.pipelines)
    assert_close(wg.tensor(A[:7]) * 3 + 5, A[:7] * 3 + 5)
    assert len(stream.device.pipelines) == before


def write(target, source):
    target[...] = source
    return target


def add_in_place(target, source):
    target += source
    return target


# Each keeps small whole numbers, so NumPy's results are exact too.
MOVES = [
    lambda xp, a, b: a + b,
    lambda xp, a, b: xp.clip(a * b, -9, 9),
    lambda xp, a, b: a - b[:1],
    lambda xp, a, b: a.T,
    lambda xp, a, b: a[::-1],
    lambda xp, a, b: xp.clip(a @ b, -9, 9),
    lambda xp, a, b: b - a.max(axis=1, keepdims=True),
    lambda xp, a, b: add_in_place(a, b),
    lambda xp, a, b: write(a, b * 2),
    lambda xp, a, b: write(a[1:], b[:-1] + 1).sum(axis=0) * 0 + a,
]
SLOTS = st.integers(0, 3)


@pytest.mark.parametrize("kernels", [stream.limited, lambda: gpu_kernels(max_bindings=8)], ids=["native", "gpu"])
@settings(max_examples=settings.default.max_examples * 2 // 3)
@given(program=st.lists(st.tuples(st.sampled_from(MOVES), SLOTS, SLOTS, SLOTS), min_size=4, max_size=10))
def test_random_programs_give_the_same_fused_unfused_and_replayed(kernels, program):
    def run(xp, *slots):
        slots = list(slots)
        for move, first, second, target in program:
            slots[target] = move(xp, slots[first], slots[second])
        return slots

    def results(xp, wrap=lambda function: function):
        a, b, c, d = inputs = [xp.asarray(each) for each in np.arange(64, dtype="f4").reshape(4, 4, 4) % 5]
        step, seen = wrap(lambda first, second: run(xp, first, second, c, d)), []
        for _ in range(3):
            seen += [each.copy() for each in (*step(a, b), *inputs)]
            for each in inputs:
                each %= 7
        return np.stack([np.asarray(each) for each in seen])

    expected = results(np)
    with kernels():
        np.testing.assert_array_equal(results(wg), expected)
        np.testing.assert_array_equal(results(wg, wg.capture), expected)
        with unfused():
            np.testing.assert_array_equal(results(wg), expected)
