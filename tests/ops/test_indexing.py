"""Square brackets, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import wgtensor as wg
from tests.ops.harness import arrays, scattered
from tests.support import counting, gpu_kernels

many = settings(max_examples=5 * settings.default.max_examples)


@st.composite
def keys(draw, shape):
    """Any mix of NumPy's kinds of index. The arrays all broadcast to (2, count)."""
    count = draw(st.sampled_from([3, 2, 1, 0]))
    items, axis, has_ellipsis = [], 0, False
    while len(items) < 6 and draw(st.integers(0, 7)):
        kinds = ["new", "bool"] + ["ellipsis"] * (not has_ellipsis)
        if axis < len(shape):
            kinds = ["array", "mask", "integer"] * 2 * (shape[axis] > 0) + ["slice"] * 3 + kinds
        kind, used = draw(st.sampled_from(kinds)), 1
        if kind == "new":
            item, used = None, 0
        elif kind == "bool":
            item, used = draw(st.sampled_from([True, np.array(True), count > 1])), 0
        elif kind == "ellipsis":
            item, used, has_ellipsis = ..., draw(st.integers(0, len(shape) - axis)), True
        elif kind == "slice":
            item = draw(st.slices(shape[axis]))
        elif kind == "integer":
            item = draw(st.integers(-shape[axis], shape[axis] - 1))
        elif kind == "array":
            sizes = st.sampled_from([(count,), (count,), (2, 1), (2, count), ()])
            item = draw(arrays(sizes, "int64", -shape[axis], shape[axis] - 1))
        else:
            used = draw(st.integers(1, len(shape) - axis))
            item = np.zeros(shape[axis : axis + used], bool)
            chosen = draw(st.permutations(range(item.size)))
            item.flat[chosen[: count if count <= item.size else 1]] = True
        items.append(item)
        axis += used
    return (*items, *[slice(None)] * (len(shape) - axis) * has_ellipsis)


@st.composite
def cases(draw):
    """An array, an index for it, and the same index with some of its arrays as tensors or lists."""
    x = draw(arrays(hnp.array_shapes(min_dims=0, max_dims=4, min_side=draw(st.sampled_from([2, 2, 1, 0])), max_side=4)))
    key = draw(keys(x.shape))
    try:
        x[key]
    except IndexError:
        # An empty mask does not broadcast with arrays that are not empty.
        key = (...,)

    def disguised(item):
        if not isinstance(item, np.ndarray):
            return item
        return draw(st.sampled_from([wg.tensor, np.array, np.ndarray.tolist if item.size and item.ndim else np.array]))(
            item
        )

    return x, key, tuple(map(disguised, key))


def places(x):
    return np.arange(x.size).reshape(x.shape)


@many
@given(cases(), st.sampled_from([wg.tensor, scattered]))
def test_reading_and_its_gradient(case, make_tensor):
    x, key, our_key = case
    tensor = make_tensor(x).detach().requires_grad_()
    picked = tensor[our_key]
    np.testing.assert_array_equal(picked.numpy(), np.asarray(x[key]), strict=True)
    if picked.size:
        assert (picked._storage is tensor._storage) == np.shares_memory(x[key], x)

    weights = np.arange(1, picked.size + 1, dtype="f4").reshape(picked.shape)
    picked.backward(weights)
    expected = np.bincount(np.ravel(places(x)[key]), weights.ravel(), x.size)
    np.testing.assert_array_equal(tensor.grad.numpy(), expected.reshape(x.shape))


@many
@given(cases(), st.sampled_from([wg.tensor, scattered]), st.data())
def test_assignment_and_its_gradients(case, make_tensor, data):
    x, key, our_key = case
    shape = x[key].shape
    trailing = shape[data.draw(st.integers(0, len(shape))) :]
    value = data.draw(arrays(tuple(data.draw(st.sampled_from([size, size, 1])) for size in trailing)))
    # Number the old and the new elements, and let NumPy say which of them ends up where.
    sources = places(x)
    for place, source in zip(
        np.ravel(places(x)[key]), np.broadcast_to(x.size + places(value), shape).flat, strict=True
    ):
        sources.flat[place] = source
    expected = np.concatenate([x.ravel(), value.ravel()])[sources]

    tensor = make_tensor(x)
    tensor[our_key] = value
    np.testing.assert_array_equal(tensor.numpy(), expected)

    leaves = [wg.tensor(each, requires_grad=True) for each in (x, value)]
    tensor = leaves[0].copy()
    tensor[our_key] = leaves[1]
    np.testing.assert_array_equal(tensor.numpy(), expected)
    weights = (1 + places(x)).astype("f4")
    tensor.backward(weights)
    found = [np.zeros(leaf.size) if leaf.grad is None else leaf.grad.numpy().ravel() for leaf in leaves]
    np.testing.assert_array_equal(
        np.concatenate(found), np.bincount(sources.ravel(), weights.ravel(), x.size + value.size)
    )


@pytest.mark.parametrize(
    "key",
    [
        np.s_[0, :, [1, 2]],
        np.s_[:, 0, [1, 2]],
        np.s_[:, [0], ..., [1, 2]],
        np.s_[:, [0], None, [1, 2]],
        np.s_[[[0], [1]], ::-1, [3, 3, 0]],
        np.s_[:, True, 1],
        np.s_[False],
        np.s_[[]],
        np.zeros((2, 0), bool),
        np.s_[1, :, np.array([True, False, True, True])],
        np.s_[:, np.eye(3, 4, dtype=bool)],
        np.s_[(0, 1), (2, 0)],
        np.s_[range(2), np.int8(1), np.uint16(1) :],
        np.s_[:: 2**70, -(2**70) :],
    ],
    ids=str,
)
def test_where_the_axes_of_arrays_go(key):
    x = np.arange(24, dtype="i4").reshape(2, 3, 4)
    tensor = wg.tensor(x)
    np.testing.assert_array_equal(tensor[key].numpy(), x[key], strict=True)
    for value in (-1, -np.arange(x[key].shape[-1]), x[key] + 100):
        x[key] = tensor[key] = value
        np.testing.assert_array_equal(tensor.numpy(), x)


@pytest.mark.parametrize("key", [np.s_[[2, 0, 2]], np.s_[:, [1, 1, 0], 4:], np.s_[::-1, [2], 1:5], np.s_[..., [7, 0]]])
def test_rows_that_move_as_vectors(key):
    x = np.arange(72, dtype="f4").reshape(3, 3, 8)
    with gpu_kernels():
        tensor = wg.tensor(x, requires_grad=True)
        tensor[key].backward(x[key])
        expected = np.zeros_like(x)
        np.add.at(expected, key, x[key])
        np.testing.assert_array_equal(tensor.grad.numpy(), expected)
        with wg.no_grad():
            tensor[key] = -tensor[key]
        x[key] = -x[key]
        np.testing.assert_array_equal(tensor.numpy(), x)


@pytest.mark.parametrize("key", [1, np.s_[1:], np.s_[0, 1], [2, 0, 2], np.array([True, False, True]), ...], ids=str)
def test_augmented_assignment(key):
    x = np.arange(1, 7, dtype="f4").reshape(3, 2)
    leaf, factor = wg.tensor(x, requires_grad=True), wg.tensor(3.0, requires_grad=True)
    tensor = leaf.copy()
    tensor[key] *= factor
    tensor.sum().backward()
    scales = np.ones_like(x)
    scales[key] = 3
    np.testing.assert_array_equal(tensor.numpy(), x * scales)
    np.testing.assert_array_equal(leaf.grad.numpy(), scales)
    assert factor.grad.item() == x[scales == 3].sum()


def test_adding_to_a_slice_writes_it_once():
    x = wg.zeros((4, 5))
    with counting() as count:
        x[1:3] += 1
    assert count.kernels <= 2
    assert x.sum().item() == 10


def test_assigning_a_detached_view_to_itself_cuts_the_gradient():
    leaf = wg.ones(3, requires_grad=True)
    x = leaf.copy()
    x[1:] = x.detach()[1:]
    x.sum().backward()
    assert leaf.grad.tolist() == [1, 0, 0]


def test_values_that_overlap_their_target():
    x = wg.tensor([0, 1, 2, 3])
    x[0], x[1] = x[1], x[0]
    assert x.tolist() == [1, 0, 2, 3]
    x[[3, 2, 1, 0]] = x
    assert x.tolist() == [3, 2, 0, 1]
    x[x] = x[::-1]
    assert x.tolist() == [2, 3, 0, 1]
    x[1:] = x[:-1]
    assert x.tolist() == [2, 2, 3, 0]


def test_a_list_of_tensors_is_assigned_with_its_gradients():
    leaf, x = wg.tensor([2.0, 3.0], requires_grad=True), wg.zeros(3)
    x[[2, 0]] = [leaf[:1].sum(), leaf[1] * 5]
    x.sum().backward()
    assert (x.tolist(), leaf.grad.tolist()) == ([15, 0, 2], [1, 5])


def test_the_last_of_many_writes_wins():
    indices = np.random.default_rng(0).integers(0, 256, 5000)
    expected, x = np.zeros(256, "i4"), wg.zeros(256, wg.int32)
    np.maximum.at(expected, indices, np.arange(5000))
    x[wg.tensor(indices)] = wg.arange(5000)
    np.testing.assert_array_equal(x.numpy(), expected)


@pytest.mark.parametrize("key", [0, [0], np.array([True, False])], ids=str)
def test_assignment_converts_to_the_type_of_the_target(key):
    for dtype, value in [("u4", 2**32 - 1), ("i4", 16777217.9), ("i4", np.float64(-16777217)), ("?", 7), ("f2", 0.1)]:
        x, expected = wg.zeros(2, dtype), np.zeros(2, dtype)
        x[key] = expected[key] = value
        np.testing.assert_array_equal(x.numpy(), expected, strict=True)
    for dtype, value, error in [("i4", 2**31, OverflowError), ("u4", -1, OverflowError), ("i4", np.nan, ValueError)]:
        with pytest.raises(error, match="assignment"):
            wg.zeros(2, dtype)[key] = value


def test_masked_fills_and_integer_arrays_replay():
    def edit(x, indices):
        x = x.copy()
        x[x < 0] = 0
        x[x[:, 0] > 1] = x[0]
        x[indices] = x[indices[::-1]] + 1
        return x[indices, [0, 1, 0]]

    captured, random = wg.capture(edit), np.random.default_rng(0)
    for _ in range(3):
        x, indices = random.normal(0, 2, (6, 2)).astype("f4"), random.permutation(6)[:3]
        np.testing.assert_array_equal(captured(wg.tensor(x), wg.tensor(indices)).numpy(), edit(x, indices))


@pytest.mark.parametrize(
    ("key", "error", "pattern"),
    [
        (3, IndexError, "index 3 is out of range for axis 0 with size 3"),
        ((None, 0, [0, -3]), IndexError, "index -3 is out of range for axis 1 with size 2"),
        (np.array([2**32]), IndexError, "index 4294967296"),
        ((0, 0, 0), IndexError, "too many"),
        ((..., ...), IndexError, "one ellipsis"),
        (1.0, IndexError, "not float"),
        ("name", IndexError, "not str"),
        (np.zeros(2), IndexError, "not float64"),
        ([True, False], IndexError, r"mask of shape \(2,\)"),
        (([0, 1], [0, 1, 0]), IndexError, "cannot be broadcast"),
        (np.s_[::0], ValueError, "cannot be zero"),
        (np.s_[:1.0], TypeError, "bounds of a slice"),
    ],
    ids=str,
)
def test_bad_indices_raise_at_the_call(key, error, pattern):
    x = wg.ones((3, 2))
    with pytest.raises(error, match=pattern):
        x[key]
    with pytest.raises(error, match=pattern):
        x[key] = 0
    assert x.sum().item() == 6


@pytest.mark.parametrize("key", [np.s_[:2], [0, 1], np.array([True, True, False])], ids=str)
def test_bad_assignments(key):
    with pytest.raises(ValueError, match="cannot broadcast"):
        wg.ones((3, 2))[key] = wg.ones(3)
    with pytest.raises(ValueError, match="read-only"):
        wg.broadcast_to(wg.ones(2), (3, 2))[key] = 0
    with pytest.raises(RuntimeError, match="leaf"):
        wg.ones(3, requires_grad=True)[key] = 0


def test_a_bad_index_on_the_device_raises_by_the_next_readback_and_writes_nothing():
    x = wg.zeros((2, 3))
    x[wg.tensor([0, 1]), wg.tensor([3, 1])] = wg.tensor([5.0, 6.0])
    with pytest.raises(IndexError, match="index 3 is out of range for axis 1 with size 3"):
        x.numpy()
    assert x.tolist() == [[0, 0, 0], [0, 6, 0]]


def test_scatter_add_with_an_index_for_each_element():
    """Broadcasting these updates over whole rows would fit too, but nobody means that."""
    x, updates = wg.zeros((2, 3), requires_grad=True), wg.tensor([[1.0, 2.0, 3.0]], requires_grad=True)
    out = wg.scatter_add(x, [[0, 1, 0]], updates)
    out.backward(np.arange(6.0).reshape(2, 3))
    assert out.tolist() == [[1, 0, 3], [0, 2, 0]]
    assert (x.grad.tolist(), updates.grad.tolist()) == ([[0, 1, 2], [3, 4, 5]], [[0, 4, 2]])
    assert wg.scatter_add(x, [[2, 2], [0, -1]], [[1, 2], [3, 4]], axis=1).tolist() == [[0, 0, 3], [3, 0, 4]]
    with pytest.raises(IndexError, match="outside axis 1"):
        wg.scatter_add(x, [[0, 1]], [[1, 2]], axis=1)
