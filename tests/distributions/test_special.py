import numpy as np
import pytest

import wgtensor as wg
from wgtensor import distributions as D
from wgtensor.distributions._gamma_integrals import gamma_cdf, log_gamma_draws
from wgtensor.distributions._special import digamma, log_gamma

special = pytest.importorskip("scipy.special")


def test_the_normal_distribution_function_and_its_inverse_keep_their_digits_in_the_tails():
    normal, x = D.Normal(0, 1, validate_args=False), np.float32([*np.linspace(-12, 6, 200), -np.inf, np.inf, np.nan])
    np.testing.assert_allclose(normal.cdf(x).numpy(), special.ndtr(x.astype("f8")), rtol=1e-5)
    p = [*np.logspace(-36, -1, 99), *np.linspace(0, 1, 201), *(1 - np.logspace(-7, -1, 30)), 0.500001, -1, 2, np.nan]
    p = np.float32(p)
    np.testing.assert_allclose(normal.icdf(p).numpy(), special.ndtri(p.astype("f8")), rtol=2e-6)


def test_the_gamma_function_and_its_derivatives():
    x = np.float32([*np.logspace(-6, 8, 150), *np.arange(1, 200) / 16, 1.0001, 1.9999])
    leaf, wide = wg.tensor(x).requires_grad_(), x.astype("f8")
    found = log_gamma(leaf)
    np.testing.assert_allclose(found.numpy(), special.gammaln(wide), rtol=1e-6, atol=3e-8)
    for order in range(4):
        (found,) = wg.autograd.grad(found.sum(), leaf, create_graph=True)
        np.testing.assert_allclose(found.numpy(), special.polygamma(order, wide), rtol=5e-6, atol=0 if order else 4e-7)
    edges = wg.tensor([0.0, np.inf, np.nan, -1.5])
    np.testing.assert_equal(log_gamma(edges).numpy(), [np.inf, np.inf, np.nan, np.nan])
    np.testing.assert_equal(digamma(edges).numpy(), [-np.inf, np.inf, np.nan, np.nan])


CONCENTRATIONS = np.float32([0.003, 0.1, 0.9, 1, 2.5, 9.9, 10.1, 300, 1e5])[:, None]


@pytest.mark.slow
def test_the_incomplete_gamma_function_and_its_gradients():
    a = CONCENTRATIONS.astype("f8")
    x = special.gammaincinv(a, [1e-12, 1e-4, 0.05, 0.3, 0.5, 0.7, 0.95, 0.999, 1 - 1e-9]).clip(1e-30).astype("f4")
    leaves = [wg.tensor(each).requires_grad_() for each in np.broadcast_arrays(CONCENTRATIONS, x)]
    found, x, step = gamma_cdf(*leaves), x.astype("f8"), 1e-5 * np.minimum(a, a**0.5)
    np.testing.assert_allclose(found[:-1].numpy(), special.gammainc(a, x)[:-1], rtol=3e-5)
    np.testing.assert_allclose(found[-1].numpy(), special.gammainc(a, x)[-1], rtol=3e-4)
    by_a, _ = wg.autograd.grad(found.sum(), leaves)
    expected = (special.gammainc(a + step, x) - special.gammainc(a - step, x)) / (2 * step)
    np.testing.assert_allclose(by_a.numpy(), expected, rtol=1e-3, atol=1e-7)
    assert D.Gamma(0.01, 1.0).cdf([0.0, np.inf]).tolist() == [0, 1]


@pytest.mark.slow
def test_a_gamma_draw_moves_with_its_quantile():
    wg.random.seed(0)
    leaf = wg.tensor(np.repeat(CONCENTRATIONS[1:], 60, 1)).requires_grad_()
    log_x = log_gamma_draws(leaf, leaf.shape)
    (slope,) = wg.autograd.grad(log_x.sum(), leaf, create_graph=True)
    (bend,) = wg.autograd.grad(slope.sum(), leaf)
    a = leaf.numpy().astype("f8")
    quantile, step = special.gammainc(a, np.exp(log_x.numpy().astype("f8"))), 1e-3 * a
    below, here, above = (np.log(special.gammaincinv(a + each, quantile)) for each in (-step, 0, step))
    np.testing.assert_allclose(slope[:-1].numpy(), ((above - below) / (2 * step))[:-1], rtol=1e-4)
    np.testing.assert_allclose(slope[-1].numpy(), ((above - below) / (2 * step))[-1], rtol=2e-3)
    np.testing.assert_allclose(bend[:5].numpy(), ((above - 2 * here + below) / step**2)[:5], rtol=2e-3)


@pytest.mark.slow
def test_tiny_concentrations_keep_their_proportions():
    wg.random.seed(0)
    beta = D.Beta(0.001, 0.003)
    x = beta.sample((8000,))
    assert x.mean().item() == pytest.approx(0.25, abs=0.02) and wg.isfinite(beta.log_prob(x)).all()
