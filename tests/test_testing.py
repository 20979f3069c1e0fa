import numpy as np
import pytest

import wgtensor as wg
from wgtensor.testing import gradcheck


def with_gradient_times(factor):
    class Square(wg.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return 2 * ctx.saved_tensors[0] * gradient * factor

    return Square.apply


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x: wg.tanh(x).sum() * x, [[0.3, -1.2], [2.0, 0.0]]),
        (lambda x: x * x, [1e4, -3e7]),
        (lambda x: (x + 1000).sum(), [1.0, 2.0]),
        (wg.log, [0.003, 50.0]),
        (wg.abs, [0.001, -0.004, 0.0]),
        (lambda x: wg.sin(40 * x), [0.1, 0.7]),
        (lambda x: x * wg.random.uniform(size=2), [1.0, 2.0]),
        (lambda x: x * x, np.linspace(-2, 2, 200)),
    ],
)
def test_right_gradients_pass(function, values):
    assert gradcheck(function, [wg.tensor(values, requires_grad=True)]) is True


@pytest.mark.parametrize("factor", [1.02, -1.0, 0.0, np.nan, np.array([1, 1, 2])])
def test_a_wrong_gradient_fails(factor):
    with pytest.raises(AssertionError, match=r"input 0 at index \(\d,\) is .* finite differences give"):
        gradcheck(with_gradient_times(factor), wg.tensor([0.5, -1.0, 2.0]))


def test_a_wrong_element_between_the_samples_fails():
    factor = np.ones(1000)
    factor[3] = 3
    with pytest.raises(AssertionError, match="random direction"):
        gradcheck(with_gradient_times(factor), wg.ones(1000))


def test_a_missing_gradient_fails_and_no_grad_is_touched():
    x, y, weight = (wg.tensor([2.0], requires_grad=True) for _ in range(3))
    with pytest.raises(AssertionError, match="input 1"):
        gradcheck(lambda a, b: a * b.detach() * weight, [x, y])
    assert x.grad is None
    assert weight.grad is None


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(ValueError, match="float tensor"):
        gradcheck(lambda x: x, [wg.tensor([1])])
    with pytest.raises(TypeError, match="float16"):
        gradcheck(lambda x: x, [wg.ones(1, wg.float16)])
    with pytest.raises(ValueError, match="not finite"):
        gradcheck(lambda x: x / 0, [wg.ones(1)])
