import warnings

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import wgtensor as wg
from tests.ops.harness import Call, Record, arrays, give_large_calls, noise, shapes

NAN, INF = np.nan, np.inf
ANY_TYPE = ("float32", "float32", "float16", "int32", "uint32", "bool")
FLOATS = ("float32", "float32", "float16")


def f32(*values):
    return np.array(values, "f4")


@st.composite
def over_axes(draw, dtypes=ANY_TYPE, low=-3.0, high=3.0, one_axis=False, **options):
    x = draw(arrays(shapes(min_dims=one_axis, max_dims=4), st.sampled_from(dtypes), low, high))
    axes = st.integers(-x.ndim, x.ndim - 1) if one_axis else hnp.valid_tuple_axes(x.ndim)
    options = {name: draw(strategy) for name, strategy in options.items()}
    return Call(x, axis=draw(st.none() | axes), keepdims=draw(st.booleans()), **options)


def quiet(reference):
    """NumPy warns of empty slices and of ones that hold only NaNs."""

    def call(*args, **kwargs):
        with warnings.catch_warnings(action="ignore"):
            return reference(*args, **kwargs)

    return call


def logsumexp(x, axis=None, keepdims=False):
    return np.logaddexp.reduce(x.astype(np.float64), axis=axis, keepdims=keepdims)


@st.composite
def weighted(draw):
    x = draw(arrays(shapes(min_dims=1)))
    axis = draw(st.integers(0, x.ndim - 1))
    weights = draw(arrays(st.sampled_from([x.shape, (x.shape[axis],)]), low=0.5))
    return Call(x, axis=axis, weights=weights, keepdims=draw(st.booleans()))


EMPTY = [Call(np.zeros((3, 0), "f4"), axis=1), Call(np.zeros((3, 0), "f4"), axis=0)]
ROWS = f32([2, NAN, 5], [NAN, NAN, NAN], [-INF, -INF, -INF], [INF, 1, INF], [INF, -INF, 0], [-0.0, 0, 0], [1, 7, 7])
NON_FINITE = [Call(ROWS, axis=1)]
LIMITS = [Call(np.array([-(2**31), 2**31 - 1, 5], "i4")), Call(np.array([7, 2**32 - 1, 2**31], "u4"))]
EXTREMES = [*NON_FINITE, *LIMITS, EMPTY[1]]
# Sums and squares of these overflow in float16.
LARGE_HALVES = Call(np.array([200, -200, 100, 0] * 500, "f2") + np.float16(1000))
NOTHING_TO_CHOOSE = [(EMPTY[0], ValueError, "nothing to choose")]
SPREADS = [*EMPTY, *NON_FINITE, LARGE_HALVES, Call(f32(1, 2), ddof=2), Call(f32(1e6 + 1, 1e6 - 1))]

RECORDS = [
    Record(
        wg.sum,
        np.sum,
        over_axes(),
        specials=[*EMPTY, *NON_FINITE, Call(f32(1.9, 1.9), dtype="int32"), Call(np.ones(3, bool), dtype="bool")],
        errors=[
            (Call(f32(1), axis=1), ValueError, "sum: axis 1"),
            (Call(f32(1), axis=(0, -1)), ValueError, "sum: repeated axis"),
            (Call(f32(1), axis=0.0), TypeError, "sum: axis"),
        ],
        atol=3e-5,
    ),
    Record(wg.mean, quiet(np.mean), over_axes(), specials=[*EMPTY, *NON_FINITE, LARGE_HALVES]),
    Record(
        wg.prod,
        np.prod,
        over_axes(("float32", "float32", "int32", "bool"), low=0.97, high=1.03),
        specials=[*EMPTY, *NON_FINITE, Call(np.array([-3, 5, 7], "i4")), Call(np.array([300, 300, 1e-3], "f2"))],
    ),
    Record(wg.max, np.max, over_axes(), specials=EXTREMES, errors=NOTHING_TO_CHOOSE),
    Record(wg.min, np.min, over_axes(), specials=EXTREMES, errors=NOTHING_TO_CHOOSE),
    Record(wg.ptp, np.ptp, over_axes(("float32", "int32")), specials=NON_FINITE, errors=NOTHING_TO_CHOOSE),
    *(
        Record(ours, theirs, over_axes(one_axis=True), EXTREMES, NOTHING_TO_CHOOSE, differentiable=False)
        for ours, theirs in [(wg.argmax, np.argmax), (wg.argmin, np.argmin)]
    ),
    Record(wg.all, np.all, over_axes(), specials=[*EMPTY, *NON_FINITE], differentiable=False),
    Record(wg.any, np.any, over_axes(), specials=[*EMPTY, *NON_FINITE], differentiable=False),
    Record(
        wg.var,
        quiet(np.var),
        over_axes((*FLOATS, "int32"), correction=st.sampled_from([0, 0.5])),
        specials=SPREADS,
        errors=[(Call(f32(1, 2), ddof=1, correction=1), ValueError, "not both")],
    ),
    Record(wg.std, quiet(np.std), over_axes(FLOATS, ddof=st.sampled_from([0, 0.5])), specials=SPREADS),
    Record(
        wg.logsumexp,
        logsumexp,
        over_axes(FLOATS),
        specials=[*EMPTY, *NON_FINITE, Call(f32([1000, 1000], [-1000, -1001], [-INF, 3]), axis=1)],
    ),
    Record(wg.trace, np.trace, st.builds(Call, arrays(shapes(min_dims=2)), offset=st.integers(-2, 2))),
    Record(
        wg.average,
        np.average,
        weighted(),
        specials=[Call(f32(1, 2)), Call(np.arange(6).reshape(2, 3), axis=(1, 0), weights=np.arange(6).reshape(3, 2))],
        errors=[(Call(f32(1, 2), weights=f32(1)), ValueError, "average: weights")],
    ),
    Record(
        wg.quantile,
        np.quantile,
        over_axes(("float32",), q=st.sampled_from([0, 0.3, [1, 0.75]])),
        specials=[Call(ROWS[:2], 0.2, axis=1)],
        errors=[(Call(f32(1, 2), 50), ValueError, "from 0 to 1")],
    ),
    Record(wg.percentile, np.percentile, st.builds(Call, arrays((7,)), st.integers(0, 100))),
    Record(wg.median, quiet(np.median), over_axes(("float32", "int32")), specials=[*NON_FINITE, EMPTY[0]]),
    *(
        Record(getattr(wg, name), quiet(getattr(np, name)), over_axes(("float32",)), NON_FINITE + LIMITS[:1], atol=3e-5)
        for name in ("nansum", "nanmax", "nanmin")
    ),
    Record(wg.nanmean, quiet(np.nanmean), over_axes(("float32",)), specials=[*NON_FINITE, LARGE_HALVES]),
]
give_large_calls(RECORDS, percentile=Call(noise(1100), 30))
