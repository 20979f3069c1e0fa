"""The gamma distribution, and those that are made from it."""

from __future__ import annotations

from collections.abc import Sequence

import wgtensor as wg
from wgtensor import random
from wgtensor._tensor import Tensor
from wgtensor.distributions import constraints
from wgtensor.distributions._gamma_integrals import gamma_cdf, log_gamma_draws
from wgtensor.distributions._special import digamma, log_gamma, rounded, smallest, strictly_inside, weighted_log
from wgtensor.distributions.distribution import Family
from wgtensor.kernels.core import ArrayLike
from wgtensor.ops.op import wide


class Exponential(Family):
    """The distribution of the wait for an event that comes `rate` times in a unit of time."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, rate: ArrayLike, validate_args: bool | None = None) -> None:
        (self.rate,) = self._take(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return wg.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return wg.square(self.mean)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return random.standard_exponential(self._extended_shape(sample_shape), self.rate.dtype) / self.rate

    def log_prob(self, value: ArrayLike) -> Tensor:
        return wg.log(self.rate) - self.rate * self._number(value, self.rate)

    def cdf(self, value: ArrayLike) -> Tensor:
        return -wg.expm1(-self.rate * self._number(value, self.rate))

    def icdf(self, value: ArrayLike) -> Tensor:
        return -wg.log1p(-self._number(value, self.rate, is_checked=False)) / self.rate

    def entropy(self) -> Tensor:
        return 1 - wg.log(self.rate)


class Gamma(Family):
    """The distribution whose density is proportional to `x ** (concentration - 1) * exp(-rate * x)`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, concentration: ArrayLike, rate: ArrayLike, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = self._take(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return wg.clip((self.concentration - 1) / self.rate, 0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        x = wg.exp(log_gamma_draws(self.concentration, self._extended_shape(sample_shape))) / self.rate
        return wg.clip(x, smallest(self.rate.dtype)).astype(self.rate.dtype, copy=False)

    def log_prob(self, value: ArrayLike) -> Tensor:
        a, rate, x = wide(self.concentration), wide(self.rate), self._number(value, self.rate)
        return rounded(a * wg.log(rate) + weighted_log(a - 1, wide(x)) - rate * x - log_gamma(a), self.rate, x)

    def cdf(self, value: ArrayLike) -> Tensor:
        x = self.rate * self._number(value, self.rate)
        return gamma_cdf(self.concentration, x).astype(x.dtype, copy=False)

    def entropy(self) -> Tensor:
        a = wide(self.concentration)
        return rounded(a - wg.log(wide(self.rate)) + log_gamma(a) + (1 - a) * digamma(a), self.rate)


class Dirichlet(Family):
    """A distribution of vectors of probabilities, whose mean is the last axis of `concentration` over its sum."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: ArrayLike, validate_args: bool | None = None) -> None:
        (self.concentration,) = self._floats(concentration)
        if not (shape := self.concentration.shape) or not shape[-1]:
            raise ValueError(f"{self._name}: concentration needs a last axis of categories, not shape {shape}")
        self._set_up(shape[:-1], shape[-1:], validate_args, concentration=concentration)

    def _log_normalizer(self) -> Tensor:
        a = wide(self.concentration)
        return log_gamma(a).sum(-1) - log_gamma(a.sum(-1))

    def _mean_logs(self) -> Tensor:
        a = wide(self.concentration)
        return digamma(a) - digamma(a.sum(-1, keepdims=True))

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    @property
    def mode(self) -> Tensor:
        a = self.concentration
        # With every concentration below 1, the density is highest at a corner.
        corner = a.argmax(-1)[..., None] == wg.arange(a.shape[-1])
        shares = wg.where((a < 1).all(-1, keepdims=True), corner, wg.clip(a - 1, 0))
        return shares / shares.sum(-1, keepdims=True)

    @property
    def variance(self) -> Tensor:
        total = self.concentration.sum(-1, keepdims=True)
        return self.mean * (total - self.concentration) / total / (total + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        dtype = self.concentration.dtype
        shares = wg.softmax(log_gamma_draws(self.concentration, self._extended_shape(sample_shape)))
        return strictly_inside(shares.astype(dtype, copy=False), smallest(dtype))

    def log_prob(self, value: ArrayLike) -> Tensor:
        a, x = self.concentration, self._number(value, self.concentration)
        return rounded(weighted_log(wide(a) - 1, wide(x)).sum(-1) - self._log_normalizer(), a, x)

    def entropy(self) -> Tensor:
        a = self.concentration
        return rounded(self._log_normalizer() - ((wide(a) - 1) * self._mean_logs()).sum(-1), a)


class Beta(Family):
    """Its density is proportional to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True

    def __init__(self, concentration1: ArrayLike, concentration0: ArrayLike, validate_args: bool | None = None) -> None:
        given = {"concentration1": concentration1, "concentration0": concentration0}
        self.concentration1, self.concentration0 = self._take(validate_args, **given)

    @property
    def _pair(self) -> Dirichlet:
        """The distribution of `x` and `1 - x` together."""
        return Dirichlet(wg.stack([self.concentration1, self.concentration0], -1), validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        return self._pair.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._pair.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._pair.rsample(sample_shape)[..., 0]

    def log_prob(self, value: ArrayLike) -> Tensor:
        x = self._number(value, self.concentration1)
        pair = self._pair
        return rounded(pair.log_prob(wg.stack([x, 1 - wide(x)], -1)), pair.concentration, x)

    def entropy(self) -> Tensor:
        return self._pair.entropy()
