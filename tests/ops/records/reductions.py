import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import wgtensor as wg
from tests.ops.harness import Call, Record, arrays, shapes


@st.composite
def over_axes(draw, dtypes=("float32", "float32", "float16", "int32", "bool")):
    x = draw(arrays(shapes(max_dims=4), st.sampled_from(dtypes)))
    return Call(x, axis=draw(st.none() | hnp.valid_tuple_axes(x.ndim)), keepdims=draw(st.booleans()))


RECORDS = [
    Record(
        wg.sum,
        np.sum,
        over_axes(),
        specials=[Call(np.zeros((3, 0), "f4"), axis=1), Call(np.array([np.inf, 1], "f4"))],
        errors=[(Call(np.ones(3, "f4"), axis=1), ValueError, "sum: axis 1")],
        atol=3e-5,
    ),
    Record(wg.mean, np.mean, over_axes()),
]
