"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import wgtensor as wg
from wgtensor import linalg
from wgtensor._tensor import Tensor
from wgtensor.distributions._special import digamma, log_gamma, rounded, sum_last
from wgtensor.distributions.categorical import Bernoulli, Categorical, OneHotCategorical
from wgtensor.distributions.distribution import Distribution
from wgtensor.distributions.gamma import Beta, Dirichlet, Exponential, Gamma
from wgtensor.distributions.independent import Independent
from wgtensor.distributions.multivariate_normal import MultivariateNormal
from wgtensor.distributions.normal import Laplace, Normal, Uniform
from wgtensor.distributions.transformed_distribution import TransformedDistribution
from wgtensor.distributions.transforms import are_same
from wgtensor.ops.op import wide

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Tensor])

_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """A decorator for the function that gives `kl_divergence(p, q)` for two classes, and for their subclasses."""
    for each in (type_p, type_q):
        if not (isinstance(each, type) and issubclass(each, Distribution)):
            raise TypeError(f"register_kl: needs subclasses of Distribution, not {each!r}")

    def register(rule: Rule) -> Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over draws from `p`. A pair with no rule raises NotImplementedError.

    >>> from wgtensor.distributions import Normal, kl_divergence
    >>> kl_divergence(Normal(wg.tensor([0.0, 2.0]), 1.0), Normal(0.0, 1.0)).tolist()
    [0.0, 2.0]
    """
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _RULES:
            return _RULES[pair](p, q)
    raise NotImplementedError(f"kl_divergence: no rule for {type(p).__name__} and {type(q).__name__}; see register_kl")


def _check_sizes(first: Any, second: Any, what: str = "events of shapes") -> None:
    if first != second:
        raise ValueError(f"kl_divergence: the distributions have {what} {first} and {second}")


def _outcome_terms(p: Any, q: Any) -> Tensor:
    """An outcome that `p` never gives adds nothing. Any other that `q` never gives makes the divergence infinite."""
    terms = []
    for (share, log_p, p_never), (_, log_q, q_never) in zip(p._sides(), q._sides(), strict=True):
        term = share * wg.where(p_never | q_never, 0.0, log_p - log_q)
        terms.append(wg.where(q_never & (share > 0), math.inf, term))
    return sum(terms[1:], terms[0])


register_kl(Bernoulli, Bernoulli)(_outcome_terms)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    _check_sizes(p.param_shape[-1], q.param_shape[-1], "numbers of categories")
    return _outcome_terms(p, q).sum(-1)


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return 0.5 * ((ratio - 1) * (ratio + 1) + wg.square((p.loc - q.loc) / q.scale)) - wg.log(ratio)


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
def _against_normal(p: Distribution, q: Normal) -> Tensor:
    return q.entropy() - p.entropy() + 0.5 * ((p.variance + wg.square(p.mean - q.loc)) / q.variance - 1)


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p.scale / q.scale, abs(p.loc - q.loc)
    return ratio * wg.exp(-distance / p.scale) - 1 + distance / q.scale - wg.log(ratio)


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return wg.where((p.low < q.low) | (p.high > q.high), math.inf, q.entropy() - p.entropy())


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - wg.log(ratio)


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = wide(p.concentration), wide(q.concentration), wide(q.rate) / p.rate
    divergence = log_gamma(b) - log_gamma(a) + (a - b) * digamma(a) + a * (ratio - 1) - b * wg.log(ratio)
    return rounded(divergence, p.rate, q.rate)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    _check_sizes(p.event_shape, q.event_shape)
    a, b = p.concentration, q.concentration
    return rounded(q._log_normalizer() - p._log_normalizer() + ((wide(a) - b) * p._mean_logs()).sum(-1), a, b)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._pair, q._pair)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    _check_sizes(p.event_shape, q.event_shape)
    trace = wg.square(linalg.solve_triangular(q._factor, p._factor, upper=False)).sum((-2, -1))
    spread = q._half_log_determinant() - p._half_log_determinant()
    return spread + 0.5 * (trace - p.event_shape[0] + q._squared_distance(p.loc - q.loc))


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: no rule for Independents with different reinterpreted_batch_ndims")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if not are_same(p.transforms, q.transforms) or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: transformed distributions need the same transforms and event shape")
    return kl_divergence(p.base_dist, q.base_dist)
