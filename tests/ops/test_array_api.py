"""What the Array API standard asks beyond NumPy's behaviour, and libraries that rely on it."""

import itertools

import numpy as np
import pytest

import wgtensor as wg
from tests.ops.test_interop import signature_faults
from tests.runtime.scripts import run

slow = pytest.mark.slow
PARTS = [0.0, -0.0, 0.5, -1.25, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("extension", ["fft", "linalg"])
def test_the_extensions_have_the_standards_signatures(extension):
    standard, ours = getattr(pytest.importorskip("array_api_strict"), extension), getattr(wg, extension)
    # These two are newer than the versions that wgtensor declares.
    names = set(standard.__all__) - {"eig", "eigvals"}
    assert [
        each for name in names for each in signature_faults(name, getattr(standard, name), getattr(ours, name))
    ] == []


def test_complex128_stands_for_complex64():
    assert wg.asarray(1j, dtype=wg.complex128).dtype == wg.complex64
    assert wg.finfo(wg.complex128) == wg.finfo(wg.float32)


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        *(pytest.param(name, marks=slow) for name in ("sqrt", "log", "sinh", "cosh", "tanh", "asinh", "acos", "atanh")),
    ],
)
def test_complex_infinities_and_nans(name):
    """NumPy takes these from C, as the standard does. Both leave the signs open beside an angle that is not finite."""
    z = np.array([complex(*parts) for parts in itertools.product(PARTS, PARTS)], "c8")
    with np.errstate(all="ignore"):
        found, expected = getattr(wg, name)(wg.tensor(z)).numpy(), getattr(np, name)(z)
    has_sign = np.isfinite(z.imag) & ~np.isnan(z.real)
    for ours, theirs in ((found.real, expected.real), (found.imag, expected.imag)):
        np.testing.assert_allclose(abs(ours), abs(theirs), rtol=1e-5)
        np.testing.assert_array_equal(*(np.signbit(x)[has_sign & ~np.isnan(theirs)] for x in (ours, theirs)))


@slow
def test_complex_cases_in_which_numpy_departs_from_the_standard():
    inf, nan = np.inf, np.nan
    found = wg.expm1([complex(-inf, inf), complex(inf, 0), complex(inf, nan), complex(nan, 0)]).numpy()
    np.testing.assert_array_equal([found.real, found.imag], [[-1, inf, inf, nan], [0, 0, nan, 0]])
    assert np.isnan(wg.sign([complex(inf, nan), complex(0, nan)]).numpy().view("f4")).all()


@slow
def test_scikit_learn_runs_on_tensors():
    pytest.importorskip("sklearn")
    code = """
    import os
    os.environ["SCIPY_ARRAY_API"] = "1"
    import numpy as np, sklearn
    from sklearn.decomposition import PCA
    from sklearn.linear_model import Ridge

    draws = np.random.default_rng(0).normal(size=(6, 50)).astype("f4")
    x = draws[:5].T * np.arange(1, 6, dtype="f4")
    y = x.sum(1) + draws[5]
    solvers = ("full", "covariance_eigh", "randomized")
    models = [PCA(2, svd_solver=each, power_iteration_normalizer="QR", random_state=0) for each in solvers]
    for model in [*models, Ridge(solver="svd")]:
        def results(x, y):
            model.fit(x, y)
            return (model.predict if isinstance(model, Ridge) else model.transform)(x), model.score(x, y)

        with sklearn.config_context(array_api_dispatch=True):
            values, score = results(wg.tensor(x), wg.tensor(y))
        expected, expected_score = results(x.astype("f8"), y.astype("f8"))
        print(np.allclose(values.numpy(), expected, atol=1e-4) and abs(score - expected_score) < 1e-4)
    """
    assert run(code) == ["True"] * 4
