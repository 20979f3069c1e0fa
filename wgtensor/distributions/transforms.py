"""Invertible functions, with the change of density that they bring."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import wgtensor as wg
from wgtensor import layout
from wgtensor._tensor import Tensor
from wgtensor.distributions import constraints
from wgtensor.distributions._special import smallest, softplus, strictly_inside, sum_last
from wgtensor.kernels.core import ArrayLike, as_float
from wgtensor.layout import Shape


class Transform:
    """An invertible function. For one of your own, define `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` it remembers its latest input and output, so inverting that very output loses no digits.

    Attributes:
        domain, codomain: The `Constraint`s on inputs and outputs. Their `event_dim` must be the same.
        sign: 1 where the function rises, and -1 where it falls. Only `cdf` and `icdf` need it.
    """

    domain, codomain = constraints.real, constraints.real
    bijective = True
    sign: Any

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, not {cache_size!r}")
        self._cache_size = cache_size
        self._latest: tuple[Any, Any] = (None, None)

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no _call method")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no _inverse method")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of the factor by which the function stretches volumes at `x`, where its value is `y`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian method")

    def __call__(self, x: ArrayLike) -> Tensor:
        x = as_float(x, type(self).__name__)
        return self._kept(x, self._latest[1] if x is self._latest[0] else self._call(x))[1]

    def _inv_call(self, y: ArrayLike) -> Tensor:
        y = as_float(y, type(self).__name__)
        return self._kept(self._latest[0] if y is self._latest[1] else self._inverse(y), y)[0]

    def _kept(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._latest = x, y
        return x, y

    @property
    def event_dim(self) -> int:
        """The number of last axes that the function treats together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise NotImplementedError(f"{type(self).__name__}: the domain and the codomain must have one event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse function."""
        return _Inverse(self)

    def with_cache(self, cache_size: int = 1) -> Self:
        """A copy with another `cache_size`."""
        out = copy.copy(self)
        Transform.__init__(out, cache_size)
        return out

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the output for an input of this shape."""
        return shape

    def _is_same_as(self, other: Any) -> bool:
        """Whether the two are known to be one function, without reading a tensor back."""
        if type(self) is not type(other):
            return False
        mine, theirs = (
            {k: v for k, v in vars(t).items() if k not in ("_cache_size", "_latest")} for t in (self, other)
        )
        return mine.keys() == theirs.keys() and all(are_same(mine[name], theirs[name]) for name in mine)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def are_same(first: Any, second: Any) -> bool:
    if isinstance(first, Transform):
        return first == second or first._is_same_as(second)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(are_same, first, second))
    return first is second or (isinstance(first, int | float) and isinstance(second, int | float) and first == second)


class _Inverse(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._transform, self.domain, self.codomain = transform, transform.codomain, transform.domain

    def _call(self, x: Tensor) -> Tensor:
        return self._transform._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._transform(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._transform.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._transform.forward_shape(shape)

    @property
    def sign(self) -> Any:
        return self._transform.sign

    @property
    def inv(self) -> Transform:
        return self._transform


class ExpTransform(Transform):
    """`exp(x)`."""

    codomain, sign = constraints.positive, 1

    def _call(self, x: Tensor) -> Tensor:
        return wg.exp(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return wg.log(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """`sigmoid(x)`, kept from reaching 0 and 1."""

    codomain, sign = constraints.unit_interval, 1

    def _call(self, x: Tensor) -> Tensor:
        return strictly_inside(wg.sigmoid(x), smallest(x.dtype))

    def _inverse(self, y: Tensor) -> Tensor:
        y = strictly_inside(y, smallest(y.dtype))
        return wg.log(y) - wg.log1p(-y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -softplus(x) - softplus(-x)


class TanhTransform(Transform):
    """`tanh(x)`. That rounds to ±1, whose inverse is infinite, so give `cache_size=1` to score your own draws."""

    codomain, sign = constraints.interval(-1, 1), 1

    def _call(self, x: Tensor) -> Tensor:
        return wg.tanh(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return wg.atanh(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - wg.logaddexp(x, -x))


class AffineTransform(Transform):
    """`loc + scale * x`. The last `event_dim` axes count as one value."""

    def __init__(self, loc: ArrayLike, scale: ArrayLike, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc: Any
        self.scale: Any
        self.loc, self.scale = (x if type(x) in (int, float) else as_float(x, "AffineTransform") for x in (loc, scale))
        self._event_dim = event_dim

    @property
    def domain(self) -> constraints.Constraint:  # type: ignore[override]
        return constraints.independent(constraints.real, self._event_dim)

    codomain = domain

    @property
    def sign(self) -> Any:
        return wg.sign(self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        stretch = wg.log(abs(self.scale)).astype(y.dtype, copy=False)
        return sum_last(wg.broadcast_to(stretch, self.forward_shape(x.shape)), self._event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        return layout.broadcast_shapes((tuple(shape), wg.shape(self.loc), wg.shape(self.scale)), "AffineTransform")


class ComposeTransform(Transform):
    """The transforms in `parts`, one after another."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        if not isinstance(parts, list | tuple) or not all(isinstance(each, Transform) for each in parts):
            raise ValueError(f"{type(self).__name__}: needs a list of transforms, not {parts!r}")
        self.parts = [each.with_cache(cache_size) if cache_size else each for each in parts]

    def _widened(self, constraint: constraints.Constraint) -> constraints.Constraint:
        rank = max((each.event_dim for each in self.parts), default=0)
        return constraints.independent(constraint, rank - constraint.event_dim)

    @property
    def domain(self) -> constraints.Constraint:  # type: ignore[override]
        return self._widened(self.parts[0].domain if self.parts else constraints.real)

    @property
    def codomain(self) -> constraints.Constraint:  # type: ignore[override]
        return self._widened(self.parts[-1].codomain if self.parts else constraints.real)

    @property
    def sign(self) -> Any:
        return math.prod(each.sign for each in self.parts)

    def with_cache(self, cache_size: int = 1) -> Self:
        out = copy.copy(self)
        out.parts = [each.with_cache(cache_size) for each in self.parts]
        return out

    def _call(self, x: Tensor) -> Tensor:
        for each in self.parts:
            x = each(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for each in reversed(self.parts):
            y = each.inv(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total = sum_last(wg.zeros_like(x), self.event_dim)
        for each in self.parts:
            before, x = x, each(x)
            total = total + sum_last(each.log_abs_det_jacobian(before, x), self.event_dim - each.event_dim)
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        for each in self.parts:
            shape = each.forward_shape(shape)
        return shape
