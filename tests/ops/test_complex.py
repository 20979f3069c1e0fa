"""complex64: values against NumPy, gradients against finite differences, and a refusal from every other op."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wgtensor as wg
from tests.ops.records import RECORDS
from tests.support import tight_limits, unfused

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).astype("f4").view("c8")[..., 0]


def assert_close(tensor, expected, rtol=4e-6):
    """Each element is measured against its own magnitude."""
    actual, expected = tensor.numpy(), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, wg.dtypes.canonical(expected.dtype))
    np.testing.assert_allclose(actual.astype("c16"), expected.astype(actual.dtype), rtol=rtol, atol=1e-37)


def check_gradients(function, *arrays):
    """PyTorch's convention: the slope along the real part, plus i times that along the imaginary one."""
    tensors = [wg.tensor(each, requires_grad=True) for each in arrays]
    out = function(*tensors)
    weight = random(*out.shape, seed=9)
    (out * weight).real.sum().backward()
    for number, tensor in enumerate(tensors):
        expected = np.zeros(tensor.shape, "c16")
        for place in np.ndindex(tensor.shape):
            for unit in (1, 1j) if tensor.dtype is wg.complex64 else (1,):
                for sign in (1, -1):
                    moved = [each.astype(np.result_type(each, "f8")) for each in arrays]
                    moved[number][place] += sign * unit * 1e-6
                    expected[place] += sign * unit * (function(*moved) * weight).real.sum() / 2e-6
        assert tensor.grad.dtype is tensor.dtype
        np.testing.assert_allclose(tensor.grad.numpy(), expected, rtol=1e-4, atol=1e-5)


QUICK = "abs sqrt exp log"
OTHERS = "sign tanh conj real imag negative positive square reciprocal round exp2 expm1 log1p log2 log10 sin cos tan"
UNARY = QUICK.split() + [
    pytest.param(name, marks=pytest.mark.slow)
    for name in f"{OTHERS} sinh cosh asin acos atan asinh acosh atanh".split()
]


@pytest.mark.parametrize("name", UNARY)
def test_unary_functions(name):
    function = getattr(np, name)
    # Both sides of each branch cut, and the points where cuts end.
    edges = [complex(x, y) for x in (-3, -1, -0.5, -0.0, 0.0, 0.5, 1, 3) for y in (-3, -1, -0.0, 0.0, 1, 3)]
    z = np.concatenate([np.array(edges, "c8"), *(random(64) * scale for scale in (1e-12, 1e-3, 1, 8))])
    if name.startswith(("a", "log", "sqrt", "sign", "recip")):
        z = np.concatenate([z, random(32) * 1e30, random(32) * 1e-30])
    expected = function(z.astype("c16"))
    if name == "log1p":
        # NumPy's forms 1 + z first.
        expected = np.where(abs(z) < 1e-6, z, expected)
    is_finite = np.isfinite(expected)
    assert_close(function(wg.tensor(z[is_finite])), expected[is_finite])
    assert not wg.isfinite(function(wg.tensor(z[~is_finite]))).any().item()
    check_gradients(function, random(5))


def assign(z, x):
    out = z * 1
    out[::2, 1] = x[:2]
    out[[0, 2], [0, 0]] *= 2j
    return out


FUNCTIONS = {
    "arithmetic": lambda z, x: (z * z[0] - 1j * x) / (z + 2) + x / z,
    "views": lambda z, x: np.tril(np.concatenate([z.T[::-1], x[None]])[[0, 3, 0]]),
}
SLOW_FUNCTIONS = {
    "products": lambda z, x: z @ z.conj().T @ x + np.vecdot(z, z[0]),
    "powers": lambda z, x: z ** z[0] + z**-3 + 2**z + z**x,
    "where": lambda z, x: np.where(x > 0, z, x) + (z == z[1]),
    "assign": assign,
    "totals": lambda z, x: z.sum(0) * z.mean() + z.prod(1) + np.prod(z) + np.trace(z * x),
    "statistics": lambda z, x: z.var(0) + np.std(z, 1, ddof=1) + np.average(z, 0, x) + np.nanmean(z),
    "scans": lambda z, x: z.cumsum(1) + z.cumprod(0) + np.diff(z * x, axis=0).sum(),
    "einsum": lambda z, x: np.einsum("ij,kj,k->i", z, z, x),
}
ALL_FUNCTIONS = [*FUNCTIONS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_FUNCTIONS)]


@pytest.mark.parametrize("name", ALL_FUNCTIONS)
def test_functions_of_complex_and_real_tensors(name):
    function, z, x = (FUNCTIONS | SLOW_FUNCTIONS)[name], random(3, 3), np.array([0.5, -1.5, 2], "f4")
    assert_close(function(wg.tensor(z), wg.tensor(x)), function(z.astype("c16"), x), 2e-5)
    check_gradients(function, z, x)


@pytest.mark.slow
def test_second_derivatives_and_transforms():
    def function(z, x):
        return np.tril(z / (z[0] + 1j)) @ x

    z, x = random(2, 2, 2) + 3, wg.tensor([0.5, -1.5])
    wg.testing.gradcheck(lambda a, b: function(a + 1j * b, x), [z[0].real, z[0].imag], order=2)
    assert_close(wg.func.vmap(lambda each: function(each, x))(z), [function(each, x.numpy()) for each in z], 2e-5)
    step = 1e-6 * z[1].astype("c16")
    expected = (function(z[0] + step, x.numpy()) - function(z[0] - step, x.numpy())) / 2e-6
    assert_close(wg.func.jvp(lambda each: function(each, x), (z[0],), (z[1],))[1], expected, 1e-4)


@pytest.mark.slow
def test_vectors_and_split_bindings_give_the_same_bits():
    host = random(41, 20)

    def results():
        z = wg.tensor(host, requires_grad=True)
        y = z[np.arange(40) % 7] * z[:1] + z[1:, :1] + wg.zeros((40, 20), wg.complex64)
        y.backward(host[1:])
        return [each.tobytes() for each in (y, z.grad[7:, 1:], z[::-1] * 1)]

    with unfused():
        plain = results()
    with tight_limits():
        assert results() == plain


def test_creation_promotion_and_storage(tmp_path):
    z = wg.tensor([1 + 2j, 0, -1j, 1 + 2j])
    assert (repr(z[:2]), z[0].item(), z.nbytes) == ("tensor([1.+2.j, 0.+0.j])", 1 + 2j, 32)
    assert {(wg.ones(1, each) * 1j).dtype for each in wg.dtypes.ALL} == {wg.result_type(1j, wg.int32), wg.complex64}
    assert_close(wg.linspace(0, 2j, 3) + wg.eye(3, dtype=complex) + wg.full(3, 1j), np.eye(3) + np.array([1j, 2j, 3j]))
    assert ((z**2).tolist(), z.astype(bool).tolist()) == ([-3 + 4j, 0, -1, -3 + 4j], [True, False, True, True])
    assert [each.tolist() for each in wg.unique_counts(z)] == [[-1j, 0, 1 + 2j], [1, 1, 2]]
    assert wg.allclose(z, z + 1e-9j) and not wg.allclose(z, z.conj()) and wg.finfo(z) == wg.finfo(wg.float32)
    wg.save({"z": z}, tmp_path / "z")
    assert wg.load(tmp_path / "z")["z"].tolist() == pickle.loads(pickle.dumps(z)).tolist() == z.tolist()
    with wg.detect_anomaly(), pytest.raises(wg.AnomalyError, match="divide"):
        1j / z


def test_no_imaginary_part_is_dropped():
    z, x = wg.tensor([1j, 2], requires_grad=True), wg.zeros(2)
    for action in (
        lambda: z.astype(wg.float32),
        lambda: wg.tensor([1j], wg.float32),
        lambda: x.__setitem__(0, 1j),
        lambda: x.__iadd__(z),
        lambda: z.max(),
        lambda: z < 1,
        lambda: z.sum().backward(),
        lambda: x.requires_grad_().backward(z),
        lambda: wg.func.grad(wg.sum)(z),
        lambda: wg.func.jacrev(wg.exp)(z),
    ):
        with pytest.raises(TypeError, match="complex"):
            action()
    with pytest.raises(ValueError, match="read-only"):
        z.detach().real[0] = 1


@pytest.mark.slow
@pytest.mark.parametrize("record", RECORDS, ids=lambda each: each.name)
@settings(max_examples=3)
@given(data=st.data())
def test_every_op_is_right_or_refuses(record, data):
    call = data.draw(record.calls)
    arrays = [np.asarray(x + np.flip(x) * 0.5j, "c8") if x.dtype.kind == "f" else x for x in call.arrays()]
    if not any(x.dtype.kind == "c" and x.size for x in arrays):
        return
    try:
        results = call.apply(record.function, map(wg.tensor, arrays))
    except TypeError as error:
        assert "complex" in str(error) or "float" in str(error)
        return
    expected = call.apply(record.reference, [x.astype("c16") if x.dtype.kind == "c" else x.copy() for x in arrays])
    for result, wanted in zip(results, expected, strict=True):
        fits = np.abs(np.asarray(wanted, "c16")) < 1e30
        np.testing.assert_allclose(result.numpy()[fits], np.asarray(wanted)[fits], rtol=1e-4, atol=1e-4)
