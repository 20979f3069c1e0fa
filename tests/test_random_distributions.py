"""Seeded goodness-of-fit tests against SciPy, so a test that passes once always passes."""

import itertools

import numpy as np
import pytest
from scipy import stats

import wgtensor as wg
from tests.support import tight_limits
from wgtensor import random
from wgtensor.func import vmap

COUNT = 40_000
SIGNIFICANCE = 1e-4
COVARIANCE = np.array([[2.0, -0.6, 0.1], [-0.6, 1.0, 0.3], [0.1, 0.3, 0.5]])


@pytest.fixture(autouse=True)
def seeded():
    random.seed(1234)


def assert_fits(drawn, law):
    """A chi-square test on bins that reach into both tails. Their edges allow for the rounding of the values."""
    levels = np.concatenate([[0.0005, 0.005], np.linspace(0.02, 0.98, 49), [0.995, 0.9995]])
    edges = law.ppf(levels)
    if drawn.dtype.kind == "f":
        edges = edges[(abs(edges) > 1e-36) & (abs(edges) < 1e36)].astype("f4")
        edges = (edges.astype("f8") + np.nextafter(edges, np.float32(np.inf))) / 2
    edges = np.unique(edges[law.sf(edges) > 5 / drawn.size])
    counts = np.bincount(np.searchsorted(edges, drawn), minlength=edges.size + 1)
    assert not np.isnan(drawn).any()
    assert stats.chisquare(counts, np.diff(law.cdf(edges), prepend=0, append=1) * drawn.size).pvalue > SIGNIFICANCE


LAWS = {
    "exponential": (lambda scale: stats.expon(0, scale), [(2.0,), (1e-20,)]),
    "laplace": (stats.laplace, [(1.0, 2.0)]),
    "logistic": (stats.logistic, [(1.0, 2.0)]),
    "gumbel": (stats.gumbel_r, [(1.0, 2.0)]),
    "lognormal": (lambda mean, sigma: stats.lognorm(sigma, 0, np.exp(mean)), [(1.0, 2.0)]),
    "standard_cauchy": (stats.cauchy, [()]),
    "standard_exponential": (stats.expon, [()]),
    "rayleigh": (lambda scale: stats.rayleigh(0, scale), [(3.0,)]),
    "weibull": (stats.weibull_min, [(0.3,), (5.0,)]),
    "pareto": (stats.lomax, [(0.5,), (40.0,)]),
    "triangular": (lambda a, b, c: stats.triang((b - a) / (c - a), a, c - a), [(-1, 0, 3), (0, 0, 1), (0, 1, 1)]),
    "gamma": (lambda a, scale: stats.gamma(a, 0, scale), [(a, 2.0) for a in (0.002, 0.5, 1, 3.5, 200, 1e8)]),
    "standard_gamma": (stats.gamma, [(0.9,)]),
    "chisquare": (stats.chi2, [(1,), (7.5,)]),
    "standard_t": (stats.t, [(0.1,), (3,), (1e7,)]),
    "beta": (stats.beta, [(0.002, 0.004), (0.5, 0.5), (2, 0.3), (4, 9), (1e6, 2e6), (1e5, 1)]),
    "poisson": (stats.poisson, [(0.002,), (1,), (9.9,), (10,), (37.3,), (1e5,), (2e9,)]),
    "binomial": (
        stats.binom,
        [(1, 0.3), (19, 0.5), (20, 0.5), (40, 0.9), (300, 0.7), (10**9, 2e-9), (10**9, 1 - 2e-8), (2**31 - 1, 0.25)],
    ),
    "geometric": (stats.geom, [(0.9,), (0.05,), (1e-7,)]),
    "negative_binomial": (stats.nbinom, [(0.4, 0.2), (50, 0.7)]),
}


@pytest.mark.parametrize("name", LAWS)
def test_goodness_of_fit(name):
    law, cases = LAWS[name]
    for parameters in cases:
        assert_fits(getattr(random, name)(*parameters, size=COUNT).numpy(), law(*parameters))


def test_parameters_broadcast_within_tight_limits():
    trials, chances = np.array([[5], [1000]]), np.array([0.9, 0.5, 0.02], "f4")
    with tight_limits():
        drawn = random.binomial(wg.tensor(trials), wg.tensor(chances[::-1])[::-1], (500, 2, 3)).numpy()
    for row, column in itertools.product(range(2), range(3)):
        total = stats.binomtest(int(drawn[:, row, column].sum()), 500 * int(trials[row, 0]), chances[column])
        assert total.pvalue > SIGNIFICANCE


def test_degenerate_parameters():
    assert random.gamma([0.0, 2.0], [1.0, 0.0]).tolist() == [0, 0]
    assert random.poisson(0, 2).tolist() == [0, 0]
    assert random.binomial([0, 7, 7], [0.5, 0, 1]).tolist() == [0, 0, 7]
    assert random.geometric(1.0).item() == 1
    assert random.dirichlet([0.0, 1e-30]).tolist() == [0, 1]
    assert random.multinomial(5, [1.0]).tolist() == [5]
    assert random.poisson(size=(0, 2)).shape == random.choice(0, (0, 2)).shape == (0, 2)


def test_dirichlet():
    alpha = np.array([[0.003, 0.002, 0.001], [5, 0.5, 40]])
    drawn = random.dirichlet(alpha, (COUNT, 2)).numpy()
    np.testing.assert_allclose(drawn.sum(-1), 1, atol=1e-6)
    for row, column in itertools.product(range(2), range(3)):
        assert_fits(drawn[:, row, column], stats.beta(alpha[row, column], alpha[row].sum() - alpha[row, column]))


def test_multinomial():
    pvals = np.array([0.1, 0.0, 0.3, 0.6, 0.0])
    drawn = random.multinomial([20, 10**6], pvals, (COUNT, 2)).numpy()
    assert (drawn.sum(-1) == [20, 10**6]).all()
    assert not drawn[..., pvals == 0].any()
    for (row, trials), column in itertools.product(enumerate([20, 10**6]), [0, 2, 3]):
        assert_fits(drawn[:, row, column], stats.binom(trials, pvals[column]))
    assert_fits(random.multinomial(9, [0.25, 0.0], COUNT).numpy()[:, 1], stats.binom(9, 0.75))


@pytest.mark.parametrize("method", ["cholesky", pytest.param("svd", marks=pytest.mark.slow)])
def test_multivariate_normal(method):
    scales = np.array([1e4, 1, 1e-3])
    cov = COVARIANCE * np.outer(scales, scales)
    drawn = random.multivariate_normal(scales, cov, COUNT, method=method).numpy() / scales - 1
    assert_fits((drawn @ np.linalg.inv(COVARIANCE) * drawn).sum(-1).astype("f4"), stats.chi2(3))
    np.testing.assert_allclose(np.cov(drawn.T), COVARIANCE, atol=0.04)


@pytest.mark.slow
def test_covariances_that_are_singular_or_invalid():
    drawn = random.multivariate_normal([0, 0, 5], [[1, 2, 0], [2, 4, 0], [0, 0, 0]], 100).numpy()
    np.testing.assert_allclose(drawn[:, 1:], np.stack([2 * drawn[:, 0], np.full(100, 5)], 1), atol=1e-5)
    with pytest.raises(ValueError, match="semidefinite"):
        random.multivariate_normal([0, 0], [[1, 2], [2, 1]]).numpy()
    with pytest.warns(UserWarning, match="semidefinite"):
        random.multivariate_normal([0, 0], [[1, 0.5], [0, 1]], check_valid="warn")


def test_choice_with_probabilities():
    p = np.array([0, 0.5, 0.001, 0, 0.499, 0])
    counts = np.bincount(random.choice(6, COUNT, p=wg.tensor(p)).numpy(), minlength=6)
    assert not counts[p == 0].any()
    assert stats.chisquare(counts[p > 0], p[p > 0] * COUNT).pvalue > SIGNIFICANCE


def test_choice_without_replacement():
    p = np.array([0.6, 0.3, 0.1, 0])
    drawn = vmap(lambda _: random.choice(4, 2, False, p), randomness="different")(wg.zeros(5000)).numpy()
    pairs = list(itertools.permutations(range(3), 2))
    counts = [(drawn == pair).all(1).sum() for pair in pairs]
    assert stats.chisquare(counts, [5000 * p[a] * p[b] / (1 - p[a]) for a, b in pairs]).pvalue > SIGNIFICANCE
    for population in (2000, 17000, 2**31 - 1):
        drawn = random.choice(population, (10, 100), replace=False).numpy().ravel()
        assert len(set(drawn)) == 1000
        assert stats.kstest(drawn, stats.uniform(0, population).cdf).pvalue > SIGNIFICANCE
        assert stats.spearmanr(drawn, np.arange(1000)).pvalue > SIGNIFICANCE


def test_choice_and_shuffle_move_slices():
    x = wg.arange(40.0).reshape(2, 20).requires_grad_()
    picked = random.choice(x, (3, 4), axis=1)
    picked.sum().backward()
    np.testing.assert_array_equal(picked[1].numpy(), picked[0].numpy() + 20)
    np.testing.assert_array_equal(x.grad[0].numpy(), np.bincount(picked[0].numpy().astype(int).ravel(), minlength=20))
    assert random.choice(x).shape == (20,)
    random.shuffle(shuffled := x.detach().copy(), axis=1)
    assert shuffled.tolist() != x.tolist()
    np.testing.assert_array_equal(np.sort(shuffled.numpy()), x.numpy())


def test_gradients_reach_scales_and_are_refused_for_shapes():
    scale = wg.full(3, 2.0, requires_grad=True)
    drawn = random.gamma(0.7, scale) + random.laplace(0, scale)
    drawn.sum().backward()
    np.testing.assert_allclose(scale.grad.numpy(), drawn.numpy() / 2, rtol=1e-6)
    with pytest.raises(NotImplementedError, match=r"beta: .*no gradient"):
        random.beta(scale, 1.0).sum().backward()


def several(rate):
    return wg.stack([random.gamma(rate, size=8), random.poisson(rate, 8), random.choice(50, 8, p=np.full(50, 0.02))])


def test_replays_draw_what_eager_calls_do():
    expected = [several(wg.tensor(30.0)).tolist() for _ in range(4)]
    random.seed(1234)
    captured = wg.capture(several)
    assert [captured(wg.tensor(30.0)).tolist() for _ in range(4)] == expected
    assert expected[2] != expected[3]


def test_randomness_under_vmap():
    rates = wg.tensor([30.0, 30.0])
    alone = several(rates[0]).tolist()
    random.seed(1234)
    assert vmap(several, randomness="same")(rates).tolist() == [alone, alone]
    first, second = vmap(several, randomness="different")(rates).numpy()
    assert (first != second).any(1).all()
    with pytest.raises(RuntimeError, match="randomness"):
        vmap(random.poisson)(rates)


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: random.exponential([1, -1]), ValueError, "exponential: scale"),
        (lambda: random.gamma(wg.tensor(np.nan)).item(), ValueError, "gamma: shape"),
        (lambda: random.gamma(np.ones(3), size=2), ValueError, "gamma"),
        (lambda: random.beta(0, 1), ValueError, "beta: a"),
        (lambda: random.dirichlet(1.0), ValueError, "dirichlet: alpha"),
        (lambda: random.triangular(0, 2, 1), ValueError, "triangular"),
        (lambda: random.poisson(3e9), ValueError, "poisson: lam"),
        (lambda: random.binomial(2.5, 0.5), ValueError, "binomial: n"),
        (lambda: random.binomial(2, 1.5), ValueError, "binomial: p"),
        (lambda: random.geometric(1e-20).item(), OverflowError, "geometric"),
        (lambda: random.multinomial(3, [0.8, 0.8, 0]).numpy(), ValueError, "multinomial: pvals"),
        (lambda: random.multivariate_normal([0, 0], np.eye(3)), ValueError, "multivariate_normal"),
        (lambda: random.choice(0), ValueError, "choice"),
        (lambda: random.choice(2.5), TypeError, "choice"),
        (lambda: random.choice(3, 4, replace=False), ValueError, "choice"),
        (lambda: random.choice(2, p=[0.5, 0.6]), ValueError, "choice: p must sum"),
        (lambda: random.choice(3, p=[0.5, 0.5]), ValueError, "choice: p must have"),
        (lambda: random.choice(2, 2, False, [1, 0]), ValueError, "choice: p has too few"),
        (lambda: random.shuffle([1, 2]), TypeError, "shuffle"),
    ],
)
def test_bad_arguments(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()
