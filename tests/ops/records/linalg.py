"""Each record has one shape, which keeps its shaders few. test_linalg.py covers the other sizes."""

import numpy as np
from hypothesis import strategies as st

from tests.ops.harness import Call, Record, arrays, noise
from wgtensor import linalg


def record(name, function, covers, rows=3, has_right_side=False, slow=True):
    """`function` takes the namespace first, so that it is its own reference."""
    # Well conditioned, with distinct eigenvalues and singular values, also when every axis is reversed.
    diagonal = np.eye(rows, 3, dtype="f4") * np.arange(1, 4, dtype="f4")
    matrices = arrays((2, rows, 3), low=-0.2, high=0.2).map(lambda x: x + diagonal)
    many = np.random.default_rng(0).uniform(-0.2, 0.2, (360 // rows, rows, 3)).astype("f4") + diagonal
    return Record(
        lambda *args: function(linalg, *args),
        lambda *args: function(np.linalg, *args),
        st.builds(Call, matrices, *[arrays((rows, 2))] * has_right_side),
        large=Call(many, *[noise(rows, 2)] * has_right_side),
        name=f"linalg_{name}",
        covers=[getattr(linalg, each) for each in covers.split()],
        slow=slow,
        rtol=5e-5,
        atol=1e-5,
    )


def symmetric(a):
    return (a + a.mT) / 2


def cholesky_and_solve(xp, a, b):
    lower = xp.cholesky(symmetric(a))
    return lower, xp.solve(lower, b) if xp is np.linalg else xp.solve_triangular(lower, b, upper=False)


def eigh(xp, a):
    values, vectors = xp.eigh(symmetric(a))
    return values, vectors * vectors[..., :1, :].conj()


def svd(xp, a):
    u, s, vh = xp.svd(a, full_matrices=False)
    return s, u * vh[..., :1].mT


def least_squares(xp, a, b):
    inverse = xp.pinv(a)
    return inverse, inverse @ b if xp is np.linalg else xp.lstsq(a, b).solution


def compositions(xp, a):
    first, second = a[0, 0], a[1, 1]
    norms = xp.norm(a) + xp.vector_norm(first, ord=3) + xp.matrix_norm(a[0], ord=1)
    return norms + xp.trace(a[0]) + xp.matrix_power(xp.outer(xp.cross(first, second), xp.diagonal(a[1])) / 8, 3)


def solve(xp, a, b):
    return xp.solve(a[:, ::-1], b), xp.det(a[:, ::-1]), xp.slogdet(a)[1]


RECORDS = [
    record("cholesky", cholesky_and_solve, "cholesky solve_triangular", has_right_side=True, slow=False),
    record("solve", solve, "solve inv det slogdet", has_right_side=True),
    record("qr", lambda xp, a: xp.qr(a, mode="complete"), "qr", rows=4),
    record("eigh", eigh, "eigh eigvalsh"),
    record("svd", svd, "svd svdvals cond matrix_rank", rows=4),
    record("pinv", least_squares, "pinv lstsq", rows=4, has_right_side=True),
    record("norms", compositions, "norm vector_norm matrix_norm cross outer trace diagonal matrix_power"),
]
