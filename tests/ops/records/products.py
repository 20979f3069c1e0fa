import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import wgtensor as wg
from tests.ops.harness import Call, Record, arrays, give_large_calls, noise
from wgtensor.ops.products.matmul import linear

sides = st.sampled_from([1, 2, 3, 5, 8, 17, 36])
inner = st.sampled_from([1, 3, 4, 7, 20, 67])


@st.composite
def matmul_calls(draw):
    dtype = draw(st.sampled_from(["float32", "float32", "float32", "float16", "int32"]))
    m, n, k = draw(sides), draw(sides), draw(inner)
    first, second = draw(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=2)).input_shapes
    first = draw(st.sampled_from([(*first, m, k), (*first, m, k), (k,)]))
    second = draw(st.sampled_from([(*second, k, n), (*second, k, n), (k,)]))
    return Call(draw(arrays(first, dtype, -1, 1)), draw(arrays(second, dtype, -1, 1)))


@st.composite
def linear_calls(draw):
    n, k = draw(sides), draw(inner)
    x = draw(arrays((*draw(hnp.array_shapes(min_dims=0, max_dims=2, max_side=4)), k), low=-1, high=1))
    return Call(x, draw(arrays((n, k), low=-1, high=1)), draw(st.none() | arrays((n,))))


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


RECORDS = [
    Record(
        wg.matmul,
        np.matmul,
        matmul_calls(),
        specials=[
            Call(ones(3, 0), ones(0, 2)),
            Call(ones(0, 3), ones(3, 2)),
            Call(ones(0, 2, 3), ones(0, 3, 2)),
            Call(np.array([[np.inf, 1], [np.nan, 1], [1, 1]], "f4"), ones(2, 2)),
            Call(np.array([[True, False]]), np.array([[False, True], [True, True]])),
            Call(ones(2, 3, dtype="i4"), ones(3, 2)),
        ],
        errors=[
            (Call(ones(2, 3), ones(2, 3)), ValueError, r"matmul: shapes \(2, 3\) and \(2, 3\)"),
            (Call(ones(), ones(3)), ValueError, "matmul: .* at least one dimension"),
            (Call(ones(2, 2, 2), ones(3, 2, 2)), ValueError, "matmul: the batch axes"),
        ],
        atol=5e-6,
    ),
    Record(
        linear,
        lambda x, weight, bias=None: x @ weight.T + (0 if bias is None else bias),
        linear_calls(),
        specials=[Call(ones(0, 3), ones(2, 3), ones(2)), Call(ones(2, 0), ones(3, 0), ones(3))],
        errors=[
            (Call(ones(2, 3), ones(3, 2)), ValueError, "linear: an input of shape"),
            (Call(ones(2, 3), ones(2, 3), ones(3)), ValueError, "linear: a bias of shape"),
        ],
        atol=5e-6,
    ),
]
give_large_calls(
    RECORDS,
    matmul=Call(noise(2, 70, 20), noise(2, 20, 33)),
    linear=Call(noise(2, 70, 20), noise(33, 20), noise(33)),
)
