"""Group norm and instance norm. Groups are often few and long, so each is cut into pieces that fill the device."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.dtypes import DType, float32
from wgtensor.graph.history import History
from wgtensor.graph.modes import autocast_mode, grad_mode, switched
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import ArrayLike, allocate, as_float, compute, dense, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.kernels.rows import MAX_ROW_WIDTH, row_launch
from wgtensor.layout import Shape
from wgtensor.ops.batching import Level
from wgtensor.ops.neural.batch_norm import batch_norm, checked_vectors
from wgtensor.ops.neural.normalization import affine, standardized
from wgtensor.ops.op import Op, Result, public_op, wide
from wgtensor.ops.views import astype, reshape
from wgtensor.ops.writes import assign
from wgtensor.stream import stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# A workgroup of 256 lanes holds the longest in its registers, and would mostly idle below the shortest.
_LONGEST_PIECE = 4096
_SHORTEST_PIECE = 128


@public_op
def group_norm(
    input: ArrayLike, num_groups: int, weight: ArrayLike | None = None, bias: ArrayLike | None = None, eps: float = 1e-5
) -> Tensor:
    """Gives each group of channels in each image of (batch, channels, ...) mean 0 and variance 1.

    Then it scales and shifts each channel.

    >>> F.group_norm(wg.tensor([[1.0, 3.0, 20.0, 10.0]]), 2).round().tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    x, groups = as_float(input, "group_norm"), layout.as_integer(num_groups, "group_norm", "num_groups")
    weight, bias = checked_vectors("group_norm", x, {"weight": weight, "bias": bias}, eps)
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(f"group_norm: num_groups={groups} must be positive and divide the {x.shape[1]} channels")
    return _GroupNorm("group_norm", groups, float(eps), float32 if autocast_mode.get() else x.dtype).of(x, weight, bias)


@public_op
def instance_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None = None,
    running_var: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`group_norm` with a group for each channel.

    Running statistics, if given, move in place by `momentum` toward the mean of the images' own. Without
    `use_input_stats`, they are what normalises the input.
    """
    name, x = "instance_norm", as_float(input, "instance_norm")
    given = {"running_mean": running_mean, "running_var": running_var, "weight": weight, "bias": bias}
    mean, variance, weight, bias = checked_vectors(name, x, given, eps, bool(use_input_stats))
    if not use_input_stats:
        return batch_norm(x, mean, variance, weight, bias, eps=eps)
    if math.prod(x.shape[2:]) == 1:
        raise ValueError(f"{name}: needs more than one value in each channel of an image, but the input is {x.shape}")
    if mean is not None and x.size:
        with switched(grad_mode, False):
            values, area = wide(x), tuple(range(2, x.ndim))
            for running, own in ((mean, values.mean(area)), (variance, values.var(area, ddof=1))):
                assign(running, (1 - momentum) * wide(running) + momentum * own.mean(0), name)
    return _GroupNorm(name, max(x.shape[1], 1), float(eps), x.dtype).of(x, weight, bias)


@lru_cache(maxsize=1024)
def _piece(length: int) -> int:
    """A divisor of `length` that suits one workgroup, and its vector loads if that can be."""
    if length <= _LONGEST_PIECE:
        return length
    small = [each for each in range(1, math.isqrt(length) + 1) if length % each == 0]
    divisors = [each for each in (*small, *(length // each for each in small)) if each >= _SHORTEST_PIECE]
    fitting = [each for each in divisors if each <= _LONGEST_PIECE]
    return max(fitting, key=lambda each: (each % 4 == 0, each)) if fitting else min(divisors)


def _viewed(x: Tensor, *shape: int) -> Tensor:
    return with_layout(x, layout.dense(shape))


class _GroupNorm(Op):
    """It sees the input as (images, groups, channels in a group, pixels)."""

    __slots__ = ("_wanted", "dtype", "eps", "groups", "name")

    def __init__(self, name: str, groups: int, eps: float, dtype: DType) -> None:
        self.name, self.groups, self.eps, self.dtype = name, groups, eps, dtype

    def _grouped(self, shape: Shape) -> Shape:
        return (shape[0], self.groups, shape[1] // self.groups, math.prod(shape[2:]))

    def of(self, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        *_, channels, pixels = self._grouped(x.shape)
        piece = _piece(channels * pixels)
        # A long prime length cannot be cut.
        if x.size and max(_piece(pixels), piece, channels * pixels // piece) <= MAX_ROW_WIDTH:
            return self(x, weight, bias)
        return astype(self._definition(x, weight, bias), self.dtype, copy=False)

    def _moments(self, width: int, inverts: bool, **reads: Tensor) -> tuple[Tensor, Tensor]:
        rows = reads["x"].size // width
        means, spreads = allocate((rows,), float32), allocate((rows,), float32)
        launch = row_launch(stream.caps, "moments", f"{self.name}_moments", rows, width, tuple(reads), inverts=inverts)
        params = launch.params | {"share": 1 / width, "eps": self.eps}
        stream.launch(
            launch.kernel, launch.groups, reads=reads, writes={"means": means, "spreads": spreads}, params=params
        )
        return means, spreads

    def forward(self, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Result:
        images, groups, channels, pixels = shape = self._grouped(x.shape)
        source, piece = dense(x), _piece(channels * pixels)
        pieces = channels * pixels // piece
        statistics = self._moments(piece, pieces == 1, x=source)
        if pieces > 1:
            statistics = self._moments(pieces, True, x=statistics[0], within=statistics[1])
        mean, inverse = (_viewed(each, images, groups, 1, 1) for each in statistics)
        scale = None if weight is None else _viewed(dense(weight), groups, channels, 1)
        shift = 0.0 if bias is None else _viewed(dense(bias), groups, channels, 1)
        operands = {"mean": mean, "inverse": inverse, "scale": 1.0 if scale is None else scale, "shift": shift}
        out = compute(
            self.name, "(x - mean) * inverse * scale + shift", self.dtype, x=_viewed(source, *shape), **operands
        )
        self._wanted = [each.dtype if each is not None and needs_grad(each) else None for each in (x, weight, bias)]
        return _viewed(out, *x.shape), (source, mean, inverse, scale)

    def backward(
        self, gradient: Tensor, /, x: Tensor, mean: Tensor, inverse: Tensor, scale: Tensor | None
    ) -> list[Tensor | None]:
        images, groups, channels, pixels = shape = self._grouped(x.shape)
        label, gradient, piece = f"{self.name}_backward", dense(gradient), _piece(pixels)
        sums = allocate((2, images, groups, channels, pixels // piece), float32)
        launch = row_launch(stream.caps, "group_sums", label, x.size // piece, piece, ("g", "x"), "g")
        stream.launch(
            launch.kernel,
            launch.groups,
            reads={"g": gradient, "x": x, "means": mean, "inverses": inverse},
            writes={"out": sums},
            params=launch.params | {"rows_in_group": channels * pixels // piece},
        )
        results: list[Tensor | None] = [None, None, None]
        x_dtype, weight_dtype, bias_dtype = self._wanted
        for place, terms, dtype in ((1, sums[1], weight_dtype), (2, sums[0], bias_dtype)):
            if dtype is not None:
                results[place] = _viewed(reduce(terms, "sum", (0, 3), dtype), groups * channels)
        if x_dtype is not None:
            terms = sums if scale is None else compute(label, "a * b", float32, a=sums, b=scale)
            shares = reduce(terms, "sum", (3, 4), scale=1 / (channels * pixels))
            operands = {"g": _viewed(gradient, *shape), "x": _viewed(x, *shape), "mean": mean, "inverse": inverse}
            operands |= {"level": shares[0], "slope": shares[1]}
            code = "(g * scale - level - (x - mean) * inverse * slope) * inverse"
            out = compute(label, code, x_dtype, scale=1.0 if scale is None else scale, **operands)
            results[0] = _viewed(out, *x.shape)
        return results

    def composed_backward(
        self, history: History, gradient: Tensor, /, x: Tensor, mean: Tensor, inverse: Tensor, scale: Tensor | None
    ) -> list[Tensor | None]:
        results = history.through(self._definition, gradient, x, None if scale is None else _viewed(scale, scale.size))
        results[2] = wide(gradient).sum((0, *range(2, x.ndim))) if history.wants(2) else None
        return results

    def batch(self, level: Level, /, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        if level.holds(weight) or level.holds(bias):
            plain = self.changed(dtype=float32)(x, None, None)
            return astype(_by_channel(plain, weight, bias), self.dtype, copy=False)
        out = self.changed().of(reshape(level.show(x), (level.size * len(x), *x.shape[1:])), weight, bias)
        return level.hide(reshape(out, (level.size, *x.shape)))

    def _definition(self, x: Tensor, weight: Tensor | None, bias: Tensor | None = None) -> Tensor:
        plain = standardized(reshape(x, self._grouped(x.shape)), (2, 3), self.eps) if x.size else wide(x).copy()
        return _by_channel(reshape(plain, x.shape), weight, bias)


def _by_channel(x: Tensor, *vectors: Tensor | None) -> Tensor:
    weight, bias = (each if each is None else reshape(each, (len(each), *[1] * (x.ndim - 2))) for each in vectors)
    return affine(x, weight, bias)
