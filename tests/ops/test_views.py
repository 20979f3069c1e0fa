"""Which results share memory, and gradients through views and in-place writes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wgtensor as wg
from tests.ops.programs import COPIES, WRITES, fitted, views
from tests.support import counting, unfused

CHANGES = WRITES | {"multiply": lambda xp, x, y: x.__imul__(fitted(xp, y, x))}


def leaf(*values):
    return wg.tensor(values, wg.float32, requires_grad=True)


def start(xp, first, second):
    constant = xp.zeros((3, 4), first.dtype) + 0.5
    return [first * 1.5, second.copy(), constant]


def weighted_sum(pool):
    return sum((each * np.cos(np.arange(each.size) + i).reshape(each.shape)).sum() for i, each in enumerate(pool))


def run(xp, program, *inputs):
    pool = start(xp, *inputs)
    for step, places, appends in program:
        result = step(xp, *(pool[place] for place in places))
        pool += [result] if appends else []
    return pool


@settings(max_examples=4 * settings.default.max_examples)
@given(data=st.data())
def test_gradients_through_any_views_and_writes(data):
    """The oracle is NumPy with a tiny imaginary step, which gives derivatives exact to rounding."""
    random = np.random.default_rng(0)
    inputs = [random.uniform(-1, 1, shape) for shape in [(3, 4), (4,)]]
    program, pool = [], start(np, *inputs)
    for _ in range(10):
        first, second = (len(pool) - 1 - data.draw(st.integers(0, len(pool) - 1)) for _ in range(2))
        kind = data.draw(st.sampled_from(["write", "view", "write", "view", "copy"]))
        if kind == "view":
            _, step = data.draw(views(pool[first].shape))
            if isinstance(step(np, pool[first]), np.ndarray):
                program.append((step, [first], True))
        elif kind == "copy":
            program.append((COPIES[data.draw(st.sampled_from(sorted(COPIES)))], [first, second], True))
        elif pool[first].flags.writeable:
            write = CHANGES[data.draw(st.sampled_from(sorted(CHANGES)))]
            # A product saves its other factor, which a later step might change.
            alone = write is CHANGES["multiply"]
            step = lambda xp, x, y, write=write, alone=alone: write(xp, x, y.copy() if alone or xp is np else y)  # noqa: E731
            program.append((step, [first, second], False))
        pool = run(np, program, *inputs)

    leaves = [wg.tensor(each, requires_grad=True) for each in inputs]
    # Fused, nearly every program would compile shaders of its own.
    with unfused():
        loss = weighted_sum(run(wg, program, *leaves))
        loss.backward()
    assert loss.item() == pytest.approx(weighted_sum(pool), rel=1e-4, abs=1e-4)
    for which, tensor in enumerate(leaves):
        expected = np.zeros(tensor.shape)
        for place in np.ndindex(tensor.shape):
            stepped = [each.astype(complex) for each in inputs]
            stepped[which][place] += 1e-20j
            expected[place] = weighted_sum(run(np, program, *stepped)).imag * 1e20
        np.testing.assert_allclose(0 * expected if tensor.grad is None else tensor.grad, expected, 1e-4, 1e-4)


@pytest.mark.parametrize(
    "step",
    [
        lambda xp, x: xp.moveaxis(x, 0, -1),
        lambda xp, x: xp.swapaxes(x, 0, 1),
        lambda xp, x: xp.expand_dims(x.T, 1),
        lambda xp, x: xp.unstack(x, axis=1)[2],
        lambda xp, x: xp.split(x, 2)[1],
        lambda xp, x: xp.atleast_3d(x),
        lambda xp, x: xp.einsum("ij->ji", x),
        lambda xp, x: xp.einsum("ii->i", x[:, :2]),
        lambda xp, x: xp.ravel(x),
        lambda xp, x: xp.ravel(x[:, 0]),
        lambda xp, x: x.flatten(),
        lambda xp, x: x.astype("float32"),
        lambda xp, x: x.sum(axis=()),
        lambda xp, x: x[:1].max(axis=0),
        lambda xp, x: xp.concat([x]),
        lambda xp, x: xp.roll(x, 0),
        lambda xp, x: xp.tile(x, 1),
        lambda xp, x: xp.repeat(x, 1),
        lambda xp, x: xp.pad(x, 0),
        lambda xp, x: xp.pad(x, 0, "edge"),
        lambda xp, x: +x,
    ],
)
def test_results_share_memory_exactly_where_numpys_do(step):
    array = np.arange(6, dtype="f4").reshape(2, 3)
    tensor = wg.tensor(array)
    step(np, array)[...] = -1
    step(wg, tensor)[...] = -1
    np.testing.assert_array_equal(tensor, array)


def test_views_run_no_kernel():
    x = wg.tensor(np.zeros((2, 3, 4)))
    with counting() as count:
        kept = [wg.flip(x), wg.moveaxis(x, 0, 2), wg.diagonal(x), *wg.unstack(x), x.reshape(6, 4).T.unsqueeze(0)]
    assert (count.kernels, len(kept)) == (0, 6)


def test_a_write_to_a_strided_view_changes_the_base():
    base = wg.arange(6.0)
    x = base.reshape(2, 3).T
    x += 1
    assert (x.tolist(), base.tolist()) == ([[1, 4], [2, 5], [3, 6]], [1, 2, 3, 4, 5, 6])


def test_one_buffer_on_both_sides():
    x = wg.arange(4.0).reshape(2, 2)
    x += x.T
    assert wg.concat([x, x]).tolist() == [[0, 3], [3, 6]] * 2


@pytest.mark.parametrize("key", [..., 0, (0, 0), (slice(None), 1), [0], np.eye(2, 3, dtype=bool)])
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[:1, ...].detach().expand(2, 3)[::-1]])
def test_a_broadcast_view_is_read_only(key, part):
    x = wg.zeros(3)
    with pytest.raises(ValueError, match="read-only"):
        part(wg.broadcast_to(x, (2, 3)))[key] = 1
    assert x.tolist() == [0, 0, 0]


def test_part_of_a_broadcast_view_is_read_only():
    row = wg.broadcast_to(wg.zeros(3), (2, 3))[0].detach()
    with pytest.raises(ValueError, match="read-only"):
        row += 1


def test_reshape_can_refuse_or_insist_on_a_copy():
    x = wg.zeros((2, 3))
    with pytest.raises(ValueError, match="without a copy"):
        x.T.reshape(6, copy=False)
    x.reshape(6, copy=True).fill(1)
    assert not x.any()


def test_changing_a_saved_tensor_through_a_view_raises():
    y = leaf(1, 2) * 2
    loss = (y * y).sum()
    y[::-1][0] = 5
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_a_leaf_changes_only_under_no_grad():
    x = leaf(1, 2)
    with pytest.raises(RuntimeError, match="leaf"):
        x[:1] += 1
    with wg.no_grad():
        x[:1] += 1
    assert (x.tolist(), x.is_leaf, x.requires_grad) == ([2, 2], True, True)


def test_a_view_from_no_grad_cannot_change_its_base_behind_the_graph():
    y = leaf(1, 2) * 2
    with wg.no_grad():
        first = y[:1]
    with pytest.raises(RuntimeError, match="taken under no_grad"):
        first[...] *= 3


def test_an_older_view_follows_a_base_that_gains_a_history():
    x, buffer = leaf(1, 2), wg.zeros(4)
    odd = buffer[1::2]
    buffer[:2] = x * x
    odd.sum().backward()
    assert x.grad.tolist() == [0, 4]


def test_an_older_view_of_a_broadcast_leaf_refuses_to_guess():
    rows = wg.broadcast_to(wg.ones(3), (2, 3)).detach()
    first = rows[0]
    rows.requires_grad_()
    with pytest.raises(RuntimeError, match="broadcast"):
        first.sum().backward()


def test_a_write_converts_the_gradient_back():
    x, halves, integers = leaf(1, 2), wg.zeros((3, 2), wg.float16), wg.zeros(2, wg.int32)
    halves[1:] = x
    integers[:] = x
    halves.sum().backward()
    assert (x.grad.dtype, x.grad.tolist(), integers.requires_grad) == (wg.float32, [2, 2], False)


def test_gradients_that_come_from_one_tensor_do_not_share_memory():
    a, b = leaf(1, 2), leaf(3, 4)
    (wg.concat([a + b, a.T]) * wg.ones(4)).sum().backward()
    a.grad.zero_()
    assert b.grad.tolist() == [1, 1]


def test_a_failed_write_changes_nothing():
    x = leaf(1, 2)
    y = x * 2
    with pytest.raises(ValueError, match="broadcast"):
        y[...] = wg.ones(3)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([2, 4], [2, 2])


@pytest.mark.parametrize("convert", [wg.astype, wg.asarray])
@pytest.mark.parametrize("beyond", [np.uint32(2**31), np.float32(2**31), np.float32(-3e9)], ids=str)
def test_a_number_that_only_int64_holds_is_refused(convert, beyond):
    with pytest.raises(OverflowError, match="does not fit in int32"):
        convert(wg.tensor(np.array([7, beyond], beyond.dtype)), np.int64).numpy()


def test_conversions_that_numpy_makes_in_32_bits_are_not_refused():
    assert wg.tensor([-(2.0**31), 2.0**31 - 128]).astype(int).tolist() == [-(2**31), 2**31 - 128]
    assert wg.tensor([2**32 - 1], wg.uint32).astype(wg.int32).tolist() == [-1]
