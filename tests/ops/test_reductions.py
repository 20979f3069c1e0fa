"""What finite differences and tolerances cannot check."""

import numpy as np
import pytest

import wgtensor as wg


def gradient(function, values):
    x = wg.tensor(values, wg.float32, requires_grad=True)
    function(x).sum().backward()
    return x.grad.tolist()


def test_ties_share_the_gradient():
    assert gradient(lambda x: x.max(axis=1), [[3, 1, 3], [0.0, -0.0, -1]]) == [[0.5, 0, 0.5], [0.5, 0.5, 0]]
    assert gradient(wg.min, [2, np.nan, 1]) == [0, 1, 0]


def test_the_gradient_of_a_product_with_zeros():
    assert gradient(lambda x: x.prod(axis=1), [[2, 0, 3], [0, 5, 0], [1, 2, 4]]) == [[0, 6, 0], [0, 0, 0], [8, 4, 2]]


def test_a_constant_has_no_gradient_of_spread():
    assert gradient(wg.std, [3, 3, 3]) == [0, 0, 0]


def test_the_gradient_of_logsumexp_at_the_extremes():
    rows = [[-np.inf, -np.inf], [-np.inf, 5], [1e30, 1e30], [np.inf, 0]]
    assert gradient(lambda x: wg.logsumexp(x, 1), rows) == [[0, 0], [0, 1], [0.5, 0.5], [1, 0]]


def test_the_mean_of_ones_is_exactly_one():
    assert {wg.ones(count).mean().item() for count in (41, 47, 55, 61, 1031)} == {1.0}


def test_long_reductions():
    array = np.random.default_rng(0).normal(100, 1, 300_007).astype("f4")
    array[[299_000, 300_000]] = 200
    x, wide = wg.tensor(array), array.astype("f8")
    assert x.argmax().item() == 299_000
    assert [x.mean().item(), x.var().item()] == pytest.approx([wide.mean(), wide.var()], rel=1e-5)


def test_einsum_avoids_a_huge_intermediate():
    """In the order given, the first product would have 2^32 elements."""
    a = wg.ones(2**16)
    assert wg.einsum("i,j,i,j", a, a, a, a).item() == 2**32
