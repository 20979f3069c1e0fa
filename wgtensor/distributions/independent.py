"""Several independent values as one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from wgtensor import layout
from wgtensor._tensor import Tensor
from wgtensor.distributions import constraints
from wgtensor.distributions._special import sum_last
from wgtensor.distributions.distribution import Distribution
from wgtensor.kernels.core import ArrayLike


class Independent(Distribution):
    """`base_distribution` with the last axes of its batch moved into the event, so that `log_prob` sums over them.

    >>> diagonal = wg.distributions.Independent(wg.distributions.Normal(wg.zeros((4, 3)), 1.0), 1)
    >>> diagonal.log_prob(wg.ones(3)).shape
    (4,)
    """

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        if not isinstance(base_distribution, Distribution):
            raise TypeError(f"{self._name}: needs a distribution, not {type(base_distribution).__name__}")
        batch = base_distribution.batch_shape
        count = layout.as_integer(reinterpreted_batch_ndims, self._name, "reinterpreted_batch_ndims")
        if not 0 <= count <= len(batch):
            raise ValueError(f"{self._name}: cannot take {count} axes from a batch of shape {batch}")
        self.base_dist, self.reinterpreted_batch_ndims, kept = base_distribution, count, len(batch) - count
        self.has_rsample = base_distribution.has_rsample
        self.has_enumerate_support = base_distribution.has_enumerate_support and not count
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        out = self._copy_for(batch_shape)
        out.base_dist = self.base_dist.expand(out.batch_shape + self.event_shape[: self.reinterpreted_batch_ndims])
        return out

    @property
    def support(self) -> constraints.Constraint | None:
        support = self.base_dist.support
        return support and constraints.independent(support, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: ArrayLike) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._lacks("enumerate_support")
        return self.base_dist.enumerate_support(expand)
