"""The tiled convolution kernels, which the records' small inputs do not reach."""

from contextlib import nullcontext

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.ops import harness
from tests.ops.records.images import reference_convolution
from tests.support import gpu_kernels
from wgtensor.kernels import convolution, tilings, window_product
from wgtensor.stream import stream

# The input's shape, the weight's, and the other arguments.
CASES = {
    "padded": ((3, 8, 6, 6), (12, 8, 3, 3), {"padding": 1}),
    "stem": ((2, 3, 17, 13), (9, 3, 7, 7), {"stride": 2, "padding": 3}),
    "projection": ((2, 6, 7, 8), (5, 6, 1, 1), {"stride": 2}),
    "groups": ((2, 15, 9, 11), (21, 5, 2, 3), {"stride": (3, 2), "dilation": 2, "padding": (4, 1), "groups": 3}),
    "many tiles": ((2, 37, 10, 9), (70, 37, 2, 2), {"padding": "same"}),
}


@pytest.fixture(autouse=True)
def always_tiled(monkeypatch):
    monkeypatch.setattr(convolution, "_TILED_FROM", 0)


def exact_results(x, weight, settings):
    """A gradient for the result; then the result and both operands' gradients. Integers keep every sum exact."""
    out = reference_convolution(x, weight, **settings)
    gradient, groups = integers(out.shape), settings.get("groups", 1)
    x_gradient, weight_gradient = np.zeros(x.size + 1), np.zeros(weight.shape)
    places = np.arange(1.0, x.size + 1).reshape(x.shape)
    for channel, *tap in np.ndindex(weight.shape[1:]):
        # A filter with a single 1 finds the input that this weight meets at each output. Padding is place 0.
        probe = np.zeros((groups, *weight.shape[1:]))
        probe[:, channel, *tap] = 1
        met = reference_convolution(places, probe, **settings).astype(int).repeat(len(weight) // groups, 1)
        weight_gradient[:, channel, *tap] = (np.append(0, x)[met] * gradient).sum((0, 2, 3))
        np.add.at(x_gradient, met, gradient * weight[:, channel, *tap, None, None])
    return gradient, [out, x_gradient[1:].reshape(x.shape), weight_gradient]


def integers(shape):
    return np.random.default_rng(list(shape)).integers(-2, 3, shape).astype("f4")


def check(name, precision=nullcontext):
    x_shape, weight_shape, settings = CASES[name]
    x, weight = integers(x_shape), integers(weight_shape)
    gradient, expected = exact_results(x, weight, settings)
    operands = [harness.scattered(each).detach().requires_grad_() for each in (x, weight)]
    with precision():
        out = F.conv2d(*operands, **settings)
    out.backward(wg.tensor(gradient, dtype=out.dtype))
    for actual, wanted in zip([out, *(each.grad for each in operands)], expected, strict=True):
        np.testing.assert_array_equal(actual.numpy(), wanted)
    assert [each.grad.dtype for each in operands] == [wg.float32] * 2
    return out


@pytest.mark.parametrize("kernels", [nullcontext, gpu_kernels])
def test_tiles_are_exact(kernels):
    with kernels():
        for name in CASES:
            check(name)


def test_the_largest_tiles_with_split_sums(monkeypatch):
    def largest(*problem, **kind):
        return [max(tilings.candidates(*problem, **kind), key=lambda each: (each.tiling.rows, -each.k_chunk))]

    monkeypatch.setattr(window_product, "candidates", largest)
    with gpu_kernels():
        check("many tiles")


def test_autocast_takes_float16_operands():
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    for name in ("stem", "groups"):
        assert check(name, wg.autocast).dtype == wg.float16


def test_long_walks_divide_integers(monkeypatch):
    monkeypatch.setattr(window_product, "_SHORT_WALK", 0)
    monkeypatch.setattr(convolution, "_TILED_FROM", 1 << 30)
    with gpu_kernels():
        check("groups")


def test_reciprocals_are_exact_to_the_end_of_a_short_walk():
    rows = window_product._SHORT_WALK // 41
    x, weight = integers((1, 1, rows, 42)), np.array([[[[1, 5]]]], "f4")
    np.testing.assert_array_equal(F.conv2d(x, weight).numpy(), reference_convolution(x, weight))


@pytest.mark.parametrize("frozen", [0, 1])
def test_either_operand_may_be_frozen(frozen):
    x_shape, weight_shape, settings = CASES["padded"]
    arrays = integers(x_shape), integers(weight_shape)
    gradient, (_, *expected) = exact_results(*arrays, settings)
    operands = [wg.tensor(each, requires_grad=index != frozen) for index, each in enumerate(arrays)]
    F.conv2d(*operands, **settings).backward(gradient)
    assert operands[frozen].grad is None
    np.testing.assert_array_equal(operands[1 - frozen].grad.numpy(), expected[1 - frozen])


def test_an_empty_batch_gives_the_weight_a_zero_gradient():
    x, weight = wg.ones((0, 2, 4, 4), requires_grad=True), wg.ones((3, 2, 3, 3), requires_grad=True)
    F.conv2d(x, weight, stride=2, padding=1).sum().backward()
    assert x.grad.shape == x.shape
    np.testing.assert_array_equal(weight.grad.numpy(), np.zeros(weight.shape))
