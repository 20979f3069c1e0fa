"""The sets in which parameters and values must lie, for `arg_constraints` and `support`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wgtensor._tensor import Tensor

__all__ = [
    "Constraint",
    "boolean",
    "greater_than",
    "independent",
    "integer_interval",
    "interval",
    "less_than",
    "lower_cholesky",
    "nonnegative",
    "one_hot",
    "positive",
    "real",
    "real_vector",
    "simplex",
    "symmetric",
    "unit_interval",
]


class Constraint:
    """A set of values. For one of your own, define `check`.

    Attributes:
        event_dim: The number of last axes that make up one value.
        is_discrete: Whether the values are whole numbers.
    """

    event_dim = 0
    is_discrete = False

    def check(self, value: Any) -> Any:
        """Whether each value lies in the set."""
        raise NotImplementedError(f"{type(self).__name__} has no check method")

    def __repr__(self) -> str:
        return type(self).__name__


class _Described(Constraint):
    """Its test takes arrays too, so that host data is checked at once."""

    def __init__(self, words: str, test: Callable[[Any], Any], event_dim: int = 0, is_discrete: bool = False) -> None:
        self._words, self._test, self.event_dim, self.is_discrete = words, test, event_dim, is_discrete

    def check(self, value: Any) -> Any:
        """Whether each value lies in the set."""
        with np.errstate(all="ignore"):
            return self._test(value.detach() if isinstance(value, Tensor) else np.asarray(value, np.float32))

    def __repr__(self) -> str:
        return self._words


def _shown(bound: Any) -> str:
    # Printing a tensor would read it back.
    return "its bound" if isinstance(bound, Tensor) else str(bound)


# The tests are not lambdas, so that a distribution can be pickled.
def _is_above(bound: Any, x: Any) -> Any:
    return x > bound


def _is_below(bound: Any, x: Any) -> Any:
    return x < bound


def _is_between(low: Any, high: Any, x: Any) -> Any:
    return (x >= low) & (x <= high)


def _is_whole_between(low: Any, high: Any, x: Any) -> Any:
    return _is_between(low, high, x) if x.dtype.kind in "iub" else _is_between(low, high, x) & (x % 1 == 0)


def _holds_throughout(base: Constraint, count: int, x: Any) -> Any:
    holds = base.check(x)
    if holds.ndim < count:
        raise ValueError(f"independent: a value needs at least {count + base.event_dim} axes, not shape {x.shape}")
    return holds.all(tuple(range(-count, 0))) if count else holds


def _tolerance(x: Any) -> float:
    return 1e-5 if x.dtype.itemsize > 2 else 0.02


def _sums_to_one(each: Constraint, x: Any) -> Any:
    return each.check(x).all(-1) & (abs(x.sum(-1) - 1) <= _tolerance(x))


def _is_symmetric(x: Any) -> Any:
    # A matrix from a product or an inverse is symmetric only to the rounding of its diagonal.
    roots = abs(x.diagonal(0, -2, -1)) ** 0.5
    return (abs(x - x.mT) <= 1e-6 + max(_tolerance(x), 1e-4) * roots[..., None] * roots[..., None, :]).all((-2, -1))


def _is_lower_cholesky(x: Any) -> Any:
    return (x == x.__array_namespace__().tril(x)).all((-2, -1)) & (x.diagonal(0, -2, -1) > 0).all(-1)


def greater_than(lower_bound: Any) -> Constraint:
    """The numbers above a bound."""
    return _Described(f"above {_shown(lower_bound)}", partial(_is_above, lower_bound))


def less_than(upper_bound: Any) -> Constraint:
    """The numbers below a bound."""
    return _Described(f"below {_shown(upper_bound)}", partial(_is_below, upper_bound))


def interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The numbers between two bounds, which are included."""
    words = f"from {_shown(lower_bound)} to {_shown(upper_bound)}"
    return _Described(words, partial(_is_between, lower_bound, upper_bound))


def integer_interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The whole numbers between two bounds, which are included."""
    words = f"a whole number {interval(lower_bound, upper_bound)}"
    return _Described(words, partial(_is_whole_between, lower_bound, upper_bound), is_discrete=True)


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """`base_constraint` for every value along some more of the last axes."""
    base, count = base_constraint, reinterpreted_batch_ndims
    return _Described(repr(base), partial(_holds_throughout, base, count), base.event_dim + count, base.is_discrete)


real: Constraint = _Described("a number, not NaN", partial(_is_between, -np.inf, np.inf))
real_vector = independent(real, 1)
positive = greater_than(0)
nonnegative: Constraint = _Described("zero or more", partial(_is_between, 0, np.inf))
unit_interval = interval(0, 1)
boolean = integer_interval(0, 1)
simplex: Constraint = _Described("numbers from 0 to 1 with a sum of 1", partial(_sums_to_one, nonnegative), 1)
one_hot: Constraint = _Described("zeros with a single 1", partial(_sums_to_one, boolean), 1, is_discrete=True)
symmetric: Constraint = _Described("symmetric", _is_symmetric, 2)
lower_cholesky: Constraint = _Described("lower triangular, with a positive diagonal", _is_lower_cholesky, 2)
