"""Gaussian process regression. It fits the kernel by gradient descent on the marginal likelihood, then predicts.

python examples/gaussian_process.py
"""

import argparse

import numpy as np

import wgtensor as wg
from wgtensor import linalg, nn, optim
from wgtensor.distributions import MultivariateNormal

NOISE = 0.1
# Keeps the covariance positive definite in float32, however little noise is fitted.
JITTER = 1e-4


def truth(x):
    return np.sin(2 * x) + 0.3 * x


def make_data(count):
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, count).astype(np.float32)
    return x, (truth(x) + random.normal(0, NOISE, count)).astype(np.float32)


class GaussianProcess(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_length, self.log_signal, self.log_noise = (nn.Parameter(wg.zeros(())) for _ in range(3))

    def covariance(self, a, b):
        distances = (a[:, None] - b) / self.log_length.exp()
        return wg.exp(2 * self.log_signal - 0.5 * distances.square())

    def factor(self, x):
        return linalg.cholesky(self.covariance(x, x) + (wg.exp(2 * self.log_noise) + JITTER) * wg.eye(len(x)))

    def loss(self, x, y):
        """The negative logarithm of the marginal likelihood, for each point."""
        return -MultivariateNormal(wg.zeros(len(x)), scale_tril=self.factor(x)).log_prob(y) / len(x)

    def predict(self, x, y, places):
        """The mean and the standard deviation of the function at `places`."""
        lower = self.factor(x)
        weights = linalg.solve_triangular(lower, self.covariance(x, places), upper=False)
        variance = wg.exp(2 * self.log_signal) - weights.square().sum(0)
        return linalg.solve_triangular(lower, y, upper=False) @ weights, variance.clip(0).sqrt()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--points", type=int, default=100, help="observations (default: 100)")
    parser.add_argument("--steps", type=int, default=60, help="training steps (default: 60)")
    args = parser.parse_args(argv)

    x, y = map(wg.tensor, make_data(args.points))
    model = GaussianProcess()
    optimizer = optim.Adam(model.parameters(), lr=0.1, betas=(0.8, 0.99))

    @wg.capture
    def step():
        optimizer.zero_grad()
        loss = model.loss(x, y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    for number in range(1, args.steps + 1):
        loss = step()
        if number == 1 or number % 10 == 0:
            print(f"step {number:3d}: loss {loss.item():.5f}")

    places = np.linspace(-3, 3, 50, dtype=np.float32)
    with wg.no_grad():
        mean, deviation = model.predict(x, y, wg.tensor(places))
    errors = abs(mean - truth(places))
    print(f"fitted noise: {model.log_noise.exp().item():.3f}, where the truth is {NOISE}")
    print(
        f"mean error: {errors.mean().item():.3f}; within two deviations: {(errors < 2 * deviation).mean().item():.0%}"
    )


if __name__ == "__main__":
    main()
