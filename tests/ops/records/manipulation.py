"""Ops that only move elements: views, joins, splits and repeats."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import wgtensor as wg
from tests.ops.harness import SPECIAL_FLOATS, Call, Record, arrays, give_large_calls, noise, shapes

TYPES = st.sampled_from(["float32", "float32", "float32", "float16", "int32", "bool"])
MATRIX = np.arange(6, dtype="f4").reshape(2, 3)
EMPTY = np.zeros((2, 0), "f4")
SCALAR = np.array(2, "f4")
SPECIAL = SPECIAL_FLOATS.reshape(3, 4)


def calls(*options, min_dims=0, max_dims=3, **named):
    """Calls with one array. Each option makes a strategy for an argument from that array."""

    @st.composite
    def strategy(draw):
        x = draw(arrays(shapes(min_dims, max_dims), TYPES))
        return Call(x, *(draw(each(x)) for each in options), **{name: draw(each(x)) for name, each in named.items()})

    return strategy()


def axis(x):
    return st.integers(-x.ndim, x.ndim - 1)


def axes(x):
    return st.none() | hnp.valid_tuple_axes(x.ndim)


def order(x):
    return st.permutations(range(x.ndim)).map(tuple)


def offset(x):
    return st.integers(-3, 3)


def new_shape(x):
    return st.permutations(x.shape).map(tuple) | st.sampled_from([(-1,), (1, x.size), (*x.shape[:1], -1)])


def wider_shape(x):
    return st.tuples(st.integers(1, 3), *(st.integers(1, 3) if size == 1 else st.just(size) for size in x.shape))


def counts(x):
    return st.integers(0, 3) | st.lists(st.integers(0, 3), min_size=x.shape[0], max_size=x.shape[0])


def widths(x):
    pair = st.tuples(st.integers(0, 7), st.integers(0, 3))
    return st.integers(0, 2) | pair | st.tuples(*[pair] * x.ndim)


def one_of(*values):
    return lambda x: st.sampled_from(values)


@st.composite
def joins(draw, along=None, min_dims=1):
    """Arrays whose shapes differ only along one axis. With `along` False, arrays of one shape."""
    shape = list(draw(shapes(min_dims)))
    place = draw(st.integers(-len(shape), len(shape) - 1)) if along is None else along
    parts = []
    for _ in range(draw(st.integers(1, 3))):
        if along is not False:
            shape[place] = draw(st.integers(0, 3))
        parts.append(draw(arrays(tuple(shape), st.sampled_from(["float32", "float32", "int32"]))))
    return Call(parts, axis=place) if along is None else Call(parts)


def record(name, strategy, *specials, errors=()):
    return Record(getattr(wg, name), getattr(np, name), strategy, specials, errors)


NOT_OPS = [wg.broadcast_shapes]
RECORDS = [
    record(
        "astype",
        calls(one_of("float32", "int32", "bool")).filter(lambda call: call.arrays()[0].dtype != np.float32),
        Call(SPECIAL, "bool"),
        Call(np.array([1.9, -1.9], "f4"), "int32"),
        Call(np.array([-1], "i4"), "uint32"),
        Call(np.array([4e9], "f4"), "uint32"),
        errors=[(Call(MATRIX, "datetime64"), TypeError, "astype: type datetime64")],
    ),
    record("ascontiguousarray", calls(min_dims=1)),
    record("copy", calls(), Call(SPECIAL), Call(EMPTY)),
    record(
        "reshape",
        calls(new_shape),
        Call(EMPTY, (0, 5)),
        Call(SCALAR, (1, 1)),
        errors=[(Call(MATRIX, shape), ValueError, "reshape: cannot") for shape in [4, (-1, -1), (-2, -3), (0, -1)]],
    ),
    record("permute_dims", calls(order), errors=[(Call(MATRIX, (0,)), ValueError, "do not match")]),
    record("transpose", calls(order), Call(MATRIX), errors=[(Call(MATRIX[None], (1, 2)), ValueError, "swapaxes")]),
    record("matrix_transpose", calls(min_dims=2), errors=[(Call(SCALAR), ValueError, "at least 2")]),
    record("swapaxes", calls(axis, axis, min_dims=1)),
    record(
        "moveaxis",
        calls(order, order),
        Call(np.zeros((1, 2, 3), "f4"), 0, -1),
        errors=[(Call(MATRIX, (0, 1), 0), ValueError, "differ in length")],
    ),
    record(
        "broadcast_to",
        calls(wider_shape),
        Call(SCALAR, (0, 2)),
        errors=[(Call(MATRIX, (3,)), ValueError, "cannot broadcast")],
    ),
    record(
        "broadcast_arrays",
        hnp.mutually_broadcastable_shapes(num_shapes=2).flatmap(
            lambda drawn: st.builds(Call, *map(arrays, drawn.input_shapes))
        ),
        errors=[(Call(MATRIX, MATRIX.T), ValueError, "cannot be broadcast")],
    ),
    record(
        "expand_dims",
        calls(axis=lambda x: st.integers(-x.ndim - 1, x.ndim)),
        Call(MATRIX, (0, -1)),
        errors=[(Call(MATRIX, 3), IndexError, "expand_dims: axis 3")],
    ),
    record("squeeze", calls(), Call(MATRIX[None, :1], 1), errors=[(Call(MATRIX, 0), ValueError, "size 1")]),
    record("ravel", calls(), Call(EMPTY)),
    record(
        "rot90",
        calls(offset, one_of((0, 1), (-1, 0)), min_dims=2),
        *(Call(MATRIX, k) for k in range(4)),
        errors=[(Call(MATRIX, axes=(0,)), ValueError, "two axes")],
    ),
    record("flip", calls(axis=axes), Call(EMPTY)),
    Record(
        lambda x: (wg.fliplr(x), wg.flipud(x)),
        lambda x: (np.fliplr(x), np.flipud(x)),
        calls(min_dims=2),
        name="fliplr_flipud",
        covers=[wg.fliplr, wg.flipud],
    ),
    Record(
        lambda x: (wg.atleast_1d(x), wg.atleast_2d(x), *wg.atleast_3d(x, x)),
        lambda x: (np.atleast_1d(x), np.atleast_2d(x), *np.atleast_3d(x, x)),
        calls(),
        name="atleast",
        covers=[wg.atleast_1d, wg.atleast_2d, wg.atleast_3d],
    ),
    record(
        "diagonal",
        calls(offset, one_of(0, -2), one_of(-1), min_dims=2),
        Call(EMPTY),
        errors=[(Call(MATRIX, 0, 1, -1), ValueError, "repeated axis")],
    ),
    record(
        "diag",
        st.builds(Call, arrays(hnp.array_shapes(max_dims=2)), st.integers(-2, 2)),
        errors=[(Call(SCALAR), ValueError, "a vector or a matrix")],
    ),
    record(
        "split",
        calls(lambda x: st.lists(st.integers(-6, 6), max_size=3), axis=axis, min_dims=1),
        Call(MATRIX, 3, axis=1),
        errors=[(Call(MATRIX, 3), ValueError, "equal sections"), (Call(MATRIX, 0), ValueError, "positive")],
    ),
    record("hsplit", calls(one_of(1, [1]), min_dims=1)),
    record("vsplit", calls(one_of(1, [1]), min_dims=2)),
    record("array_split", calls(one_of(1, 2, 3), axis=axis, min_dims=1), Call(EMPTY, 2, axis=1)),
    record("unstack", st.builds(Call, arrays(hnp.array_shapes(max_side=4)), axis=st.sampled_from([0, -1]))),
    record(
        "concat",
        joins(),
        Call([SPECIAL, SPECIAL]),
        Call([MATRIX, SCALAR], axis=None),
        Call([np.ones(2, bool), np.ones(1, "u4")]),
        errors=[
            (Call([]), ValueError, "at least one"),
            (Call([SCALAR]), ValueError, "zero-dimensional"),
            (Call([MATRIX, MATRIX.T]), ValueError, r"\(3, 2\) \(at index 1\)"),
            (Call([np.array([1], "i4"), np.array([2**31], "u4")]), OverflowError, "concat"),
        ],
    ),
    record(
        "stack",
        joins(along=False, min_dims=0),
        Call([MATRIX, -MATRIX], axis=-1),
        errors=[(Call([MATRIX, MATRIX.T]), ValueError, "stack: shapes")],
    ),
    record("vstack", joins(along=0, min_dims=2), Call([MATRIX, MATRIX[0]])),
    record("hstack", joins(along=1, min_dims=2), Call([SCALAR, MATRIX[0]])),
    record("dstack", joins(along=False, min_dims=0)),
    record("append", st.builds(Call, arrays((2, 3)), arrays((1, 3)), axis=st.sampled_from([None, 0]))),
    record("column_stack", joins(along=1, min_dims=2), Call([MATRIX, MATRIX[:, 0]])),
    record(
        "roll",
        calls(lambda x: st.integers(-9, 9), axis=lambda x: st.none() | axis(x), min_dims=1),
        Call(MATRIX, (1, 2), axis=(0, 1)),
        Call(MATRIX, 1, axis=(1, 1)),
        Call(EMPTY, 1),
        Call(SCALAR, 1),
        errors=[(Call(MATRIX, (1, 2, 3), axis=(0, 1)), ValueError, "shift and axis")],
    ),
    record(
        "repeat",
        calls(counts, axis=one_of(0), min_dims=1),
        Call(MATRIX, 2),
        Call(MATRIX, np.array([0, 2, 1]), axis=-1),
        Call(SCALAR, 3),
        Call(EMPTY, [], axis=1),
        errors=[
            (Call(MATRIX, -1), ValueError, "negative"),
            (Call(MATRIX, 1.5), TypeError, "integers"),
            (Call(MATRIX, [1, 2], axis=1), ValueError, "size 3"),
            (Call(MATRIX, [2**31, 2**31], axis=0), ValueError, "limit"),
        ],
    ),
    record(
        "tile",
        calls(lambda x: st.lists(st.integers(0, 2), max_size=3).map(tuple)),
        Call(SCALAR, 2),
        Call(np.ones((1,) * 31 + (2,), "f4"), (2, 2)),
        errors=[(Call(MATRIX, -1), ValueError, "negative")],
    ),
    record(
        "pad",
        calls(widths, one_of("constant", "edge", "reflect", "symmetric", "wrap"), min_dims=1, max_dims=2),
        Call(MATRIX, 1, constant_values=np.nan),
        Call(MATRIX, 2, constant_values=((1, 2), (3, 4))),
        Call(EMPTY, 1),
        errors=[
            (Call(MATRIX, -1), ValueError, "negative"),
            (Call(MATRIX, 1.5), TypeError, "pad_width"),
            (Call(MATRIX, (1, 1, 2, 2)), ValueError, "2 pairs"),
            (Call(MATRIX, 1, "mean"), ValueError, "mode must be"),
            (Call(EMPTY, 1, "edge"), ValueError, "empty"),
        ],
    ),
    record(
        "diff",
        calls(n=one_of(0, 1, 2), axis=axis, min_dims=1),
        Call(MATRIX, prepend=7, append=MATRIX[:, :2]),
        Call(MATRIX, n=9),
        errors=[(Call(MATRIX, n=-1), ValueError, "negative"), (Call(SCALAR), ValueError, "diff: axis")],
    ),
]
give_large_calls(
    RECORDS,
    broadcast_arrays=Call(noise(2, 1), noise(1100)),
    diag=Call(noise(45), 2),
    unstack=Call(noise(2, 1100), axis=0),
    append=Call(noise(3, 400), noise(1, 400), axis=0),
)
