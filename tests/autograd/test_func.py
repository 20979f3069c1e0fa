"""`wgtensor.func`. Each op's own batching rule is checked with its record."""

import dataclasses
import itertools

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.support import counting
from wgtensor import autograd, func, nn

pytestmark = pytest.mark.filterwarnings("error:vmap")
DATA = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("f4")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.numpy(), np.asarray(expected), rtol=1e-4, atol=1e-5)


@dataclasses.dataclass
class Pair:
    first: wg.Tensor
    second: dict


def test_gradients_are_nested_as_their_arguments_are():
    def function(pair, factor, rest, *, shift):
        return (pair.first * pair.second["b"] * factor).sum() + rest[0].sum() + shift, {"seen": pair.first * 2}

    pair = Pair(wg.tensor([1.0, 2]), {"b": wg.tensor(3.0), "unused": wg.ones(2)})
    (to_pair, to_rest), (value, aux) = func.grad_and_value(function, (0, 2), True)(pair, 2, [np.ones(1)], shift=1)
    assert (to_pair.first.tolist(), to_pair.second["b"].item(), to_rest[0].tolist()) == ([6, 6], 6, [1])
    assert to_pair.second["unused"].tolist() == [0, 0] and value.item() == 20 and aux["seen"].tolist() == [2, 4]
    assert not any(each.requires_grad for each in (to_pair.first, value, aux["seen"], pair.first))


def test_an_inner_derivative_is_not_confused_with_an_outer_one():
    assert func.grad(lambda x: x * func.grad(lambda y: x + y)(x))(wg.tensor(2.0)).item() == 1
    assert func.grad(lambda x: func.grad(lambda y: x * y * y)(wg.tensor(3.0)))(wg.tensor(2.0)).item() == 6


def test_transforms_have_history_only_where_something_outside_needs_it():
    w = wg.tensor(3.0, requires_grad=True)
    slope = func.grad(lambda x: (w * x) ** 2)
    slope(wg.tensor(1.0)).backward()
    assert w.grad.item() == 12
    with wg.no_grad():
        assert slope(wg.tensor(1.0)).item() == 18 and not slope(wg.tensor(1.0)).requires_grad
    assert not any(each.requires_grad for each in func.jvp(wg.sin, (wg.ones(2),), (wg.ones(2),)))


ELEMENTWISE_DERIVATIVES = {
    "grad": lambda f: func.grad(lambda x: f(x).sum()),
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (wg.ones_like(x),))[1],
    "jacrev": lambda f: lambda x: func.jacrev(f)(x).sum(tuple(range(x.ndim))),
    "jacfwd": lambda f: lambda x: func.jacfwd(f)(x).sum(tuple(range(x.ndim))),
    "vmap": func.vmap,
}


def test_transforms_nest_in_any_order():
    x = DATA[0, :2, :, None].repeat(2, 2)
    pairs = itertools.product(ELEMENTWISE_DERIVATIVES, repeat=2)
    for names in (*pairs, *itertools.permutations(["vmap", "jvp", "jacrev"])):
        function = lambda x: wg.exp(2 * x)  # noqa: E731
        for name in names:
            function = ELEMENTWISE_DERIVATIVES[name](function)
        assert_close(function(wg.tensor(x)), 2 ** (len(names) - names.count("vmap")) * np.exp(2 * x))


@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd, lambda *a, **k: func.jacrev(*a, **k, chunk_size=2)])
def test_jacobians_of_several_results_and_arguments(jacobian):
    matrix, vector = DATA[0], DATA[1, 0]
    found, aux = jacobian(lambda m, v: ({"y": m @ v, "z": v.sum()}, v * 2), (0, 1), has_aux=True)(matrix, vector)
    assert_close(found["y"][0], np.einsum("ij,k->ijk", np.eye(4), vector))
    assert_close(found["y"][1], matrix)
    assert_close(found["z"][0], np.zeros((4, 2)))
    assert_close(found["z"][1], np.ones(2))
    assert_close(aux, 2 * vector)


def test_directions_are_matched_by_key():
    primals = {"a": wg.tensor(2.0), "b": wg.tensor(5.0)}
    assert func.jvp(lambda d: d["a"] * d["b"], (primals,), ({"b": 0.0, "a": 1.0},))[1].item() == 5
    assert func.vjp(lambda x: {"a": 2 * x, "b": 3 * x}, wg.tensor(1.0))[1]({"b": 1.0, "a": 0.0})[0].item() == 3


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_vmap_takes_axes_nested_as_its_arguments(chunk_size):
    def function(parts, factor):
        return parts["x"] @ parts["w"] * factor, parts["w"], wg.ones(1)

    mapped = func.vmap(function, ({"w": None, "x": 1}, None), (-1, None, 0), chunk_size=chunk_size)
    product, shared, ones = mapped({"x": DATA, "w": wg.tensor(DATA[0, 0])}, 2)
    assert_close(product, 2 * DATA @ DATA[0, 0])
    assert shared.shape == (2,) and ones.tolist() == [[1]] * 4


def test_nested_maps_over_different_arguments():
    table, rows = wg.tensor(DATA), wg.tensor([[0, 3], [2, 2]])
    found = func.vmap(func.vmap(lambda table, rows: table[rows] @ table.T, (0, None)), (None, 0))(table, rows)
    assert_close(found, [[each[picked] @ each.T for each in DATA] for picked in rows.tolist()])
    assert func.vmap(lambda x: F.layer_norm(x @ x.T, 4))(wg.zeros((0, 4, 2))).shape == (0, 4, 4)


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv, self.norm = nn.Embedding(5, 8), nn.Conv1d(8, 8, 3, padding=1), nn.LayerNorm(8)
        self.head = nn.Linear(8, 5)
        self.head.weight = self.table.weight

    def forward(self, ids):
        h = self.norm(self.conv(self.table(ids).T).T)[None, None]
        return self.head(F.scaled_dot_product_attention(h, h, h, is_causal=True)[0, 0])


def test_per_example_gradients_equal_a_loop_and_take_no_more_kernels_for_more_examples():
    model, ids = Small(), wg.tensor(np.random.default_rng(0).integers(5, size=(4, 4)))

    def loss(weights, row):
        return F.cross_entropy(func.functional_call(model, weights, row), row[::-1])

    weights, kernels = {name: each.detach() for name, each in model.named_parameters()}, []
    for examples in (ids[:2].copy(), ids):
        with counting() as count:
            found = func.vmap(func.grad(loss), (None, 0))(weights, examples)
        kernels.append(count.kernels)
    assert kernels[0] == kernels[1]
    loss({}, ids[3]).backward()
    for name, parameter in model.named_parameters():
        assert_close(found[name][3], parameter.grad)


def test_gradients_flow_back_through_vmap_and_a_checkpoint_inside_it():
    x, w = wg.tensor(DATA, requires_grad=True), wg.tensor(2.0, requires_grad=True)
    func.vmap(lambda each: wg.checkpoint(lambda y: (w * y).sin(), each))(x).sum().backward()
    assert_close(x.grad, 2 * np.cos(2 * DATA))
    assert_close(w.grad, (DATA * np.cos(2 * DATA)).sum())
    y = x[0, 0] ** 2
    assert_close(func.vmap(lambda row: autograd.grad(y, x, row)[0][0, 0])(wg.eye(2)), np.diag(2 * DATA[0, 0]))


def test_writes_under_vmap_need_a_batched_target():
    def function(x):
        out = wg.zeros_like(x)
        out[0] = x[1]
        out[1:] += 1
        x *= 2
        return out

    x = wg.tensor(DATA)
    assert_close(func.vmap(function, 1, 1)(x), np.concatenate([DATA[1:2], np.ones((2, 4, 2))]))
    assert_close(x, 2 * DATA)
    with pytest.raises(RuntimeError, match="into a tensor that is not batched"):
        func.vmap(lambda each: wg.zeros((4, 2)).copy_(each))(x)


def test_running_statistics_under_vmap_need_to_be_batched():
    def function(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True, momentum=1.0)

    mean, variance = wg.zeros((3, 2)), wg.ones((3, 2))
    func.vmap(function)(DATA, mean, variance)
    assert_close(mean, DATA.mean(1))
    with pytest.raises(RuntimeError, match="batch_norm would write many examples"):
        func.vmap(function, (0, None, None))(DATA, mean[0], variance[0])


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: F.dropout(x),
        lambda x: F.dropout(wg.ones(40)),
        lambda x: wg.random.normal(size=40),
        lambda x: wg.random.permutation(40),
        lambda x: wg.random.categorical(x, size=40),
    ],
)
def test_random_draws_follow_the_randomness_argument(draw):
    x = wg.ones((3, 40))
    with pytest.raises(RuntimeError, match="draws random numbers"):
        func.vmap(draw)(x)
    for randomness, distinct in (("same", 1), ("different", 3)):
        assert len(np.unique(func.vmap(draw, randomness=randomness, chunk_size=2)(x).numpy(), axis=0)) == distinct


def test_an_op_with_no_rule_loops_with_a_warning():
    double = wg.kernel("fn per_thread(i: u32) { out_set(i, 2.0 * x_get(i)); }", inputs=["x"], name="twice")
    with pytest.warns(UserWarning, match="twice has no batching rule"):
        assert_close(func.vmap(double)(DATA), 2 * DATA)


def escaped(x):
    kept = []
    func.vmap(kept.append)(x)
    return kept[0] + 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (func.vmap(lambda x: x if x.sum() > 0 else -x), RuntimeError, "Python control flow"),
        (func.vmap(lambda x: x[x > 0]), RuntimeError, "shape of the result of flatnonzero differs"),
        (func.vmap(lambda x: x.sum().backward()), RuntimeError, "use func.grad"),
        (func.vmap(lambda x: 1.0), ValueError, "must return tensors"),
        (func.vmap(wg.sin, out_dims=None), ValueError, "differs from example to example"),
        (func.vmap(lambda x: x.sum(2)), np.exceptions.AxisError, "axis 2 is out of bounds for array of dimension 2"),
        (lambda x: func.vmap(wg.add)(x, x[0]), ValueError, r"one size, not \[3, 4\]"),
        (func.vmap(wg.sin, (0, 0)), ValueError, "in_dims do not have the right structure"),
        (escaped, RuntimeError, "after its call of vmap ended"),
        (func.grad(wg.sin), ValueError, "must return a scalar"),
        (func.grad(wg.sum, 1), ValueError, "argnums=1"),
        (func.grad(wg.sum, has_aux=True), TypeError, "must return a pair"),
        (lambda x: func.grad(wg.sum)(x > 0), TypeError, "must be float tensors"),
        (lambda x: func.jvp(wg.sin, (x,), (x[0],)), ValueError, "tangents has shape"),
        (lambda x: func.jvp(wg.ones_like, (x,), (x,), strict=True), RuntimeError, "does not depend"),
        (lambda x: func.functional_call(nn.Linear(2, 2), {"wieght": x}, x), ValueError, "no parameter or buffer"),
        (lambda x: func.functional_call(nn.Linear(2, 2), {}, x, strict=True), RuntimeError, "must be given too"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(wg.tensor(DATA))


def test_functional_call_puts_the_members_back_after_an_error():
    layer = nn.Linear(2, 2)
    weight = layer.weight
    with pytest.raises(ValueError, match="does not fit"):
        func.functional_call(layer, {"weight": wg.ones((2, 5))}, wg.ones(2))
    assert layer.weight is weight and next(layer.parameters()) is weight


def test_transforms_replay_under_capture_and_see_through_captured_functions():
    layer = nn.Linear(2, 1)

    def loss(weights, x):
        return func.functional_call(layer, weights, x).tanh().sum()

    def plain(x):
        return func.vmap(func.hessian(loss), (None, 0))(layer.state_dict(), x)["weight"]["bias"]

    captured = wg.capture(plain)
    for x in (*DATA, *DATA):
        np.testing.assert_array_equal(captured(wg.tensor(x)).numpy(), plain(wg.tensor(x)).numpy())
    assert captured.is_replaying
    assert_close(func.vmap(func.grad(wg.capture(wg.sin)))(DATA[0, 0]), np.cos(DATA[0, 0]))


def test_a_captured_function_runs_plainly_where_it_is_differentiated():
    cube, x = wg.capture(lambda x: x * x * x), wg.tensor(DATA[0, 0])
    for _ in range(3):
        cube(x)
    assert cube.is_replaying
    assert_close(func.jacrev(cube)(x), np.diag(3 * DATA[0, 0] ** 2))
    assert_close(func.jvp(cube, (x,), (x,))[1], 3 * DATA[0, 0] ** 3)


@pytest.mark.parametrize("has_history", [False, True])
def test_an_argument_that_is_differentiated_cannot_be_changed(has_history):
    def doubling(x):
        x[:1] *= 2
        return x.sum()

    x = wg.tensor(DATA, requires_grad=has_history) * 1
    with pytest.raises(RuntimeError, match="changed in place"):
        func.grad(doubling)(x)
    assert_close(x, DATA)


def test_a_checkpoint_runs_again_with_the_tensors_of_its_functional_call():
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return wg.checkpoint(super().forward, x)

    layers = nn.Linear(2, 2), nn.Tanh()
    own, given = layers[0].weight, {"0.weight": wg.tensor(DATA[0, :2])}

    def slopes(model):
        gradient = func.grad(lambda weights, x: func.functional_call(model, weights, x).sum())
        return func.vmap(gradient, (None, 0))(given, DATA[1])["0.weight"]

    assert_close(slopes(Checkpointed(*layers)), slopes(nn.Sequential(*layers)).numpy())
    assert layers[0].weight is own


class Product(wg.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * b

    @staticmethod
    def backward(ctx, gradient):
        a, b = ctx.saved_tensors
        return gradient * b, gradient * a


def test_a_function_has_second_derivatives_inside_a_checkpoint():
    def fourth_power(x):
        return wg.checkpoint(lambda x: Product.apply(x * x, x * x), x)

    assert_close(func.grad(func.grad(fourth_power))(2.0), 48)


def test_a_function_tells_apart_arguments_that_share_memory():
    x = wg.tensor(2.0)
    assert [[each.item() for each in row] for row in func.hessian(Product.apply, (0, 1))(x, x)] == [[0, 1], [1, 0]]
    assert func.grad(func.grad(lambda x: Product.apply(x, x.detach())))(x).item() == 0


def test_the_history_of_an_auxiliary_result_outlives_the_gradient():
    weight = wg.tensor(3.0, requires_grad=True)
    _, aux = func.grad(lambda x: (square := x * x, square * weight), has_aux=True)(2.0)
    aux.backward()
    assert weight.grad.item() == 4


def test_hooks_change_gradients_but_not_forward_derivatives():
    def hooked(x):
        (doubled := x * 2).register_hook(lambda gradient: gradient * 3)
        return doubled

    x = wg.tensor(1.0)
    assert (func.jacrev(hooked)(x).item(), func.jacfwd(hooked)(x).item()) == (6, 2)


def test_per_example_gradients_can_be_measured_and_changed_in_place():
    def normalised(x):
        used, unused = func.grad(lambda x, y: (x * x).sum(), (0, 1))(x, x)
        assert f"{used}".startswith("batched")
        norm = nn.utils.get_total_norm([used, unused])
        used /= norm
        unused /= norm
        return used + unused

    assert_close(func.vmap(normalised)(DATA[0]), DATA[0] / np.linalg.norm(DATA[0], axis=1, keepdims=True))


def test_zeroed_gradients_lose_their_history():
    weight = nn.Parameter(2.0)
    (weight * weight).backward(create_graph=True)
    wg.optim.SGD([weight], lr=1).zero_grad(set_to_none=False)
    assert weight.grad.item() == 0 and not weight.grad.requires_grad


def test_the_columns_of_a_forward_jacobian_share_a_run_unless_they_draw_their_own_numbers():
    x = wg.tensor([1.0, -2.0])
    assert func.jacfwd(lambda x: x[x > 0] * x[0].item())(x).tolist() == [[1, 0]]

    def noisy(x):
        return (noise := wg.random.rand(1)) * x.sum(), noise

    for randomness in ("same", "different"):
        (row,), noise = func.jacfwd(noisy, has_aux=True, randomness=randomness)(x)
        assert row[0] == noise and bool(row[1] == noise) == (randomness == "same")
    with pytest.raises(RuntimeError, match="draws random numbers"):
        func.jacfwd(noisy, has_aux=True)(x)


def test_functional_call_hands_back_a_buffer_that_the_module_replaces():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", wg.zeros(()))

        def forward(self, x):
            self.total = self.total + x

    module, state = Total(), {"total": wg.ones(())}
    func.functional_call(module, ({}, state), 2.0)
    assert (state["total"].item(), module.total.item()) == (3, 0)


@pytest.mark.filterwarnings("error:vmap")
def test_integer_contractions_are_batched():
    x = wg.arange(6).reshape(2, 3)
    assert func.vmap(wg.vecdot)(x, x).tolist() == [5, 50]
