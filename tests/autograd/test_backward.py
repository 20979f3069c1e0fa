import gc
import sys
import weakref

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor.graph.nodes import Node
from wgtensor.stream import stream


def leaf(*values):
    return wg.tensor(values, wg.float32, requires_grad=True)


def test_a_tensor_used_twice_and_passes_accumulate():
    x = leaf(1, 2)
    for passes in (1, 2):
        (x * x + x).sum().backward()
        assert x.grad.tolist() == [3 * passes, 5 * passes]


def test_weights_tied_between_a_lookup_and_a_product():
    values, ids = np.arange(6.0).reshape(3, 2), [2, 0, 2]
    table = wg.tensor(values, requires_grad=True)
    (F.embedding(ids, table) @ table.T).sum().backward()
    expected = np.tile(values[ids].sum(axis=0), (3, 1))
    np.add.at(expected, ids, values.sum(axis=0))
    np.testing.assert_array_equal(table.grad.numpy(), expected)


def test_a_graph_runs_again_only_if_retained():
    x, other = leaf(3), leaf(1)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        (y + other).backward()
    assert (x.grad.item(), other.grad) == (12, None)


def test_a_view_of_a_leaf_serves_any_number_of_passes():
    x = leaf(1, 2)
    view = x[::-1][:1]
    for _ in range(2):
        (view * 2).backward()
    assert x.grad.tolist() == [0, 4]


def test_a_saved_tensor_changed_through_a_view_raises():
    x, factor = leaf(1, 2), wg.ones(2)
    y = (x * factor).sum()
    factor[1:] += 1
    with pytest.raises(RuntimeError, match="multiply saved"):
        y.backward()


@pytest.mark.parametrize(
    "combine",
    [
        lambda a, b: a + b,
        lambda a, b: (a + b) * 1,
        lambda a, b: (a.reshape(2, 1) + b.reshape(2, 1)).reshape(2) * 1,
        lambda a, b: wg.concat([a, b]).reshape(2, 2).sum(axis=0),
        lambda a, b: (a[:] + b) * 1,
    ],
)
def test_gradients_share_no_memory(combine):
    a, b, seed = leaf(0, 0), leaf(0, 0), wg.ones(2)
    combine(a, b).backward(seed)
    a.grad *= 2
    b.grad *= 3
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([2, 2], [3, 3], [1, 1])


@pytest.mark.parametrize("order", [1, -1])
def test_adding_a_slices_gradient_in_place_spares_a_shared_total(order):
    a, b = leaf(0, 0), leaf(0, 0)
    h, k = a * 1, b * 1
    terms = [lambda: h[:1].sum(), lambda: ((h + k) * 2).sum()]
    sum(term() for term in terms[::order]).backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([3, 2], [2, 2])


def test_hooks_run_once_in_order_on_the_total_and_can_be_removed():
    x, seen = leaf(1, 10), []
    h = x * 2
    h.register_hook(lambda gradient: seen.append(gradient))
    handle = h.register_hook(lambda gradient: wg.clip(gradient, -7, 7))
    loss = (h * h).sum()
    loss.backward(retain_graph=True)
    assert ([each.tolist() for each in seen], x.grad.tolist()) == ([[4, 40]], [8, 14])
    handle.remove()
    loss.backward()
    assert x.grad.tolist() == [16, 94]


def test_a_hook_that_writes_to_its_gradient_changes_only_its_own():
    a, b, seed = leaf(0), leaf(0), wg.ones(1)
    b.register_hook(lambda gradient: gradient.__imul__(5))
    (a + b).backward(seed)
    assert (a.grad.item(), b.grad.item(), seed.item()) == (1, 5, 1)


def test_a_hook_that_fails_leaves_the_modes_as_they_were():
    x = leaf(1, 2)
    x.register_hook(lambda gradient: gradient[:1])
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        x.sum().backward()
    assert wg.is_grad_enabled()


def test_no_grad_nests_and_decorates():
    x = leaf(1)
    with wg.no_grad():
        assert wg.enable_grad()(lambda: x * 2)().requires_grad
        assert not (x * 2).requires_grad
    assert (x * 2).requires_grad


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("call", [lambda function, x: function(x), wg.checkpoint])
def test_saved_tensors_are_freed_by_backward_without_the_collector(no_collector, call):
    h = wg.exp(leaf(1, 2))
    storage, loss = weakref.ref(h._storage), call(wg.exp, h).sum()
    del h
    assert storage() is not None
    loss.backward()
    assert storage() is None


def chain(x, depth):
    for _ in range(depth):
        x = x + 1
    return x


@pytest.mark.slow
def test_a_graph_100_000_ops_deep_runs_backward_and_is_freed():
    def nodes():
        return sum(type(each) is Node for each in gc.get_objects())

    x = leaf(0)
    before, y = nodes(), chain(x, 100_000)
    y.backward(retain_graph=True)
    assert (y.item(), x.grad.item()) == (100_000, 1)
    del y
    assert nodes() <= before


def test_the_work_of_a_deep_graph_is_linear_in_its_length():
    counted = ("wgtensor.graph", "wgtensor.ops", "wgtensor.stream")

    def calls(depth):
        events = []
        stream.flush()
        # The runtime's calls depend on how long it waits for the device.
        sys.setprofile(lambda frame, *_: events.append(frame.f_globals.get("__name__", "").startswith(counted)))
        try:
            chain(leaf(0), depth).backward()
            stream.flush()
        finally:
            sys.setprofile(None)
        return sum(events)

    assert calls(3000) < 11 * calls(300)


def test_a_leaf_frozen_before_backward_gets_no_gradient():
    x = wg.tensor([1.0], requires_grad=True)
    y = x * 2
    x.requires_grad = False
    y.backward()
    assert x.grad is None


def test_hooks_survive_freezing():
    x = wg.tensor([1.0], requires_grad=True)
    x.register_hook(lambda gradient: gradient * 10)
    earlier = x * 2
    (earlier + x.requires_grad_(False).requires_grad_()).backward()
    assert x.grad.tolist() == [30]


@pytest.mark.parametrize("decorate", [wg.no_grad, wg.no_grad()])
def test_no_grad_covers_a_generator_but_not_its_caller(decorate):
    seen = []

    @decorate
    def items():
        try:
            seen.append((yield wg.is_grad_enabled()))
            yield wg.is_grad_enabled()
        finally:
            seen.append(wg.is_grad_enabled())

    running = items()
    assert [next(running), wg.is_grad_enabled(), running.send("sent")] == [False, True, False]
    running.close()
    assert seen == ["sent", False] and wg.is_grad_enabled()
    assert list(items()) == [False, False] and not decorate(wg.is_grad_enabled)()


def test_one_no_grad_can_be_entered_again():
    block = wg.no_grad()
    with block:
        with block:
            assert not wg.is_grad_enabled()
        assert not wg.is_grad_enabled()
    assert wg.is_grad_enabled()
