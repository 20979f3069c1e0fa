"""The generator's state, and the draws from which most others are made."""

from __future__ import annotations

from typing import Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.kernels import core, generator
from wgtensor.kernels.core import ArrayLike
from wgtensor.kernels.generator import BITS
from wgtensor.ops import views
from wgtensor.ops.arrays import manipulation, sorting
from wgtensor.ops.batching import all_examples
from wgtensor.ops.formula import Formula
from wgtensor.ops.op import public_op
from wgtensor.ops.raw import draw
from wgtensor.ops.reducing import reductions
from wgtensor.random._parameters import Size, float_type, parameter, result_shape

_STRETCH = {
    dtype: Formula(
        "uniform",
        f"short_of({element.rounding or 'opaque'}(b + a * (c - b)), b, c)",
        (None, lambda g, a: g * (1.0 - a), lambda g, a: g * a),
    )
    for dtype, element in dtypes.ELEMENTS.items()
    if dtypes.is_float(dtype)
}


def seed(seed: int | None = None) -> None:
    """Restarts the generator from an integer below 2**64, or with None from the operating system's entropy.

    >>> wg.random.seed(7)
    >>> first = wg.random.uniform(size=3).tolist()
    >>> wg.random.seed(7)
    >>> wg.random.uniform(size=3).tolist() == first
    True
    """
    if seed is None:
        core.overwrite(generator.state(), core.feed(lambda: generator.seeded_state(None)))
        return
    value = layout.as_integer(seed, "seed", "the seed")
    if not 0 <= value < 2**64:
        raise ValueError(f"seed: the seed must be from 0 to 2**64 - 1, not {value}")
    generator.set_state(generator.seeded_state(value))


def get_state() -> np.ndarray:
    """The generator's state as four uint32 words, for `set_state` to continue from."""
    return generator.state().numpy()


def set_state(state: ArrayLike) -> None:
    """Continues from a state that `get_state` returned, given as an array or a list."""
    words = np.asarray(state)
    if words.shape != (4,) or words.dtype.kind not in "iu":
        raise ValueError(f"set_state: needs the four integers from get_state, not {words.dtype} of shape {words.shape}")
    generator.set_state(dtypes.host_array(words, dtypes.uint32, "set_state"))


@public_op
def uniform(
    low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None, *, dtype: Any = None, shape: Size = None
) -> Tensor:
    """Uniform values from `low` up to, but never, `high`. The bounds broadcast, and gradients reach them.

    >>> wg.random.uniform(-1, 1, (2, 3)).shape
    (2, 3)
    """
    low, high, dtype = parameter(low, "uniform"), parameter(high, "uniform"), float_type(dtype, "uniform")
    shape = result_shape("uniform", size, shape, np.shape(low), np.shape(high))
    if isinstance(low, float) and isinstance(high, float) and not 0 <= high - low <= float(np.finfo("f4").max):
        raise ValueError(f"uniform: needs a finite range with low <= high, not {low} to {high}")
    unit = draw("uniform", f"random_unit({BITS})", dtypes.float32, shape)
    return views.astype(_STRETCH[dtype](unit, low, high), dtype, copy=False)


@public_op
def normal(
    loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None, *, dtype: Any = None, shape: Size = None
) -> Tensor:
    """Normal values of mean `loc` and standard deviation `scale`. Those broadcast, and gradients reach them."""
    loc, scale, dtype = parameter(loc, "normal"), parameter(scale, "normal"), float_type(dtype, "normal")
    shape = result_shape("normal", size, shape, np.shape(loc), np.shape(scale))
    if isinstance(scale, float) and scale < 0:
        raise ValueError(f"normal: scale must not be negative, not {scale}")
    standard = draw("normal", f"random_normal({BITS})", dtypes.float32, shape)
    return views.astype(standard * scale + loc, dtype, copy=False)


@public_op
def random(size: Size = None, *, dtype: Any = None, shape: Size = None) -> Tensor:
    """`uniform` from 0 to 1."""
    return uniform(size=size, dtype=dtype, shape=shape)


@public_op
def standard_normal(size: Size = None, *, dtype: Any = None, shape: Size = None) -> Tensor:
    """`normal` with mean 0 and standard deviation 1."""
    return normal(size=size, dtype=dtype, shape=shape)


@public_op
def rand(*sizes: int) -> Tensor:
    """`random`, with one argument for each axis."""
    return uniform(size=sizes)


@public_op
def randn(*sizes: int) -> Tensor:
    """`standard_normal`, with one argument for each axis."""
    return normal(size=sizes)


@public_op
def randint(low: int, high: int | None = None, size: Size = None, dtype: Any = None, *, shape: Size = None) -> Tensor:
    """Uniform integers from `low` up to, but not including, `high`. With one bound, from 0 up to it."""
    low, high = layout.as_integers((0, low) if high is None else (low, high), "randint", "low and high")
    dtype = dtypes.canonical(dtypes.int32 if dtype is None else dtype, "randint")
    if dtype.kind not in "iu":
        raise TypeError(f"randint: dtype must be int32 or uint32, not {dtype}")
    if low >= high:
        raise ValueError(f"randint: low must be below high, not {low} and {high}")
    if low < np.iinfo(dtype).min or high - 1 > np.iinfo(dtype).max:
        raise ValueError(f"randint: the range from {low} to {high} does not fit in {dtype}")
    bounds: dict[str, Any] = {"low": np.uint32(low % 2**32), "largest": np.uint32(high - low - 1)}
    return draw(
        "randint", f"low + random_up_to({BITS}, largest)", dtype, result_shape("randint", size, shape), **bounds
    )


@public_op
def bernoulli(p: ArrayLike = 0.5, size: Size = None, *, shape: Size = None) -> Tensor:
    """Booleans that are true with probability `p`, which broadcasts."""
    p = parameter(p, "bernoulli")
    if isinstance(p, float) and not 0 <= p <= 1:
        raise ValueError(f"bernoulli: p must be from 0 to 1, not {p}")
    shape = result_shape("bernoulli", size, shape, np.shape(p))
    return draw("bernoulli", f"float_less(random_unit({BITS}), p)", dtypes.bool_, shape, p=p)


@public_op
def permutation(x: int | ArrayLike, axis: int = 0) -> Tensor:
    """The integers below `x` in random order, or a copy of the tensor `x` shuffled along `axis`.

    >>> sorted(wg.random.permutation(4).tolist())
    [0, 1, 2, 3]
    """
    if not isinstance(x, int | np.integer):
        x = core.as_tensor(x, "permutation")
        axis = layout.normalize_axis(axis, x.ndim, "permutation")
        return x[(*[slice(None)] * axis, permutation(x.shape[axis]))]
    shape = layout.as_shape(x, "permutation")

    def shuffle() -> Tensor:
        return sorting.argsort(draw("permutation", f"{BITS}.x", dtypes.uint32, shape))

    # Equal sort keys keep their order. Where 32 bits make those likely, a second shuffle parts them.
    return shuffle() if shape[0] <= 4096 else shuffle()[shuffle()]


@public_op
def categorical(
    logits: ArrayLike, axis: int = -1, size: Size = None, *, shape: Size = None, num_samples: int | None = None
) -> Tensor:
    """Indices along `axis`, drawn with the probabilities `softmax(logits)`. A logit of -inf is never drawn.

    The result has the shape of `logits` without `axis`, or any `size` to which that broadcasts. `num_samples`
    adds a last axis of independent draws. A row with a NaN, or of only -inf, raises ValueError by the next readback.

    >>> wg.random.categorical(wg.tensor([-wg.inf, 0.0]), size=3).tolist()
    [1, 1, 1]
    """
    logits = core.as_float(logits, "categorical").detach()
    logits = manipulation.moveaxis(logits, layout.normalize_axis(axis, logits.ndim, "categorical"), -1)
    if logits.shape[-1] == 0:
        raise ValueError("categorical: there are no categories to draw from")
    shape = result_shape("categorical", size, shape, logits.shape[:-1])
    if num_samples is not None:
        logits, shape = logits[..., None, :], (*shape, num_samples)
    # Large logits would round the noise away.
    peak = reductions.max(logits, axis=-1, keepdims=True)
    invalid = core.compute(
        "categorical", "-i32(is_nan(a) || (is_inf(a) && sign_bit(a)))", dtypes.int32, a=all_examples(peak)
    )
    core.refuse_negative(invalid, "categorical", "categorical: a row of logits has a NaN, or is all -inf")
    shape = layout.as_shape((*shape, logits.shape[-1]), "categorical")
    noisy = draw(
        "categorical", f"opaque(gap(a, peak)) + random_gumbel({BITS})", dtypes.float32, shape, a=logits, peak=peak
    )
    return reductions.argmax(noisy, axis=-1)
