import numpy as np
import pytest

import wgtensor as wg
from tests.support import counting
from wgtensor.ops.neural.dropout import dropout


def leaves(*shapes):
    random = np.random.default_rng(0)
    return [wg.tensor(random.normal(size=shape), requires_grad=True) for shape in shapes]


def plain(function, *args, **kwargs):
    return function(*args, **kwargs)


def assert_same_as_plain(program):
    """`program(call)` returns tensors, and must give the same bits whether `call` checkpoints or not."""
    results = []
    for call in (plain, wg.checkpoint):
        wg.random.seed(1)
        results.append([each.numpy() for each in program(call)])
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_gradients_reach_arguments_and_all_that_the_function_closes_over():
    def program(call):
        x, tied, gain = leaves(5, 5, 5)
        shared = gain * gain

        def block(h, *, shift):
            return {"out": wg.tanh(h * tied + shift) * shared, "unused": h * h, "size": 5}

        h = call(block, call(block, x * tied, shift=1.0)["out"], shift=x)["out"]
        (h * tied).sum().backward()
        return h, x.grad, tied.grad, gain.grad

    assert_same_as_plain(program)


def test_parameters_get_gradients_when_no_argument_needs_one():
    (weight,) = leaves(3)
    data = np.array([1.0, 2.0, 3.0], "f4")
    loss = wg.checkpoint(lambda x: (weight * x).sum(), data)
    data[:] = 0
    loss.backward()
    assert weight.grad.tolist() == [1, 2, 3]


def test_dropout_masks_repeat_and_later_draws_are_unaffected():
    def program(call):
        (x,) = leaves(64)
        y = call(lambda h: dropout(h * h, 0.5) * dropout(h, 0.5), x)
        between = wg.random.uniform(size=4)
        y.sum().backward()
        return y, x.grad, between, wg.random.uniform(size=4)

    assert_same_as_plain(program)


def test_nesting_and_a_retained_graph():
    def program(call):
        (x,) = leaves(5)
        loss = call(lambda a: wg.tanh(call(lambda b: b * b * b, a * a)), x).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        return [x.grad]

    assert_same_as_plain(program)


def test_writes_happen_once_and_the_second_run_sees_the_old_state():
    def program(call):
        (x,) = leaves(3)
        count = wg.ones(3)

        def block(h):
            nonlocal count
            count += 1
            h *= 3
            return h * h * (count * 1)

        call(block, x * 1).sum().backward()
        return x.grad, count

    assert_same_as_plain(program)


@pytest.mark.parametrize("wrap", [lambda step: step, wg.capture])
def test_state_is_updated_once_a_step(wrap):
    (x,), total = leaves(3), wg.zeros(3)
    step = wrap(lambda: wg.checkpoint(lambda h: h * total.__iadd__(1), x).sum().backward())
    for _ in range(4):
        step()
    assert (total.tolist(), x.grad.tolist()) == ([4] * 3, [10] * 3)


def test_under_capture():
    def program(call):
        (weight,) = leaves(32)

        @wg.capture
        def step(x):
            weight.grad = None
            call(lambda h: dropout(wg.tanh(h * weight), 0.5) * weight, x).sum().backward()
            with wg.no_grad():
                weight[...] -= 0.1 * weight.grad

        for value in range(4):
            step(np.full(32, value, "f4"))
        return weight, wg.random.uniform(size=4)

    assert_same_as_plain(program)


def test_activations_are_not_kept():
    def held(call):
        (x,) = leaves(16384)
        before = wg.memory_stats()["allocated_bytes"]
        y = call(lambda h: wg.tanh(wg.tanh(wg.tanh(wg.tanh(h)))), x)
        return (wg.memory_stats()["allocated_bytes"] - before) // (4 * y.size)

    assert (held(plain), held(wg.checkpoint)) == (4, 1)


def test_without_gradients_it_is_a_plain_call():
    (x,) = leaves(4)
    with wg.no_grad(), counting() as count:
        y = wg.checkpoint(lambda h: h * h + 1, x)
    assert (count.kernels, y.requires_grad) == (1, False)


def test_a_changed_input_raises_before_any_gradient_moves():
    x, other = leaves(3, 3)
    bias = wg.ones(3)
    loss = (wg.checkpoint(lambda h: wg.tanh(h + bias), x) + other).sum()
    bias += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()
    assert other.grad is None


def test_a_function_that_does_not_repeat_itself_raises():
    (x,) = leaves(3)
    ops = [wg.tanh, wg.exp]
    loss = wg.checkpoint(lambda h: ops.pop()(h), x).sum()
    with pytest.raises(RuntimeError, match="different ops"):
        loss.backward()
