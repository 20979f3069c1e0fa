"""Tensors among other libraries: NumPy's protocols, DLPack, pickle, einops and the Array API standard."""

import copy
import inspect
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest

import wgtensor as wg
from wgtensor import nn

A = np.arange(24, dtype="f4").reshape(2, 3, 4)


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


def test_numpy_reads_tensors():
    x = wg.tensor(A).T
    np.testing.assert_array_equal(np.asarray(x), A.T, strict=True)
    assert np.array(x, np.float64).dtype == np.float64
    assert (np.shape(x), np.ndim(x), np.size(x, 0)) == ((4, 3, 2), 3, 4)
    assert np.array([x.max(), x.min()]).tolist() == [23, 0]
    assert A[wg.tensor([1, 0])].tolist() == A[[1, 0]].tolist()
    file = io.BytesIO()
    np.save(file, x)
    assert np.load(io.BytesIO(file.getvalue())).tolist() == A.T.tolist()
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)


@pytest.mark.parametrize(
    ("step", "gradient"),
    [
        (lambda x: np.array([2.0, 3.0]) * x, [2, 3]),
        (lambda x: np.float32(2) * x, [2, 2]),
        (lambda x: np.array([[1.0, 4.0]]) @ x, [1, 4]),
        (np.square, [2, 4]),
        (lambda x: np.maximum(x, 1.5), [0, 1]),
        (lambda x: np.mean(x, axis=0, keepdims=True), [0.5, 0.5]),
        (lambda x: np.concatenate([np.ones(1), x, x]), [2, 2]),
        (lambda x: np.where(x > 1, x, 0), [0, 1]),
        (lambda x: np.einsum("i,i", x, x), [2, 4]),
        (lambda x: np.add(x, x, out=wg.zeros(2)), [2, 2]),
    ],
)
def test_numpy_functions_run_ours_and_keep_gradients(step, gradient):
    x = wg.tensor([1.0, 2.0], requires_grad=True)
    step(x).sum().backward()
    assert x.grad.tolist() == gradient


@pytest.mark.parametrize("step", [np.linalg.eig, np.roots, np.i0, np.spacing, np.add.reduce])
def test_other_numpy_functions_refuse(step):
    with pytest.raises(TypeError, match=r"no counterpart.*tensor.numpy\(\)"):
        step(wg.ones((2, 2)))


def test_an_array_cannot_hold_a_tensor_result():
    array = np.zeros(2)
    with pytest.raises(TypeError, match="NumPy array"):
        array += wg.ones(2)


@pytest.mark.parametrize("dtype", ["bool", "int32", "uint32", "float16", "float32"])
def test_dlpack_with_numpy(dtype):
    array = A.astype(dtype).T
    np.testing.assert_array_equal(np.from_dlpack(wg.from_dlpack(array)[::-1]), array[::-1], strict=True)


def test_dlpack_with_pytorch():
    torch = pytest.importorskip("torch")
    assert torch.from_dlpack(wg.from_dlpack(torch.tensor(A).mT) + 1).tolist() == (A.mT + 1).tolist()


@pytest.mark.parametrize("options", [{"copy": False}, {"dl_device": (2, 0)}])
def test_dlpack_refuses_what_the_host_cannot_give(options):
    with pytest.raises(BufferError, match="DLPack"):
        wg.ones(2).__dlpack__(**options)


@pytest.mark.parametrize("duplicate", [through_pickle, copy.deepcopy, copy.copy])
class TestCopies:
    @pytest.mark.parametrize("key", [..., (0, slice(None, None, -2)), (0, 0, 0, ...), slice(0)])
    def test_are_equal_and_independent(self, duplicate, key):
        original = wg.tensor(A, wg.float16)[key]
        twin = duplicate(original)
        original += 1
        np.testing.assert_array_equal(twin.numpy(), A.astype("f2")[key], strict=True)

    def test_keep_subclass_attributes_and_requires_grad(self, duplicate):
        weight = nn.Parameter(A)
        weight.note = "decay"
        twin = duplicate(weight)
        twin.sum().backward()
        assert (type(twin), twin.note, twin.is_leaf, weight.grad) == (nn.Parameter, "decay", True, None)
        assert twin.grad.shape == A.shape
        assert not duplicate(nn.Parameter(A, requires_grad=False)).requires_grad


@pytest.mark.parametrize("duplicate", [through_pickle, copy.deepcopy])
def test_tied_tensors_stay_tied(duplicate):
    weight = nn.Parameter(np.eye(2, 3))
    first, second, transposed, detached = duplicate([weight, weight, weight.T, weight.detach()])
    transposed[0].sum().backward()
    with wg.no_grad():
        first += 1
    assert first is second
    assert first.grad.tolist() == [[1, 0, 0]] * 2
    assert transposed.T.tolist() == detached.tolist() == (weight + 1).tolist()


def test_deepcopy_copies_the_gradient():
    x = wg.tensor([1.0], requires_grad=True)
    x.backward()
    twin = copy.deepcopy(x)
    x.backward()
    assert (twin.grad.item(), x.grad.item()) == (1, 2)


def test_a_pickled_row_leaves_its_table_behind():
    assert len(pickle.dumps(wg.zeros((1000, 10))[3])) < 1000


@pytest.mark.parametrize("api", ["einops", "einops.array_api"])
def test_einops(api):
    einops = pytest.importorskip(api)
    for step in (
        lambda x: einops.rearrange(x, "a b (c d) -> (d a) c b", d=2),
        lambda x: einops.rearrange([x, x], "n a b c -> a (n b) c"),
        lambda x: einops.reduce(x, "a b c -> b", "mean"),
        lambda x: einops.repeat(x, "a b c -> a (b 2) c 3"),
        lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "a * c"), "a * c")[1],
    ):
        result = step(wg.tensor(A, requires_grad=True))
        assert result.requires_grad
        assert result.tolist() == step(A).tolist()


def test_einops_imported_first():
    pytest.importorskip("einops")
    code = "import einops, wgtensor as wg; assert einops.einsum(wg.ones((2, 3)), 'a b -> b a').shape == (3, 2)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.parametrize(
    "step",
    [
        lambda xpx, x: xpx.atleast_nd(x, ndim=4),
        lambda xpx, x: xpx.at(x, (0, 1)).add(2, copy=True),
        lambda xpx, x: xpx.at(x, x > 3).set(0, copy=True),
        lambda xpx, x: xpx.apply_where(x > 2, x, lambda each: each * 2, fill_value=-1),
        lambda xpx, x: xpx.cov(x),
        lambda xpx, x: xpx.create_diagonal(x[0], offset=1),
        lambda xpx, x: xpx.isclose(x, x[::-1]),
        lambda xpx, x: xpx.kron(x, x),
        lambda xpx, x: xpx.nunique(x),
        lambda xpx, x: xpx.one_hot(x.argmax(1), 3),
        lambda xpx, x: xpx.pad(x, 1),
        lambda xpx, x: xpx.setdiff1d(x[0], x[1]),
        lambda xpx, x: xpx.sinc(x / 4),
    ],
)
def test_array_api_extra(step):
    xpx = pytest.importorskip("array_api_extra")
    array = np.array([[1, 5, 2], [4, 5, 9]], "f4")
    result = step(xpx, wg.tensor(array))
    assert isinstance(result, wg.Tensor)
    np.testing.assert_allclose(result.numpy(), step(xpx, array), rtol=1e-5, atol=1e-6)


def test_namespace_and_device():
    x = wg.ones(2)
    assert x.__array_namespace__() is x.__array_namespace__(api_version=wg.__array_api_version__) is wg
    assert x.device == wg.current_device() == wg.__array_namespace_info__().default_device()
    assert x.to_device(x.device) is x
    with pytest.raises(ValueError, match="2020"):
        x.__array_namespace__(api_version="2020.01")
    with pytest.raises(ValueError, match="to_device"):
        x.to_device("cuda")


def signature_faults(name, standard, ours):
    """The ways to call `standard` that `ours` would refuse, or would understand differently."""
    wanted, given = (list(inspect.signature(each).parameters.values()) for each in (standard, ours))
    by_name = {each.name: each for each in given if each.kind is not each.POSITIONAL_ONLY}
    for place, parameter in enumerate(wanted):
        if parameter.kind is parameter.KEYWORD_ONLY:
            fits = parameter.name in by_name
        elif place >= len(given) or given[place].kind is parameter.KEYWORD_ONLY:
            fits = False
        else:
            fits = parameter.kind is not parameter.POSITIONAL_OR_KEYWORD or by_name.get(parameter.name) is given[place]
        if not fits:
            yield f"{name}({parameter})"


def test_the_whole_standard_is_there():
    strict = pytest.importorskip("array_api_strict")
    unsupported = {"int8", "int16", "uint8", "uint16", "uint64"}
    names = (
        {name for name in strict.__all__ if "strict" not in name.lower()} - unsupported - {"Device", "fft", "linalg"}
    )
    assert sorted(name for name in names if not hasattr(wg, name)) == []
    pairs = [(name, getattr(strict, name), getattr(wg, name)) for name in sorted(names)]
    array = type(strict.asarray(0))
    members = {name for name in vars(array) if not name.startswith("_") or callable(vars(array)[name])}
    members = {name for name in members if name.endswith("__") or not name.startswith("_")} - {"__buffer__"}
    assert sorted(name for name in members if not hasattr(wg.Tensor, name)) == []
    pairs += [(name, vars(array)[name], getattr(wg.Tensor, name)) for name in ("to_device", "__dlpack__")]
    assert [fault for pair in pairs if inspect.isfunction(pair[1]) for fault in signature_faults(*pair)] == []
