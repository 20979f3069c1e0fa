"""Lines that would otherwise give a wrong number, or do nothing, without a word."""

import numpy as np
import pytest
from scipy import special

import wgtensor as wg
from tests.runtime.scripts import run
from wgtensor import nn

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::wgtensor.SoftwareAdapterWarning")


def test_a_library_that_drops_a_gradient_is_named():
    x = wg.tensor([1.0, 2.0], requires_grad=True)
    with pytest.warns(UserWarning, match="scipy computes on a host copy"):
        special.softmax(x)
    with wg.no_grad():
        special.softmax(x)
    special.softmax(x.detach())
    np.testing.assert_array_equal(np.asarray(x), x)


@pytest.mark.slow
def test_the_same_under_array_api_dispatch():
    code = """
    import os, warnings
    os.environ["SCIPY_ARRAY_API"] = "1"
    from scipy.special import expit
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        expit(wg.tensor([1.0], requires_grad=True))
    print(any("no gradient flows" in str(each.message) for each in caught))
    """
    assert run(code) == ["True"]


@pytest.mark.parametrize("value", [0.1, 1e6 + 0.1, -3.3])
def test_constant_data_has_no_spread_and_no_gradient(value):
    x = wg.full((2, 7), value, requires_grad=True)
    spread = x.std(1) + x.var(axis=(0, 1))
    spread.sum().backward()
    assert not spread.numpy().any() and not x.grad.numpy().any()


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (lambda x: x.transpose(0, 1), r"write swapaxes\(0, 1\)"),
        (lambda x: x.transpose(-2, -1), r"write swapaxes\(-2, -1\)"),
        (lambda x: nn.init.constant_(x[0, 0], -4), r"constant_ changes only a copy .* x\[i, \.\.\.\]"),
        (lambda x: x[0][1].data.fill_(2), "fill_ changes only a copy"),
        (lambda x: x.flatten()[:2].zero_(), "write view or reshape"),
    ],
)
def test_a_pytorch_line_that_does_nothing_here_warns_at_that_line(line, advice):
    with pytest.warns(UserWarning, match=advice) as caught:
        line(wg.ones((2, 3)))
    assert caught[0].filename == __file__


def test_numpys_own_idioms_are_quiet():
    x = wg.ones((2, 3))
    flat, element = x.flatten(), x[0, 0]
    flat[0] = 5
    element += 1
    nn.init.constant_(x[0, 0, ...], -4)
    assert x.transpose(1, 0).shape == (3, 2) and x.transpose((0, 1))[0].tolist() == [-4, 1, 1]
