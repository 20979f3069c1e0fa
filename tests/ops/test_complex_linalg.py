"""Complex matrices: residuals on hard ones, and derivatives against differences in complex128."""

import numpy as np
import pytest

import wgtensor as wg
from tests.ops.test_complex import check_gradients, random
from tests.ops.test_linalg import assert_close, assert_orthonormal, assert_small, hard_matrices, host, size
from wgtensor import func, linalg

slow = pytest.mark.slow
SINGULAR = np.array([[0, 2j, 3], [0, 6, 9j], [0, 1 + 1j, 2]], "c8")


def adjoint(a):
    return a.conj().mT


def assert_unitary(q):
    assert q.shape[-1] == q.shape[-2]
    assert_orthonormal(q)


def hard_complex_matrices(rows, columns, is_hermitian=False):
    """The real ones, as they are and between unitary factors, which keep their spectra."""
    a = hard_matrices(rows, columns, is_hermitian)
    a = np.tril(a) + np.tril(a, -1).mT if is_hermitian else a
    left, right = (np.linalg.qr(random(n, n).astype("c16"))[0] for n in (rows, columns))
    return np.concatenate([a, left @ a @ adjoint(right)]).astype("c8")


@slow
@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (3, 5), (70, 40)], ids=str)
def test_qr_and_svd_of_hard_matrices(shape):
    a = hard_complex_matrices(max(shape), k := min(shape))
    a = a if a.shape[1:] == shape else a.mT
    q, r, u, s, vh = host([*linalg.qr(a, mode="complete"), *linalg.svd(a)])
    assert_small(q @ r - a, size(a))
    assert not np.tril(r, -1).any()
    assert not np.diagonal(r, 0, 1, 2)[:, : min(shape)].imag.any()
    assert_small(u[..., :k] * s[:, None] @ vh[:, :k] - a, size(a))
    assert_small((s - np.linalg.svdvals(a.astype("c16")))[:, None], size(a))
    for each in (q, u, vh):
        assert_unitary(each)


@pytest.mark.parametrize("n", [pytest.param(1, marks=slow), 3, pytest.param(70, marks=slow)])
def test_eigh_of_hard_matrices_reads_one_triangle(n):
    lower = np.tril(given := hard_complex_matrices(n, n, is_hermitian=True), -1)
    a = lower + adjoint(lower) + given.real * np.eye(n)
    unread = np.triu(np.full((n, n), np.nan), 1) + 1j * np.eye(n)
    for triangle, x in [("L", a + unread), ("U", a + unread.T)]:
        values, vectors = host(linalg.eigh(x, triangle))
        assert_small(a @ vectors - vectors * values[:, None], size(a))
        assert_unitary(vectors)
        assert (np.diff(values.real) >= 0).all()


def hermitian(a):
    return a @ adjoint(a) + 2 * np.eye(3, dtype="f4")


def phases(vectors):
    largest = np.take_along_axis(vectors, abs(vectors).argmax(-2, keepdims=True), -2)
    return abs(largest) / largest


def eigh(xp, a):
    values, vectors = xp.eigh(hermitian(a))
    return values[:, None] * (vectors * phases(vectors) if xp is np.linalg else vectors)


def svd(xp, a):
    u, s, vh = xp.svd(a, full_matrices=False)
    turn = phases(adjoint(vh)) if xp is np.linalg else wg.ones(s.shape)[:, None]
    return (u * turn * s[:, None]) @ (vh * adjoint(turn)).conj()


def qr(xp, a):
    (q, r), wide = xp.qr(a.mT, mode="complete"), xp.qr(a, mode="r")
    return q[..., :3].mT + wide + r[:, :3] @ wide + abs(q[:, None, :, 3])


def least_squares(xp, a):
    x, residuals, rank, values = xp.lstsq(a[0].mT, a[1].mT)
    return x + residuals + rank + values


FUNCTIONS = {
    "solves": lambda xp, a: xp.solve(hermitian(a) + 1j, a[0]),
    "cholesky": lambda xp, a: xp.cholesky(hermitian(a)) + xp.cholesky(hermitian(a), upper=True),
    "spectra": lambda xp, a: xp.svdvals(a) + xp.eigvalsh(hermitian(a), "U") + xp.matrix_norm(a, ord="nuc")[:, None],
    "ranks": lambda xp, a: xp.pinv(a) * xp.matrix_rank(a[:, [0, 1, 1]])[0],
    "lstsq": least_squares,
    "det": lambda xp, a: xp.det(a[..., :3]),
    "slogdet": lambda xp, a: sum(xp.slogdet(a[..., :3])) + xp.slogdet(a[..., 1:])[0] + xp.slogdet(hermitian(a))[1],
    "qr": qr,
    "eigh": eigh,
    "svd": svd,
    "tall svd": lambda xp, a: svd(xp, a.mT),
}


def on_either(name):
    return lambda a: FUNCTIONS[name](linalg if isinstance(a, wg.Tensor) else np.linalg, a)


@slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name):
    function, a = on_either(name), random(2, 3, 4)
    assert_close(function(wg.tensor(a)), function(a.astype("c16")))
    check_gradients(function, a)


@slow
@pytest.mark.parametrize("name", ["det", "slogdet", "qr", "eigh", "svd"])
def test_transforms_and_replays(name):
    function, (a, along) = on_either(name), random(2, 2, 3, 4)
    weight = random(*function(a).shape, seed=9)

    def loss(step):
        return (function(step * along + a) * weight).real.sum()

    before, here, after = (loss(np.float64(step)) for step in (-1e-4, 0, 1e-4))
    zero, one = wg.zeros(()), wg.ones(())
    assert func.jvp(loss, (zero,), (one,))[1].item() == pytest.approx((after - before) / 2e-4, rel=1e-4)
    assert func.grad(func.grad(loss))(zero).item() == pytest.approx((after - 2 * here + before) / 1e-8, rel=1e-3)
    both = np.stack([a, along])
    assert_close(func.vmap(function)(wg.tensor(both)), np.stack([function(each.astype("c16")) for each in both]))
    captured = wg.capture(function)
    for each in (a, a, a, along):
        np.testing.assert_array_equal(captured(wg.tensor(each)).numpy(), function(wg.tensor(each)).numpy())
    assert captured.is_replaying


@slow
def test_determinants_at_the_edges():
    assert linalg.det(SINGULAR).item() == 0
    assert [each.item() for each in linalg.slogdet(SINGULAR)] == [0, -np.inf]
    assert linalg.det(np.diag([1e30j, 1e30, 1e-30])).item() == pytest.approx(1e30j, rel=1e-4)
    check_gradients(np.linalg.det, SINGULAR)
    for actual, expected in zip(linalg.slogdet(a := random(2, 70, 70)), np.linalg.slogdet(a), strict=True):
        assert_close(actual, expected)


@slow
@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd])
def test_a_nan_raises(function):
    with pytest.raises(linalg.LinAlgError, match=f"{function.__name__}: .* NaNs"):
        function(np.array([[1, 0, 0], [complex(0, np.nan), 1, 0], [0, 0, 1]]))[0].numpy()
