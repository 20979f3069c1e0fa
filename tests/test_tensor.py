"""Tensor's operators, methods and conversions behave as ndarray's do."""

import inspect
import operator
import subprocess
import sys

import numpy as np
import pytest

import wgtensor as wg
from tests.support import counting

A = np.array([[7, 2, 5], [1, 6, 3]], "i4")
B = np.array([2, 1, 3], "i4")
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]


def assert_same(tensor, expected):
    assert isinstance(tensor, wg.Tensor)
    assert (tensor.shape, tensor.dtype.kind) == (expected.shape, expected.dtype.kind)
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("name", [*ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge"])
def test_binary_operators_take_any_operand_on_either_side(name):
    apply = getattr(operator, f"__{name}__")
    for other in (wg.tensor(B), B, B.tolist(), 2, np.int64(2)):
        assert_same(apply(wg.tensor(A), other), apply(A, np.asarray(other)))
        assert_same(apply(other, wg.tensor(A)), apply(np.asarray(other), A))


@pytest.mark.parametrize("name", ARITHMETIC)
def test_in_place_operators_write_through_views(name):
    apply, array = getattr(operator, f"__i{name}__"), A.astype("f4" if name == "truediv" else "i4")
    tensor = wg.tensor(array)
    row = tensor[1]
    assert apply(row, B) is row
    apply(array[1], B)
    assert_same(tensor, array)


def test_matmul_operators():
    a, square = A.astype("f4"), np.eye(3, dtype="f4")[::-1]
    assert_same(wg.tensor(a) @ a.T, a @ a.T)
    assert_same(a.T @ wg.tensor(a), a.T @ a)
    tensor = same = wg.tensor(a)
    tensor @= square
    assert_same(same, a @ square)


@pytest.mark.parametrize(
    "step",
    [
        operator.neg,
        operator.pos,
        operator.invert,
        abs,
        lambda x: divmod(x, 4)[1],
        lambda x: divmod(9, x)[0],
        lambda x: x.T,
        lambda x: x.mT,
        lambda x: x.real - x.imag + x.conj(),
        lambda x: x.reshape(3, -1),
        lambda x: x.reshape((6,)),
        lambda x: x.transpose(),
        lambda x: x.transpose(1, 0),
        lambda x: x.transpose((0, 1)),
        lambda x: x.swapaxes(0, 1).ravel(),
        lambda x: x.T.flatten(),
        lambda x: x[None].squeeze(0),
        lambda x: x.view(),
        lambda x: x.diagonal(1),
        lambda x: x.trace(),
        lambda x: x.repeat(2, 0),
        lambda x: x.take([2, 0], axis=1),
        lambda x: x.dot(B),
        lambda x: x.clip(2, 5),
        lambda x: (x / 3).round(1),
        lambda x: x.astype(float),
        lambda x: x.sum(0) + x.prod(0) + x.max(0) + x.min(0) + x.argmax(0) + x.argmin(0),
        lambda x: x.mean(1) + x.var(1) + x.std(1, ddof=1),
        lambda x: (x > 1).all(1) ^ (x > 6).any(1),
        lambda x: x.cumsum() + x.cumprod(),
        lambda x: x.argsort(),
        lambda x: (x > 2).nonzero()[1],
        lambda x: x[1, :2].searchsorted(B),
        lambda x: x.sort() or x,
        lambda x: x[0].fill(4) or x,
    ],
)
def test_methods_match_ndarrays(step):
    assert_same(step(wg.tensor(A)), step(A.copy()))


def test_attributes_match_ndarrays():
    array = np.zeros((2, 3), "f2")
    for name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides"):
        assert getattr(wg.tensor(array).T, name) == getattr(array.T, name)
    assert wg.tensor(A).T.tobytes() == A.T.tobytes()
    assert [wg.tensor(A).item(*index) for index in [(4,), (0, 2), ((1, 2),)]] == [6, 5, 3]


def test_pytorch_methods():
    x = wg.tensor(A)
    assert (x.numel(), x.dim(), x.float().dtype, x.half().dtype) == (6, 2, wg.float32, wg.float16)
    assert x.unsqueeze(0).permute(2, 0, 1).expand(4, -1, 5, -1).flatten(1, 2).shape == (4, 15, 2)
    assert (x.contiguous() is x, x.T.is_contiguous(), x.T.contiguous().is_contiguous()) == (True, False, True)
    assert x.masked_fill(x > 4, -1).tolist() == [[-1, 2, -1], [1, -1, 3]]
    clone = x.clone()
    assert x.view(-1)[:2].zero_().tolist() == [0, 0]
    assert x[1].copy_(B).tolist() == B.tolist()
    assert (x.tolist(), clone.tolist()) == ([[0, 0, 5], [2, 1, 3]], A.tolist())


def test_data_changes_a_leaf_in_place():
    x = wg.tensor([1.0, 2.0], requires_grad=True)
    x.data -= 1
    assert x.tolist() == [0, 1]
    x.data = wg.tensor([5.0, 6.0])
    assert (x.tolist(), x.requires_grad) == ([5, 6], True)
    with pytest.raises(ValueError, match="keeps its shape"):
        x.data = wg.ones(1)


@pytest.mark.parametrize("wrap", [lambda step: step, wg.capture])
def test_assigning_data_leaves_earlier_aliases_alone(wrap):
    weight, shadow = wg.nn.Parameter([1.0]), wg.tensor([9.0])
    optimizer = wg.optim.SGD([weight], lr=1.0)
    step = wrap(lambda: (optimizer.zero_grad(), weight.sum().backward(), optimizer.step(), weight.detach() * 1)[-1])
    for expected in range(0, -4, -1):
        assert step().item() == expected
        backup = weight.data
        weight.data = shadow
        assert (step().item(), backup.item(), shadow.item()) == (8, expected, 9)
        weight.data = backup


def test_retain_grad_accumulates_once_a_pass():
    y = wg.tensor([1.0, 2.0], requires_grad=True) * 2
    y.retain_grad()
    y.retain_grad()
    loss = (y * y).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert y.grad.tolist() == [8, 16]


def test_containers():
    x = wg.tensor(A)
    assert (len(x), 6 in x, 4 in x, "6" in x) == (2, True, False, False)
    assert [row.tolist() for row in x] == A.tolist()
    assert [row.tolist() for row in reversed(x)] == A[::-1].tolist()
    for function in (len, iter):
        with pytest.raises(TypeError, match="zero-dimensional"):
            function(x.sum())


def test_tensors_hash_by_identity_and_differ_from_other_objects():
    x, y = wg.ones(2), wg.ones(2)
    assert {x: "x", y: "y"}[y] == "y"
    assert (operator.eq(x, None), x != "text") == (False, True)
    with pytest.raises(TypeError, match="unsupported operand"):
        x + object()


def test_python_scalars():
    x = wg.tensor(-2.75)
    assert (bool(x), int(x), float(x), complex(x), f"{x:.1f}", f"{x}") == (True, -2, -2.75, -2.75, "-2.8", "-2.75")
    assert "abc"[wg.tensor(1)] == "b"
    assert round(x, 1).item() == pytest.approx(-2.8)
    for function, error in [(bool, ValueError), (int, TypeError), (float, TypeError), (wg.Tensor.item, ValueError)]:
        with pytest.raises(error, match=r"shape \(2,\)"):
            function(wg.ones(2))
    for index in (x, wg.tensor([1]), wg.tensor(True)):
        with pytest.raises(TypeError, match="integer tensor"):
            operator.index(index)


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: wg.tensor([[1, 2], [3, 4]]), "tensor([[1, 2],\n        [3, 4]])"),
        (lambda: wg.tensor(0.5, requires_grad=True), "tensor(0.5, requires_grad=True)"),
        (lambda: wg.tensor([np.nan], wg.float16), "tensor([nan], dtype=float16)"),
        (lambda: wg.zeros((0, 2)), "tensor([], shape=(0, 2), dtype=float32)"),
        (lambda: wg.arange(2000), "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,))"),
    ],
)
def test_repr(make, text):
    assert repr(make()) == text


@pytest.mark.parametrize("shape", [(), (3, 2), (1001,), (7, 8, 9, 2), (1, 40, 1, 40)])
def test_str_is_numpys(shape):
    array = np.random.default_rng(0).normal(size=shape).astype("f4")
    assert str(wg.flip(wg.tensor(array)).T) == str(np.flip(array).T)


def test_printing_a_huge_tensor_reads_only_its_corners():
    huge = wg.broadcast_to(wg.arange(40_000), (50_000, 40_000))
    assert "39999]], shape=(50000, 40000))" in repr(huge)


def test_printing_is_safe_under_capture():
    texts = []
    step = wg.capture(lambda x: (texts.append(f"{x + 1}"), x * 2)[1])
    assert step(wg.ones(2)).tolist() == [2, 2]
    assert texts == ["tensor(<no values under capture>, shape=(2,), dtype=float32)"]


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24.0).reshape(4, 6)[::-2, 1::2],
        np.asfortranarray(A),
        A.astype(">i8"),
        A.astype(">f4"),
        A.astype(">f2"),
        A.astype(">u4"),
        A.astype("u1"),
        read_only(A.copy()),
        np.broadcast_to(B, (2, 3)),
        np.frombuffer(bytes(range(9)), "i4", 2, offset=1),
        np.array(2.5),
        np.zeros((3, 0), "i8"),
        np.array([-(2**31), 2**31 - 1], "i8"),
    ],
)
def test_odd_arrays_go_in_unchanged(array):
    for tensor in (wg.tensor(array), wg.copy(array), wg.zeros((), wg.bool) + array):
        assert tensor.shape == array.shape
        assert tensor.tolist() == array.tolist()


def test_a_tensor_and_an_array_never_share_memory():
    array = A.copy()
    tensor = wg.asarray(array)
    array[...] = 0
    tensor.numpy()[...] = 1
    assert tensor.tolist() == A.tolist()


@pytest.mark.parametrize("data", [2**31, [-(2**31) - 1], np.array([0, 2**40]), np.uint64(2**63), [2**70]])
def test_integers_that_do_not_fit_are_refused(data):
    for use in (wg.tensor, wg.sum, wg.ones(1, wg.int32).__add__):
        with pytest.raises(OverflowError, match="does not fit in int32"):
            use(data)


@pytest.mark.parametrize("data", ["text", None, [b"x"], {1: 2}, np.ma.masked_array([1.0], [True])])
def test_other_data_is_refused(data):
    with pytest.raises(TypeError, match="sum: "):
        wg.sum(data)


def test_a_list_does_not_hide_gradients():
    with pytest.raises(TypeError, match="stack"):
        wg.mean([[1.0, wg.tensor(2.0, requires_grad=True)]])


def test_the_largest_rank_works():
    array = np.arange(32, dtype="f4").reshape((2, 1, 1, 1, 1, 1) * 5 + (1, 1))
    x = wg.tensor(array)
    assert_same((x.T + 1).sum(axis=(1, 7), keepdims=True), (array.T + 1).sum(axis=(1, 7), keepdims=True))
    assert_same(x.repeat(2, axis=0), array.repeat(2, axis=0))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: wg.zeros((1,) * 33), "at most 32 dimensions"),
        (lambda x: wg.tensor(np.zeros((1,) * 33)), "at most 32 dimensions"),
        (lambda x: x[(None,) * 32], "at most 32 dimensions"),
        (lambda x: wg.ones(2**31), "2,147,483,647"),
        (lambda x: wg.tensor(np.broadcast_to(0.0, (2**20, 2**20))), "2,147,483,647"),
        (lambda x: wg.broadcast_to(x, (2**16, 2**15)), "2,147,483,647"),
        (lambda x: wg.broadcast_to(x, (2**16, 1)) * wg.broadcast_to(x, (2**15,)), "2,147,483,647"),
        (lambda x: wg.tile(x, 2**40), "2,147,483,647"),
        (lambda x: wg.pad(x, 2**40, "wrap"), "2,147,483,647"),
        (lambda x: wg.concat([wg.broadcast_to(x, (2**30,))] * 2), "2,147,483,647"),
    ],
)
def test_limits_are_stated_at_once(make, message):
    x = wg.ones(1)
    with counting() as count, pytest.raises(ValueError, match=message):
        make(x)
    assert count.kernels == 0


def test_submodules_load_on_first_use():
    code = (
        "import sys, wgtensor as wg;"
        "assert not {'wgtensor.nn', 'wgtensor.models'} & set(sys.modules);"
        "assert not [each for each in sys.meta_path if type(each).__module__.startswith('wgtensor')];"
        "wg.nn.Linear, wg.optim.SGD, wg.testing.gradcheck, wg.random.seed"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_wide_types_are_narrowed():
    assert (wg.ones(1, wg.int64).dtype, wg.ones(1, wg.int32).astype(wg.float64).dtype) == (wg.int32, wg.float32)


def test_operators_name_their_receiver_self():
    strict = pytest.importorskip("array_api_strict").ones(1)
    names = [name for name in vars(type(strict)) if name in vars(wg.Tensor) and callable(getattr(wg.Tensor, name))]
    others = {name for name in names if next(iter(inspect.signature(getattr(wg.Tensor, name)).parameters)) != "self"}
    assert len(names) > 50 and others <= {"__array__", "__iter__", "__reduce__", "__repr__", "__str__"}
