import numpy as np
from hypothesis import strategies as st

from tests.ops.harness import Call, Record, arrays, shapes
from wgtensor.ops.neural.rotary import rotary_embedding


def reference(x, cos, sin):
    first, second = np.split(x, 2, axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


@st.composite
def calls(draw):
    lead, half = draw(shapes(min_dims=1, max_dims=3)), draw(st.sampled_from([1, 3, 8]))
    x = draw(arrays((*lead, 2 * half), st.sampled_from(["float32", "float32", "float16"])))
    return Call(x, *(draw(arrays((lead[-1], half), low=-1, high=1)) for _ in range(2)))


def ones(*shape):
    return np.ones(shape, "f4")


RECORDS = [
    Record(
        rotary_embedding,
        reference,
        calls(),
        specials=[Call(ones(2, 0, 4), ones(0, 2), ones(0, 2))],
        errors=[
            (Call(ones(2, 3), ones(2, 1), ones(2, 1)), ValueError, "even D"),
            (Call(ones(2, 4), ones(3, 2), ones(3, 2)), ValueError, r"need shape \(2, 2\)"),
        ],
    )
]
