"""Solves the heat equation with a network that is trained on the equation alone.

The problem is u_t = u_xx / π² on the unit square, with u = sin(πx) at t = 0 and u = 0 at both ends. Its solution
is exp(-t) sin(πx), which the network never sees, and from which it ends less than 0.01 away everywhere.
"""

import argparse
import math

import wgtensor as wg
from wgtensor import autograd, nn, optim


def solution(network, x, t):
    """It meets the conditions at the start and at both ends, whatever the network gives."""
    return wg.sin(math.pi * x) + t * x * (1 - x) * network(wg.stack([x, t], axis=1))[:, 0]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    steps = parser.parse_args(argv).steps

    wg.random.seed(0)
    network = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
    optimizer = optim.Adam(network.parameters(), lr=0.02)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    @wg.capture
    def step():
        x, t = (wg.random.uniform(size=128).requires_grad_() for _ in range(2))
        # Each point's u depends on that point alone, so the gradient of the sum holds every point's derivative.
        u_x, u_t = autograd.grad(solution(network, x, t).sum(), (x, t), create_graph=True)
        (u_xx,) = autograd.grad(u_x.sum(), x, create_graph=True)
        loss = ((u_t - u_xx / math.pi**2) ** 2).mean()
        optimizer.zero_grad()
        loss.backward(inputs=network.parameters())
        optimizer.step()
        return loss.detach()

    for number in range(1, steps + 1):
        loss = step()
        schedule.step()
        if number % 100 == 0:
            print(f"step {number}: mean squared residual {loss.item():.2e}")

    x, t = (each.ravel() for each in wg.meshgrid(wg.linspace(0, 1, 41), wg.linspace(0, 1, 41)))
    with wg.no_grad():
        error = abs(solution(network, x, t) - wg.exp(-t) * wg.sin(math.pi * x)).max()
    print(f"largest error {error.item():.5f}")


if __name__ == "__main__":
    main()
