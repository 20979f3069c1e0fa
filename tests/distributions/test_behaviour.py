import numpy as np
import pytest

import wgtensor as wg
from tests.support import counting
from wgtensor import distributions as D
from wgtensor.distributions import constraints

T = wg.tensor
slow = pytest.mark.slow


def test_masked_logits_act_as_if_their_categories_were_absent():
    def measures(first, second):
        leaves = T(first).requires_grad_(), T(second).requires_grad_()
        p, q = (D.Categorical(logits=each) for each in leaves)
        total = p.entropy() + 2 * D.kl_divergence(p, q) + 3 * p.log_prob(0)
        return [total.item(), *(each.tolist() for each in wg.autograd.grad(total, leaves))]

    total, by_p, by_q = measures([0.5, 1.0, -np.inf], [2.0, 0.0, -np.inf])
    expected = measures([0.5, 1.0], [2.0, 0.0])
    np.testing.assert_allclose([total, *by_p, *by_q], [expected[0], *expected[1], 0, *expected[2], 0], atol=1e-6)
    masked, unlikely, even = (D.Categorical(logits=T([0.0, last])) for last in (-np.inf, -200.0, 0.0))
    found = [D.kl_divergence(*pair).item() for pair in [(masked, even), (even, masked), (even, unlikely)]]
    np.testing.assert_allclose(found, [np.log(2), np.inf, 100 - np.log(2)], rtol=1e-6)


def test_infinite_logits_make_a_coin_certain():
    logits = T([-np.inf, np.inf]).requires_grad_()
    coin = D.Bernoulli(logits=logits)
    total = coin.entropy() + coin.log_prob([0, 1]) + D.kl_divergence(coin, coin)
    total.sum().backward()
    assert (coin.sample().tolist(), total.tolist(), logits.grad.tolist()) == ([0, 1], [0, 0], [0, 0])
    assert coin.log_prob([1, 0]).tolist() == [-np.inf] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Normal(0.0, T([1.0, 0.0])), "Normal: scale must be above 0"),
        (lambda: D.Normal(0, 1).log_prob(T(np.nan)), "Normal: the value must be a number"),
        (lambda: D.Categorical(logits=T([-np.inf, -np.inf])), "Categorical: logits"),
        (lambda: D.Categorical(T([-0.5, 1.5])), "Categorical: probs"),
        (lambda: D.Categorical(T([0.0, 0.0])), "Categorical: probs"),
        (lambda: D.Categorical(T([0.5, 0.5])).log_prob(T([2])), "whole number from 0 to 1"),
        (lambda: D.Bernoulli(0.5).log_prob(T([0.5])), "whole number from 0 to 1"),
        (lambda: D.Uniform(T([1.0]), 1.0), "low must be below high"),
        pytest.param(lambda: D.Uniform(0, 1).log_prob(T(2.0)), "the value", marks=slow),
        pytest.param(lambda: D.Dirichlet([1, 1]).log_prob(T([0.5, 0.6])), "sum of 1", marks=slow),
        pytest.param(lambda: D.OneHotCategorical([1, 1]).log_prob(T([1, 1])), "single 1", marks=slow),
        pytest.param(lambda: D.MultivariateNormal([0, 0], T([[1, 2], [2, 1]])), "positive definite", marks=slow),
        pytest.param(lambda: D.MultivariateNormal([0, 0], T([[2, 1], [0, 2]])), "symmetric", marks=slow),
        pytest.param(lambda: D.MultivariateNormal([0, 0], scale_tril=wg.ones((2, 2))), "triangular", marks=slow),
    ],
)
def test_an_invalid_tensor_raises_at_the_next_readback(call, message):
    call()
    with pytest.raises(ValueError, match=message):
        wg.synchronize()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: D.Normal(0, -1), ValueError, "scale must be above 0"),
        (lambda: D.Bernoulli([0.5, 1.5]), ValueError, "probs must be from 0 to 1"),
        (lambda: D.Exponential(1).log_prob(-1), ValueError, "zero or more"),
        (lambda: D.Uniform(1, 0), ValueError, "below high"),
        (lambda: D.Categorical(), ValueError, "either probs or logits"),
        (lambda: D.Categorical(0.5), ValueError, "last axis"),
        (lambda: D.Normal(wg.zeros(2), wg.ones(3)), ValueError, "Normal.*broadcast"),
        (lambda: D.Normal(wg.zeros(2), 1).log_prob(wg.ones(3)), ValueError, "Normal.*broadcast"),
        (lambda: D.Normal(wg.zeros(2), 1).expand((1,)), ValueError, "cannot be broadcast"),
        (lambda: D.Normal(1j, 1), TypeError, "Normal"),
        (lambda: D.Dirichlet([1, 1]).log_prob([1.0]), ValueError, "does not end with"),
        (lambda: D.Independent(D.Normal(0, 1), 1), ValueError, "cannot take 1 axes"),
        (lambda: D.MultivariateNormal([0, 0], np.eye(3)), ValueError, "does not fit"),
        (lambda: D.Bernoulli(0.5).rsample(), NotImplementedError, "Bernoulli has no rsample"),
        (lambda: D.kl_divergence(D.Normal(0, 1), D.Bernoulli(0.5)), NotImplementedError, "Normal and Bernoulli"),
        (lambda: D.kl_divergence(D.Categorical([1]), D.Categorical([1, 1])), ValueError, "categories 1 and 2"),
    ],
)
def test_bad_numbers_and_shapes_raise_at_once(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_replay_checks_its_new_data():
    draw = wg.capture(lambda scale: D.Normal(0.0, scale).sample())
    assert len({draw(T(1.0)).item() for _ in range(3)}) == 3
    with pytest.raises(ValueError, match="scale"):
        draw(T(-1.0)).item()
    assert draw.is_replaying


def test_an_unchecked_negative_category_does_not_count_from_the_end():
    with pytest.raises(IndexError, match="index -1 is out of range"):
        D.Categorical(T([0.5, 0.5]), validate_args=False).log_prob(T([-1])).numpy()


def test_unchecked_scores_are_one_kernel(monkeypatch):
    loc, scale, x = wg.zeros(4), T([1.0, 1.0, 1.0, -1.0]), wg.ones(4)
    monkeypatch.setattr(D.Distribution, "_validate_args", True)
    D.Distribution.set_default_validate_args(False)
    with counting() as count:
        scores = D.Normal(loc, scale).log_prob(x)
    assert count.kernels == 1 and np.isnan(scores.numpy()).tolist() == [False, False, False, True]


@pytest.mark.parametrize("dtype", [wg.float16, pytest.param(wg.bfloat16, marks=slow)])
def test_python_numbers_take_the_type_of_the_tensors(dtype):
    normal = D.Normal(wg.zeros(2, dtype), 2)
    assert {each.dtype for each in (normal.rsample(), normal.log_prob(1.0), normal.entropy())} == {dtype}
    assert D.Normal(T([1, 2]), 1).mean.dtype == wg.float32


def test_autocast_scores_in_float32():
    with wg.autocast():
        score = D.Normal(wg.zeros((), wg.float16), 2**-9).log_prob(1.0)
    assert score.dtype == wg.float32 and score.item() == pytest.approx(-131066.68)


def test_large_terms_neither_cancel_nor_overflow_in_16_bits():
    def results(a):
        pairs = (D.Beta(a, a), D.Beta(a + 8, a)), (D.Gamma(a, 2 * a), D.Gamma(a + 8, 2 * a))
        found = [each for p, q in pairs for each in (p.log_prob(0.5), p.entropy(), D.kl_divergence(p, q))]
        return wg.stack([*found, D.Categorical(a.expand(900)).probs[0]])

    narrow = results(T(90.0, wg.float16))
    assert narrow.dtype == wg.float16
    np.testing.assert_allclose(narrow.numpy(), results(T(90.0)).numpy(), rtol=1e-3)


def test_a_distribution_follows_its_parameter_as_that_is_trained():
    logits = wg.nn.Parameter([0.0])
    coin = D.Bernoulli(logits=logits)
    assert coin.probs.item() == 0.5
    wg.nn.init.constant_(logits, np.inf)
    assert coin.probs.item() == 1


@slow
def test_many_draws_from_many_categories():
    wg.random.seed(0)
    logits = np.full(50_000, -np.inf, "f4")
    logits[[7, 40_000]] = np.log([1, 3])
    draws = D.Categorical(logits=logits).sample((100_000,)).numpy()
    assert set(draws) == {7, 40_000} and (draws == 7).mean() == pytest.approx(0.25, abs=0.01)


@slow
def test_a_cached_tanh_scores_draws_that_round_to_one():
    wg.random.seed(0)
    squashed = D.TransformedDistribution(D.Normal(wg.full(8, 30.0), 1.0), D.TanhTransform(cache_size=1))
    action = squashed.rsample()
    assert action.tolist() == [1] * 8 and wg.isfinite(squashed.log_prob(action)).all()


@slow
@pytest.mark.parametrize(
    "make",
    [
        lambda x: D.Normal(x, x),
        lambda x: D.Categorical(logits=x),
        lambda x: D.Dirichlet(x),
        lambda x: D.MultivariateNormal(x, wg.diag(x)),
    ],
)
def test_vmap_and_grad_give_what_a_loop_does(make):
    x = T([[1.0, 2.0, 0.5], [3.0, 1.0, 2.0]])
    values = wg.func.vmap(lambda row: make(row).sample(), randomness="different")(x)
    slope = wg.func.grad(lambda row, value: (make(row).log_prob(value) + make(row).entropy()).sum())
    expected = [slope(*each).numpy() for each in zip(x, values, strict=True)]
    np.testing.assert_allclose(wg.func.vmap(slope)(x, values).numpy(), expected, rtol=1e-5, atol=1e-6)


def test_a_distribution_of_ones_own_is_checked_and_gets_the_closest_rule(monkeypatch):
    class Point(D.Distribution):
        arg_constraints = {"place": constraints.positive}  # noqa: RUF012

        def __init__(self, place):
            self.place = place
            super().__init__()

    class Standard(D.Normal):
        pass

    monkeypatch.setattr(D.kl, "_RULES", dict(D.kl._RULES))
    D.register_kl(Point, D.Distribution)(lambda p, q: "any")
    D.register_kl(Point, D.Normal)(lambda p, q: "normal")
    assert [D.kl_divergence(Point(1), q) for q in (Standard(0, 1), Point(2))] == ["normal", "any"]
    with pytest.raises(ValueError, match="Point: place must be above 0"):
        Point(-1)
