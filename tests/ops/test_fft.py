"""wg.fft against NumPy in float64, with errors held near those of SciPy's float32."""

import numpy as np
import pytest
import scipy.fft

import wgtensor as wg
from tests.ops.test_complex import check_gradients, random
from tests.runtime.scripts import run
from tests.support import counting, gpu_kernels
from wgtensor.kernels import fourier
from wgtensor.runtime.capabilities import PORTABLE

slow = pytest.mark.slow
TAKE_REALS = ("rfft", "ihfft", "rfftn", "rfft2")


def signal(name, *shape):
    return random(*shape).real.copy() if name in TAKE_REALS else random(*shape)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def check(name, x, *args, **kwargs):
    """NumPy's function is called on the tensor, and dispatches."""
    function = getattr(np.fft, name)
    actual = function(wg.tensor(x), *args, **kwargs).numpy()
    expected = function(x.astype(np.result_type(x, "f8")), *args, **kwargs)
    assert (actual.shape, actual.dtype) == (expected.shape, wg.dtypes.canonical(expected.dtype))
    assert error(actual, expected) < 3.5e-7
    return error(actual, expected), expected


def check_accuracy(name, x, n, axis=-1, factor=1.3):
    found, expected = check(name, x, n, axis)
    assert found <= factor * error(getattr(scipy.fft, name)(x, n, axis), expected) + 2e-8


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_lengths_axes_and_norms(name):
    for shape, n, axis, norm in [
        ((3, 32), 32, -1, None),
        ((2, 20, 3), 32, 1, "ortho"),
        ((40, 2), 32, 0, "forward"),
        ((2, 5), 3, 1, "backward"),
        ((17, 2), 17, 0, "ortho"),
    ]:
        check(name, signal(name, *shape), n, axis, norm)


@slow
@pytest.mark.parametrize("n", [1, 2, 7 * 9 * 10, 11 * 13, 1 << 18])
def test_every_butterfly_is_as_accurate_as_pocketfft(n):
    for name in ("fft", "rfft", "irfft"):
        check_accuracy(name, signal(name, max(2048 // n, 1), n), n)


@slow
def test_a_prime_whose_square_passes_32_bits():
    for name in ("ifft", "rfft", "irfft"):
        check_accuracy(name, signal(name, 100003), 100003)


@pytest.mark.parametrize(
    ("name", "shape", "axis", "kernels"),
    [
        ("rfft", (13, 96), -1, 1),
        pytest.param("ifft", (3, 1024), -1, 1, marks=slow),
        pytest.param("irfft", (2, 25, 3), 1, 1, marks=slow),
        pytest.param("fft", (2, 4096), -1, 2, marks=slow),
    ],
)
def test_gpu_kernels(name, shape, axis, kernels):
    with gpu_kernels(workgroup_bytes=16384), counting() as count:
        check_accuracy(name, signal(name, *shape), None, axis)
    assert count.kernels == kernels


@pytest.mark.parametrize(("memory", "passes"), [(16384, 3), (49152, 2)])
def test_plans_are_short_and_fit_the_limits(memory, passes):
    caps = PORTABLE.changed(workgroup_bytes=memory)

    def plan(n, inner=1):
        return fourier._passes(caps, (n, inner), fourier.Transform(-2, n, n))

    assert (len(plan(1024)), len(plan(1 << 20))) == (1, passes)
    for n in filter(fourier._prime_factors, [*range(2, 5000), 3**13, 13**6, 10**7]):
        for each in (*plan(n), *plan(n, 3)):
            sizes = each.kernel.constants
            assert sizes["lanes"] <= caps.max_lanes
            assert 8 * sizes["width"] * sizes["length"] <= memory


def test_several_axes():
    for name in ("fftn", "ifftn", "rfftn", "irfftn"):
        check(name, signal(name, 4, 4, 5 if name == "irfftn" else 8))
        check(name, signal(name, 3, 2, 4), (-1, 8), (2, 0), "ortho")
        check(name.replace("n", "2"), signal(name, 2, 4, 6), s=(4, 8))
    assert wg.fft.fftn(wg.ones((2, 3, 4)), s=(4,)).shape == (2, 3, 4)
    check("fftn", random(4, 4), axes=(0, 0))


def test_other_inputs():
    for dtype in ("i4", "f2", "?", "f4"):
        check("fft", np.arange(4).astype(dtype))
    check("irfft", np.arange(5, dtype="f4"))
    z = random(4, 9)
    assert error(wg.fft.fft(wg.tensor(z).T[::-2]).numpy(), np.fft.fft(z.T[::-2])) < 2e-7
    assert wg.fft.rfft(wg.zeros((0, 8))).shape == (0, 5)
    assert wg.fft.irfft(wg.zeros(0), 2).tolist() == [0, 0]
    assert wg.isnan(wg.fft.fft([[0, np.nan, 0, 0], [1, 2, 3, 4]])).tolist() == [[True] * 4, [False] * 4]


@pytest.mark.parametrize("n", [3, 8, 17])
def test_the_real_bins_have_no_imaginary_part(n):
    """A negative zero there would turn the angle from π to -π."""
    spectrum = wg.fft.rfft(-wg.ones(n)).numpy()
    assert np.angle(spectrum[0]) == np.float32(np.pi)
    spectrum.imag[[0, -1 if n % 2 == 0 else 0]] = 1e30
    np.testing.assert_allclose(wg.fft.irfft(spectrum, n).numpy(), -1, rtol=1e-6)


@pytest.mark.parametrize("n", [8, pytest.param(3, marks=slow), pytest.param(17, marks=slow)])
def test_gradients(n):
    for name, size in [("fft", 6), ("ifft", 9), ("rfft", 6), ("ihfft", 9), ("irfft", 6), ("hfft", 3)]:
        check_gradients(lambda x, name=name: getattr(np.fft, name)(x, n, norm="ortho"), signal(name, size))
    check_gradients(lambda x: np.fft.fft(x, n), signal("rfft", 6))


def test_frequencies_and_shifts():
    for n in (1, 6, 7):
        for name in ("fftfreq", "rfftfreq"):
            assert getattr(wg.fft, name)(n, d=0.1).tolist() == getattr(np.fft, name)(n, 0.1).astype("f4").tolist()
    x = np.arange(20).reshape(4, 5)
    for function in (np.fft.fftshift, np.fft.ifftshift):
        for axes in (None, 1):
            assert function(wg.tensor(x), axes).tolist() == function(x, axes).tolist()
    assert wg.fft.fftshift(wg.tensor(3)).item() == 3


@pytest.mark.parametrize(
    ("action", "kind", "pattern"),
    [
        (lambda x: wg.fft.fft(x, 0), ValueError, "fft: .*points, not 0"),
        (lambda x: wg.fft.fft(x, 2**40), ValueError, "fft: .*points"),
        (lambda x: wg.fft.fft(x, 2.5), TypeError, "fft: .*integer"),
        (lambda x: wg.fft.irfft(x[:, :1]), ValueError, "irfft: .*points, not 0"),
        (lambda x: wg.fft.ifft(x, norm="unit"), ValueError, "ifft: norm"),
        (lambda x: wg.fft.fft(x[0, 0]), IndexError, "fft: axis"),
        (lambda x: wg.fft.fft2(x[0]), IndexError, "fft2: axis"),
        (lambda x: wg.fft.rfft(x * 1j), TypeError, "rfft: .*complex"),
        (lambda x: wg.fft.fftn(x, (2,), (0, 1)), ValueError, "fftn: s has 1"),
        (lambda x: wg.fft.rfftn(x, axes=()), ValueError, "rfftn: .*axis"),
        (lambda x: wg.fft.fftfreq(0), ValueError, "fftfreq: n must"),
        (lambda x: wg.fft.rfftfreq(4, dtype=wg.int32), TypeError, "rfftfreq: dtype"),
    ],
)
def test_errors(action, kind, pattern):
    with pytest.raises(kind, match=pattern):
        action(wg.ones((2, 4)))


@slow
def test_scipy_runs_on_tensors():
    code = """
    import scipy.fft, scipy.signal
    a, b = np.arange(6, dtype="f4"), np.array([1, -2, 3], "f4")
    for function in (lambda a, b: scipy.fft.rfft(a, 8), scipy.signal.fftconvolve):
        result = function(wg.tensor(a, requires_grad=True), wg.tensor(b))
        print(result.requires_grad, np.allclose(result.numpy(), function(a, b), atol=1e-5))
    """
    assert run(code, SCIPY_ARRAY_API="1") == ["True True"] * 2
