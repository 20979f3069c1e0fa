"""What every distribution shares: shapes, and the checks of parameters and values."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import wgtensor as wg
from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.distributions.constraints import Constraint, _Described
from wgtensor.graph.modes import autocast_mode
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.layout import Shape
from wgtensor.ops.raw import require


class Distribution:
    """The base of the distributions. A draw has the shape `sample_shape + batch_shape + event_shape`.

    An invalid parameter or value raises ValueError by the next readback, unless `validate_args` is False. For a
    distribution of your own, set its parameters as attributes, call this constructor, and define the methods you need.

    Attributes:
        arg_constraints: The `Constraint` on each parameter, by name.
        support: The `Constraint` on values.
        has_rsample: Whether gradients can flow through draws.
        has_enumerate_support: Whether the possible values can be listed.
    """

    arg_constraints: Mapping[str, Constraint] = {}
    support: Any = None
    has_rsample = False
    has_enumerate_support = False
    _validate_args = True

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        parameters = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        self._set_up(batch_shape, event_shape, validate_args, **parameters)

    def _set_up(self, batch: Sequence[int], event: Sequence[int], validate_args: bool | None, **checked: Any) -> None:
        self._batch_shape, self._event_shape = (layout.as_shape(each, self._name) for each in (batch, event))
        if validate_args is not None:
            self._validate_args = validate_args
        for name, value in checked.items() if self._validate_args else ():
            self._check(name, value, self.arg_constraints[name])

    def _check(self, name: str, value: Any, constraint: Constraint) -> None:
        if not isinstance(constraint, _Described):
            value = as_tensor(value, self._name)
        require(constraint.check(value), self._name, f"{name} must be {constraint}")

    def _validate_sample(self, value: ArrayLike) -> None:
        shape, events = wg.shape(value), len(self.event_shape)
        if len(shape) < events or shape[len(shape) - events :] != self.event_shape:
            raise ValueError(f"{self._name}: a value of shape {shape} does not end with the event's {self.event_shape}")
        layout.broadcast_shapes((shape, self._extended_shape()), self._name)
        if self.support is not None:
            self._check("the value", value, self.support)

    def _value(self, value: ArrayLike) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return as_tensor(value, self._name)

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Shape:
        return layout.as_shape(sample_shape, f"{self._name}.sample") + self.batch_shape + self.event_shape

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{self._name} has no {what}")

    @property
    def _name(self) -> str:
        return type(self).__name__

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Switches the checks on or off for the distributions that were not given `validate_args`."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: needs True or False, not {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Shape:
        """The axes along which the parameters differ."""
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        """The shape of one value."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The mean."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The likeliest value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation."""
        return wg.sqrt(self.variance)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws values, with no gradient."""
        with wg.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws values through which gradients reach the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: ArrayLike) -> Tensor:
        """The logarithm of the density, or of the probability, of each value."""
        raise self._lacks("log_prob")

    def cdf(self, value: ArrayLike) -> Tensor:
        """The probability of a draw that is at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: ArrayLike) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return wg.exp(self.entropy())

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first axis. Without `expand`, the batch's axes have size 1."""
        raise self._lacks("enumerate_support")

    def expand(self, batch_shape: Sequence[int]) -> Distribution:
        """The same distribution, broadcast to a larger batch. That takes no memory."""
        raise self._lacks("expand")

    def _copy_for(self, batch_shape: Sequence[int]) -> Self:
        """A shallow copy whose parameters are yet to be broadcast."""
        op, out = f"{self._name}.expand", copy.copy(self)
        out._batch_shape = shape = layout.as_shape(batch_shape, op)
        if layout.broadcast_shapes((self.batch_shape, shape), op) != shape:
            raise ValueError(f"{op}: a batch of shape {self.batch_shape} cannot be broadcast to {shape}")
        return out

    def __repr__(self) -> str:
        return f"{self._name}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"


class Family(Distribution):
    """A distribution whose tensors all start with the batch's axes."""

    def _take(self, validate_args: bool | None, **given: ArrayLike) -> list[Tensor]:
        """Sets up a distribution of single numbers. Returns its parameters, in one type and shape."""
        tensors = self._broadcast(*given.values())
        self._set_up(tensors[0].shape, (), validate_args, **given)
        return tensors

    def _broadcast(self, *given: ArrayLike) -> list[Tensor]:
        tensors = self._floats(*given)
        shape = layout.broadcast_shapes(tuple(each.shape for each in tensors), self._name)
        return [each if each.shape == shape else wg.broadcast_to(each, shape) for each in tensors]

    def _floats(self, *given: ArrayLike) -> list[Tensor]:
        """Float tensors of one type, which Python numbers do not decide. Under `autocast` it is float32."""
        tensors = [as_float(each, self._name) for each in given]
        types = [each.dtype for each, raw in zip(tensors, given, strict=True) if type(raw) not in (int, float, bool)]
        dtype = functools.reduce(dtypes.promote, types) if types and not autocast_mode.get() else dtypes.float32
        return [each.astype(dtype, copy=False) for each in tensors]

    def _number(self, value: ArrayLike, like: Tensor, is_checked: bool = True) -> Tensor:
        """A value as a float tensor. Unless it is one already, it gets the type of `like`."""
        x = self._value(value) if is_checked else as_tensor(value, self._name)
        is_typed = dtypes.has_gradients(x.dtype) and hasattr(value, "dtype")
        return as_float(x, self._name) if is_typed else x.astype(like.dtype, copy=False)

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        values = values.reshape((len(values), *[1] * len(self.batch_shape), *self.event_shape))
        return wg.broadcast_to(values, self._extended_shape((len(values),))) if expand else values

    def expand(self, batch_shape: Sequence[int]) -> Self:
        out, rank = self._copy_for(batch_shape), len(self.batch_shape)
        for name, each in vars(self).items():
            if isinstance(each, Tensor) and each.shape[:rank] == self.batch_shape:
                setattr(out, name, wg.broadcast_to(each, out.batch_shape + each.shape[rank:]))
        return out
