"""Probability distributions, as in `torch.distributions`. They read nothing back, so they replay under capture."""

from wgtensor._released import publish
from wgtensor.distributions import constraints
from wgtensor.distributions.categorical import Bernoulli, Categorical, OneHotCategorical
from wgtensor.distributions.distribution import Distribution
from wgtensor.distributions.gamma import Beta, Dirichlet, Exponential, Gamma
from wgtensor.distributions.independent import Independent
from wgtensor.distributions.kl import kl_divergence, register_kl
from wgtensor.distributions.multivariate_normal import MultivariateNormal
from wgtensor.distributions.normal import Laplace, Normal, Uniform
from wgtensor.distributions.transformed_distribution import LogNormal, TransformedDistribution
from wgtensor.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    TanhTransform,
    Transform,
)

__all__ = [
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Categorical",
    "ComposeTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "Gamma",
    "Independent",
    "Laplace",
    "LogNormal",
    "MultivariateNormal",
    "Normal",
    "OneHotCategorical",
    "SigmoidTransform",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "constraints",
    "kl_divergence",
    "register_kl",
]
publish(__name__)
