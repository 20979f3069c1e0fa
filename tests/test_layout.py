"""Layouts address the elements that NumPy's strides do. No device is needed."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from wgtensor import layout


def places(through):
    grid = np.indices(through.shape, sparse=True)
    return np.zeros(through.shape, int) + through.offset + sum(map(np.multiply, grid, through.strides))


@st.composite
def views(draw):
    """A view whose values are their own places in memory, and its layout."""
    shape = draw(hnp.array_shapes(max_dims=4, max_side=6))
    view = np.arange(np.prod(shape)).reshape(shape)
    view = view[tuple(draw(st.sampled_from([np.s_[:], np.s_[:], np.s_[::-1], np.s_[::2]])) for _ in shape)]
    view = view.transpose(draw(st.permutations(range(view.ndim))))
    if draw(st.booleans()):
        view = np.broadcast_to(view, (2, *view.shape))
    return view, layout.strided(view.shape, tuple(each // view.itemsize for each in view.strides), int(view.flat[0]))


@settings(max_examples=10 * settings.default.max_examples)
@given(views(), st.data())
def test_reshape_is_a_view_exactly_when_numpys_is(pair, data):
    view, source = pair
    shape, rest = [], view.size
    for _ in range(data.draw(st.integers(0, 3))):
        shape.append(data.draw(st.sampled_from([size for size in range(1, rest + 1) if rest % size == 0])))
        rest //= shape[-1]
    expected, through = view.reshape(*shape, rest), layout.reshape(source, (*shape, rest))
    assert (through is not None) == np.shares_memory(view, expected)
    if through is not None:
        np.testing.assert_array_equal(places(through), expected)


@given(views())
def test_merged_dimensions_address_the_same_places(pair):
    view, source = pair
    sizes, strides = (tuple(dim[part] for dim in source.dims) for part in (0, 1))
    np.testing.assert_array_equal(places(layout.strided(sizes, strides, source.offset)).ravel(), view.ravel())
    assert source.is_contiguous == view.flags.c_contiguous
