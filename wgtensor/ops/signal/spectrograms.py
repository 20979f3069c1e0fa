"""PyTorch's short-time Fourier transform, and its inverse."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.dtypes import complex64, float32, int32
from wgtensor.kernels import sliding
from wgtensor.kernels.core import ArrayLike, as_tensor, compute, converted, filled, refuse_negative, with_layout
from wgtensor.ops.arrays.manipulation import concat, flip
from wgtensor.ops.arrays.repetition import pad
from wgtensor.ops.batching import Level, all_examples
from wgtensor.ops.math.phases import view_as_real
from wgtensor.ops.op import Op, Result, public_op, wide
from wgtensor.ops.signal import fourier
from wgtensor.ops.views import broadcast_to

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["istft", "stft"]

#: NumPy's name for each of PyTorch's modes.
_PAD_MODES = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}


class _Framing(Op):
    """Between signals of `length` elements and their frames of `width`, which start `hop` apart."""

    __slots__ = ("hop", "length", "width")
    composes = True

    def __init__(self, length: int, width: int, hop: int) -> None:
        self.length, self.width, self.hop = length, width, hop

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        return level.hide(self.changed()(level.show(x)))


class _Frames(_Framing):
    __slots__ = ()
    name = "frames"

    def forward(self, x: Tensor) -> Result:
        *outer, step = x._layout.strides
        shape = (*x.shape[:-1], (self.length - self.width) // self.hop + 1, self.width)
        return converted(with_layout(x, layout.strided(shape, (*outer, self.hop * step, step), x._layout.offset))), ()

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (_OverlapAdd(self.length, self.width, self.hop)(gradient),)


class _OverlapAdd(_Framing):
    __slots__ = ()
    name = "overlap_add"

    def forward(self, frames: Tensor) -> Result:
        return sliding.overlap_add(frames, self.hop, self.length), ()

    def backward(self, gradient: Tensor, /) -> tuple[Tensor]:
        return (_Frames(self.length, self.width, self.hop)(gradient),)


def _padded(x: Tensor, before: int, after: int, mode: str = "constant") -> Tensor:
    if not before and not after:
        return x
    if mode == "reflect":
        # The gradient of slices is cheaper than that of the indices with which `pad` reflects.
        return concat([flip(x[..., 1 : before + 1], -1), x, flip(x[..., -after - 1 : -1], -1)], -1)
    return pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], mode)


def _settings(
    op: str, n_fft: int, hop_length: int | None, win_length: int | None, window: ArrayLike
) -> tuple[int, int, int, Tensor]:
    """The three lengths, and the window in the middle of `n_fft` zeros."""
    n_fft = layout.as_integer(n_fft, op, "n_fft")
    hop = n_fft // 4 if hop_length is None else layout.as_integer(hop_length, op, "hop_length")
    width = n_fft if win_length is None else layout.as_integer(win_length, op, "win_length")
    if hop < 1 or not 0 < width <= n_fft:
        raise ValueError(
            f"{op}: needs hop_length > 0 and 0 < win_length <= n_fft, but they are {hop}, {width} and {n_fft}"
        )
    window = filled((width,), 1, float32) if window is None else wide(as_tensor(window, op))
    if window.shape != (width,):
        raise ValueError(f"{op}: the window must be a vector of win_length = {width}, not of shape {window.shape}")
    return n_fft, hop, width, _padded(window, (n_fft - width) // 2, (n_fft - width + 1) // 2)


@public_op
def stft(
    input: ArrayLike,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: ArrayLike = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectrum of each windowed frame of (..., samples) signals, with shape (..., frequencies, frames).

    Args:
        hop_length: The samples from one frame to the next, by default `n_fft // 4`.
        window: `win_length` weights, which default to ones. They are padded on both sides to `n_fft`.
        center: Pads the signal so that frame t is centred on sample `t * hop_length`.
        pad_mode: "reflect", "constant", "replicate" or "circular".
        normalized: Divides by the square root of `n_fft`.
        onesided: Keeps only `n_fft // 2 + 1` frequencies, as is the default for a real signal and window.
        return_complex: If False, the two parts of each number lie along a new last axis.
        align_to_window: Without `center`, starts the window, and not its padding, at the first sample.

    >>> wg.stft(wg.ones(1000), 64, window=wg.hann_window(64)).shape
    (33, 63)
    """
    x = wide(as_tensor(input, "stft"))
    n_fft, hop, width, window = _settings("stft", n_fft, hop_length, win_length, window)
    if pad_mode not in _PAD_MODES:
        raise ValueError(f"stft: pad_mode must be one of {', '.join(_PAD_MODES)}, not {pad_mode!r}")
    if center and align_to_window is not None:
        raise ValueError("stft: align_to_window needs center=False")
    is_complex = x.dtype is complex64 or window.dtype is complex64
    if onesided and is_complex:
        raise TypeError("stft: the spectrum of a complex signal or window cannot be onesided")
    margin = n_fft // 2 if center else (n_fft - width) // 2 if align_to_window else 0
    fewest = max(n_fft - 2 * margin, margin + 1 if pad_mode == "reflect" else 1)
    if not x.ndim or x.shape[-1] < fewest:
        raise ValueError(f"stft: these settings need signals of at least {fewest} samples, not shape {x.shape}")
    x = _padded(x, margin, margin, _PAD_MODES[pad_mode])
    frames = _Frames(x.shape[-1], n_fft, min(hop, x.shape[-1]))(x) * window
    transform = fourier.rfft if (not is_complex if onesided is None else onesided) else fourier.fft
    spectra = transform(frames, norm="ortho" if normalized else None).mT
    return spectra if return_complex or return_complex is None else view_as_real(spectra).copy()


@public_op
def istft(
    input: ArrayLike,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: ArrayLike = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signals whose `stft`, with the same settings, is nearest to `input`.

    If the windows leave a sample with no weight, the next readback raises ValueError.

    Args:
        length: The samples of the result, which is cut or padded with zeros. Give it to get the original's.
        return_complex: Gives a complex signal, which needs all `n_fft` frequencies.
    """
    z = as_tensor(input, "istft")
    n_fft, hop, width, window = _settings("istft", n_fft, hop_length, win_length, window)
    if z.dtype is not complex64:
        raise TypeError(f"istft: needs a complex spectrogram, not {z.dtype}; view_as_complex joins pairs of floats")
    if onesided is None:
        onesided = z.shape[-2:-1] != (n_fft,)
    bins = n_fft // 2 + 1 if onesided else n_fft
    if z.shape[-2:-1] != (bins,) or not z.shape[-1]:
        raise ValueError(f"istft: needs {bins} frequencies and at least one frame, not shape {z.shape}")
    if hop > width:
        raise ValueError(f"istft: a hop_length of {hop} leaves gaps between windows of {width}")
    if onesided if return_complex else window.dtype is complex64:
        raise ValueError("istft: a complex window needs return_complex, and that cannot be onesided")
    whole, start = n_fft + hop * (z.shape[-1] - 1), n_fft // 2 if center else 0
    length = whole - 2 * start if length is None else layout.as_integer(length, "istft", "length")
    if length < 1:
        raise ValueError(f"istft: the result would have {length} samples")
    frames = (fourier.ifft if return_complex else fourier.irfft)(z.mT, n_fft, norm="ortho" if normalized else None)
    signal, envelope = (
        _OverlapAdd(whole, n_fft, hop)(each)[..., start : start + length]
        for each in (frames * window, broadcast_to(window * window, frames.shape[-2:]))
    )
    gaps = compute("istft", "-i32(weight < 1e-11)", int32, weight=all_examples(abs(envelope.detach())))
    refuse_negative(gaps, "istft", "istft: the windows overlap too little, so that some samples have no weight")
    return _padded(signal / envelope, 0, length - signal.shape[-1])
