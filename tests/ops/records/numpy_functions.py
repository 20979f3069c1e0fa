"""Compositions, by family, each at one shape. test_numpy_functions.py covers their options and edges."""

import numpy as np
from hypothesis import strategies as st

import wgtensor as wg
from tests.ops.harness import Call, Record, arrays, noise
from tests.ops.test_numpy_functions import NUMPY

EDGES = [-2.0, -0.5, 0.25, 2.5]


def record(function, covers, **options):
    """`function` takes the namespace and two vectors, so that it is its own reference."""
    return Record(
        lambda x, y: function(wg, x, y),
        lambda x, y: function(NUMPY, x, y),
        st.builds(Call, arrays((6,)), arrays((6,))),
        large=Call(noise(1032), noise(1, 1032)[0]),
        name=f"numpy_{function.__name__}",
        covers=[getattr(wg, each) for each in covers.split()],
        slow=True,
        **{"rtol": 5e-5, "atol": 1e-5, **options},
    )


def histograms(xp, x, y):
    weighted = xp.histogram(x, 3, weights=y)[0] + xp.histogram2d(x, y, (EDGES, 1), weights=y)[0][:, 0]
    return weighted, xp.digitize(x, EDGES)


def covariance(xp, x, y):
    return xp.cov(x, y) + xp.corrcoef(x, y)


def skipping_nans(xp, x, y):
    x = xp.where(y == y.max(), np.nan, x)
    return xp.nanstd(x) + xp.nanquantile(x, 0.3)


def calculus(xp, x, y):
    knots = y[:6] / 4 + np.arange(-5, 7, 2, dtype="f4")
    return xp.interp(x[:6], knots, y[:6]) + xp.gradient(x[:6], knots) + xp.trapezoid(y[:6], knots), xp.ediff1d(x)


def polynomials(xp, x, y):
    return xp.polyval(xp.polyfit(x[:6] / 8 + np.arange(6, dtype="f4"), y[:6], 2), x)


def special(xp, x, y):
    return xp.sinc(x) + xp.cbrt(y + 4) + xp.heaviside(x, y)


def editing(xp, x, y):
    chosen = xp.select([x > 1], [y], x) + xp.choose(x > 0, [x, y]) + xp.resize(xp.delete(x, 1), x.shape)
    return xp.sliding_window_view(xp.block([xp.insert(chosen, 2, y[:2]), xp.partition(y, 3)[3]]), 2)


def sets(xp, x, y):
    return xp.union1d(x, y), xp.setxor1d(x, y), xp.extract(x > 0, y), xp.trim_zeros(x), xp.intersect1d(x, x[:3])


def indices(xp, x, y):
    rows, columns = xp.unravel_index(xp.lexsort([x, y > 0]), (x.size // 2, 2))
    return xp.ravel_multi_index((columns, rows), (2, x.size // 2))


RECORDS = [
    record(histograms, "histogram histogram2d histogramdd histogram_bin_edges digitize"),
    record(covariance, "cov corrcoef"),
    record(
        skipping_nans,
        "nanargmax nanargmin nancumprod nancumsum nanmedian nanpercentile nanprod nanquantile nanstd nanvar",
    ),
    record(calculus, "interp gradient trapezoid ediff1d"),
    record(polynomials, "polyfit polyval vander"),
    record(special, "sinc cbrt heaviside cross"),
    record(editing, "select choose resize delete insert block partition fill_diagonal sliding_window_view"),
    record(
        sets,
        "union1d intersect1d setdiff1d setxor1d compress extract trim_zeros",
        replays=False,
        differentiable=False,
    ),
    record(indices, "lexsort argpartition unravel_index ravel_multi_index", differentiable=False),
]
NOT_OPS = [wg.diag_indices, wg.geomspace, wg.indices, wg.ix_, wg.logspace, wg.tril_indices, wg.triu_indices]
