"""The gamma distribution's distribution function, and draws from it whose gradient follows from that."""

from __future__ import annotations

import numpy as np

import wgtensor as wg
from wgtensor import random
from wgtensor._tensor import Tensor
from wgtensor.distributions._special import LOG_ROOT_TWO_PI, digamma, log_gamma
from wgtensor.graph.history import History
from wgtensor.kernels.core import converted
from wgtensor.layout import Shape
from wgtensor.ops.batching import Level
from wgtensor.ops.op import Op, Result, wide


def _quadrature() -> tuple[Tensor, Tensor]:
    """Nodes and weights for integrals from 0 to infinity of functions that fall at least as fast as exp(-t / 2)."""
    places, spacing = np.linspace(-3, 4, 48, retstep=True)
    nodes = np.exp(places - np.exp(-places))
    return wg.tensor(nodes), wg.tensor(spacing * nodes * (1 + np.exp(-places)))


def _tail(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether the smaller tail is the one below `x`; its mass over `x * density(x)`; and that ratio's slope in `a`.

    With t = x exp(u), the ratio is the integral of exp(a u - x expm1(u)) from u = 0 outwards. A small `a` makes that
    fall too slowly below `x`, so there it is integrated by parts once, which adds 1 to `a`.
    """
    is_below, (nodes, weights) = x < a + 1, _quadrature()
    power = a + is_below
    width = 1 / (abs(power - x) + wg.sqrt(x + 1)).detach()
    u = wg.where(is_below, -width, width)[..., None] * nodes
    terms = wg.exp(power[..., None] * u - x[..., None] * wg.expm1(u)) * weights
    mass, slope = terms.sum(-1) * width, (terms * u).sum(-1) * width
    return is_below, wg.where(is_below, (1 + x * mass) / a, mass), wg.where(is_below, x * slope / a, slope)


def _log_of_x_times_density(a: Tensor, x: Tensor) -> Tensor:
    # For a large `a`, Stirling's series takes out the terms that would cancel.
    large = wg.clip(a, 10)
    excess = (x - large) / large
    log_ratio = wg.where(excess > -0.5, wg.log1p(wg.clip(excess, -0.5)), wg.log(x) - wg.log(large))
    series = (1 / 12 - 1 / (360 * large * large)) / large
    stirling = large * (log_ratio - excess) + 0.5 * wg.log(large) - LOG_ROOT_TWO_PI - series
    return wg.where(a > 10, stirling, a * wg.log(x) - x - log_gamma(a))


def gamma_cdf(concentration: Tensor, value: Tensor) -> Tensor:
    """The regularised lower incomplete gamma function."""
    a, x = wide(concentration), wg.clip(wide(value), 1e-37, 1e30)
    is_below, ratio, _ = _tail(a, x)
    mass = wg.exp(_log_of_x_times_density(a, x)) * ratio
    return wg.where(value <= 0, 0.0, wg.where(is_below, mass, 1 - mass))


class _AtFixedQuantile(Op):
    """Passes on the logarithm of a draw, with its derivative by the concentration while its quantile stays the same."""

    __slots__ = ()
    name = "gamma_rsample"

    def forward(self, a: Tensor, log_x: Tensor) -> Result:
        out = converted(log_x)
        return out, (a, out)

    def backward(self, gradient: Tensor, /, a: Tensor, log_x: Tensor) -> tuple[Tensor, None]:
        is_below, ratio, slope = _tail(a, wg.exp(log_x))
        change = (log_x - digamma(a + is_below)) * ratio + slope
        return gradient * wg.where(is_below, -change, change), None

    def composed_backward(self, history: History, gradient: Tensor, /, a: Tensor, log_x: Tensor) -> tuple[Tensor, None]:
        return self.backward(gradient, history.input(0, a), history.output(log_x))

    def batch(self, level: Level, /, a: Tensor, log_x: Tensor) -> Tensor:
        return level.hide(_AtFixedQuantile()(level.show(a), level.show(log_x)))


def log_gamma_draws(concentration: Tensor, shape: Shape) -> Tensor:
    """The float32 logarithms of standard gamma draws, which a small concentration would take below float32's range."""
    a = wide(concentration)
    plain = a.detach()
    log_x = wg.log(random.standard_gamma(plain + 1, shape)) - random.standard_exponential(shape) / plain
    return _AtFixedQuantile()(wg.broadcast_to(a, shape), log_x)
