"""The two 16-bit floats: their size, their rounding, and writes to elements that share a word."""

import copy
import pickle
from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest

import wgtensor as wg
from tests.support import gpu_kernels, tight_limits, unfused
from wgtensor.runtime import rounding
from wgtensor.stream import stream


@pytest.fixture(params=["bfloat16", "float16", "float16 without shader-f16", "float16 by the GPU's conversion"])
def half(request):
    changes = {"f16": False, "matrices": None, "rounds_halves": None} if "without" in request.param else {}
    if "conversion" in request.param:
        if not rounding.rounds_to_nearest(stream.device.native):
            pytest.skip("this adapter's conversion is not IEEE's")
        changes = {"rounds_halves": lambda: True}
    with stream.limited(**changes) if changes else nullcontext():
        yield np.dtype(request.param.split()[0])


def assert_same(tensor, expected):
    actual = tensor.numpy()
    assert actual.dtype == expected.dtype
    is_nan = np.isnan(expected.astype("f4"))
    np.testing.assert_array_equal(np.isnan(actual.astype("f4")), is_nan)
    np.testing.assert_array_equal(actual.view("u2")[~is_nan], expected.view("u2")[~is_nan])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: (x.view("u4") & 0xFFFFE000).view("f4"),
        lambda x: x.clip(-65504, 65504),
        lambda x: np.where(np.abs(x) < 2.0**-14, 0 * x, x),
    ],
    ids=["truncates", "saturates", "flushes"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_conversion_that_is_not_ieees_is_found_out(spoil, monkeypatch):
    monkeypatch.setattr(rounding, "_converted", lambda native, cases: spoil(cases).astype("f2").astype("f4"))
    assert not rounding.rounds_to_nearest(None)


def test_an_element_takes_two_bytes(half):
    assert wg.zeros(1 << 16, half)._storage.value.capacity == 2 << 16


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("count", [1001, None])
def test_every_value_loads_and_every_tie_rounds_to_even(half, count):
    values = np.arange(1 << 16, dtype="u2").view(half)
    wide = values.astype("f4")
    np.testing.assert_array_equal(wg.tensor(values).float().numpy(), wide)
    ties = wide[:-1] / 2 + wide[1:] / 2
    edges = np.array([65519.99, 65520, 1e30, -1e30, 3.4e38, np.inf, 2.0**-25, 2.9e-8, -1e-30], "f4")
    probes = np.concatenate([edges, np.random.default_rng(0).permutation(np.r_[wide, ties, ties * 1.0000002])])[:count]
    assert_same(wg.tensor(probes).astype(half), probes.astype(half))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_kernel_rounds_what_it_stores(half):
    column = np.array([[1 + 2**-11], [1 + 3 * 2**-11], [1 + 3 * 2**-8], [65520], [-7e4], [3.4e38], [3e-8]], "f4")
    scale = wg.kernel("fn per_thread(i: u32) { y_set(i, x_get(i)); }", inputs=["x"], outputs=["y"])
    with unfused():
        assert_same(scale(column, dtype=half), column.astype(half))


@pytest.mark.parametrize("limits", [gpu_kernels, tight_limits])
def test_writes_leave_the_other_half_of_a_word_alone(half, limits):
    host = np.arange(67 * 76).reshape(67, 76).astype(half)
    with limits():
        x = wg.tensor(host)
        for key, value in [
            (np.s_[:, 1::2], 0.5),
            (np.s_[3:, 3:8], -2),
            (np.s_[::-2, 8:24], 7),
            (np.s_[[5, 5, 5, 66], [1, 1, 2, 75]], 9),
        ]:
            x[key] = host[key] = value
        assert_same(x, host)
        assert_same(x.reshape(-1)[1:] * 2, (host.reshape(-1)[1:].astype("f4") * 2).astype(half))


def test_bfloat16_promotes_as_float16_does():
    x = wg.ones(2, wg.bfloat16)
    assert {(x + other).dtype for other in (x, 1, 0.5, wg.tensor([True, False]))} == {wg.bfloat16}
    assert {(x + wg.ones(2, other)).dtype for other in (wg.float16, wg.float32, wg.int32)} == {wg.float32}
    assert wg.can_cast(wg.bfloat16, wg.float32) and not wg.can_cast(wg.bfloat16, wg.float16)
    assert wg.isdtype(wg.bfloat16, "real floating") and wg.finfo(x).eps == 2**-7
    x += wg.ones(2, wg.float16)
    assert (x.dtype, x.tolist()) == (wg.bfloat16, [2, 2])


def test_bfloat16_keeps_float32s_range():
    x = wg.tensor([[1e30, -1e-30]], wg.bfloat16)
    np.testing.assert_allclose((x.T @ wg.ones((1, 1), wg.bfloat16)).float().numpy(), [[1e30], [-1e-30]], rtol=2**-8)
    host = np.array([1, -1, 0, np.inf, 3], wg.bfloat16)
    assert_same(wg.nextafter(wg.tensor(host), 2), np.nextafter(host, np.array(2, wg.bfloat16)))
    assert wg.nan_to_num(wg.tensor(host))[3].item() == float(ml_dtypes.finfo(wg.bfloat16).max)
    assert wg.random.uniform(size=3000, dtype=wg.bfloat16).max().item() < 1


def test_bfloat16_prints_and_travels(tmp_path):
    x = wg.tensor([1.5, -2, 300], "bfloat16", requires_grad=True)
    assert repr(x) == "tensor([  1.5,  -2. , 300. ], dtype=bfloat16, requires_grad=True)"
    assert (str(x[0]), x[0].item(), f"{x[1]:.1f}") == ("1.5", 1.5, "-2.0")
    wg.save({"x": x, "host": x.numpy()}, tmp_path / "x")
    for twin in (*wg.load(tmp_path / "x").values(), pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert twin.dtype is wg.bfloat16
        assert_same(twin, np.asarray(x.detach()))


def test_bfloat16_parameters_train():
    weight = wg.nn.Parameter(wg.zeros(5, wg.bfloat16))
    optimizer = wg.optim.Adam([weight], lr=0.25)
    ((weight - wg.arange(5) + 2) ** 2).sum().backward()
    optimizer.step()
    assert (weight.grad.dtype, weight.tolist()) == (wg.bfloat16, [-0.25, -0.25, 0, 0.25, 0.25])


def test_a_scalar_is_not_rounded_out_of_range():
    x = wg.tensor([500.0, 0.0, np.inf], wg.float16, requires_grad=True)
    assert_same(x / 100_000, np.array([0.005, 0, np.inf], "f2"))
    assert_same(x * 1e-8, np.array([5e-6, 0, np.inf], "f2"))
    assert_same(66_000 - x, np.array([65_500, np.inf, -np.inf], "f2"))
    assert [(x == 1e5).tolist(), (x >= 1e-9).tolist()] == [[False] * 3, [True, False, True]]
    (x * 1e5).backward(np.full(3, 0.25, "f2"))
    assert_same(x.grad, np.full(3, 25_000, "f2"))
    for dtype in (wg.float16, wg.bfloat16):
        assert (wg.tensor([0.1, 1e-5], dtype) == 0.1).tolist() == (wg.tensor([1e-5, 0.1], dtype) == 1e-5).tolist()
    assert (wg.tensor(1000.0, wg.bfloat16) - 1001).item() == -1


def test_facts_are_about_the_type_that_was_named():
    for name in ("u1", "i1", "i2", "u8", np.int64):
        assert (wg.iinfo(name).min, wg.iinfo(name).max) == (np.iinfo(name).min, np.iinfo(name).max)
    assert (wg.finfo(np.float64).eps, wg.iinfo(np.zeros(1, "u2")).bits) == (2**-52, 16)
    assert [wg.can_cast(np.int64, wg.int32), wg.can_cast(wg.int32, np.int16)] == [False, False]
    assert wg.full(1, wg.iinfo(wg.int64).max, wg.int64).item() == 2**31 - 1
    assert wg.finfo(wg.float64) == wg.finfo(wg.zeros(1, wg.float64))


def test_kernels_can_be_written_out(tmp_path, monkeypatch):
    monkeypatch.setenv("WGTENSOR_DUMP_KERNELS", str(tmp_path / "kernels"))
    with stream.limited():
        wg.tanh(wg.tensor([1.0, 2.0])).numpy()
    (path,) = (tmp_path / "kernels").glob("tanh-*.wgsl")
    assert "@compute" in path.read_text()
