import copy
import pickle

import numpy as np
import pytest

import wgtensor as wg
from tests.support import counting, gpu_kernels
from wgtensor import nn, optim
from wgtensor.optim import curvature
from wgtensor.optim.line_search import Point, strong_wolfe
from wgtensor.stream import stream

RANDOM = np.random.default_rng(0)
MATRIX = (RANDOM.normal(size=(30, 12)) * np.linspace(0.2, 1.5, 12)).astype("f4")
TARGET = RANDOM.normal(size=30).astype("f4")
each_search = pytest.mark.parametrize("search", [None, "strong_wolfe"])


class Problem:
    """A convex loss that is not quadratic, of a matrix, a scalar and a parameter that gets no gradient."""

    def __init__(self, library=wg, fails_at=None, **options):
        self.parameters = [library.zeros(shape).requires_grad_() for shape in [(3, 4), (), (2,)]]
        self.matrix, self.target = library.tensor(MATRIX), library.tensor(TARGET)
        self.optimizer = library.optim.LBFGS(self.parameters, **options)
        self.losses, self.fails_at = [], fails_at

    def closure(self):
        if len(self.losses) == self.fails_at:
            self.fails_at = None
            raise KeyError("the closure failed")
        self.optimizer.zero_grad()
        errors = self.matrix @ self.parameters[0].reshape(12) + self.parameters[1] - self.target
        loss = (errors * errors + 1).sqrt().sum()
        loss.backward()
        self.losses.append(loss.detach())
        return loss

    def step(self):
        return self.optimizer.step(self.closure).detach()

    def weights(self):
        return np.concatenate([each.detach().numpy().ravel() for each in self.parameters])


@pytest.mark.parametrize(
    "options",
    [
        {"max_iter": 4, "lr": 0.5},
        {"max_iter": 9, "max_eval": 4, "history_size": 2},
        {"max_iter": 4, "line_search_fn": "strong_wolfe", "lr": 0.2, "max_eval": 20},
        {"max_iter": 3, "line_search_fn": "strong_wolfe", "lr": 30, "max_eval": 20, "history_size": 3},
        {"tolerance_grad": 0.3},
        {"tolerance_change": 0.05, "line_search_fn": "strong_wolfe"},
    ],
)
def test_every_evaluation_equals_pytorchs_with_exchanged_state(options):
    torch = pytest.importorskip("torch")
    ours, theirs = Problem(**options), Problem(torch, **options)
    for number in range(3):
        assert ours.step().item() == pytest.approx(theirs.step().item(), rel=1e-5)
        if number == 1:
            ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
    np.testing.assert_allclose(list(map(float, ours.losses)), list(map(float, theirs.losses)), rtol=1e-4)
    np.testing.assert_allclose(ours.weights(), theirs.weights(), atol=2e-4)
    found, expected = (each.optimizer.state[each.parameters[0]] for each in (ours, theirs))
    assert (found["n_iter"], found["func_evals"]) == (expected["n_iter"], expected["func_evals"])


@pytest.mark.parametrize("first", [1e-3, 0.3, 4.0, 200.0])
@pytest.mark.parametrize("retries", [0, 2, 25])
def test_the_line_search_tries_the_steps_that_pytorchs_does(first, retries):
    torch = pytest.importorskip("torch")
    search = pytest.importorskip("torch.optim.lbfgs")._strong_wolfe
    for wave in np.linspace(0, 3, 16):
        found, expected = [], []

        def probe(t, tried, wave=wave):
            tried.append(t := float(t))
            return Point(
                t,
                np.hypot(t - 2, 0.1) - 0.3 * np.sin(wave * t),
                (t - 2) / np.hypot(t - 2, 0.1) - 0.3 * wave * np.cos(wave * t),
                None,
            )

        def theirs(x, t, d, tried=expected):
            point = probe(t, tried)
            return point.loss, torch.tensor([point.slope])

        start, one = probe(0, []), torch.ones(1).double()
        best = strong_wolfe(lambda t, tried=found: probe(t, tried), start, first, 1e-9, retries)
        slope = one * start.slope
        answer = search(theirs, None, first, one, start.loss, slope, slope[0], max_ls=retries)
        np.testing.assert_allclose([*found, best.step], [*expected, float(answer[2])], rtol=1e-6)


@pytest.mark.slow
def test_the_line_search_backs_away_from_a_loss_of_nan():
    weight = nn.Parameter([0.5])
    optimizer = optim.LBFGS([weight], lr=10, max_eval=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (10 * weight - weight.log()).sum()
        loss.backward()
        return loss.item()

    optimizer.step(closure)
    assert weight.item() == pytest.approx(0.1, rel=1e-3)


@pytest.mark.slow
def test_it_finds_the_minimum_of_a_complex_and_a_float16_parameter():
    z, half = nn.Parameter(np.zeros(2, "c8")), nn.Parameter(wg.zeros(1, wg.float16))
    optimizer = optim.LBFGS([z, half], line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        errors = z - wg.tensor([1 + 2j, -3j])
        loss = (errors.real.square() + 3 * errors.imag.square()).sum() + (half.float() - 0.5).square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    np.testing.assert_allclose([*z.numpy(), half.item()], [1 + 2j, -3j, 0.5], atol=1e-3)


@each_search
def test_capture_gives_the_plain_result(search):
    plain, captured = (Problem(max_iter=2, line_search_fn=search) for _ in range(2))
    captured.losses = type("Nowhere", (), {"append": lambda self, loss: None, "__len__": lambda self: 0})()
    step = wg.capture(captured.step)
    assert [step().item() for _ in range(3)] == [plain.step().item() for _ in range(3)]
    np.testing.assert_array_equal(captured.weights(), plain.weights())
    assert "reads" in step.why_not_replaying


@each_search
@pytest.mark.parametrize("fails_at", [0, 1, 3])
def test_an_error_in_the_closure_leaves_the_last_whole_iteration(search, fails_at):
    broken, whole = (Problem(fails_at=at, max_iter=6, max_eval=99, line_search_fn=search) for at in (fails_at, None))
    with pytest.raises(KeyError):
        broken.step()
    broken.optimizer.param_groups[0]["max_iter"] -= broken.optimizer.state[broken.parameters[0]]["n_iter"]
    broken.step()
    whole.step()
    np.testing.assert_array_equal(broken.weights(), whole.weights())


def test_pickles_and_state_dicts_continue_exactly():
    problem, loaded = Problem(max_iter=4, history_size=3), Problem()
    problem.step()
    pickled = pickle.loads(pickle.dumps((problem.parameters, problem.optimizer)))
    loaded.optimizer.load_state_dict(copy.deepcopy(problem.optimizer.state_dict()))
    for target, source in zip(loaded.parameters, problem.parameters, strict=True):
        target.detach().copy_(source.detach())
    unpickled = Problem()
    unpickled.parameters, unpickled.optimizer = pickled
    for each in (problem, loaded, unpickled):
        each.step()
        np.testing.assert_array_equal(each.weights(), problem.weights())
    with pytest.raises(ValueError, match="'d' has shape"):
        optim.LBFGS([nn.Parameter([0.0]) for _ in range(3)]).load_state_dict(problem.optimizer.state_dict())


@pytest.mark.slow
def test_a_history_in_several_blocks_gives_the_same_steps(monkeypatch):
    whole, split = Problem(max_iter=9, history_size=5), Problem(max_iter=9, history_size=5)
    whole.step()
    monkeypatch.setattr(curvature, "_BLOCK_BYTES", 2 * 15 * 4)
    split.step()
    assert len(split.optimizer.state[split.parameters[0]]["old_dirs"]) == 3
    np.testing.assert_allclose(split.weights(), whole.weights(), atol=1e-5)


@pytest.mark.slow
def test_an_iteration_costs_no_more_with_a_longer_history(monkeypatch):
    reads, read, costs = [], stream.read, []
    monkeypatch.setattr(stream, "read", lambda view: reads.append(view) or read(view))
    with gpu_kernels():
        problem = Problem(max_iter=1, lr=0.3)
        for _ in range(12):
            reads.clear()
            with counting() as count:
                problem.step()
            costs.append((count.kernels, len(reads)))
    assert costs[-1] == costs[4] and costs[-1][0] <= 44 and costs[-1][1] == 2, costs


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: optim.LBFGS([{"params": w}, {"params": w.detach()}]), ValueError, "one parameter group"),
        (lambda w: optim.LBFGS([w], line_search_fn="armijo"), ValueError, "line_search_fn"),
        (lambda w: optim.LBFGS([w], history_size=0), ValueError, "history_size"),
        (lambda w: optim.LBFGS([w]).step(None), TypeError, "needs a closure"),
        (lambda w: optim.LBFGS([w]).step(lambda: None), TypeError, "must return the loss"),
        (lambda w: optim.LBFGS([w]).step(lambda: w * 2), TypeError, r"shape \(2,\)"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.Parameter([1.0, 2.0]))
