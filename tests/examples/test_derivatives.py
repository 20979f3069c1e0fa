"""The examples of second derivatives and of per-example gradients."""

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.examples.test_trainers import example, numbers
from wgtensor import nn

pytestmark = pytest.mark.slow


def test_the_heat_equation_is_solved_to_the_stated_error(capsys):
    example("physics_informed")["main"]([])
    assert numbers(r"largest error (\S+)", capsys.readouterr().out).item() < 0.01


def test_clipping_equals_a_loop_over_examples_and_withstands_outliers(capsys):
    script = example("per_example_clipping")
    model, x, y = nn.Linear(2, 1), wg.random.normal(size=(5, 2)), wg.tensor([[0.0], [9], [0.1], [-9], [0]])
    expected = 0
    for one_x, one_y in zip(x, y, strict=True):
        model.zero_grad()
        F.mse_loss(model(one_x), one_y).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        expected += model.weight.grad.numpy() / 5
    np.testing.assert_allclose(script["clipped_mean_gradient"](model, x, y, 2.0)["weight"].numpy(), expected, atol=1e-5)

    script["main"]()
    plain, clipped = numbers(r"clean data (\S+)", capsys.readouterr().out).ravel()
    assert clipped < 0.02 and plain > 1
