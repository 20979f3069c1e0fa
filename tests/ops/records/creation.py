import numpy as np
from hypothesis import strategies as st

import wgtensor as wg
from tests.ops.harness import SPECIAL_FLOATS, Call, Record, arrays, give_large_calls, noise, shapes

DTYPES = st.sampled_from(["float32", "float32", "float16", "int32", "uint32", "bool"])
SIZES = st.integers(0, 6)
OFFSETS = st.integers(-7, 7)
ONES = np.ones(3, "f4")
TENSORS = st.builds(Call, arrays(shapes(), DTYPES))
SHAPED = st.builds(Call, shapes(min_side=0), dtype=st.sampled_from([None, "int32", "bool"]))
MATRICES = st.builds(Call, SIZES, st.none() | SIZES, k=OFFSETS)
TRIANGLES = st.builds(Call, arrays(shapes(min_dims=2), DTYPES), k=OFFSETS)
BAD_SHAPES = [
    (Call(-1), ValueError, "negative"),
    (Call(1.5), TypeError, "shape"),
    (Call(2, device="tpu"), ValueError, "device"),
]
QUARTERS = st.integers(-40, 40).map(lambda count: count / 4)


def constant(function, reference, calls, **options):
    return Record(function, reference, calls, differentiable=False, **options)


RECORDS = [
    constant(wg.tensor, np.array, TENSORS, errors=[(Call([2**31]), OverflowError, "tensor: 2147483648")]),
    constant(wg.from_dlpack, np.array, TENSORS, errors=[(Call([1]), AttributeError, "__dlpack__")]),
    Record(wg.array, np.array, TENSORS),
    Record(
        wg.asarray,
        np.asarray,
        st.builds(lambda a, b: Call([[a, b], [b, b]]), *[arrays(st.shared(shapes(max_dims=1), key="item"))] * 2),
        specials=[Call([np.array(1, "i4"), 2.5]), Call([]), Call(SPECIAL_FLOATS, "bool")],
        errors=[
            (Call([ONES, ONES[:2]]), ValueError, "asarray: .*one shape"),
            (Call([1.0], copy=False), ValueError, "asarray: .*copy"),
            (Call(ONES, "int32", copy=False), ValueError, "asarray: .*copy"),
        ],
    ),
    constant(wg.zeros, np.zeros, SHAPED, errors=BAD_SHAPES),
    constant(wg.ones, np.ones, SHAPED, errors=BAD_SHAPES),
    constant(wg.empty, np.zeros, SHAPED, errors=BAD_SHAPES),
    constant(
        wg.full,
        np.full,
        st.builds(Call, shapes(), st.sampled_from([True, -7, 2.5, np.inf, np.nan])),
        specials=[Call((2, 3), ONES), Call(2, 2**32 - 1, "uint32")],
        errors=[(Call(2, 2**31), OverflowError, "full"), (Call(2, ONES), ValueError, "broadcast")],
    ),
    constant(wg.zeros_like, np.zeros_like, TENSORS),
    constant(wg.ones_like, np.ones_like, TENSORS),
    constant(wg.empty_like, np.zeros_like, TENSORS),
    constant(wg.full_like, np.full_like, st.builds(Call, arrays(shapes(), DTYPES), st.just(2.5))),
    constant(
        wg.arange,
        np.arange,
        st.builds(Call, *[OFFSETS | QUARTERS] * 2, st.sampled_from([1, -2, 0.1, -0.3])),
        specials=[
            Call(0),
            Call(2**31 - 3, 2**31),
            Call(-(2**31), 2**31, 2**30),
            Call(0.5, 5, 1.5, "int32"),
            Call(0, 1, np.inf),
        ],
        errors=[
            (Call(0, 1, 0), ValueError, "arange"),
            (Call(2**31, 2**31 + 2), OverflowError, "arange"),
            (Call(np.inf), ValueError, "arange"),
        ],
        rtol=0,
        atol=1e-12,
    ),
    constant(
        wg.linspace,
        np.linspace,
        st.builds(Call, QUARTERS, QUARTERS, st.integers(0, 300), endpoint=st.booleans()),
        specials=[
            Call(-3e38, 3e38, 5),
            Call(1e-30, 1, 3),
            Call(-10, 10, 7, dtype="int32"),
            Call(0, 2**32 - 1, 4, dtype="uint32"),
        ],
        errors=[(Call(0, 1, -1), ValueError, "linspace"), (Call(0, np.nan), ValueError, "linspace")],
        rtol=0,
        atol=1e-12,
    ),
    constant(wg.eye, np.eye, MATRICES, specials=[Call(3, k=2**40)], errors=[(Call(-1), ValueError, "eye")]),
    constant(wg.tri, np.tri, MATRICES),
    constant(wg.identity, np.identity, st.builds(Call, SIZES)),
    Record(
        wg.tril,
        np.tril,
        TRIANGLES,
        specials=[Call(SPECIAL_FLOATS), Call(np.ones((2, 0, 3), "f4"))],
        errors=[(Call(1.0), ValueError, "tril")],
    ),
    Record(wg.triu, np.triu, TRIANGLES, specials=[Call(SPECIAL_FLOATS)]),
    Record(
        wg.meshgrid,
        np.meshgrid,
        st.builds(
            lambda vectors, **options: Call(*vectors, **options),
            st.lists(arrays(st.tuples(st.integers(1, 4))), min_size=1, max_size=3),
            indexing=st.sampled_from(["xy", "ij"]),
            sparse=st.booleans(),
        ),
        errors=[(Call(ONES, indexing="yx"), ValueError, "meshgrid: indexing")],
    ),
]
NOT_OPS = [wg.can_cast, wg.finfo, wg.iinfo, wg.isdtype, wg.ndim, wg.promote_types, wg.result_type, wg.shape, wg.size]
give_large_calls(
    RECORDS,
    arange=Call(-5, 2100),
    linspace=Call(-3.0, 2.0, 2100),
    eye=Call(47, None, k=-2),
    tri=Call(47, None, k=1),
    identity=Call(47),
    meshgrid=Call(noise(1100), noise(2)),
)
