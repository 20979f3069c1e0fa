"""Residuals on hard matrices, at sizes that reach each kernel, and what the records do not cover."""

import inspect

import numpy as np
import pytest

import wgtensor as wg
from tests.examples.test_trainers import example, numbers
from tests.ops.records import RECORDS
from wgtensor import func, linalg
from wgtensor.stream import stream

slow = pytest.mark.slow
EPSILON = np.finfo("f4").eps
SINGULAR = np.array([[1, 2, 3], [3, 6, 9], [1, 0, 2]], "f4")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def widened(x):
    return x.astype(np.result_type(x, "f8"))


def host(results):
    return [widened(each.numpy()) for each in results]


def size(x):
    return np.linalg.norm(widened(x), axis=(-2, -1))


def assert_small(error, scale, roundings=12):
    assert (size(error) <= roundings * EPSILON * scale).all(), size(error) / (EPSILON * scale)


def assert_orthonormal(q):
    assert_small(q.conj().mT @ q - np.eye(q.shape[-1]), q.shape[-1] ** 0.5)


def assert_close(actual, expected):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, wg.dtypes.canonical(expected.dtype))
    np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-4, atol=1e-5)


def with_spectrum(values, rows, is_symmetric=False):
    left = np.linalg.qr(normal(rows, len(values)).astype("f8"))[0]
    right = left if is_symmetric else np.linalg.qr(normal(len(values), len(values)).T.astype("f8"))[0]
    return (left * values @ right.T).astype("f4")


def hard_matrices(rows, columns, is_symmetric=False):
    """Ill conditioned, of half rank, with repeated values, of both signs, huge, tiny, plain, and badly scaled."""
    index = np.arange(columns)
    graded = np.logspace(0, -7, columns)
    spectra = [graded, index % 2, 1 + index % 2, (index + 1) * (-1.0) ** index, 1e30 * graded, 1e-25 * (1 + index)]
    plain = [np.ones((rows, columns), "f4"), np.eye(rows, columns, dtype="f4"), np.zeros((rows, columns), "f4")]
    scaled = normal(rows, columns) * graded[::-1].astype("f4")
    return np.stack([with_spectrum(each, rows, is_symmetric) for each in spectra] + plain + [scaled])


# Above 256 rows, pivots are chosen by a tournament.
@pytest.mark.parametrize("n", [1, 32, 70, pytest.param(300, marks=slow)])
def test_solves_are_backward_stable(n):
    a = np.stack([with_spectrum(np.logspace(0, -6, n), n), np.eye(n, dtype="f4")[::-1], normal(n, n)])
    b = normal(3, n, 66)
    x, sign, log = host([linalg.solve(a, b), *linalg.slogdet(a)])
    assert_small(a @ x - b, size(a) * size(x), 2)
    expected = np.linalg.slogdet(a.astype("f8"))
    np.testing.assert_array_equal(sign, expected.sign)
    np.testing.assert_allclose(log[1:], expected.logabsdet[1:], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("n", [1, 32, 131, pytest.param(50, marks=slow), pytest.param(300, marks=slow)])
def test_cholesky_and_triangular_solves_read_one_triangle(n):
    a = np.stack([with_spectrum(np.logspace(0, -5, n) * scale, n, True) for scale in (1, 1e12)])
    unread = np.triu(np.full((n, n), np.nan, "f4"), 1)
    (lower,) = host([linalg.cholesky(a + unread)])
    assert_small(np.tril(lower @ lower.mT - a), size(a), 2)
    assert not np.triu(lower, 1).any()
    (x,) = host([linalg.solve_triangular((lower + unread).mT, b := normal(n, 2), upper=True)])
    assert_small(lower.mT @ x - b, size(lower) * size(x), 2)


@pytest.mark.parametrize(
    "shape", [(5, 3), pytest.param((3, 5), marks=slow), pytest.param((170, 40), marks=slow)], ids=str
)
def test_qr_and_svd_of_hard_matrices(shape):
    a = hard_matrices(max(shape), k := min(shape))
    a = a if a.shape[1:] == shape else a.mT
    q, r, u, s, vh = host([*linalg.qr(a, mode="complete"), *linalg.svd(a)])
    assert_small(q @ r - a, size(a))
    assert_small(u[..., :k] * s[:, None] @ vh[:, :k] - a, size(a))
    assert not np.tril(r, -1).any()
    assert_small((s - np.linalg.svdvals(a.astype("f8")))[:, None], size(a))
    assert (np.diff(s) <= 0).all()
    for each in (q, u, vh):
        assert each.shape[-1] == each.shape[-2]
        assert_orthonormal(each)


@pytest.mark.parametrize("n", [3, pytest.param(7, marks=slow), pytest.param(70, marks=slow)])
def test_eigh_of_hard_matrices(n):
    lower = np.tril(hard_matrices(n, n, is_symmetric=True))
    a = lower + np.tril(lower, -1).mT
    values, vectors = host(linalg.eigh(lower))
    assert_small(a @ vectors - vectors * values[:, None], size(a))
    assert_orthonormal(vectors)
    assert (np.diff(values) >= 0).all()


@pytest.mark.parametrize(
    ("function", "matrix", "message"),
    [
        (linalg.inv, SINGULAR, "inv: the matrix is singular"),
        (lambda a: linalg.solve_triangular(a, a, upper=True), np.diag([1.0, 0, 1]), "solve_triangular: .* singular"),
        (linalg.cholesky, np.diag([1.0, -1, 1]), "cholesky: .* not positive definite .* 2 x 2"),
        (linalg.cholesky, np.diag([1, 1, np.nan]), "cholesky: .* 3 x 3"),
        (linalg.eigvalsh, np.diag([1, np.nan, 1]), "eigvalsh: .* NaNs"),
        (linalg.svdvals, np.diag([1, np.inf, 1]), "svdvals: .* infinities"),
        (linalg.det, np.ones((2, 3)), r"det: needs a square matrix .* \(2, 3\)"),
        (linalg.qr, np.ones(3), "qr: needs a matrix"),
    ],
)
def test_bad_matrices_raise(function, matrix, message):
    with pytest.raises(np.linalg.LinAlgError, match=message) as caught:
        function(matrix).numpy()
    assert caught.type is linalg.LinAlgError


def test_bad_arguments_are_named():
    a = wg.eye(3)
    for call, error, message in [
        (lambda: linalg.solve(a, wg.ones(2)), ValueError, "solve: a right side of shape"),
        (lambda: linalg.solve(wg.ones((2, 3, 3)), wg.ones((4, 3, 1))), ValueError, "solve: "),
        (lambda: linalg.eigh(a, "X"), ValueError, "eigh: UPLO"),
        (lambda: linalg.matrix_norm(a, ord=3), ValueError, "matrix_norm: ord"),
        (lambda: linalg.norm(a[0], "fro"), ValueError, "norm: ord"),
        (lambda: linalg.qr(a, mode="raw"), ValueError, "qr: mode"),
        (lambda: linalg.cross(a[0], a[0, :2]), ValueError, "cross: axis"),
        (lambda: np.linalg.eig(a), TypeError, "numpy.linalg.eig has no counterpart"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_replay_reports_a_singular_matrix():
    inverse = wg.capture(linalg.inv)
    for _ in range(3):
        assert_close(inverse(wg.eye(3)), np.eye(3))
    assert inverse.is_replaying
    with pytest.raises(linalg.LinAlgError):
        inverse(wg.tensor(SINGULAR)).numpy()


def test_determinants_at_the_edges():
    assert linalg.det(SINGULAR).item() == 0
    assert [each.item() for each in linalg.slogdet(SINGULAR)] == [0, -np.inf]
    assert_close(linalg.det(np.diag([1e30, 1e30, 1e-30])) / 1e30, 1.0)
    assert_close(func.grad(linalg.det)(wg.tensor(SINGULAR)), np.cross(SINGULAR[[1, 2, 0]], SINGULAR[[2, 0, 1]]))


def test_a_log_determinant_may_be_changed_in_place():
    a = wg.tensor([[2.0, 0.0], [1.0, 4.0]], requires_grad=True)
    log = linalg.slogdet(a).logabsdet
    log *= 0.5
    log.backward()
    assert_close(a.grad, [[0.25, -0.0625], [0, 0.125]])


@slow
def test_gradients_where_values_repeat_or_vanish():
    weights = normal(3, 3)
    assert_close(func.grad(lambda a: (linalg.pinv(a) * weights).sum())(wg.eye(3)), -weights)
    assert_close(func.grad(lambda a: linalg.eigvalsh(a).sum() + linalg.norm(a, "nuc"))(wg.eye(3)), 2 * np.eye(3))
    assert_close(func.grad(linalg.norm)(wg.zeros(3)), np.zeros(3))


@slow
def test_numpy_functions_dispatch_and_agree():
    a, wide, v = normal(3, 3), normal(2, 3), normal(3)
    calls = [("inv", a), ("solve", a, v), ("matrix_power", a, -2), ("matrix_power", a, 0), ("eigvalsh", a, "U")]
    calls += [("pinv", SINGULAR, 1e-5), ("pinv", wide), ("matrix_rank", SINGULAR), ("cond", a), ("cond", a, 1)]
    calls += [("norm", wide, order) for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]
    calls += [("norm", v, order) for order in (0, 1, -1, 0.5, np.inf, -np.inf)]
    calls += [("norm", 1e30 * v), ("norm", v + 2j), ("norm", normal(2, 3, 4), 1, (2, 0), True), ("qr", wide, "r")]
    for name, x, *rest in calls:
        function = getattr(np.linalg, name)
        assert_close(function(wg.tensor(x), *rest), function(widened(x), *rest))
    for x, b in [(normal(5, 3), normal(5)), (SINGULAR, normal(3, 2)), (wide, v[:2])]:
        for actual, expected in zip(np.linalg.lstsq(wg.tensor(x), b), np.linalg.lstsq(x, b, 1e-6), strict=True):
            assert_close(actual, expected)
    unit = np.tril(a, -1) + np.eye(3)
    assert_close(linalg.solve_triangular(a, wide, upper=False, left=False, unitriangular=True) @ unit, wide)


@slow
@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 3), (3, 0)], ids=str)
@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_empty_matrices(shape, dtype):
    x = np.zeros(shape, dtype)
    names = "qr svd svdvals pinv matrix_norm" + " cholesky inv det slogdet eigh" * (shape[-1] == shape[-2])
    for name in names.split():
        actual, expected = getattr(linalg, name)(x), getattr(np.linalg, name)(x)
        for pair in zip(actual, expected, strict=True) if isinstance(actual, tuple) else [(actual, expected)]:
            assert_close(*pair)
            assert pair[0].dtype == pair[1].dtype


@slow
def test_autocast_does_not_reach_inside():
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    expected = linalg.pinv(a := normal(2, 4, 3)).numpy()
    with wg.autocast():
        np.testing.assert_array_equal(linalg.pinv(a).numpy(), expected, strict=True)


def test_the_extension_is_in_the_namespace_and_has_records():
    assert wg.ones(1).__array_namespace__().linalg is linalg
    known = {function for record in RECORDS for function in (record.function, *record.covers)}
    assert {each for each in vars(linalg).values() if inspect.isfunction(each)} <= known


@slow
def test_the_gaussian_process_fits(capsys):
    script = example("gaussian_process")
    script["main"]([])
    printed = capsys.readouterr().out
    x, y = (each.astype("f8") for each in script["make_data"](100))
    covariance = np.exp(-0.5 * (x[:, None] - x) ** 2) + (1 + script["JITTER"]) * np.eye(100)
    first = 0.5 * (y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 100
    assert numbers(r"loss (\S+)", printed)[0] == pytest.approx(first, abs=2e-5)
    assert numbers(r"noise: (\S+),", printed) == pytest.approx(script["NOISE"], rel=0.2)
    assert numbers(r"error: (\S+);", printed) < 0.05
