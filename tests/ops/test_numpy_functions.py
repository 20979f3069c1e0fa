"""NumPy's statistics, calculus and editing functions, at their options and edges. Each line runs in both libraries."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import wgtensor as wg
from tests.ops.harness import SPECIAL_FLOATS, noise
from wgtensor.dtypes import canonical
from wgtensor.graph.trees import tensors_in

NUMPY = SimpleNamespace(**vars(np), sliding_window_view=np.lib.stride_tricks.sliding_window_view)
TENTHS = (np.arange(-3, 34) / 10).astype("f4")
DATA = {
    "x": noise(40),
    "w": abs(noise(1, 40)[0]),
    "m": noise(4, 5),
    "cube": noise(2, 3, 4),
    "z": noise(3, 6) + 1j * noise(6, 3).T,
    "half": noise(9).astype("f2"),
    "rising": np.cumsum(abs(noise(5)) + 0.1, dtype="f4"),
    "tenths": np.concatenate([TENTHS, np.nextafter(TENTHS, np.float32(9)), np.nextafter(TENTHS, np.float32(-9))]),
    "ints": np.array([3, 0, 7, 7, 2, 5, 1, 0, 6, 4], "i4"),
    "huge": 2**30 + np.arange(50, dtype="i4"),
    "odd": SPECIAL_FLOATS,
    "holes": np.array([[1, np.nan, 3, -2, 8], [np.nan] * 5, [np.nan, 4, np.nan, np.nan, np.nan]], "f4"),
    "empty": np.zeros(0, "f4"),
}


def same(line):
    """Evaluates `line` on arrays and on tensors. Integers must be equal, and floats close."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        expected = eval(line, {"xp": NUMPY, "np": np, **{name: each.copy() for name, each in DATA.items()}})
    found = eval(line, {"xp": wg, "np": np, **{name: wg.tensor(each) for name, each in DATA.items()}})
    pairs = list(zip(tensors_in(found), tensors_in(expected, np.ndarray | np.generic), strict=True))
    assert pairs
    for ours, theirs in pairs:
        assert (ours.shape, ours.dtype) == (theirs.shape, canonical(theirs.dtype)), line
        tolerance = {"f2": 2e-3, "i4": 0}.get(ours.dtype.str[1:], 2e-5)
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=tolerance, atol=tolerance / 10, err_msg=line)


def lines(quick, slow):
    marked = [pytest.param(line.strip(), marks=pytest.mark.slow) for line in slow.strip().splitlines()]
    return pytest.mark.parametrize("line", [*map(str.strip, quick.strip().splitlines()), *marked])


@lines(
    """
    xp.histogram(x, 7)
    xp.histogram(tenths, 30, (0, 3))
    xp.histogram(tenths, np.arange(31) / 10)
    xp.digitize(tenths, np.arange(31) / 10, right=True)
    """,
    """
    [xp.histogram(tenths[:37], count) for count in (3, 9, 12, 18, 36)]
    [xp.histogram(ints, count) for count in (1, 7, 21, 25, 49)]
    xp.histogram(huge, 7), xp.histogram(huge, [-1e12, 2**30 + 0.5, 2**30 + 9, 1e12])
    xp.histogram(ints, 3, (1, 5.5), weights=ints), xp.histogram(ints, [0, 2, 2, 7])
    xp.histogram(x, rising - 2, density=True, weights=w), xp.histogram(m, 4, density=True)
    xp.histogram(odd, 4, (-1, 3)), xp.histogram(odd, [-np.inf, 0, np.inf])
    xp.histogram(empty), xp.histogram(x[:1], 3), xp.histogram(x, 2, (1, 1))
    xp.histogram([0.1, 0.3, 0.7, 0.9], [0.1, 0.3, 0.7, 0.9]), xp.histogram([0.1, 0.7], 2, (0.1, 0.7))
    [xp.histogram(each, rule) for rule in ("auto", "fd", "rice", "scott", "sqrt", "sturges") for each in (x, ints)]
    xp.histogram_bin_edges(x, "sturges", (-1, 1)), xp.histogram_bin_edges(x[:32], "sturges")
    xp.histogram_bin_edges(empty, "auto"), xp.histogram_bin_edges(x[:1], "fd")
    xp.histogram2d(x, w, (3, 4), density=True), xp.histogram2d(x, w, [-1, 0, 0.5, 1], weights=w)
    xp.histogram2d(tenths, tenths, 30, [(0, 3), (0, 3)])
    xp.histogramdd(m.T, [2, 1, [-1, 0, 1], 3]), xp.histogramdd(x, 3), xp.histogramdd([x, w], 2)
    [xp.digitize(odd, bins, right) for bins in ([-1, 0, 0, 3], [3, 0.5, -1], rising[::-1]) for right in (False, True)]
    xp.digitize(huge, [2**30 + 3, 2**30 + 4.5], True), xp.digitize(x, []), xp.digitize(x[0], rising)
    """,
)
def test_histograms(line):
    same(line)


@lines(
    """
    xp.cov(m), xp.corrcoef(m)
    xp.nanmedian(holes, 1)
    """,
    """
    xp.cov(x), xp.cov(x, w, bias=True), xp.cov(m, m[:, 0], rowvar=False, ddof=2), xp.cov(m[:1], rowvar=False, ddof=0)
    xp.cov(m, fweights=ints[:5], aweights=w[:5]), xp.cov(m, aweights=w[:5], ddof=0), xp.cov(m + 1e4)
    xp.cov(z), xp.corrcoef(z), xp.cov(ints), xp.cov(x[:1])
    xp.corrcoef(x), xp.corrcoef(x, w), xp.corrcoef(m, rowvar=False), xp.corrcoef(x, 0 * x + 0.5)
    xp.corrcoef(1e25 * x, 1e-25 * w), xp.corrcoef(1e-30 * z)
    xp.nanvar(holes, 1), xp.nanstd(holes, 0, ddof=1, keepdims=True), xp.nanvar(ints), xp.nanstd(half)
    xp.nanprod(holes, 1), xp.nancumsum(holes), xp.nancumprod(holes, 1)
    xp.nanargmax(holes), xp.nanargmin(holes[::2], 1, keepdims=True), xp.nanargmax(ints)
    xp.nanquantile(holes, [0, 0.3, 1], 1, keepdims=True), xp.nanpercentile(holes, 40), xp.nanmedian(odd)
    xp.nanmedian(empty), xp.nanmedian(ints), xp.nanmedian(cube, (0, 2))
    """,
)
def test_statistics(line):
    same(line)


@lines(
    """
    xp.interp(3 * x, rising, m[0])
    xp.gradient(m), xp.trapezoid(m, rising)
    xp.polyval(m[0], x)
    """,
    """
    xp.interp(odd, rising, m[0], -7, 7), xp.interp(rising, rising, m[0], -7, 7), xp.interp(2, [1], [5])
    xp.interp(9 * m, x[:6], z[0], period=2.5), xp.interp([0, 1, 1.5, 2, 3], [0, 1, 1, 2, 2], ints[:5])
    xp.interp([0, 0.5, 1, 1.5, 2.5, 3], [0, 1, 2, 3], [1, np.inf, np.inf, 2])
    xp.interp(ints + 1700000000, [1700000000, 1700000100], [0, 1]), xp.interp(huge, [-(2**31), 2**31 - 1], [1, 2])
    xp.gradient(m, 0.5), xp.gradient(m, 2.0, rising, edge_order=2), xp.gradient(cube, axis=(2, 1), edge_order=2)
    xp.gradient(ints), xp.gradient(half), xp.gradient(z, axis=1), xp.gradient(holes[0], [0, 2, 4, 6, 8])
    xp.gradient(m, 1e9 + np.array([0, 1, 3, 4]), axis=0), xp.gradient(x[:2])
    xp.trapezoid(m, dx=0.1, axis=0), xp.trapezoid(m.T, rising, axis=0), xp.trapezoid(m, m * m), xp.trapezoid(z)
    xp.trapezoid(ints, huge[:10]), xp.trapezoid(empty), xp.trapezoid(half), xp.trapezoid(x[:1])
    xp.ediff1d(m), xp.ediff1d(ints, [1, 2], 9), xp.ediff1d(empty, to_begin=1)
    xp.polyval([2, 0, -1], ints), xp.polyval(m, x[:5]), xp.polyval(z[0], 2.0), xp.polyval([], x)
    xp.vander(rising), xp.vander(ints, 3, True), xp.vander(x, 0), xp.vander(x, 1), xp.vander(z[0], 3)
    xp.polyfit(x, w, 3), xp.polyfit(rising, m.T, 1, w=w[:5]), xp.polyfit(x, w, 0), xp.polyfit(x[:2], w[:2], 2)
    xp.polyfit(x, w, 2, full=True)[:2], xp.polyfit(x, w, 2, cov=True), xp.polyfit(rising, m.T, 1, cov="unscaled")
    xp.polyfit(ints + 2000, ints * ints + x[:10], 2)
    xp.sinc(x), xp.sinc(ints), xp.sinc(odd[:-2]), xp.sinc(x / 1e3), xp.cbrt(odd), xp.cbrt(ints**3)
    xp.heaviside(odd, 0.5), xp.logspace(-30, 30, 7), xp.logspace(0, ints[:2], 3, False, 2, axis=1)
    xp.geomspace(-1, -1e9, 5), xp.geomspace(1, 256, 9, dtype=int)[:2], xp.geomspace(1j, 9j, 3)
    xp.cross(cube[..., :3], x[:3]), xp.cross(cube, cube * cube, axis=1), xp.cross(m[:3], m.T[:, 1:], 0, 1, 0)
    """,
)
def test_calculus(line):
    same(line)


@lines(
    """
    xp.insert(m, [1, 0, 1], 9, 1), xp.delete(m, [0, -1], 0)
    xp.select([x < 0, x < 1], [x, 2], -1)
    xp.unravel_index(ints, (2, 4)), xp.lexsort([ints, ints % 2])
    """,
    """
    xp.insert(m, 1, x[:4], 1), xp.insert(m, [1], m[:, :2], 1), xp.insert(m, -1, x)
    xp.insert(ints, slice(2, 6, 2), [8.5, 9])
    xp.insert(x, [], []), xp.insert(m, ints[:2], x[:5], 0)
    xp.delete(m, slice(None, None, 2)), xp.delete(m, ints[1], 1), xp.delete(x, x > 0), xp.delete(x, [])
    xp.select([half > 0], [half]), xp.select([m > 0, x[:5] > 0], [1, 2.5])
    xp.choose(ints[:5] % 4, m), xp.choose(ints - 2, [x[:10], 5, m[:, :1]], mode="clip")
    xp.choose(-ints, [1, 2, 3], mode="wrap")
    xp.compress([0, 1, 1], m, 1), xp.compress(x[:9] > 0, m), xp.extract(m > 0, m), xp.extract(ints, x)
    xp.resize(m, (3, 9)), xp.resize(m, 3), xp.resize(empty, (2, 2)), xp.resize(x, 0)
    [xp.trim_zeros(ints[1:8], trim) for trim in ("f", "B", "fb")], xp.trim_zeros(0 * x)
    xp.trim_zeros(xp.pad(m, 2), axis=1), xp.trim_zeros(xp.pad(m, 1), 'b')
    xp.block([[m, m[:, :1]], [x[:5], 1]]), xp.block([1, ints]), xp.block([[[1]], [[2]]]), xp.block(x)
    xp.fill_diagonal(m, [1, 2, 3]), m, xp.fill_diagonal(tall := x.reshape(10, 4), 7, wrap=True), tall
    xp.fill_diagonal(part := cube[:, :2, :2], x), part, cube
    xp.sliding_window_view(m, (2, 3)), xp.sliding_window_view(cube, (2, 2), (-1, 2)), xp.sliding_window_view(x, 40)
    xp.unravel_index(ints.reshape(2, 5), (2, 2, 3), "F"), xp.unravel_index(5, 9)
    xp.ravel_multi_index((ints, ints[:, None] - 3), (8, 3), ("raise", "wrap"), "F")
    xp.ravel_multi_index([9, 1], (2, 3), "clip")
    xp.triu_indices(4, 1), xp.tril_indices(3, -1, 5), xp.diag_indices(3, 3), m[xp.ix_([3, 0], x[:5] > 0)]
    xp.indices((2, 3)), xp.indices((2, 3), float, sparse=True), xp.indices(())
    xp.partition(m, (1, -1))[:, 1], xp.argpartition(m, 2, 0)[2], xp.partition(odd, -1)[-1], xp.partition(m, 7, None)[7]
    xp.lexsort(xp.round(cube), 0), xp.lexsort((x[:12], odd))
    xp.union1d(ints, m), xp.intersect1d(ints, [7.0, 0.0, 9.0], return_indices=True), xp.intersect1d(odd, odd[:4])
    xp.setdiff1d(ints, [0, 5]), xp.setdiff1d(ints[:3], [0], True), xp.setxor1d(ints, [1, 9]), xp.intersect1d(x, empty)
    """,
)
def test_editing(line):
    same(line)


def test_equal_bins_have_numpys_edges_exactly():
    for count in range(1, 40):
        values = noise(count, 3).ravel() * np.float32(count)
        np.testing.assert_array_equal(wg.histogram_bin_edges(values, 7).numpy(), np.histogram_bin_edges(values, 7))


def test_numpys_functions_take_tensors():
    assert isinstance(np.interp(wg.tensor(DATA["x"]), DATA["rising"], DATA["m"][0]), wg.Tensor)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("histogram(odd)", ValueError),
        ("histogram(x, 0)", ValueError),
        ("histogram(x, 2.5)", TypeError),
        ("histogram(x, [1, 0])", ValueError),
        ("histogram(x, 3, (1, 0))", ValueError),
        ("histogram(x, 'stone')", ValueError),
        ("histogram(x, weights=m)", ValueError),
        ("histogram(z)", TypeError),
        ("histogram2d(x, rising)", ValueError),
        ("digitize(x, [0, 2, 1])", ValueError),
        ("cov(cube)", ValueError),
        ("cov(m, aweights=x)", ValueError),
        ("nanargmax(holes, 1)", ValueError),
        ("interp(x, rising, x)", ValueError),
        ("gradient(x[:2], edge_order=2)", ValueError),
        ("gradient(m, 1, 2, 3)", TypeError),
        ("polyfit(x, rising, 1)", TypeError),
        ("geomspace(0, 1)", ValueError),
        ("partition(x, 40)", ValueError),
        ("select([x], [x])", TypeError),
        ("choose([2], [x, x])", ValueError),
        ("delete(x, 40)", IndexError),
        ("insert(x, [1, 2], rising)", ValueError),
        ("block([[x], x])", ValueError),
        ("unravel_index(ints, (2, 3))", ValueError),
        ("sliding_window_view(x, 41)", ValueError),
    ],
)
def test_errors_name_the_function(line, error):
    with pytest.raises(error, match=line.partition("(")[0]):
        for result in tensors_in(eval(f"wg.{line}", {"wg": wg, **{name: wg.tensor(x) for name, x in DATA.items()}})):
            result.numpy()
