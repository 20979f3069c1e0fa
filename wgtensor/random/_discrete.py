"""Distributions of counts, and draws from the elements of a tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_tensor, filled
from wgtensor.kernels.generator import BITS
from wgtensor.layout import Shape
from wgtensor.ops.arrays.manipulation import concat, stack
from wgtensor.ops.arrays.repetition import pad
from wgtensor.ops.arrays.searching import searchsorted
from wgtensor.ops.arrays.selection import gather
from wgtensor.ops.arrays.sorting import argsort, sort
from wgtensor.ops.math.elementwise import clip
from wgtensor.ops.math.logic import where
from wgtensor.ops.op import public_op
from wgtensor.ops.raw import draw, evaluate, require
from wgtensor.ops.reducing.scans import cumsum
from wgtensor.ops.writes import assign
from wgtensor.random._basic import permutation, randint
from wgtensor.random._continuous import gamma_values, standard
from wgtensor.random._parameters import (
    FINITE_POSITIVE,
    NOT_NEGATIVE,
    PROBABILITY,
    Domain,
    Size,
    drawn_shape,
    within,
)
from wgtensor.random._rejection import draw_binomial, draw_poisson

#: Thirty standard deviations short of what int32 holds.
_LARGEST_MEAN = 2.146e9
_MEAN = Domain(f"from 0 to {_LARGEST_MEAN:g}", lambda x: (x >= 0) & (x <= _LARGEST_MEAN))
_CHANCE = Domain("above 0, and at most 1", lambda x: (x > 0) & (x <= 1))
#: How far from 1 the sum of probabilities may be. NumPy allows float32 ones as much.
_SLACK = math.sqrt(2.0**-23)


def _trials(n: ArrayLike, op: str) -> Tensor:
    given: Any = n if isinstance(n, Tensor) else np.asarray(n)
    require((given >= 0) & (given < 2**31) & (given % 1 == 0), op, "n must be a whole number from 0 to 2**31 - 1")
    return as_tensor(given.astype(dtypes.int32), op)


@public_op
def poisson(lam: ArrayLike = 1.0, size: Size = None) -> Tensor:
    """Poisson counts with mean `lam`."""
    lam = within(_MEAN, lam, "poisson", "lam")
    return draw_poisson("poisson", lam, drawn_shape("poisson", size, lam))


@public_op
def binomial(n: ArrayLike, p: ArrayLike, size: Size = None) -> Tensor:
    """The number of successes in `n` trials, each with probability `p`.

    >>> wg.random.binomial(10, [0.0, 1.0]).tolist()
    [0, 10]
    """
    n, p = _trials(n, "binomial"), within(PROBABILITY, p, "binomial", "p")
    return draw_binomial("binomial", n, p, 1 - p, drawn_shape("binomial", size, n, p))


@public_op
def geometric(p: ArrayLike, size: Size = None) -> Tensor:
    """The number of trials up to and including the first success. One beyond int32 raises by the next readback."""
    op = "geometric"
    p = within(_CHANCE, p, op, "p")
    code = f"select(random_exponential({BITS}) / -float_log1p(-p), 0.0, p >= 1.0)"
    failures = draw(op, code, dtypes.float32, drawn_shape(op, size, p), p=p)
    require(failures < 2.0**31, op, "p is so small that a result does not fit in int32", OverflowError)
    return evaluate(op, "i32(a) + 1", dtypes.int32, a=failures)


@public_op
def negative_binomial(n: ArrayLike, p: ArrayLike, size: Size = None) -> Tensor:
    """The number of failures before the `n`-th success. `n` need not be whole."""
    op = "negative_binomial"
    n, p = within(FINITE_POSITIVE, n, op, "n"), within(_CHANCE, p, op, "p")
    mean = gamma_values(op, n, drawn_shape(op, size, n, p)) * ((1 - p) / p)
    require(mean <= _LARGEST_MEAN, op, "n is so large, or p so small, that a result passes int32", OverflowError)
    return draw_poisson(op, mean, mean.shape)


@public_op
def multinomial(n: ArrayLike, pvals: ArrayLike, size: Size = None) -> Tensor:
    """How many of `n` trials fall into each category, along a last axis like that of `pvals`.

    As in NumPy, the last category has whatever probability the others leave. To draw the categories themselves, as
    `torch.multinomial` does, use `choice` or `categorical`.
    """
    op = "multinomial"
    n, weights = _trials(n, op), as_tensor(within(PROBABILITY, pvals, op, "pvals"), op).detach()
    if not weights.ndim or not (count := weights.shape[-1]):
        raise ValueError(f"{op}: pvals needs a last axis of one or more categories, not shape {weights.shape}")
    shape = drawn_shape(op, size, n, weights[..., 0])
    rest, last = 1 - weights[..., :-1].sum(-1, keepdims=True), weights[..., -1:]
    require(rest >= -_SLACK, op, "pvals must not sum to more than 1")
    # A remainder that is only rounding error must not open a category of probability 0.
    weights = concat([weights[..., :-1], where(abs(rest - last) < 1e-6, last, clip(rest, 0))], -1)
    # Each level of a binary tree of weights divides the trials between the two halves of every range.
    levels = [pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, layout.next_power_of_two(count) - count)])]
    while levels[-1].shape[-1] > 1:
        levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
    trials = n[..., None].expand(*shape, 1)
    for level in reversed(levels[:-1]):
        first = draw_binomial(op, trials, level[..., ::2], level[..., 1::2], trials.shape)
        second = evaluate(op, "a - b", dtypes.int32, a=trials, b=first)
        trials = stack([first, second], -1).reshape(*shape, level.shape[-1])
    return trials[..., :count].copy()


def _distinct(population: int, count: int) -> Tensor:
    """`count` different integers below `population`, in random order."""
    tries = 2 * count + 64
    if population < 8 * tries:
        return permutation(population)[:count]
    # Fewer than one try in eight is a repeat, so enough are left.
    drawn = randint(population, size=tries)
    order = argsort(drawn)
    ordered = drawn[order]
    is_repeat = concat([filled((1,), False, dtypes.bool_), ordered[1:] == ordered[:-1]])
    return drawn[sort(where(is_repeat, tries - 1, order))[:count]]


def _weighted(op: str, p: ArrayLike, population: int, shape: Shape, replace: bool) -> Tensor:
    weights = as_tensor(within(NOT_NEGATIVE, p, op, "p"), op).detach()
    if weights.shape != (population,):
        raise ValueError(f"{op}: p must have shape {(population,)}, not {weights.shape}")
    given: Any = weights if isinstance(p, Tensor) else np.asarray(p, np.float64)
    slack = 2.0**-7 if getattr(p, "dtype", None) in (dtypes.float16, dtypes.bfloat16) else _SLACK
    require(abs(given.sum() - 1) <= slack, op, "p must sum to 1")
    if not replace:
        require((given > 0).sum() >= math.prod(shape), op, "p has too few entries above 0 to draw without replacement")
        # The winners of a race of exponential clocks, in the order in which they finish.
        keys = standard(op, "gumbel", weights.shape) + weights.log()
        return argsort(keys, descending=True)[: math.prod(shape)].reshape(shape)
    # Running sums of integers are exact, so each entry keeps its share however many come before it.
    ends = cumsum(evaluate(op, "u32(round(p * 4.2e9))", dtypes.uint32, p=weights), dtype=dtypes.uint32)
    points = draw(op, f"random_up_to({BITS}, total - 1u)", dtypes.uint32, shape, total=ends[-1, ...])
    return searchsorted(ends[:-1], points, side="right")


@public_op
def choice(
    a: int | ArrayLike,
    size: Size = None,
    replace: bool = True,
    p: ArrayLike = None,
    axis: int = 0,
    shuffle: bool = True,
) -> Tensor:
    """Draws from the integers below `a`, or from the slices of the tensor `a` along `axis`, with their gradients.

    `p` gives the probabilities, which are equal by default. The order is random, whatever `shuffle` says.

    >>> wg.random.choice([10, 20, 30], 2, p=[0.0, 1.0, 0.0]).tolist()
    [20, 20]
    """
    op = "choice"
    source = as_tensor(a, op) if np.ndim(a) else None
    axis = layout.normalize_axis(axis, 1 if source is None else source.ndim, op)
    population = layout.as_integer(a, op, "a") if source is None else source.shape[axis]
    shape = drawn_shape(op, size)
    count = math.prod(shape)
    if population < (min(count, 1) if replace else count):
        raise ValueError(f"{op}: cannot draw {count} from {population}{'' if replace else ' without replacement'}")
    if not count:
        indices = filled(shape, 0, dtypes.int32)
    elif p is not None:
        indices = _weighted(op, p, population, shape, replace)
    else:
        indices = randint(population, size=shape) if replace else _distinct(population, count).reshape(shape)
    return indices.copy() if source is None else gather(op, source, indices, (axis,), axis)


@public_op
def shuffle(x: Tensor, axis: int = 0) -> None:
    """Puts the slices of a tensor along `axis` in random order, in place. `permutation` gives a copy instead."""
    if not isinstance(x, Tensor):
        raise TypeError(f"shuffle: changes a tensor in place, but was given {type(x).__name__}")
    assign(x, permutation(x, layout.normalize_axis(axis, x.ndim, "shuffle")), "shuffle")
