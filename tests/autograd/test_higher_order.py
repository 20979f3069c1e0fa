"""`autograd.grad` and `create_graph`. Each op's own second derivatives are checked with its record."""

import gc
import math

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.support import counting
from wgtensor import autograd, func, nn
from wgtensor.testing import gradcheck


def leaf(*values):
    return wg.tensor(np.array(values, "f4"), requires_grad=True)


def derivative(function, x, order):
    y = function(x)
    for _ in range(order):
        (y,) = autograd.grad(y.sum(), x, create_graph=True)
    return y.numpy()


@pytest.mark.parametrize(
    ("function", "order", "expected"),
    [
        (wg.sin, 4, np.sin),
        (wg.log, 3, lambda x: 2 / x**3),
        (lambda x: x**4.0, 4, lambda x: 24 + 0 * x),
        (lambda x: wg.cumprod(wg.stack([x, x, x]), 0)[-1], 3, lambda x: 6 + 0 * x),
        (wg.tanh, 3, lambda x: -2 * (1 - np.tanh(x) ** 2) * (1 - 3 * np.tanh(x) ** 2)),
        (lambda x: wg.softmax(wg.stack([2 * x, 0 * x]), 0)[0], 2, lambda x: -np.tanh(x) * (1 - np.tanh(x) ** 2)),
        (F.relu, 2, np.zeros_like),
    ],
)
def test_derivatives_of_any_order(function, order, expected):
    x = leaf(0.5, 1.5)
    np.testing.assert_allclose(derivative(function, x, order), expected(x.numpy()), rtol=1e-4, atol=1e-6)


def test_powers_and_products_at_zero():
    np.testing.assert_array_equal(derivative(lambda x: x ** wg.tensor([1.0, 2, 3]), leaf(0, 0, 0), 2), [0, 2, 0])
    np.testing.assert_array_equal(
        func.hessian(wg.prod)(wg.tensor([0.0, 0, 3])).numpy(), [[0, 3, 0], [3, 0, 0], [0] * 3]
    )


def test_grad_changes_no_grad_and_stops_at_its_inputs():
    x, w = leaf(1, 2), leaf(3, 4)
    middle = x * w
    middle.retain_grad()
    found = autograd.grad([(middle**2).sum(), middle], [middle, x], [None, wg.ones(2)])
    assert [each.tolist() for each in found] == [[7, 17], [21, 68]]
    assert x.grad is None and w.grad is None and middle.grad is None and not found[0].requires_grad


def test_backward_fills_only_its_inputs_and_may_keep_history():
    x, w = leaf(2), leaf(3)
    for _ in range(2):
        (x**3 * w).sum().backward(create_graph=True, inputs=[x])
    assert w.grad is None and x.grad.tolist() == [72]
    assert [each.tolist() for each in autograd.grad(x.grad.sum(), (x, w))] == [[72], [24]]


def test_a_pass_frees_only_what_it_ran():
    a, b = leaf(1), leaf(2)
    left, right = a.exp(), b.exp()
    autograd.grad(left.sum(), a)
    assert autograd.grad((left * right).sum(), b)[0].item() == pytest.approx(math.exp(3))
    with pytest.raises(RuntimeError, match="was freed"):
        autograd.grad(left.sum(), a)


def test_gradients_with_history_make_no_cycle():
    gc.collect()
    gc.disable()
    try:
        before = wg.memory_stats()["allocated_bytes"]
        x = leaf(*range(1000))
        x.tanh().exp().sum().backward(create_graph=True)
        wg.synchronize()
        del x
        assert wg.memory_stats()["allocated_bytes"] == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, y: autograd.grad(x * 2, x), ValueError, "needs a gradient argument"),
        (lambda x, y: autograd.grad(x.sum(), [x, y]), RuntimeError, "do not depend on input 1"),
        (lambda x, y: autograd.grad(x.sum(), y.detach()), RuntimeError, "input 0 does not require"),
        (lambda x, y: autograd.grad(x.detach().sum(), x), RuntimeError, "does not depend on any"),
        (lambda x, y: autograd.grad(x.sum(), [1.0]), TypeError, "inputs must be a tensor"),
        (lambda x, y: autograd.grad([x, y], x, [x]), ValueError, "2 outputs, but 1"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(leaf(1, 2), leaf(3))


def test_an_unused_input_may_get_none():
    x = leaf(1)
    assert autograd.grad(x.sum(), [leaf(2), x], allow_unused=True)[0] is None


def written(x):
    y = (x * x).reshape(2, 3).copy()
    column = y[:, 1]
    y[0] = y[0].copy() * x[3:]
    y[wg.tensor([1, 1]), wg.tensor([0, 2])] = x[:2] ** 3
    y.T[1:] *= x[:2].sin()
    return y * column.sum()


@pytest.mark.parametrize("wrap", [lambda function, x: function(x), wg.checkpoint])
def test_views_writes_and_checkpoints(wrap):
    assert gradcheck(lambda x: wrap(written, x), [np.linspace(0.3, 1.3, 6, dtype="f4")], order=2)


def test_a_hook_takes_part():
    x = leaf(2)
    y = x**3
    y.register_hook(lambda gradient: gradient * x)
    (slope,) = autograd.grad(y.sum(), x, create_graph=True)
    assert slope.item() == 24 and autograd.grad(slope.sum(), x)[0].item() == 36


def exponential(keep, recall):
    class Exponential(wg.Function):
        @staticmethod
        def forward(ctx, x):
            y = x.exp()
            keep(ctx, x, y)
            return y

        @staticmethod
        def backward(ctx, gradient):
            return gradient * recall(ctx)

    return Exponential.apply


@pytest.mark.parametrize(
    ("keep", "recall"),
    [
        (lambda ctx, x, y: ctx.save_for_backward(x), lambda ctx: ctx.saved_tensors[0].exp()),
        (lambda ctx, x, y: ctx.save_for_backward(y), lambda ctx: ctx.saved_tensors[0]),
        (lambda ctx, x, y: setattr(ctx, "kept", [y, (x > 0).float()]), lambda ctx: ctx.kept[0] * ctx.kept[1]),
    ],
)
def test_a_function_of_its_inputs_outputs_and_masks_has_every_derivative(keep, recall):
    function, x = exponential(keep, recall), leaf(0.5, 1)
    np.testing.assert_allclose(derivative(function, x, 3), np.exp([0.5, 1]), rtol=1e-5)
    per_example = func.vmap(func.grad(func.grad(function)))(x.detach())
    np.testing.assert_allclose(per_example.numpy(), np.exp([0.5, 1]), rtol=1e-5)


@pytest.mark.parametrize(
    ("keep", "recall"),
    [
        (lambda ctx, x, y: ctx.save_for_backward(2 * y), lambda ctx: ctx.saved_tensors[0] / 2),
        (lambda ctx, x, y: setattr(ctx, "twice", 2 * y), lambda ctx: ctx.twice / 2),
        (lambda ctx, x, y: setattr(ctx, "array", y.numpy()), lambda ctx: ctx.array),
        (lambda ctx, x, y: ctx.save_for_backward(x), lambda ctx: np.exp(ctx.saved_tensors[0].numpy())),
    ],
)
def test_a_function_whose_gradient_lacks_history_raises_and_names_itself(keep, recall):
    x = leaf(0.5)
    (slope,) = autograd.grad((exponential(keep, recall)(x) * x).sum(), x, create_graph=True)
    assert slope.item() == pytest.approx(1.5 * math.exp(0.5))
    with pytest.raises(RuntimeError, match=r"^Exponential: .* cannot be differentiated"):
        autograd.grad(slope.sum(), x)


def test_gradcheck_finds_a_wrong_second_derivative():
    function = exponential(lambda ctx, x, y: ctx.save_for_backward(y), lambda ctx: ctx.saved_tensors[0].detach())
    assert gradcheck(function, [leaf(0.5, 1)])
    with pytest.raises(AssertionError, match="at order 2"):
        gradcheck(function, [leaf(0.5, 1)], order=2)


def test_first_order_work_stays_on_the_fused_kernels():
    x, norm = wg.random.normal(size=(4, 8)).requires_grad_(), nn.LayerNorm(8).requires_grad_(False)

    def loss(x):
        return F.cross_entropy(norm(x).softmax(), [0, 1, 2, 3])

    kernels = []
    for run in (lambda: loss(x).backward(), lambda: autograd.grad(loss(x), x), lambda: func.grad(loss)(x.detach())):
        with counting() as count:
            kept = run()
        kernels.append(count.kernels)
    assert kept is not None and max(kernels) == kernels[0]


def twin_networks(torch):
    def build(layers):
        return layers.Sequential(layers.Linear(4, 8), layers.LayerNorm(8), layers.GELU(), layers.Linear(8, 1))

    wg.random.seed(1)
    ours, theirs = build(nn), build(torch.nn).double()
    theirs.load_state_dict({name: torch.tensor(each.numpy()) for name, each in ours.state_dict().items()})
    return ours, theirs, np.random.default_rng(0).normal(size=(6, 4)).astype("f4")


def assert_near(ours, theirs):
    expected = theirs.detach().numpy()
    assert np.abs(ours.numpy() - expected).max() <= 1e-4 * np.abs(expected).max()


def test_a_gradient_penalty_and_a_hessian_match_pytorch():
    torch = pytest.importorskip("torch")
    ours, theirs, data = twin_networks(torch)
    for model, x, grad in (
        (ours, wg.tensor(data), autograd.grad),
        (theirs, torch.tensor(data).double(), torch.autograd.grad),
    ):
        scores = model(x.requires_grad_())
        (slope,) = grad(scores.sum(), x, create_graph=True)
        (scores.mean() + (((slope**2).sum(1) ** 0.5 - 1) ** 2).mean()).backward()
    for mine, twin in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_near(mine.grad, twin.grad)

    def loss(library, model, x):
        return lambda weights: (library.functional_call(model, weights, x) ** 2).mean()

    found = func.hessian(loss(func, ours, wg.tensor(data)))(ours.state_dict())
    # torch.func's own mixed derivatives of a layer norm disagree with these.
    names, peer_loss = list(theirs.state_dict()), loss(torch.func, theirs, torch.tensor(data).double())
    weights = tuple(theirs.state_dict().values())
    expected = torch.autograd.functional.hessian(lambda *each: peer_loss(dict(zip(names, each, strict=True))), weights)
    for first, row in zip(names, expected, strict=True):
        for second, block in zip(names, row, strict=True):
            assert_near(found[first][second], block)
