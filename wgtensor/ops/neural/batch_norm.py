"""Batch norm. Statistics are float32 whatever the input is."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from wgtensor import layout
from wgtensor.dtypes import float32, is_float
from wgtensor.graph.history import History, Kept
from wgtensor.graph.nodes import Variable, needs_grad
from wgtensor.kernels.core import ArrayLike, as_float, compute, converted, dense, overwrite, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.ops.batching import Level
from wgtensor.ops.neural.normalization import standardized
from wgtensor.ops.op import Op, Result, public_op, wide
from wgtensor.ops.views import reshape
from wgtensor.ops.writes import assign, check_batched, check_writable

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


@public_op
def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Gives each channel of (batch, channels, ...) mean 0 and variance 1, then scales and shifts it.

    In `training` the statistics are the batch's, and the running ones, if given, move toward them in place
    by `momentum`. Otherwise the running ones are used.

    >>> F.batch_norm(wg.tensor([[1.0], [3.0]]), None, None, training=True).round().tolist()
    [[-1.0], [1.0]]
    """
    x = as_float(input, "batch_norm")
    given = {"running_mean": running_mean, "running_var": running_var, "weight": weight, "bias": bias}
    running_mean, running_var, weight, bias = checked_vectors("batch_norm", x, given, eps, training)
    if training and math.prod((x.shape[0], *x.shape[2:])) == 1:
        raise ValueError(f"batch_norm: training needs more than one value per channel, but the input is {x.shape}")
    rate = as_float(momentum, "batch_norm").detach() if isinstance(momentum, Variable) else float(momentum)
    return _BatchNorm(bool(training), rate, float(eps))(x, weight, bias, running_mean, running_var)


class _BatchNorm(Op):
    __slots__ = ("_count", "_wanted", "_weight", "eps", "momentum", "training")
    name = "batch_norm"

    def __init__(self, training: bool, momentum: float | Tensor, eps: float) -> None:
        self.training, self.momentum, self.eps = training, momentum, eps

    def forward(
        self, x: Tensor, weight: Tensor | None, bias: Tensor | None, running_mean: Any, running_var: Any
    ) -> Result:
        source, name = dense(x), self.name
        count = self._count = math.prod((x.shape[0], *x.shape[2:]))
        if self.training:
            mean, variance = _statistics(source, count)
            if running_mean is not None and count:
                _move_toward(running_mean, mean, self.momentum, 1.0)
                _move_toward(running_var, variance, self.momentum, count / (count - 1))
        else:
            # A copy, so that backward survives a training step in between.
            mean, variance = converted(running_mean, float32), running_var
        inverse = compute(name, "1.0 / sqrt(variance + eps)", float32, variance=variance, eps=self.eps)
        scale = inverse if weight is None else compute(name, "a * b", float32, a=inverse, b=weight)
        shift = 0.0 if bias is None else bias
        out = _each(name, "(x - mean) * scale + shift", x.dtype, {"x": source}, mean=mean, scale=scale, shift=shift)
        self._wanted = [each.dtype if each is not None and needs_grad(each) else None for each in (x, weight, bias)]
        self._weight = None if weight is None else Kept(weight)
        return out, (source, mean, inverse, scale)

    def backward(
        self, gradient: Tensor, /, x: Tensor, mean: Tensor, inverse: Tensor, scale: Tensor
    ) -> list[Tensor | None]:
        name, images = "batch_norm_backward", {"g": dense(gradient), "x": x}
        x_dtype, weight_dtype, bias_dtype = self._wanted
        # Dead sums cost nothing, so there is no need to work out which are wanted.
        total = _sums(name, "g", {"g": images["g"]})
        moment = _sums(name, "g * (x - mean)", images, mean=mean)
        results: list[Tensor | None] = [None] * 5
        if bias_dtype is not None:
            results[2] = total
        if weight_dtype is not None:
            results[1] = compute(name, "moment * inverse", weight_dtype, moment=moment, inverse=inverse)
        if x_dtype is not None and self.training:
            share = 1 / max(self._count, 1)
            slope = compute(name, "m * inverse * share * inverse", float32, m=moment, inverse=inverse, share=share)
            code = "(g - total * share - (x - mean) * slope) * scale"
            results[0] = _each(
                name, code, x_dtype, images, total=total, share=share, mean=mean, slope=slope, scale=scale
            )
        elif x_dtype is not None:
            results[0] = _each(name, "g * scale", x_dtype, {"g": images["g"]}, scale=scale)
        return results

    def composed_backward(
        self, history: History, gradient: Tensor, /, x: Tensor, mean: Tensor, inverse: Tensor, _: Tensor
    ) -> list[Tensor | None]:
        others, column = (0, *range(2, x.ndim)), (x.shape[1], *[1] * (x.ndim - 2))

        def definition(x: Tensor, weight: Tensor | None) -> Tensor:
            x = (
                standardized(x, others, self.eps)
                if self.training
                else (x - mean.reshape(column)) * inverse.reshape(column)
            )
            return x if weight is None else x * weight.reshape(column)

        results = history.through(
            definition, gradient, x, None if self._weight is None else self._weight.get(self.name)
        )
        results[2] = wide(gradient).sum(others) if history.wants(2) else None
        return results

    def batch(self, level: Level, /, x: Tensor, *vectors: Tensor | None) -> Tensor:
        """Each example's channels become channels of their own."""
        images, channels, *area = x.shape
        running = [each for each in vectors[2:] if each is not None and self.training]
        for each in running:
            check_batched(self.name, level, each)
        merged = [
            each if each is None else reshape(level.show(each), level.size * channels, copy=True) for each in vectors
        ]
        out = self.changed()(reshape(level.show(x).swapaxes(0, 1), (images, level.size * channels, *area)), *merged)
        for each, moved in zip(running, merged[2:], strict=False):
            assign(level.show(each), reshape(moved, (level.size, channels)), self.name)
        return level.hide(reshape(out, (images, level.size, channels, *area)), 1)


def checked_vectors(op: str, x: Tensor, given: dict[str, Any], eps: float, training: bool = True) -> list[Any]:
    """The `given` weight, bias and running statistics, each of which is None or has a number for each channel."""
    if x.ndim < 2:
        raise ValueError(f"{op}: the input must be (batch, channels, ...), but has shape {x.shape}")
    if not eps >= 0:
        raise ValueError(f"{op}: eps must not be negative, but is {eps}")
    running = {key: given[key] for key in ("running_mean", "running_var") if given.get(key) is not None}
    if len(running) == 1 or not (running or training):
        raise ValueError(f"{op}: give both running_mean and running_var, or in training neither")
    for key, each in running.items():
        if needs_grad(each):
            raise ValueError(f"{op}: {key} gets no gradient, so it must not require one")
        if training:
            if not isinstance(each, Variable) or not is_float(each.dtype):
                raise TypeError(f"{op}: training updates {key} in place, so it must be a float tensor")
            check_writable(given[key], op)
    tensors = [None if each is None else as_float(each, op) for each in given.values()]
    for key, each in zip(given, tensors, strict=True):
        if each is not None and each.shape != x.shape[1:2]:
            raise ValueError(f"{op}: {key} has shape {each.shape}, but the input has {x.shape[1]} channels")
    return tensors


def _statistics(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Two passes, each over differences, so that a large mean costs no accuracy."""
    share = 1 / max(count, 1)
    first = with_layout(x, layout.strided(x.shape[1:2], x._layout.strides[1:2], 0)) if count else 0.0
    excess = _sums("batch_mean", "x - first", {"x": x}, share, first=first)
    mean = compute("batch_mean", "first + excess", float32, first=first, excess=excess)
    return mean, _sums("batch_variance", "(x - mean) * (x - mean)", {"x": x}, share, mean=mean)


def _move_toward(running: Tensor, value: Tensor, rate: float | Tensor, correction: float) -> None:
    code = "(1.0 - rate) * running + rate * (value * correction)"
    operands = {"rate": rate, "running": running, "value": value, "correction": correction}
    overwrite(running, compute("running_statistics", code, float32, **operands), "batch_norm")


def _spread(channels: dict[str, Any], trailing: int) -> dict[str, Any]:
    """Vectors over the channels, with axes of size 1 after them. Floats stay as they are."""
    return {
        name: each if isinstance(each, float) else with_layout(each, _with_axes(each._layout, trailing))
        for name, each in channels.items()
    }


def _with_axes(vector: layout.Layout, trailing: int) -> layout.Layout:
    return layout.strided(vector.shape + (1,) * trailing, vector.strides + (0,) * trailing, vector.offset)


def _each(label: str, code: str, dtype: Any, images: dict[str, Tensor], **channels: Any) -> Tensor:
    shape = next(iter(images.values())).shape
    return compute(label, code, dtype, shape, **images, **_spread(channels, len(shape) - 2))


def _sums(label: str, code: str, images: dict[str, Tensor], share: float = 1.0, /, **channels: Any) -> Tensor:
    """The sum of `code` over each channel, times `share`. The terms fuse into the reduction's loads."""
    shape = next(iter(images.values())).shape
    others = tuple(range(2, len(shape)))
    if math.prod(shape[2:]) == 1:
        terms, axes = _each(label, code, float32, images, **channels), (0, *others)
    else:
        swapped = {
            name: with_layout(each, layout.permute(each._layout, (1, 0, *others))) for name, each in images.items()
        }
        terms, axes = compute(label, code, float32, **swapped, **_spread(channels, len(shape) - 1)), (1, *others)
    return with_layout(reduce(terms, "sum", axes, scale=share), layout.dense(shape[1:2]))
