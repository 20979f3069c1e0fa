"""The normal distribution of vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

import wgtensor as wg
from wgtensor import layout, linalg, random
from wgtensor._tensor import Tensor
from wgtensor.distributions import constraints
from wgtensor.distributions._special import LOG_ROOT_TWO_PI
from wgtensor.distributions.distribution import Family
from wgtensor.kernels.core import ArrayLike, as_float
from wgtensor.ops.op import wide


class MultivariateNormal(Family):
    """The normal distribution of vectors with mean `loc`. It works in float32.

    Give one of the covariance, its inverse `precision_matrix`, or its Cholesky factor `scale_tril`. A matrix that is
    not positive definite raises `LinAlgError`, which is a ValueError, by the next readback.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.symmetric,
        "precision_matrix": constraints.symmetric,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: ArrayLike,
        covariance_matrix: ArrayLike | None = None,
        precision_matrix: ArrayLike | None = None,
        scale_tril: ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        given = {name: each for name, each in forms.items() if each is not None}
        if len(given) != 1:
            raise ValueError(f"{self._name}: give exactly one of {', '.join(forms)}")
        mean, matrix = (wide(as_float(each, self._name)) for each in (loc, *given.values()))
        if not mean.ndim or matrix.ndim < 2 or matrix.shape[-2:] != mean.shape[-1:] * 2:
            raise ValueError(f"{self._name}: loc of shape {mean.shape} does not fit a matrix of shape {matrix.shape}")
        batch = layout.broadcast_shapes((mean.shape[:-1], matrix.shape[:-2]), self._name)
        self._set_up(batch, mean.shape[-1:], validate_args, loc=loc, **given)
        self.loc = wg.broadcast_to(mean, self._extended_shape())
        if precision_matrix is not None:
            # Reversed, the precision has a factor whose inverse transpose is lower triangular.
            matrix = _inverse(wg.flip(linalg.cholesky(wg.flip(matrix, (-2, -1))), (-2, -1)).mT)
        #: `scale_tril` before it is broadcast, so that a shared matrix is solved with once.
        self._factor = matrix if covariance_matrix is None else linalg.cholesky(matrix)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        out = super().expand(batch_shape)
        out._factor = self._factor
        return out

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return wg.broadcast_to(matrix, self.batch_shape + self.event_shape * 2)

    @property
    def scale_tril(self) -> Tensor:
        """The lower triangular factor of the covariance."""
        return self._for_batch(self._factor)

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self._for_batch(_product(self._factor, self._factor.mT))

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = _inverse(self._factor)
        return self._for_batch(_product(inverse.mT, inverse))

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return wg.broadcast_to(wg.square(self._factor).sum(-1), self.loc.shape)

    def _as_columns(self, vectors: Tensor) -> Tensor:
        """The vectors that share a matrix, as the columns of one."""
        shared = vectors.ndim + 1 - self._factor.ndim
        return wg.moveaxis(vectors.reshape((math.prod(vectors.shape[:shared]), *vectors.shape[shared:])), 0, -1)

    def _squared_distance(self, offsets: Tensor) -> Tensor:
        whitened = linalg.solve_triangular(self._factor, self._as_columns(offsets), upper=False)
        return wg.moveaxis(wg.square(whitened).sum(-2), -1, 0).reshape(offsets.shape[:-1])

    def _half_log_determinant(self) -> Tensor:
        return wg.log(linalg.diagonal(self._factor)).sum(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = random.standard_normal(self._extended_shape(sample_shape))
        return self.loc + wg.moveaxis(_product(self._factor, self._as_columns(noise)), -1, 0).reshape(noise.shape)

    def log_prob(self, value: ArrayLike) -> Tensor:
        distance = self._squared_distance(self._number(value, self.loc) - self.loc)
        return -0.5 * distance - self._half_log_determinant() - self.event_shape[0] * LOG_ROOT_TWO_PI

    def entropy(self) -> Tensor:
        entropy = self._half_log_determinant() + self.event_shape[0] * (0.5 + LOG_ROOT_TWO_PI)
        return wg.broadcast_to(entropy, self.batch_shape)


def _inverse(lower: Tensor) -> Tensor:
    return linalg.solve_triangular(lower, wg.eye(lower.shape[-1]), upper=False)


def _product(a: Tensor, b: Tensor) -> Tensor:
    with wg.autocast(False):
        return a @ b
