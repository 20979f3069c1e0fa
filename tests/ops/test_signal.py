"""Spectrograms and windows against PyTorch, and convolutions and phases against NumPy."""

import numpy as np
import pytest

import wgtensor as wg
from tests.ops.test_complex import check_gradients, random
from wgtensor.kernels import sliding

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:A window was not provided", "ignore:.*length of signal is shorter")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_close(actual, expected):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, wg.dtypes.canonical(expected.dtype))
    np.testing.assert_allclose(actual.numpy(), expected, atol=2e-6 * np.abs(expected).max(initial=1))


@pytest.mark.parametrize(
    "options",
    [
        {},
        *(
            pytest.param(each, marks=slow)
            for each in (
                {"hop_length": 3, "win_length": 5, "normalized": True},
                {"pad_mode": "constant", "onesided": False},
                {"pad_mode": "circular", "n_fft": 7, "hop_length": 2},
                {"pad_mode": "replicate"},
                {"center": False, "hop_length": 5},
            )
        ),
    ],
    ids=str,
)
def test_stft_and_istft_match_pytorch(torch, options):
    options = {"n_fft": 8} | options
    inverse = {name: value for name, value in options.items() if name != "pad_mode"}
    # A padded window gives the last samples no weight.
    lengths = (None, 15) if "win_length" in options else (None, 15, 40)

    def results(xp):
        window = xp.hamming_window(options.get("win_length", options["n_fft"]))
        z = xp.stft(xp.tensor(random(2, 21).real), window=window, return_complex=True, **options)
        return z, *(xp.istft(z * z, window=window, length=length, **inverse) for length in lengths)

    for ours, theirs in zip(results(wg), results(torch), strict=True):
        assert_close(ours, theirs)


@slow
def test_other_forms_of_stft(torch):
    def results(xp):
        z = xp.stft(xp.tensor(random(21)), 8, win_length=6, return_complex=True)
        x = xp.tensor(random(21).real)
        aligned = xp.stft(x, 8, 3, 4, center=False, return_complex=True, align_to_window=True)
        return z, xp.istft(z, 8, win_length=6, return_complex=True), aligned

    for ours, theirs in zip(results(wg), results(torch), strict=True):
        assert_close(ours, theirs)
    pairs = wg.stft(random(21).real, 8, return_complex=False)
    assert wg.view_as_complex(pairs).tolist() == wg.stft(random(21).real, 8).tolist()
    assert wg.istft(wg.stft(wg.zeros((0, 20)), 8), 8).shape == (0, 20)


def test_a_spectrogram_loss_has_pytorchs_gradient_also_in_silence(torch):
    def gradient(xp):
        x = xp.tensor(random(2, 21).real * (np.arange(21) > 12), requires_grad=True)
        size = xp.stft(x, 8, window=xp.hann_window(8), return_complex=True).abs()
        ((size - 1) ** 2).sum().backward()
        return x.grad

    assert_close(gradient(wg), gradient(torch))


@pytest.mark.parametrize("length", [0, 1, 2, 9])
def test_windows(torch, length):
    for name, args in [("hanning", ()), ("hamming", ()), ("blackman", ()), ("bartlett", ()), ("kaiser", (8.6,))]:
        assert_close(getattr(wg, name)(length, *args), getattr(np, name)(length, *args))
    for name, args in [("hann_window", ()), ("hann_window", (False,)), ("hamming_window", (True, 0.6, 0.4))]:
        assert_close(getattr(wg, name)(length, *args), getattr(torch, name)(length, *args))
    assert wg.hann_window(length, dtype=wg.float16, requires_grad=True).requires_grad


@pytest.mark.parametrize("dtype", ["f4", "i4", *(pytest.param(each, marks=slow) for each in ("c8", "u4", "f2", "?"))])
def test_convolve_and_correlate(dtype):
    for sizes in [(7, 4), (4, 7), (3, 8), (4, 4), (1, 1)]:
        a, v = (np.round(4 * random(size, seed=seed)) for seed, size in enumerate(sizes))
        a, v = (x if dtype == "c8" else abs(x.real).astype(dtype) for x in (a, v))
        for function in (np.convolve, np.correlate):
            for mode in ("full", "same", "valid"):
                result, expected = function(wg.tensor(a), v, mode), function(a, v, mode)
                assert (result.dtype, result.tolist()) == (expected.dtype, expected.tolist())


def test_long_convolutions_are_exact_in_pieces(monkeypatch):
    a, v = (np.random.default_rng(size).integers(-3000, 3000, size, "i4") for size in (1100, 1000))
    monkeypatch.setattr(sliding, "_MAX_RUN", 100)
    assert wg.convolve(a, v, "valid").tolist() == np.convolve(a, v, "valid").tolist()
    assert wg.convolve(a, v).tolist() == np.convolve(a, v).tolist()


def test_a_convolution_keeps_an_infinity_local_and_warns_of_wraparound():
    assert wg.convolve([1.0, 2.0, 3.0], [np.inf, 1.0]).tolist() == [np.inf, np.inf, np.inf, 3.0]
    with pytest.warns(RuntimeWarning, match="wrapped"):
        wg.convolve([2**20, 1], [2**20]).numpy()


@slow
def test_complex_gradients():
    check_gradients(lambda a, v: np.correlate(a, v, "same"), random(4), random(6))
    check_gradients(lambda z: np.angle(z), random(4))


def test_angles():
    z = wg.tensor([0, 1j, complex(-1, -0.0), 1 + 1j], requires_grad=True)
    assert_close(np.angle(z), np.angle(z.numpy()))
    wg.angle(z).sum().backward()
    assert_close(z.grad, [0, -1, -1j, -0.5 + 0.5j])
    assert_close(wg.angle([-2, 0, 3], deg=True), [180.0, 0.0, 0.0])


@slow
def test_unwrap():
    ramp = np.arange(3000.0).reshape(-1, 3)
    assert_close(wg.unwrap(ramp % (2 * np.pi), axis=0), np.unwrap(ramp % (2 * np.pi), axis=0))
    steps = np.array([0, 2, 8, 6, 0, 3, -4, 20])
    for options in ({"period": 4}, {"period": 5}, {"period": 4.0}, {"period": 4, "discont": 7}):
        assert_close(wg.unwrap(steps, **options), np.unwrap(steps, **options))
    assert wg.unwrap(wg.zeros((2, 0))).shape == (2, 0)


@pytest.mark.parametrize(
    ("action", "kind", "pattern"),
    [
        (lambda x: wg.stft(x, 64), ValueError, "stft: .*at least 33 samples"),
        (lambda x: wg.stft(x, 32, center=False), ValueError, "stft: .*at least 32 samples"),
        (lambda x: wg.stft(x, 8, 0), ValueError, "stft: .*hop_length"),
        (lambda x: wg.stft(x, 8, window=x), ValueError, "stft: the window"),
        (lambda x: wg.stft(x, 8, pad_mode="edge"), ValueError, "stft: pad_mode"),
        (lambda x: wg.stft(x * 1j, 8, onesided=True), TypeError, "stft: .*onesided"),
        (lambda x: wg.istft(x, 8), TypeError, "istft: .*complex"),
        (lambda x: wg.istft(wg.stft(x, 8), 16), ValueError, "istft: needs 9 frequencies"),
        (lambda x: wg.istft(wg.stft(x, 8), 8, return_complex=True), ValueError, "istft: .*onesided"),
        (lambda x: wg.istft(wg.stft(x, 8), 8, 8, window=wg.hann_window(8)).numpy(), ValueError, "istft: .*no weight"),
        (lambda x: wg.convolve(x, []), ValueError, "convolve: .*empty"),
        (lambda x: wg.correlate(x[None], x), ValueError, "correlate: .*vectors"),
        (lambda x: wg.convolve(x, x, "wrap"), ValueError, "convolve: mode"),
        (lambda x: wg.hann_window(-1), ValueError, "hann_window: .*negative"),
        (lambda x: wg.unwrap(x, period=0), ValueError, "unwrap: period"),
        (lambda x: wg.view_as_real(x), TypeError, "view_as_real: .*complex"),
        (lambda x: wg.view_as_complex(x), ValueError, "view_as_complex: .*size 2"),
        (lambda x: wg.view_as_real(x * 1j)[0].fill_(0), ValueError, "read-only"),
    ],
)
def test_errors(action, kind, pattern):
    with pytest.raises(kind, match=pattern):
        action(wg.ones(20))
