"""What the records cannot say: promotion, mixed comparisons, and gradients at corners."""

import itertools
import operator

import numpy as np
import pytest

import wgtensor as wg
from tests.ops.records.elementwise import EDGES
from tests.support import counting
from wgtensor.ops.neural import activations

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("compare", COMPARISONS)
def test_integers_compare_exactly_with_other_types(compare):
    signed, unsigned = np.append(EDGES["int32"], np.int32(2**24 + 1)), EDGES["uint32"]
    floats = np.array([-1.0000001, -0.0, 0.5, 2**24, 2**31, -(2**31), 2**32, INF, -INF, NAN], "f4")
    for a, b in ((signed, unsigned), (floats, signed), (unsigned, floats)):
        np.testing.assert_array_equal(compare(wg.tensor(a[:, None]), wg.tensor(b)).numpy(), compare(a[:, None], b))
    scalars = (-1, 2**31, 2**32, -(10**30), 10**400, 2**24 + 0.5, 2.0**24 + 1, -1e-60, INF, NAN)
    for a, scalar in itertools.product((signed, unsigned), scalars):
        assert compare(wg.tensor(a), scalar).tolist() == [compare(each, scalar) for each in a.tolist()]


def test_an_operand_used_twice_is_not_simplified_away():
    x = wg.tensor([NAN, INF, 0.0]) * 1.0
    results = [x - x, x / x, x * 0, x + -x, x != x]
    expected = [[NAN, NAN, 0], [NAN] * 3, [NAN, NAN, 0], [NAN, NAN, 0], [True, False, False]]
    np.testing.assert_array_equal([each.numpy() for each in results], expected)


def test_scalars_are_data():
    assert (wg.tensor([2.0, -2.0]) * INF).tolist() == [INF, -INF]
    assert np.isnan((wg.tensor([1.0]) + NAN).item())
    assert [wg.minimum(wg.tensor(2e6), bound).item() for bound in (1000015.0, 1000025.0)] == [1000015, 1000025]
    assert (wg.tensor(0.0) ** 0).item() == 1


def test_promotion():
    half, whole, flags = wg.ones(2, wg.float16), wg.ones(2, wg.int32), wg.ones(2, wg.bool)
    results = [half * 2.5, half + whole, whole * 2.5, whole / whole, whole**2, whole**2.0, flags + 1, wg.sin(flags)]
    assert [each.dtype.str[1:] for each in results] == ["f2", "f4", "f4", "f4", "i4", "f4", "i4", "f4"]
    assert wg.floor(whole).dtype == wg.int32
    with pytest.raises(OverflowError, match="add"):
        whole + 2**31
    with pytest.raises(OverflowError, match="uint32"):
        (whole + wg.tensor([1, 2**31], wg.uint32)).numpy()


def test_clip_ignores_integer_bounds_beyond_the_type():
    assert wg.clip(wg.tensor([0, 9], wg.uint32), -5, 2**40).tolist() == [0, 9]


@pytest.mark.parametrize(
    ("function", "points", "slopes"),
    [
        (wg.abs, [0], [0]),
        (activations.relu, [0, -0.0, -1, 1], [0, 0, 0, 1]),
        (lambda x: wg.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
        (lambda x: wg.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: x**0, [0, 2], [0, 0]),
        (lambda x: x**4, [0, -2], [0, -32]),
        (lambda x: 0.0**x, [0, 2], [0, 0]),
        (lambda x: wg.hypot(x, 0.0), [0, -1e30], [0, -1]),
        (lambda x: wg.logaddexp(x, -INF), [-INF, 0], [0.5, 1]),
        (wg.tanh, [12, 1000], [1 / np.cosh(12) ** 2, 0]),
        (wg.sigmoid, [30, -INF], [np.exp(-30), 0]),
        (activations.gelu, [INF, -INF, NAN], [1, 0, NAN]),
        (lambda x: wg.where(x > 0, x, NAN), [-1, 1], [0, 1]),
    ],
)
def test_gradients_at_corners(function, points, slopes):
    x = wg.tensor(points, wg.float32, requires_grad=True)
    function(x).backward(wg.ones_like(x))
    np.testing.assert_allclose(x.grad.numpy(), slopes, rtol=2e-6)


def test_a_chain_is_one_kernel():
    x = wg.linspace(0, 1, 100)
    with counting() as count:
        y = wg.where(x > 0.5, wg.sin(x) ** 2, wg.clip(x, 0.1, None))
    assert count.kernels == 1
    assert y[0].item() == np.float32(0.1)


def test_remainders_and_powers_fused_into_a_long_reduction():
    count = 300_000
    assert (wg.full(count, 2.0**120) % 3).sum().item() == count
    assert wg.pow(wg.full(count, -1), 2**31 - 1).sum().item() == -count


def test_whole_tensor_comparisons():
    x = wg.tensor([1.0, NAN, INF])
    assert [wg.allclose(x, x), wg.allclose(x, x * 1.000001, equal_nan=True), wg.allclose([], [])] == [False, True, True]
    assert [wg.array_equal(x, x), wg.array_equal(x, x, equal_nan=True), wg.array_equal(x, x[:1])] == [
        False,
        True,
        False,
    ]


def test_where_alone_gives_indices():
    assert [each.tolist() for each in wg.where(wg.eye(2))] == [[0, 1], [0, 1]]
