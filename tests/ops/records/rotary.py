import numpy as np
from hypothesis import strategies as st

from tests.ops.harness import Call, Record, arrays, shapes
from wgtensor.ops.neural.rotary import rotary_embedding


def reference(x, cos, sin):
    first, second, rest = np.split(x, [cos.shape[-1], 2 * cos.shape[-1]], axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


@st.composite
def calls(draw):
    lead, half = draw(shapes(min_dims=1, max_dims=3)), draw(st.sampled_from([1, 3, 8]))
    x = draw(
        arrays((*lead, 2 * half + draw(st.sampled_from([0, 0, 4]))), st.sampled_from(["float32", "float32", "float16"]))
    )
    outer = draw(st.sampled_from([(), lead[:-1], (*lead[:-2], 1)[: len(lead) - 1]]))
    return Call(x, *(draw(arrays((*outer, lead[-1], half), low=-1, high=1)) for _ in range(2)))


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
            (Call(ones(2, 2, 3, 4), ones(2, 3, 2), ones(2, 3, 2)), ValueError, "4 axes that broadcast"),
        ],
    )
]
