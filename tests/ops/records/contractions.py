import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import wgtensor as wg
from tests.ops.harness import Call, Record, arrays, give_large_calls, noise

SIDES = st.sampled_from([2, 3, 1, 5])
MATRIX = np.arange(6, dtype="f4").reshape(2, 3)
CUBE = np.arange(27, dtype="f4").reshape(3, 3, 3)


def operands(draw, *shapes):
    dtype = draw(st.sampled_from(["float32", "float32", "int32"]))
    return [draw(arrays(tuple(shape), dtype, -1.5, 1.5)) for shape in shapes]


@st.composite
def einsums(draw):
    sizes = {letter: draw(SIDES) for letter in "ijkB"}
    terms = draw(st.lists(st.text("ijkB", max_size=3), min_size=1, max_size=4))
    batch = draw(st.sampled_from([(), (2,), (2, 3)]))
    leads = [draw(hnp.broadcastable_shapes(batch, max_dims=len(batch), max_side=3)) for _ in terms]
    leads = [np.minimum(lead, batch[len(batch) - len(lead) :]).astype(int).tolist() for lead in leads]
    subscripts = ",".join("..." + term for term in terms)
    if draw(st.booleans()):
        letters = draw(st.permutations(sorted(set("".join(terms)))))
        subscripts += "->" + "".join(letters[: draw(st.integers(0, 4))]) + "..."
    shapes = [lead + [sizes[letter] for letter in term] for lead, term in zip(leads, terms, strict=True)]
    return Call(subscripts, *operands(draw, *shapes))


@st.composite
def tensordots(draw):
    shared, left, right = (draw(st.lists(SIDES, max_size=2)) for _ in range(3))
    a, b = operands(draw, left + shared, shared + right)
    if draw(st.booleans()):
        return Call(a, b, axes=len(shared))
    return Call(a.T, b, axes=(list(range(len(shared)))[::-1], list(range(len(shared)))))


@st.composite
def pairs(draw, second):
    """Two arrays. `second` makes the shape of the second from that of the first."""
    shape = draw(st.lists(SIDES, min_size=1, max_size=3))
    return Call(*operands(draw, shape, draw(st.sampled_from(second(shape)))))


RECORDS = [
    Record(
        wg.einsum,
        np.einsum,
        einsums(),
        specials=[
            Call("ij,jk", MATRIX, MATRIX.T),
            Call("iii", CUBE),
            Call("iji -> ji", CUBE),
            Call("ij,ij->j", MATRIX, MATRIX[:1]),
            Call("ij,kj", MATRIX[:, :0], MATRIX[:, :0]),
            Call("ij,kj->ik", MATRIX > 1, MATRIX < 4),
            Call(",i", 2.0, MATRIX[0]),
            Call(MATRIX, [0, 1], CUBE, [..., 1], [0, ...]),
            Call(MATRIX, [30, 1]),
        ],
        errors=[
            (Call("ij,jk", MATRIX), ValueError, "names 2 operands"),
            (Call("i", MATRIX), ValueError, "do not match shape"),
            (Call("ij,jk", MATRIX, MATRIX), ValueError, "'j' has size 3 in one operand and 2"),
            (Call("ii", MATRIX), ValueError, "sizes 2 and 3"),
            (Call("ij->k", MATRIX), ValueError, "'k' must appear"),
            (Call("ij->ii", MATRIX), ValueError, "only once"),
            (Call("...j->j", MATRIX), ValueError, "needs '...'"),
            (Call("i.j", MATRIX), ValueError, "not letters"),
        ],
        atol=3e-5,
    ),
    Record(
        wg.tensordot,
        np.tensordot,
        tensordots(),
        specials=[Call(MATRIX, MATRIX, axes=(0, -2))],
        errors=[
            (Call(MATRIX, MATRIX, axes=1), ValueError, "tensordot: axes"),
            (Call(MATRIX, MATRIX, axes=-1), ValueError, "a count or two lists"),
        ],
        atol=1e-5,
    ),
    Record(
        wg.dot,
        np.dot,
        pairs(lambda shape: [shape[-1:], [shape[-1], 2], [2, shape[-1], 3], []]),
        errors=[(Call(MATRIX, MATRIX), ValueError, "dot: axes")],
    ),
    Record(wg.inner, np.inner, pairs(lambda shape: [shape[-1:], [2, shape[-1]], []])),
    Record(wg.outer, np.outer, pairs(lambda shape: [[3], [2, 2], []])),
    Record(wg.kron, np.kron, pairs(lambda shape: [[3], [2, 2], []])),
    Record(wg.vdot, np.vdot, pairs(lambda shape: [shape[::-1]]), atol=1e-5),
    Record(
        wg.vecdot,
        np.vecdot,
        pairs(lambda shape: [shape, shape[-1:], [2, *shape]]),
        specials=[Call(MATRIX, MATRIX[:, 0], axis=0), Call(np.array([300, 300], "f2"), np.array([300, -299], "f2"))],
        errors=[(Call(MATRIX, MATRIX[:, :1]), ValueError, "vectors of 3 and 1")],
    ),
]
give_large_calls(
    RECORDS,
    einsum=Call("bij,jk->bik", noise(3, 50, 9), noise(9, 10)),
    tensordot=Call(noise(50, 4, 6), noise(4, 6, 25)),
    dot=Call(noise(130, 9), noise(9, 10)),
    inner=Call(noise(130, 9), noise(10, 9)),
    outer=Call(noise(1100), noise(2)),
    kron=Call(noise(33, 33), noise(1, 2)),
    vdot=Call(noise(33, 33), noise(33, 33) / 8),
    vecdot=Call(noise(130, 9), noise(9)),
)
