"""Frozen weights in 16, 8 and 4 bits."""

import copy
import pickle

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.support import gpu_kernels, tight_limits
from wgtensor.kernels.packing import NF4_LEVELS, scale_levels
from wgtensor.nn.frozen import SplitWeight, from_bitsandbytes, frozen_weight, weight_bytes
from wgtensor.stream import stream


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, shape).astype("f4")


def frozen(host, kind):
    return frozen_weight(host.shape, kind, host.__getitem__)


def rounded(values, levels, block):
    """Each value's nearest level, and each block's largest magnitude."""
    blocks = np.pad(values.ravel(), (0, -values.size % block)).reshape(-1, block)
    largest = np.abs(blocks).max(1, keepdims=True)
    return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, blocks * (1 / largest.clip(1e-38)))], largest


def reference(host, kind):
    if kind not in ("int8", "nf4"):
        return host.astype(kind).astype("f4")
    levels, scales = rounded(host, NF4_LEVELS if kind == "nf4" else np.arange(-127, 128, dtype="f4") / 127, 64)
    if kind == "nf4":
        steps, spreads = rounded(scales - scales.mean(), scale_levels(), 256)
        scales = (steps * spreads).reshape(-1, 1)[: len(scales)] + scales.mean()
    return (levels * scales).ravel()[: host.size].reshape(host.shape)


@pytest.mark.parametrize("kind", ["bfloat16", "int8", "nf4"])
def test_values_across_pieces_groups_and_bindings(kind):
    host, asked = random(211, 83), []
    host[2:4] = 0

    def read(rows):
        asked.append(rows.stop - rows.start)
        return host[rows] if len(asked) % 2 else wg.tensor(host[rows])

    with gpu_kernels(binding_bytes=8192, max_bindings=10):
        weight = frozen_weight(host.shape, kind, read)
        assert weight._storage.value.capacity == weight_bytes(host.shape, kind) > 8192
        np.testing.assert_allclose(weight.float().numpy(), reference(host, kind), rtol=1e-6, atol=1e-8)
        np.testing.assert_array_equal(weight.T[5::3, 1:].numpy(), weight.numpy().T[5::3, 1:])
    assert max(asked) <= 14


def test_bits_for_each_weight():
    bits = {kind: 8 * weight_bytes((14336, 4096), kind) / (14336 * 4096) for kind in ("bfloat16", "int8", "nf4")}
    assert bits == pytest.approx({"bfloat16": 16, "int8": 8.57, "nf4": 4.14}, abs=0.01)


@pytest.mark.slow
def test_a_nan_is_not_quantised_away():
    host = random(4, 64)
    host[1, 7] = np.nan
    assert all(np.isnan(frozen(host, kind).numpy()[1, 7]) for kind in ("int8", "nf4"))


def test_a_quantised_weight_is_read_only_and_travels_small():
    layer = wg.nn.Linear(256, 200)
    layer.weight = weight = frozen(random(200, 256), "nf4")
    values = weight.numpy()
    for change in (lambda: weight.fill_(0), lambda: weight[0].fill_(0), weight.requires_grad_):
        with pytest.raises(TypeError, match="quantised"):
            change()
    assert len(pickle.dumps(layer)) < values.nbytes / 6
    for twin in (layer, pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        assert type(twin.weight) is wg.nn.Parameter and twin.weight._storage.is_packed
        np.testing.assert_array_equal(twin.state_dict()["weight"].numpy(), values)
    double = wg.capture(lambda x: x * 2)
    for each in (wg.tensor(values), weight, wg.tensor(values), weight):
        np.testing.assert_array_equal(double(each).numpy(), values * 2)


def head_and_gradient(weight, ids, targets, bias):
    """A tied embedding, linear layer and classifier."""
    x = F.embedding(wg.tensor(ids), weight).float().requires_grad_()
    logits, loss = F.linear(x, weight, bias), F.linear_cross_entropy(x, weight, targets, reduction="sum", softcap=0.5)
    (loss + (logits.float() ** 2).mean()).backward()
    return [each.float().numpy() for each in (x, logits, loss, x.grad)]


def assert_acts_as_its_values(weight, rows, is_mixed=False):
    ids, targets = np.random.default_rng(1).integers(0, weight.shape[0], (2, rows))
    values, bias, tolerance = (
        np.concatenate([weight[at : at + 30].float().numpy() for at in range(0, weight.shape[0], 30)]),
        random(weight.shape[0]),
        3e-3 if is_mixed else 1e-5,
    )
    x = values[ids].astype("f8")
    z = x @ values.T
    capped = np.tanh(2 * z)
    shares = np.exp(capped / 2) / np.exp(capped / 2).sum(1, keepdims=True)
    loss = -np.log(shares[range(rows), targets]).sum()
    shares[range(rows), targets] -= 1
    gradient = (shares * (1 - capped**2) + 2 * (z + bias) / z.size) @ values
    with wg.autocast(is_mixed):
        results = head_and_gradient(weight, ids, targets, bias)
    for actual, expected in zip(results, (x, z + bias, loss, gradient), strict=True):
        np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(
    ("kind", "rows", "width", "is_mixed"),
    [
        ("nf4", 1, 72, False),
        ("nf4", 1, 1120, False),
        pytest.param("nf4", 3, 4128, True, marks=pytest.mark.slow),
        pytest.param("int8", 2, 96, False, marks=pytest.mark.slow),
        pytest.param("nf4", 20, 72, True, marks=pytest.mark.slow),
        pytest.param("int8", 1, 68, False, marks=pytest.mark.slow),
        pytest.param("bfloat16", 1, 72, True, marks=pytest.mark.slow),
    ],
)
def test_gpu_kernels_unpack_weights_in_their_loads(kind, rows, width, is_mixed):
    if is_mixed and not stream.caps.f16:
        pytest.skip("needs shader-f16")
    weight = frozen(random(250, width), kind)
    with gpu_kernels():
        assert_acts_as_its_values(weight, rows, is_mixed)


@pytest.mark.parametrize("kind", ["bfloat16", pytest.param("nf4", marks=pytest.mark.slow)])
def test_no_copy_of_a_weight_is_made(kind):
    weight, ids = frozen(random(256, 1024), kind), np.arange(2)
    for is_mixed in {False, stream.caps.f16}:
        wg.synchronize()
        wg.reset_peak_memory_stats()
        before = wg.memory_stats()["allocated_bytes"]
        with wg.autocast(is_mixed):
            head_and_gradient(weight, ids, ids, None)
        assert wg.memory_stats()["peak_allocated_bytes"] - before < weight.size


def test_a_weight_too_large_for_the_limits_is_split():
    host = random(150, 64)
    with stream.limited(binding_bytes=4096, buffer_bytes=8192, max_bindings=8):
        weight = frozen(host, "int8")
        assert isinstance(weight, SplitWeight) and weight.shape == host.shape
        np.testing.assert_allclose(weight[30:50].numpy(), reference(host, "int8")[30:50], rtol=1e-6)
        assert_acts_as_its_values(weight, 10)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codes": np.zeros(63, "u1")}, "codes has 63 values"),
        ({"absmax": np.zeros(2, "u1")}, "absmax has 2 values of uint8"),
        ({"blocksize": 48}, "multiple of 32"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(changes, message):
    arrays = {"codes": np.zeros(64, "u1"), "absmax": np.ones(2, "f4"), "levels": NF4_LEVELS, "blocksize": 64}
    with pytest.raises(ValueError, match=message):
        from_bitsandbytes((2, 64), **arrays | changes)


@pytest.mark.slow
def test_nf4_agrees_with_bitsandbytes():
    torch, peer = pytest.importorskip("torch"), pytest.importorskip("bitsandbytes.functional")
    np.testing.assert_allclose(scale_levels(), peer.create_dynamic_map().numpy(), rtol=1e-6)
    host = random(300, 192).astype(wg.bfloat16).astype("f4")
    for kind, blocksize, is_nested in [("fp4", 128, True), ("nf4", 32, False), ("nf4", 64, False), ("nf4", 64, True)]:
        codes, state = peer.quantize_4bit(
            torch.tensor(host), blocksize=blocksize, compress_statistics=is_nested, quant_type=kind
        )
        expected, inner = peer.dequantize_4bit(codes, state).numpy(), state.state2
        nested = (inner.absmax.numpy(), inner.code.numpy(), 256, state.offset.item()) if is_nested else None
        with tight_limits():
            loaded = from_bitsandbytes(
                host.shape, codes.numpy(), state.absmax.numpy(), state.code.numpy(), blocksize, nested
            )
        np.testing.assert_array_equal(loaded.numpy(), expected)
    np.testing.assert_allclose(frozen(host, "nf4").numpy(), expected, rtol=1e-5)
