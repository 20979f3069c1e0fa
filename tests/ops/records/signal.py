"""Each record has one shape, which keeps its shaders few. test_fft.py and test_signal.py cover the other sizes."""

import numpy as np
from hypothesis import strategies as st

import wgtensor as wg
from tests.ops.harness import Call, Record, arrays, noise
from wgtensor import fft

NOT_OPS = [wg.bartlett, wg.blackman, wg.hamming, wg.hamming_window, wg.hann_window, wg.hanning, wg.kaiser]


def record(name, function, calls, large, covers, slow=True, **options):
    """`function` takes the namespace first, so that it is its own reference."""
    return Record(
        lambda *args: function(wg, *args),
        lambda *args: function(np, *args),
        calls,
        large=large,
        name=name,
        covers=covers,
        slow=slow,
        atol=2e-5,
        **options,
    )


def joined(xp, pairs):
    return wg.view_as_complex(pairs) if xp is wg else pairs[..., 0] + 1j * pairs[..., 1]


def parted(xp, z):
    return wg.view_as_real(z) if xp is wg else np.stack([z.real, z.imag], -1)


def complex_transforms(xp, pairs):
    spectrum = xp.fft.fftshift(xp.fft.fft2(joined(xp, pairs), norm="ortho"), -1)
    return parted(xp, xp.fft.ifft(spectrum, axis=-2))


def real_transforms(xp, x):
    return xp.fft.hfft(xp.fft.rfft(x), norm="forward")


def spectrogram(xp, x, window):
    """Frames of 8 samples that start 4 apart, and the signal that their squares give back."""
    if xp is wg:
        z = wg.stft(x, 8, 4, window=window, center=False, onesided=True)
        return wg.istft(z * z, 8, 4, window=window, center=False)
    starts = range(0, x.shape[-1] - 7, 4)
    signal, envelope = np.zeros(x.shape), np.zeros(x.shape[-1])
    for start in starts:
        signal[..., start : start + 8] += np.fft.irfft(np.fft.rfft(x[..., start : start + 8] * window) ** 2) * window
        envelope[start : start + 8] += window**2
    return signal / envelope


def phases(xp, pairs):
    size, turn = pairs[..., 0], 2 * pairs[..., 1]
    z = wg.polar(size, turn) if xp is wg else size * np.exp(1j * turn)
    return xp.unwrap(xp.angle(z)) * abs(z)


def convolutions(xp, a, v):
    return xp.correlate(xp.convolve(a, v), v, "same")


RECORDS = [
    record("fft_real", real_transforms, st.builds(Call, arrays((3, 8))), Call(noise(132, 8)), [fft.rfft, fft.hfft]),
    record(
        "fft_complex",
        complex_transforms,
        st.builds(Call, arrays((4, 4, 2))),
        Call(noise(33, 4, 4, 2)),
        [fft.fft2, fft.ifft, fft.fftshift, wg.view_as_complex, wg.view_as_real],
    ),
    record(
        "stft",
        spectrogram,
        st.builds(Call, arrays((2, 16), low=-1, high=1), arrays((8,), low=0.5, high=1)),
        Call(noise(129, 8) / 2, np.linspace(0.5, 1, 8, dtype="f4")),
        [wg.stft, wg.istft],
    ),
    record(
        "phases",
        phases,
        st.builds(Call, arrays((2, 5, 2), low=0.5)),
        Call(noise(103, 5, 2) + 2),
        [wg.angle, wg.polar, wg.unwrap],
    ),
    record(
        "convolve",
        convolutions,
        st.builds(Call, arrays((7,)), arrays((4,))),
        Call(noise(1031), noise(4)),
        [wg.convolve, wg.correlate],
    ),
]
