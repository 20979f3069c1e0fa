import runpy
from pathlib import Path

import numpy as np
import pytest

import wgtensor as wg
from wgtensor.testing import gradcheck


def function(forward, backward=None):
    return type("Custom", (wg.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}).apply


def leaf(*values):
    return wg.tensor(values, wg.float32, requires_grad=True)


class SumAndProduct(wg.Function):
    @staticmethod
    def forward(ctx, a, b, scale):
        ctx.save_for_backward(a, b)
        ctx.scale = scale
        return a + b, a * b * scale, a.astype(wg.int32)

    @staticmethod
    def backward(ctx, of_sum, of_product, _):
        a, b = ctx.saved_tensors
        return of_sum + of_product * b * ctx.scale, of_sum + of_product * a * ctx.scale, None


def test_several_outputs():
    assert gradcheck(SumAndProduct.apply, [leaf(1, 2), leaf(3, 4), 2.0])
    outputs = SumAndProduct.apply(leaf(1), leaf(2), 1.0)
    assert [each.requires_grad for each in outputs] == [True, True, False]


def test_an_unused_output_gets_zeros():
    a = leaf(1, 2)
    SumAndProduct.apply(a, wg.tensor([3.0, 4.0]), 2.0)[1].sum().backward()
    assert a.grad.tolist() == [6, 8]


def test_the_context_knows_what_is_needed_and_forward_records_nothing():
    seen = []

    def forward(ctx, a, b, c):
        mask = a * 0
        seen.extend([ctx.needs_input_grad, mask.requires_grad])
        ctx.mark_non_differentiable(mask)
        return a + b, mask

    total, mask = function(forward)(leaf(1), wg.ones(1), 3)
    assert seen == [(True, False, False), False]
    assert (total.requires_grad, mask.requires_grad) == (True, False)


def test_an_identity_with_a_gradient_changed_in_place_disturbs_nothing_else():
    def backward(ctx, gradient):
        gradient *= -1
        return gradient

    x, other = leaf(1, 2), leaf(0, 0)
    y = function(lambda ctx, x: x, backward)(x)
    y += other * 1
    (y * 2).sum().backward()
    assert (x.is_leaf, x.tolist(), x.grad.tolist(), other.grad.tolist()) == (True, [1, 2], [-2, -2], [2, 2])


def test_a_saved_tensor_changed_in_place_raises():
    b = wg.ones(1)
    product = SumAndProduct.apply(leaf(1), b, 1.0)[1]
    b += 1
    with pytest.raises(RuntimeError, match="SumAndProduct saved"):
        product.backward()


@pytest.mark.parametrize(
    ("backward", "message"),
    [(lambda ctx, g: (g, g), "Custom: backward gave 2 gradients for 1"), (lambda ctx, g: g[:1], r"Custom: .*\(1,\)")],
)
def test_a_malformed_backward_is_named(backward, message):
    with pytest.raises(RuntimeError, match=message):
        function(lambda ctx, x: x * 2, backward)(leaf(1, 2)).sum().backward()


def test_what_would_lose_a_gradient_is_refused():
    with pytest.raises(TypeError, match="positional argument"):
        function(lambda ctx, xs: xs[0] * 2)([leaf(1)])
    with pytest.raises(RuntimeError, match="in place"):
        function(lambda ctx, x: x.__imul__(2))(leaf(1) * 1)
    with pytest.raises(TypeError, match="must return a tensor"):
        function(lambda ctx, x: None)(leaf(1))


def test_under_capture():
    a = leaf(1, 2)
    step = wg.capture(lambda b: SumAndProduct.apply(a, b, 1.0)[1].sum().backward())
    for value in (1, 10, 100):
        step(np.full(2, value, "f4"))
    assert a.grad.tolist() == [111, 111]


def test_the_example(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "custom_op.py")
    assert "".join(capsys.readouterr().out.split()) == "softsign:[-0.750.0.5]gradient:[0.06251.0.25]gradcheck:True"
