"""Scans, sorting, searching and sets."""

import numpy as np
from hypothesis import strategies as st

import wgtensor as wg
from tests.ops.harness import SPECIAL_FLOATS, Call, Record, arrays, give_large_calls, noise, shapes
from tests.ops.records.indexing import DTYPES, TABLE, ints, with_axis

EXACT_DTYPES = st.sampled_from(["int32", "uint32", "bool"])
REPEATED_SPECIALS = np.concatenate([SPECIAL_FLOATS, -SPECIAL_FLOATS])
EMPTY = np.zeros((2, 0), "f4")


@st.composite
def along(draw, low=-3.0, high=3.0, **options):
    x = draw(arrays(shapes(min_dims=1), DTYPES, low, high))
    chosen = {name: draw(strategy) for name, strategy in options.items()}
    return Call(x, axis=draw(st.integers(-x.ndim, x.ndim - 1)), **chosen)


@st.composite
def tops(draw):
    x, axis = draw(with_axis())
    return Call(x, draw(st.integers(0, x.shape[axis])), axis=axis, largest=draw(st.booleans()))


@st.composite
def searches(draw):
    values = draw(arrays(shapes(min_dims=1, max_dims=1), DTYPES))
    queries, side = draw(arrays(shapes(), DTYPES)), draw(st.sampled_from(["left", "right"]))
    if draw(st.booleans()):
        return Call(np.sort(values), queries, side=side)
    return Call(values, queries, side=side, sorter=np.argsort(values).astype("i4"))


@st.composite
def binned(draw):
    x = draw(arrays(shapes(min_dims=1, max_dims=1), EXACT_DTYPES, 0, 9))
    return Call(x, draw(st.none() | arrays(x.shape)), minlength=draw(st.integers(0, 12)))


@st.composite
def unique_calls(draw):
    x = draw(arrays(st.sampled_from([(9,), (12, 2), (3, 2, 4)]), DTYPES, 0, 1))
    flags = draw(st.tuples(st.booleans(), st.booleans(), st.booleans()))
    return Call(x, *flags, axis=draw(st.none() | st.integers(0, x.ndim - 1)))


def spaced(call):
    """Spreads float32 values evenly, since finite differences fail where two nearly tie."""
    x = call.arrays()[0]
    if x.dtype == np.float32:
        x.flat = np.argsort(x, axis=None) / 8 - 3
    return call


def argsort(x, axis=-1, descending=False):
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


def topk(x, k, axis=-1, largest=True):
    order = np.take(argsort(x, axis, largest), range(k), axis)
    return np.take_along_axis(x, order, axis), order


def single(min_dims=0):
    return st.builds(Call, arrays(shapes(min_dims=min_dims), DTYPES))


def scan_record(name, calls, **options):
    specials = [Call(EMPTY, axis=1), Call(np.array([2, np.inf, 0, -np.inf, 1], "f4")), Call(np.array(2, "i4"))]
    return Record(getattr(wg, name), getattr(np, name), calls, specials, **options)


def search_record(name, calls):
    specials = [Call(SPECIAL_FLOATS), Call(EMPTY), Call(np.zeros((2, 3), "i4"))]
    return Record(getattr(wg, name), getattr(np, name), calls, specials, differentiable=False, replays=False)


def set_record(name, reference):
    specials = [Call(REPEATED_SPECIALS), Call(EMPTY)]
    return Record(getattr(wg, name), reference, single().map(spaced), specials, replays=False)


SORT_SPECIALS = [
    Call(REPEATED_SPECIALS),
    Call(REPEATED_SPECIALS, descending=True),
    Call(ints(2**31 - 1, -(2**31), 0, -1)),
    Call(np.array([2**32 - 1, 0, 2**31], "u4"), descending=True),
    Call(EMPTY),
]

RECORDS = [
    scan_record(
        "cumulative_sum",
        along(include_initial=st.booleans()),
        errors=[(Call(TABLE), ValueError, "needs an axis")],
        atol=3e-5,
    ),
    scan_record("cumulative_prod", along(0.9, 1.1, include_initial=st.booleans())),
    scan_record("cumsum", single() | along(), atol=3e-5),
    scan_record("cumprod", along(-1.5, 1.5)),
    Record(
        wg.sort,
        sort,
        along(descending=st.booleans()).map(spaced),
        SORT_SPECIALS,
        [(Call(TABLE, 2), ValueError, "axis 2")],
    ),
    Record(wg.argsort, argsort, along(descending=st.booleans()), SORT_SPECIALS, differentiable=False),
    Record(wg.topk, topk, tops().map(spaced), [Call(REPEATED_SPECIALS, 5)], [(Call(TABLE, 3), ValueError, "k is 3")]),
    search_record("nonzero", single(min_dims=1)),
    search_record("flatnonzero", single()),
    search_record("argwhere", single()),
    Record(
        wg.count_nonzero,
        np.count_nonzero,
        single() | along(keepdims=st.booleans()),
        [Call(SPECIAL_FLOATS), Call(EMPTY, axis=1)],
        differentiable=False,
    ),
    Record(
        wg.searchsorted,
        np.searchsorted,
        searches(),
        flips=lambda array: array.ndim > 1,
        specials=[
            *(Call(np.sort(REPEATED_SPECIALS), SPECIAL_FLOATS, side=side) for side in ("left", "right")),
            Call(np.zeros(0, "f4"), TABLE),
            Call(np.array([1, 2**32 - 1], "u4"), 2**31),
        ],
        errors=[(Call(TABLE, 1), ValueError, "one dimension"), (Call(TABLE[0], 1, "up"), ValueError, "side")],
        differentiable=False,
    ),
    Record(
        wg.bincount,
        np.bincount,
        binned(),
        specials=[Call(ints(), minlength=2)],
        errors=[(Call(ints(1, -2)), ValueError, "one is -2"), (Call(TABLE[0]), TypeError, "must be integers")],
        replays=False,
        atol=1e-5,
    ),
    set_record("unique_all", np.unique_all),
    set_record("unique_counts", lambda x: np.unique_all(x)[::3]),
    set_record("unique_inverse", lambda x: np.unique_all(x)[::2]),
    set_record("unique_values", lambda x: np.unique_all(x).values),
    Record(wg.unique, np.unique, unique_calls(), [Call(REPEATED_SPECIALS, True, True, True)], replays=False),
    Record(
        wg.isin,
        np.isin,
        st.builds(Call, arrays(shapes(), EXACT_DTYPES), arrays(shapes(), EXACT_DTYPES), invert=st.booleans()),
        [
            Call(SPECIAL_FLOATS, SPECIAL_FLOATS[::2]),
            Call(TABLE, EMPTY),
            Call(np.array([2**32 - 1, 5], "u4"), [2**32 - 1]),
        ],
        differentiable=False,
    ),
]
give_large_calls(RECORDS, topk=Call(noise(2, 1100), 69, axis=1, largest=True), unique=Call(noise(1100)))
for each in RECORDS:
    if each.name.startswith("unique"):
        # Moving one of two equal values changes the shape of the result.
        each.learns = lambda call, place: len(np.unique(call.arrays()[place])) == call.arrays()[place].size
