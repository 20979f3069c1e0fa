"""The normal distribution, and the others that are given by a place and a width."""

from __future__ import annotations

import math
from collections.abc import Sequence

import wgtensor as wg
from wgtensor import random
from wgtensor._tensor import Tensor
from wgtensor.distributions import constraints
from wgtensor.distributions._special import LOG_ROOT_TWO_PI, normal_cdf, normal_quantile
from wgtensor.distributions.distribution import Family
from wgtensor.kernels.core import ArrayLike
from wgtensor.ops.raw import require


class _Located(Family):
    """A symmetric distribution, moved by `loc` and stretched by `scale`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(self, loc: ArrayLike, scale: ArrayLike, validate_args: bool | None = None) -> None:
        self.loc, self.scale = self._take(validate_args, loc=loc, scale=scale)

    def _standardized(self, value: ArrayLike) -> Tensor:
        return (self._number(value, self.loc) - self.loc) / self.scale

    def _drawn(self, standard: Tensor) -> Tensor:
        return (self.loc + self.scale * standard).astype(self.loc.dtype, copy=False)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc


class Normal(_Located):
    """The normal distribution with mean `loc` and standard deviation `scale`.

    >>> normal = wg.distributions.Normal(wg.zeros(3), 2.0)
    >>> normal.sample((5,)).shape, normal.cdf(0.0).tolist()
    ((5, 3), [0.5, 0.5, 0.5])
    """

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return wg.square(self.scale)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._drawn(random.standard_normal(self._extended_shape(sample_shape)))

    def log_prob(self, value: ArrayLike) -> Tensor:
        return -0.5 * wg.square(self._standardized(value)) - wg.log(self.scale) - LOG_ROOT_TWO_PI

    def cdf(self, value: ArrayLike) -> Tensor:
        return normal_cdf(self._standardized(value))

    def icdf(self, value: ArrayLike) -> Tensor:
        return self.loc + self.scale * normal_quantile(self._number(value, self.loc, is_checked=False))

    def entropy(self) -> Tensor:
        return wg.log(self.scale) + (0.5 + LOG_ROOT_TWO_PI)


class Laplace(_Located):
    """The distribution whose density is `exp(-abs(x - loc) / scale) / (2 * scale)`."""

    @property
    def variance(self) -> Tensor:
        return 2 * wg.square(self.scale)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._drawn(random.laplace(size=self._extended_shape(sample_shape)))

    def log_prob(self, value: ArrayLike) -> Tensor:
        return -abs(self._standardized(value)) - wg.log(2 * self.scale)

    def cdf(self, value: ArrayLike) -> Tensor:
        z = self._standardized(value)
        tail = 0.5 * wg.exp(wg.where(z < 0, z, -z))
        return wg.where(z < 0, tail, 1 - tail)

    def icdf(self, value: ArrayLike) -> Tensor:
        p = self._number(value, self.loc, is_checked=False)
        distance = wg.log(2 * wg.where(p < 0.5, p, 1 - p))
        return self.loc + self.scale * wg.where(p < 0.5, distance, -distance)

    def entropy(self) -> Tensor:
        return 1 + wg.log(2 * self.scale)


class Uniform(Family):
    """The distribution that is even from `low` up to, but not including, `high`."""

    arg_constraints = {"low": constraints.real, "high": constraints.real}
    has_rsample = True

    def __init__(self, low: ArrayLike, high: ArrayLike, validate_args: bool | None = None) -> None:
        self.low, self.high = self._broadcast(low, high)
        self._set_up(self.low.shape, (), validate_args)
        if self._validate_args:
            are_numbers = isinstance(low, int | float) and isinstance(high, int | float)
            require(low < high if are_numbers else self.low < self.high, self._name, "low must be below high")

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return wg.full_like(self.low, math.nan)

    @property
    def variance(self) -> Tensor:
        return wg.square(self.high - self.low) / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return random.uniform(self.low, self.high, self._extended_shape(sample_shape), dtype=self.low.dtype)

    def log_prob(self, value: ArrayLike) -> Tensor:
        x = self._number(value, self.low)
        return wg.where((self.low <= x) & (x < self.high), -self.entropy(), -math.inf)

    def cdf(self, value: ArrayLike) -> Tensor:
        return wg.clip((self._number(value, self.low) - self.low) / (self.high - self.low), 0, 1)

    def icdf(self, value: ArrayLike) -> Tensor:
        return self.low + self._number(value, self.low, is_checked=False) * (self.high - self.low)

    def entropy(self) -> Tensor:
        return wg.log(self.high - self.low)
