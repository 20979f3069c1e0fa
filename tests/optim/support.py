"""A small training problem, and the optimisers to try on it."""

from functools import partial

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import nn, optim

each_optimizer = pytest.mark.parametrize(
    "make",
    [
        partial(optim.SGD, lr=0.05),
        partial(optim.SGD, lr=0.05, momentum=0.9, dampening=0.5),
        partial(optim.AdamW, lr=0.05),
        pytest.param(partial(optim.RMSprop, momentum=0.5, centered=True), marks=pytest.mark.slow),
    ],
    ids=["sgd", "momentum", "adamw", "rmsprop"],
)


def make_model():
    wg.random.seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))


def batch(number):
    x = np.random.default_rng(number).normal(size=(16, 4)).astype("f4")
    return wg.tensor(x), wg.tensor(x[:, :1] - x[:, 1:2])


def make_step(model, optimizer, after=lambda: None):
    def step(x, y):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        after()
        return loss

    return step


def saved(optimizer):
    """The optimiser's state, on the host."""
    state = optimizer.state_dict()
    tensors = {n: {key: value.numpy() for key, value in each.items()} for n, each in state["state"].items()}
    return state | {"state": tensors}


def snapshot(model, optimizer):
    return [each.numpy() for each in model.parameters()], saved(optimizer)
