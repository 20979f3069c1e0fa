"""The distribution of a function of another's draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import wgtensor as wg
from wgtensor._tensor import Tensor
from wgtensor.distributions import constraints
from wgtensor.distributions._special import sum_last
from wgtensor.distributions.distribution import Distribution
from wgtensor.distributions.independent import Independent
from wgtensor.distributions.normal import Normal
from wgtensor.distributions.transforms import ComposeTransform, ExpTransform, Transform
from wgtensor.kernels.core import ArrayLike


class TransformedDistribution(Distribution):
    """The distribution of draws from `base_distribution` after a transform, or after each in a list in turn."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(base := base_distribution, Distribution):
            raise TypeError(f"{self._name}: needs a distribution, not {type(base).__name__}")
        whole = ComposeTransform([transforms] if isinstance(transforms, Transform) else transforms)
        shape, base_rank = tuple(whole.forward_shape(base._extended_shape())), len(base.event_shape)
        rank = max(whole.event_dim, base_rank)
        if len(shape) < rank or shape[len(shape) - base_rank :] != base.event_shape:
            raise ValueError(f"{self._name}: the transforms do not fit values of shape {base._extended_shape()}")
        if shape != base._extended_shape():
            base = base.expand(shape[: len(shape) - base_rank])
        self.base_dist = Independent(base, rank - base_rank) if rank > base_rank else base
        self.transforms, self.has_rsample = whole.parts, base.has_rsample
        super().__init__(self.base_dist.batch_shape, self.base_dist.event_shape, validate_args)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        out = self._copy_for(batch_shape)
        out.base_dist = self.base_dist.expand(out.batch_shape)
        return out

    @property
    def _whole(self) -> Transform:
        return ComposeTransform(self.transforms)

    @property
    def support(self) -> constraints.Constraint | None:
        if not self.transforms:
            return self.base_dist.support
        last = self.transforms[-1].codomain
        return constraints.independent(last, len(self.event_shape) - last.event_dim)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with wg.no_grad():
            return self._whole(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._whole(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: ArrayLike) -> Tensor:
        y, stretches = self._value(value), []
        for each in reversed(self.transforms):
            x = each.inv(y)
            stretches.append(sum_last(each.log_abs_det_jacobian(x, y), len(self.event_shape) - each.event_dim))
            y = x
        return self.base_dist.log_prob(y) - sum(stretches)

    def _reversed_if_falling(self, p: Tensor) -> Tensor:
        return wg.where(self._whole.sign < 0, 1 - p, p)

    def cdf(self, value: ArrayLike) -> Tensor:
        return self._reversed_if_falling(self.base_dist.cdf(self._whole.inv(value)))

    def icdf(self, value: ArrayLike) -> Tensor:
        return self._whole(self.base_dist.icdf(self._reversed_if_falling(wg.asarray(value))))


class LogNormal(TransformedDistribution):
    """The distribution whose logarithm is normal, with mean `loc` and standard deviation `scale`."""

    arg_constraints = Normal.arg_constraints

    def __init__(self, loc: ArrayLike, scale: ArrayLike, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        """The mean of the logarithm."""
        return self.base_dist.mean

    @property
    def scale(self) -> Tensor:
        """The standard deviation of the logarithm."""
        return self.base_dist.stddev

    @property
    def mean(self) -> Tensor:
        return wg.exp(self.loc + self.base_dist.variance / 2)

    @property
    def mode(self) -> Tensor:
        return wg.exp(self.loc - self.base_dist.variance)

    @property
    def variance(self) -> Tensor:
        return wg.expm1(self.base_dist.variance) * wg.square(self.mean)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
