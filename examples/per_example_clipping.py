"""Clips each example's gradient before averaging, as differentially private SGD does.

A few of the examples are wild outliers. Their gradients swamp the plain average, but not the clipped one.
"""

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import func, nn


def clipped_mean_gradient(model, x, y, limit):
    """By parameter name: the mean of the examples' gradients, each scaled down to a norm of at most `limit`."""

    def loss(parameters, one_x, one_y):
        return F.mse_loss(func.functional_call(model, parameters, one_x), one_y)

    gradients = func.vmap(func.grad(loss), in_dims=(None, 0, 0))(model.state_dict(), x, y)
    norms = wg.sqrt(sum((each**2).reshape(len(x), -1).sum(axis=1) for each in gradients.values()))
    shares = wg.minimum(limit / norms, 1.0) / len(x)
    return {name: wg.tensordot(shares, each, axes=1) for name, each in gradients.items()}


def train(x, y, limit):
    wg.random.seed(0)
    model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))

    @wg.capture
    def step(x, y):
        for name, gradient in clipped_mean_gradient(model, x, y, limit).items():
            with wg.no_grad():
                parameter = model.get_parameter(name)
                parameter -= 0.1 * gradient

    for _ in range(200):
        step(x, y)
    return model


def main():
    x = np.random.default_rng(0).uniform(-1, 1, (128, 2))
    clean = x[:, :1] - 0.5 * x[:, 1:]
    spoiled = clean + 50 * (np.arange(128) % 32 == 0)[:, None]
    for name, limit in (("plain", np.inf), ("clipped", 1.0)):
        model = train(wg.tensor(x), wg.tensor(spoiled), limit)
        print(f"{name}: error on clean data {F.mse_loss(model(wg.tensor(x)), clean).item():.4f}")


if __name__ == "__main__":
    main()
