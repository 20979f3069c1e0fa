"""Distributions over a few outcomes, which are given by their probabilities or by logits."""

from __future__ import annotations

import math
from collections.abc import Sequence

import wgtensor as wg
from wgtensor import dtypes, random
from wgtensor._tensor import Tensor
from wgtensor.distributions import constraints
from wgtensor.distributions._special import rounded, softplus, strictly_inside, weighted
from wgtensor.distributions.distribution import Family
from wgtensor.kernels.core import ArrayLike
from wgtensor.layout import Shape
from wgtensor.ops.op import wide
from wgtensor.ops.pytorch.meanings import unwrapped
from wgtensor.ops.raw import require

#: Past this many pairs of a draw and a category, a search of the cumulative probabilities is cheaper.
_MOST_RACED = 1 << 22


class _Outcomes(Family):
    """It keeps only the form that it was given, so the other never goes out of date."""

    has_enumerate_support = True
    _parameter: Tensor

    def _either(self, probs: ArrayLike | None, logits: ArrayLike | None) -> ArrayLike:
        if (probs is None) == (logits is None):
            raise ValueError(f"{self._name}: give either probs or logits")
        self._form = "probs" if logits is None else "logits"
        return probs if logits is None else logits

    @property
    def param_shape(self) -> Shape:
        """The shape of `probs` and of `logits`."""
        return self._parameter.shape

    def _sides(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each outcome, or for all along a last axis: the probability, its logarithm, and whether it is zero."""
        raise NotImplementedError


class Bernoulli(_Outcomes):
    """Draws 1.0 with the probability `probs`, which is `sigmoid(logits)`, and otherwise 0.0."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean

    def __init__(
        self, probs: ArrayLike | None = None, logits: ArrayLike | None = None, validate_args: bool | None = None
    ) -> None:
        given = self._either(probs, logits)
        (self._parameter,) = self._take(validate_args, **{self._form: given})

    @property
    def probs(self) -> Tensor:
        """The probability of a 1."""
        return self._parameter if self._form == "probs" else wg.sigmoid(self._parameter)

    @property
    def logits(self) -> Tensor:
        """The logarithm of the odds of a 1. Given probabilities are first kept an epsilon away from 0 and 1."""
        if self._form == "logits":
            return self._parameter
        p = strictly_inside(self._parameter)
        return wg.log(p) - wg.log1p(-p)

    def _sides(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        given, logits = self._parameter, self.logits
        if self._form == "probs":
            return [(given, -softplus(-logits), given == 0), (1 - given, -softplus(logits), given == 1)]
        return [(wg.sigmoid(each), -softplus(-each), each == -math.inf) for each in (logits, -logits)]

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        p = self.probs
        return wg.where(p == 0.5, math.nan, (p > 0.5).astype(p.dtype))

    @property
    def variance(self) -> Tensor:
        (one, *_), (zero, *_) = self._sides()
        return one * zero

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        given = self._parameter.detach()
        p = given if self._form == "probs" else wg.sigmoid(wide(given))
        return random.bernoulli(p, self._extended_shape(sample_shape)).astype(given.dtype)

    def log_prob(self, value: ArrayLike) -> Tensor:
        x, ((_, one, _), (_, zero, _)) = self._number(value, self._parameter), self._sides()
        return weighted(x, one) + weighted(1 - x, zero)

    def entropy(self) -> Tensor:
        one, zero = (weighted(p, log_p) for p, log_p, _ in self._sides())
        return -(one + zero)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(wg.arange(2, dtype=self._parameter.dtype), expand)


class _Categories(_Outcomes):
    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_one_hot = False

    def __init__(
        self, probs: ArrayLike | None = None, logits: ArrayLike | None = None, validate_args: bool | None = None
    ) -> None:
        (given,) = self._floats(self._either(probs, logits))
        if not given.ndim or not given.shape[-1]:
            raise ValueError(f"{self._name}: {self._form} needs a last axis of categories, not shape {given.shape}")
        if probs is None:
            self._parameter = wg.log_softmax(given)
        else:
            self._parameter = rounded(given / wide(given).sum(-1, keepdims=True), given)
        self._set_up(given.shape[:-1], given.shape[-1:] * self._is_one_hot, validate_args)
        # Normalising turns every fault into NaN, except a negative probability.
        if self._validate_args and probs is None:
            rule = "logits must not be NaN or +inf, and a row must not be all -inf"
            require(~wg.isnan(self._parameter), self._name, rule)
        elif self._validate_args:
            rule = "probs must be finite and not negative, and a row must not be all zero"
            require((given >= 0) & (self._parameter >= 0), self._name, rule)

    @property
    def probs(self) -> Tensor:
        """The probabilities, which sum to 1 along the last axis."""
        return self._parameter if self._form == "probs" else wg.exp(self._parameter)

    @property
    def logits(self) -> Tensor:
        """The logarithms of the probabilities. Given probabilities are first kept an epsilon away from 0 and 1."""
        return self._parameter if self._form == "logits" else wg.log(strictly_inside(self._parameter))

    def _sides(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        return [(self.probs, self.logits, self._parameter == (0 if self._form == "probs" else -math.inf))]

    def entropy(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)

    def _draw_indices(self, sample_shape: Sequence[int]) -> Tensor:
        shape, count = self._extended_shape(sample_shape), self.param_shape[-1]
        shape, given = shape[: len(shape) - self._is_one_hot], wide(self._parameter.detach())
        logits = given if self._form == "logits" else wg.log(given)
        if not self.batch_shape and math.prod(shape) * count > _MOST_RACED:
            return random.choice(count, shape, p=wg.softmax(logits))
        return random.categorical(logits, size=shape)

    def _log_prob_at(self, indices: Tensor) -> Tensor:
        logits, indices = self.logits, indices[..., None]
        rank = max(logits.ndim, indices.ndim)
        logits, indices = (each.reshape((1,) * (rank - each.ndim) + each.shape) for each in (logits, indices))
        return wg.take_along_axis(logits, indices, -1).squeeze(-1)


class Categorical(_Categories):
    """Draws int32 indices along the last axis of `probs` or `logits`, which need not be normalised.

    A logit of -inf masks its category: it is never drawn, and entropies and gradients stay finite.

    >>> policy = wg.distributions.Categorical(logits=wg.tensor([-wg.inf, 1.0]))
    >>> policy.sample((3,)).tolist(), policy.log_prob(1).item()
    ([1, 1, 1], 0.0)
    """

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.param_shape[-1] - 1)

    @property
    def mean(self) -> Tensor:
        return wg.full(self.batch_shape, math.nan, self._parameter.dtype)

    @property
    def variance(self) -> Tensor:
        return self.mean

    @property
    def mode(self) -> Tensor:
        return self._parameter.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._draw_indices(sample_shape)

    def log_prob(self, value: ArrayLike) -> Tensor:
        indices = self._value(value).astype(dtypes.int32, copy=False)
        # So that a bad index raises the check's error, and not the lookup's.
        if self._validate_args:
            return self._log_prob_at(wg.clip(indices, 0, self.param_shape[-1] - 1))
        return self._log_prob_at(unwrapped(f"{self._name}.log_prob", indices, self.param_shape[-1], -1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(wg.arange(self.param_shape[-1]), expand)


class OneHotCategorical(_Categories):
    """As `Categorical`, but a value is a row of zeros with a 1 at the drawn index."""

    support = constraints.one_hot
    _is_one_hot = True

    def _rows(self, indices: Tensor) -> Tensor:
        return (indices[..., None] == wg.arange(self.param_shape[-1])).astype(self._parameter.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    @property
    def mode(self) -> Tensor:
        return self._rows(self._parameter.argmax(-1))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._rows(self._draw_indices(sample_shape))

    def log_prob(self, value: ArrayLike) -> Tensor:
        return self._log_prob_at(self._value(value).argmax(-1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._rows(wg.arange(self.param_shape[-1])), expand)
