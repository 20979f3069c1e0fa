import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import wgtensor as wg
from tests.ops.harness import Call, Record, arrays, shapes
from wgtensor.ops.neural.embedding import embedding

DTYPES = st.sampled_from(["float32", "float32", "float32", "float16", "int32", "uint32", "bool"])
TABLE = np.arange(6, dtype="f4").reshape(3, 2)


def ints(*values):
    return np.array(values, "i4")


def indices_into(size, shape):
    return arrays(shape, "int32", -size, size - 1)


@st.composite
def with_axis(draw, dtypes=DTYPES):
    x = draw(arrays(shapes(min_dims=1), dtypes))
    return x, draw(st.integers(0, x.ndim - 1))


@st.composite
def lookups(draw):
    size, width = draw(st.integers(1, 9)), draw(st.sampled_from([1, 3, 8]))
    ids = draw(arrays(shapes(max_dims=2), st.sampled_from(["int32", "uint32"]), 0, size - 1))
    return Call(ids, draw(arrays((size, width), st.sampled_from(["float32", "float32", "float16"]))))


@st.composite
def takes(draw):
    x, axis = draw(with_axis())
    axis = draw(st.sampled_from([axis, axis - x.ndim, None]))
    size = x.size if axis is None else x.shape[axis]
    return Call(x, draw(indices_into(size, hnp.array_shapes(min_dims=0, max_dims=2))), axis=axis)


@st.composite
def along_axis(draw, puts=False):
    x, axis = draw(with_axis())
    shape = [draw(st.sampled_from([size, size, 1])) for size in x.shape]
    shape[axis] = draw(st.integers(1, 6))
    indices = draw(indices_into(x.shape[axis], tuple(shape)))
    return Call(x, indices, *[draw(arrays(indices.shape, x.dtype))] * puts, axis=axis)


@st.composite
def additions(draw):
    x, axis = draw(with_axis())
    indices = draw(indices_into(x.shape[axis], st.sampled_from([(), (7,), (2, 3), (70,)])))
    shape = np.take(x, indices, axis).shape
    updates = draw(arrays(shape[draw(st.sampled_from([0, 0, 1])) :], x.dtype))
    # That would mean one element for each index.
    assume(not (x.ndim == indices.ndim > 1 and updates.shape == indices.shape))
    return Call(x, indices, updates, axis=axis)


def putting(module):
    def put_along_axis(x, indices, values, axis):
        x = x.copy()
        module.put_along_axis(x, indices, values, axis)
        return x

    return put_along_axis


def add_at(x, indices, updates, axis=0):
    x = x.copy()
    np.add.at(x, (*[slice(None)] * axis, indices), updates)
    return x


RECORDS = [
    Record(
        embedding,
        lambda ids, weight: weight[ids],
        lookups(),
        specials=[Call(ints(), TABLE), Call(ints(1, 0), np.array([[np.nan], [-np.inf]], "f4"))],
        errors=[
            (Call(ints(0, 3), TABLE), IndexError, "embedding: index 3 is out of range for a table with size 3"),
            (Call(ints(-1), TABLE), IndexError, "index -1 is"),
            (Call(np.array([2**32 - 1], "u4"), TABLE), IndexError, "index 4294967295 is .* size 3"),
            (Call(np.zeros(2, "f4"), TABLE), TypeError, "must be integers, not float32"),
            (Call(ints(0), TABLE[0]), ValueError, "2 dimensions"),
            (Call(ints(0), TABLE, padding_idx=3), ValueError, "padding_idx 3"),
        ],
    ),
    Record(
        wg.take,
        np.take,
        takes(),
        specials=[Call(TABLE, ints(), axis=1), Call(np.zeros((3, 0), "f4"), ints(2), axis=0)],
        errors=[
            (Call(TABLE, ints(-3), axis=1), IndexError, "take: index -3 is out of range for axis 1 with size 2"),
            (Call(np.zeros(0, "f4"), ints(0)), IndexError, "size 0"),
            (Call(TABLE, [2**70]), IndexError, "out of range"),
        ],
    ),
    Record(
        wg.take_along_axis,
        np.take_along_axis,
        along_axis(),
        specials=[Call(TABLE[:1], ints([1], [0], [1]), axis=1), Call(TABLE, ints(5, 0), axis=None)],
        errors=[
            (Call(TABLE, ints([2]), axis=1), IndexError, "index 2 is"),
            (Call(TABLE, ints(0), axis=1), ValueError, "as many dimensions"),
            (Call(TABLE, ints([0], [0]), axis=1), IndexError, "do not match"),
        ],
    ),
    Record(
        putting(wg),
        putting(np),
        along_axis(puts=True),
        specials=[Call(TABLE, ints(5, 0), np.nan, axis=None)],
        errors=[(Call(TABLE, ints([2]), 1.0, axis=1), IndexError, "index 2 is")],
        covers=[wg.put_along_axis],
    ),
    Record(
        wg.scatter_add,
        add_at,
        additions(),
        specials=[
            Call(TABLE, ints(), 1.0),
            Call(np.zeros(3, "f4"), ints(0, 1, 0, 1), np.array([np.inf, np.inf, -np.inf, 1], "f4")),
            Call(np.zeros(2, "u4"), ints(1, 1), 2**31 - 1),
        ],
        errors=[
            (Call(TABLE, ints(3), 1.0), IndexError, "scatter_add: index 3 is"),
            (Call(TABLE, ints(0), np.ones(3, "f4")), ValueError, "cannot broadcast"),
            (Call(ints(1, 2), ints(0), 0.5), TypeError, "cannot add float64"),
        ],
        atol=1e-5,
    ),
]
