"""Discrete Fourier transforms over one axis or several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from wgtensor import layout
from wgtensor.dtypes import complex64, float32
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.kernels.fourier import MAX_LENGTH, Transform, transform
from wgtensor.layout import Axes
from wgtensor.ops.arrays.manipulation import narrow
from wgtensor.ops.batching import Level
from wgtensor.ops.op import Op, Result, public_op, wide
from wgtensor.ops.views import astype

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

Sizes: TypeAlias = Sequence[int] | None
#: Which side of a transform is real. The other side is then half a spectrum.
_Real: TypeAlias = Literal["neither", "input", "output"]

#: The power of 1 / n that scales a forward transform.
_NORMS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


class _Fourier(Op):
    """Its gradient is its adjoint: the transform in the other direction, back to the input's size and type."""

    __slots__ = ("_adjoint", "name", "wanted")
    composes = True

    def __init__(self, name: str, wanted: Transform) -> None:
        self.name, self.wanted = name, wanted

    def forward(self, x: Tensor) -> Result:
        wanted = self.wanted
        self._adjoint = wanted._replace(kept=x.shape[wanted.axis], is_inverse=not wanted.is_inverse, dtype=x.dtype)
        return transform(x, wanted), ()

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (_Fourier(self.name, self._adjoint)(gradient),)

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        return level.hide(_Fourier(self.name, self.wanted)(level.show(x)))


def _norm_power(norm: str | None, op: str) -> float:
    if not isinstance(norm, str | None) or norm not in _NORMS:
        raise ValueError(f'{op}: norm must be "backward", "ortho" or "forward", not {norm!r}')
    return _NORMS[norm]


def _along(
    op: str, given: ArrayLike, n: int | None, axis: int, norm: str | None, is_inverse: bool, real: _Real = "neither"
) -> Tensor:
    x, power = wide(as_tensor(given, op)), _norm_power(norm, op)
    axis = layout.normalize_axis(axis, x.ndim, op)
    if real == "input" and x.dtype is complex64:
        raise TypeError(f"{op}: needs real numbers, not complex ones; take their real part, or use fft")
    size = x.shape[axis]
    n = (2 * (size - 1) if real == "output" else size) if n is None else layout.as_integer(n, op, "the length")
    if not 1 <= n <= MAX_LENGTH:
        raise ValueError(f"{op}: a transform needs from 1 to {MAX_LENGTH:,} points, not {n}")
    wanted = Transform(axis - x.ndim, n, n, is_inverse, n ** -(1 - power if is_inverse else power))
    if real == "input":
        wanted = wanted._replace(kept=n // 2 + 1, ends=1.0)
    elif real == "output":
        # Each bin but the two ends also stands for its mirror image.
        x, wanted = astype(x, complex64, copy=False), wanted._replace(scale=2 * wanted.scale, dtype=float32, ends=0.5)
    used = n // 2 + 1 if real == "output" else n
    return _Fourier(op, wanted)(narrow(x, axis, 0, used) if size > used else x)


def _over(
    op: str, given: ArrayLike, s: Sizes, axes: Axes, norm: str | None, is_inverse: bool, real: _Real = "neither"
) -> Tensor:
    x = as_tensor(given, op)
    sizes = None if s is None else layout.as_integers(s, op, "s")
    if axes is None:
        axes = range(-(x.ndim if sizes is None else len(sizes)), 0)
    axes = [layout.normalize_axis(axis, x.ndim, op) for axis in layout.as_integers(axes, op, "axes")]
    if sizes is not None and len(sizes) != len(axes):
        raise ValueError(f"{op}: s has {len(sizes)} lengths, but there are {len(axes)} axes")
    if not axes:
        _norm_power(norm, op)
        if real != "neither":
            raise ValueError(f"{op}: needs at least one axis to transform")
        return astype(x, complex64)
    lengths: list[int | None] = [x.shape[axis] for axis in axes]
    if sizes is not None:
        lengths = [whole if size == -1 else size for size, whole in zip(sizes, lengths, strict=True)]
    elif real == "output":
        lengths[-1] = None
    last = len(axes) - 1
    for place in range(len(axes)) if real == "output" else range(last, -1, -1):
        x = _along(op, x, lengths[place], axes[place], norm, is_inverse, real if place == last else "neither")
    return x


@public_op
def fft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform along `axis`, as complex64. Any length takes O(n log n) time.

    Args:
        n: The length to which `x` is first cut, or padded with zeros.
        norm: The direction that is divided by n: "backward", which is the default, or "forward". With "ortho", both
            are divided by its square root.

    >>> wg.fft.fft(wg.tensor([1, 2, 3, 4])).tolist()
    [(10+0j), (-2+2j), (-2+0j), (-2-2j)]
    """
    return _along("fft", x, n, axis, norm, False)


@public_op
def ifft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return _along("ifft", x, n, axis, norm, True)


@public_op
def rfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The first `n // 2 + 1` bins of the `fft` of real numbers. The other bins are their conjugates."""
    return _along("rfft", x, n, axis, norm, False, "input")


@public_op
def irfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`. `n` is the length of the result, and is taken to be even unless it is given.

    >>> wg.fft.irfft(wg.fft.rfft(wg.tensor([1, 2, 3, 4]))).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    return _along("irfft", x, n, axis, norm, True, "output")


@public_op
def hfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The real spectrum, of `n` bins, of a signal with Hermitian symmetry whose first half is `x`."""
    return _along("hfft", x, n, axis, norm, False, "output")


@public_op
def ihfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`."""
    return _along("ihfft", x, n, axis, norm, True, "input")


@public_op
def fftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = None) -> Tensor:
    """`fft` along each of `axes`, which default to the last `len(s)`, or to all.

    `s` has a length for each axis, where -1 keeps the input's.
    """
    return _over("fftn", x, s, axes, norm, False)


@public_op
def ifftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = None) -> Tensor:
    """The inverse of `fftn`."""
    return _over("ifftn", x, s, axes, norm, True)


@public_op
def rfftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = None) -> Tensor:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    return _over("rfftn", x, s, axes, norm, False, "input")


@public_op
def irfftn(x: ArrayLike, /, s: Sizes = None, axes: Axes = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfftn`. `s` has the lengths of the result."""
    return _over("irfftn", x, s, axes, norm, True, "output")


@public_op
def fft2(x: ArrayLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: str | None = None) -> Tensor:
    """`fftn` over the last two axes."""
    return _over("fft2", x, s, axes, norm, False)


@public_op
def ifft2(x: ArrayLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `fft2`."""
    return _over("ifft2", x, s, axes, norm, True)


@public_op
def rfft2(x: ArrayLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: str | None = None) -> Tensor:
    """`rfftn` over the last two axes."""
    return _over("rfft2", x, s, axes, norm, False, "input")


@public_op
def irfft2(x: ArrayLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `rfft2`."""
    return _over("irfft2", x, s, axes, norm, True, "output")
