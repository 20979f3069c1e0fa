"""Discrete Fourier transforms along one axis. See `wgsl/signal/fft.wgsl`."""

from __future__ import annotations

import itertools
import math
import operator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wgtensor import layout
from wgtensor.dtypes import DType, complex64, float32
from wgtensor.kernels.core import ComplexCode, allocate, compute, dense, filled, with_layout
from wgtensor.kernels.matrices import counting
from wgtensor.layout import Shape, ceil_div, next_power_of_two, round_up
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream import Kernel, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

#: Twice this, which is a chirp's period, must leave a bit of a u32 free.
MAX_LENGTH = 1 << 30
_PRIMES = (13, 11, 7, 5, 3, 2)
#: The points that a lane holds in registers, which is also the largest radix.
_HELD = 16
_LANES = 256
#: Four points fill the 32 bytes that a GPU moves at a time, and sixteen fill a cache line.
_FEWEST_COLUMNS, _ENOUGH_COLUMNS = 4, 16


class Transform(NamedTuple):
    """`out[k] = scale * sum(x[j] * exp(-2 pi i j k / n))` for k below `kept`, where x has at most n elements."""

    #: Counted from the end, so negative.
    axis: int
    n: int
    kept: int
    #: The exponent is positive.
    is_inverse: bool = False
    scale: float = 1.0
    #: With float32, the real part.
    dtype: DType = complex64
    #: If one side is real and the other half a spectrum, the weight of that half's real bins, 0 and n / 2.
    ends: float | None = None


class _Pass(NamedTuple):
    kernel: Kernel
    groups: int
    params: dict[str, Any]
    shape: Shape
    dtype: DType
    flops: float


def transform(x: Tensor, wanted: Transform) -> Tensor:
    """`x` is float32 or complex64."""
    shape = _resized(x.shape, wanted.axis, wanted.kept)
    if not x.size or not wanted.kept:
        return filled(shape, 0, wanted.dtype)
    is_smooth = _prime_factors(wanted.n) is not None
    if wanted.ends is not None and (wanted.n % 2 or not is_smooth):
        whole = wanted._replace(ends=None)
        return _weighed(transform(x, whole), wanted) if x.dtype is float32 else transform(_weighed(x, wanted), whole)
    if not is_smooth:
        return _by_chirps(x, wanted)
    x = dense(x)
    for each in _passes(stream.caps, x.shape, wanted):
        out = allocate(each.shape, each.dtype)
        stream.launch(
            each.kernel, each.groups, reads={"x": x}, writes={"out": out}, params=each.params, flops=each.flops
        )
        x = out
    return x


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis:][1:])


def _weighed(z: Tensor, wanted: Transform) -> Tensor:
    code = ComplexCode("select(z, vec2f(z.x * weight, 0.0), k == 0 || 2 * k == n)")
    return compute("fft", code, complex64, z=z, weight=wanted.ends, k=counting(z.shape, wanted.axis), n=wanted.n)


def _by_chirps(x: Tensor, wanted: Transform) -> Tensor:
    """Bluestein's method: since 2jk = j² + k² - (k - j)², a transform is a convolution, which may be padded."""
    axis, given, kept = wanted.axis, x.shape[wanted.axis], wanted.kept
    padded = next_power_of_two(given + kept - 1)
    line = (padded, *[1] * (-1 - axis))

    def step(code: str, dtype: DType = complex64, /, **operands: Any) -> Tensor:
        return compute("chirp", ComplexCode(code), dtype, **operands)

    def times_chirp(z: Tensor, dtype: DType) -> Tensor:
        code = f"complex_multiply({'z' if z.dtype is complex64 else 'vec2f(z, 0.0)'}, chirps)"
        first = with_layout(chirps, layout.narrow(chirps._layout, 0, 0, z.shape[axis]))
        return step(code + ".x" * (dtype is float32), dtype, z=z, chirps=first)

    period = {"n": np.uint32(wanted.n), "step": math.pi / (4 * wanted.n), "sign": -1.0 if wanted.is_inverse else 1.0}
    chirps = step("chirp(u32(k), n, step) * vec2f(1.0, sign)", k=layout.dense((max(given, kept), *line[1:])), **period)
    # Negative lags wrap around to the end.
    tap = "chirp(u32(select(size - k, k, k < kept)), n, step) * vec2f(1.0, -sign)"
    code = f"select(vec2f(), {tap}, k < kept || size - k < given)"
    taps = step(code, k=layout.dense(line), size=padded, kept=kept, given=given, **period)
    response = transform(taps, Transform(axis, padded, padded, scale=1 / padded))
    spectrum = transform(times_chirp(x, complex64), Transform(axis, padded, padded))
    product = step("complex_multiply(a, b)", a=spectrum, b=response)
    return times_chirp(transform(product, Transform(axis, padded, kept, True, wanted.scale)), wanted.dtype)


@lru_cache(maxsize=4096)
def _prime_factors(n: int) -> Shape | None:
    """Largest first, or None if one of them has no butterfly."""
    factors = []
    for prime in _PRIMES:
        while n % prime == 0:
            factors.append(prime)
            n //= prime
    return tuple(factors) if n == 1 else None


def _split(n: int, largest: int) -> list[tuple[int, int]]:
    """A few factors of `n`, all about equal and none above `largest`, each with the product of those before it."""
    factors = [n]
    while max(factors) > largest:
        factors = [1] * (len(factors) + 1)
        for prime in _prime_factors(n) or ():
            factors[factors.index(min(factors))] *= prime
    factors.sort(reverse=True)
    return list(zip(factors, itertools.accumulate(factors, operator.mul, initial=1), strict=False))


@lru_cache(maxsize=4096)
def _passes(caps: Capabilities, shape: Shape, wanted: Transform) -> list[_Pass]:
    axis, given = wanted.axis, shape[wanted.axis]
    inner, lines = math.prod(shape[axis:][1:]), math.prod(shape) // given
    n, source, sink = wanted.n, "plain", "plain"
    if wanted.ends is not None:
        n //= 2
        source, sink = ("folded", "pairs") if wanted.dtype is float32 else ("pairs", "unfolded")
    room = min(caps.workgroup_bytes // 8, _LANES * _HELD)
    longest = _HELD if caps.is_cpu else room if inner == 1 and n <= room else room // _FEWEST_COLUMNS
    # (length, done, stride, source, sink)
    steps = [
        (length, done, n // length, "plain" if done > 1 else source, "plain") for length, done in _split(n, longest)
    ]
    # Unfolding joins the two ends of a line, so it is a pass of its own unless a workgroup holds whole lines.
    if sink == "unfolded" and not (len(steps) == inner == 1 and n > _HELD):
        steps.append((1, 1, n + 1, sink, "plain"))
    else:
        steps[-1] = (*steps[-1][:-1], sink)
    passes = []
    for number, (length, done, stride, source, sink) in enumerate(steps, 1):
        kept, scale, dtype = (wanted.kept, wanted.scale, wanted.dtype) if number == len(steps) else (n, 1.0, complex64)
        stage = _kernel(length, room, stride * inner == 1, done * inner == 1, done > 1, source, sink)
        columns = lines * stride
        params = {
            **{"columns": columns, "inner": inner, "stride": stride, "done": done, "given": given, "kept": kept},
            **{"is_inverse": int(wanted.is_inverse), "scale": scale, "step": math.pi / (2 * done * length)},
            **{"half": n, "half_step": math.pi / (4 * n), "ends": wanted.ends or 1.0},
        }
        groups, flops = ceil_div(columns, stage.constants["width"]), 12.0 * columns * length * length.bit_length()
        passes.append(_Pass(stage, groups, params, _resized(shape, axis, kept), dtype, flops))
        given = kept
    return passes


def _kernel(
    length: int, room: int, reads_along: bool, writes_along: bool, is_later: bool, source: str, sink: str
) -> Kernel:
    """A pass reads or writes along its columns if their points are neighbours there, and else across them."""
    stages = _split(length, _HELD)
    if len(stages) == 1:
        width = lanes = _LANES // 2
        reads_along = writes_along = False
    else:
        most = min(max(room // 4 // length, 1 if reads_along else _ENOUGH_COLUMNS), room // length)
        width = 1 << (most.bit_length() - 1)
        lanes = round_up(ceil_div(width * length, _HELD), 32)
    return kernel(
        "signal/fft.wgsl",
        "fft",
        takes_complex=True,
        length=length,
        stages=tuple(stages),
        butterflies=_butterflies([radix for radix, _ in stages]),
        width=width,
        lanes=lanes,
        reads_along=reads_along,
        writes_along=writes_along,
        is_later=is_later,
        source=source,
        sink=sink,
    )


def _butterflies(radices: list[int]) -> tuple[Any, ...]:
    """What `signal/butterflies.wgsl` needs of these radices and of those that they are made of."""
    found = {}
    for radix in radices:
        factor = max(each for each in range(1, math.isqrt(radix) + 1) if radix % each == 0)
        angles = (-math.tau * k / radix for k in range(radix))
        found[radix] = (radix, factor, tuple((round(math.cos(each), 12), round(math.sin(each), 12)) for each in angles))
        if factor > 1:
            found |= {each[0]: each for each in _butterflies([factor, radix // factor])}
    return tuple(sorted(found.values()))
