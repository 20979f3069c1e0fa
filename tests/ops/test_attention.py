"""Each family of attention kernels, at sizes that span several blocks."""

import numpy as np
import pytest

import wgtensor as wg
from tests.support import gpu_kernels
from wgtensor.kernels import flash
from wgtensor.ops.neural.attention import scaled_dot_product_attention
from wgtensor.stream import stream


def reference(q, k, v, g, allowed):
    """The output and the three gradients in float64, for heads that share keys in pairs."""
    q, k, v, g = (each.astype(np.float64) for each in (q, k, v, g))
    k, v, scale = np.repeat(k, 2, 1), np.repeat(v, 2, 1), q.shape[-1] ** -0.5
    weights = np.exp(q @ k.swapaxes(-1, -2) * scale) * allowed
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    out = weights @ v
    slopes = weights * (g @ v.swapaxes(-1, -2) - (g * out).sum(-1, keepdims=True)) * scale
    dk, dv = slopes.swapaxes(-1, -2) @ q, weights.swapaxes(-1, -2) @ g
    return out, slopes @ k, dk[:, ::2] + dk[:, 1::2], dv[:, ::2] + dv[:, 1::2]


def check(dtype, size, masking, tolerance):
    random = np.random.default_rng(0)
    for queries, keys in ((131, 131), (70, 150), (97, 33)):
        q, g = random.normal(size=(2, 2, 4, queries, size)).astype(dtype)
        k, v = random.normal(size=(2, 2, 2, keys, size)).astype(dtype)
        mask, causal = None, masking == "causal"
        allowed = np.tri(queries, keys, 0 if causal else keys, dtype=bool)
        if masking == "mask":
            allowed = mask = random.random((2, 1, queries, keys)) < 0.7
            mask[:, :, 3] = False
        inputs = [wg.tensor(each, requires_grad=True) for each in (q, k, v)]
        out = scaled_dot_product_attention(*inputs, mask, is_causal=causal, enable_gqa=True)
        out.backward(g)
        for found, expected in zip((out, *(each.grad for each in inputs)), reference(q, k, v, g, allowed), strict=True):
            np.testing.assert_allclose(found.numpy(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("size", "masking"), [(64, "causal"), (24, "mask"), (80, "none")])
def test_tiled_kernels(size, masking):
    if size > 64 and stream.caps.workgroup_bytes <= 16384:
        pytest.skip("heads this wide do not fit in 16 KiB of workgroup memory")
    with gpu_kernels():
        assert flash.blocking(stream.caps, "keys", wg.float32, size).family == "tiled"
        check("float32", size, masking, 2e-5)


@pytest.mark.parametrize(("dtype", "masking", "tolerance"), [("float32", "causal", 2e-5), ("float16", "mask", 3e-3)])
def test_serial_kernels(dtype, masking, tolerance):
    with stream.limited(is_cpu=True, matrices=None):
        check(dtype, 16, masking, tolerance)


@pytest.mark.parametrize(("size", "masking"), [(64, "causal"), (16, "mask")])
def test_kernels_on_subgroup_matrices(size, masking):
    if stream.caps.matrices is None:
        pytest.skip("this adapter or runtime has no subgroup matrices")
    assert flash.blocking(stream.caps, "keys", wg.float16, size).family == "matrices"
    check("float16", size, masking, 4e-3)


def test_memory_is_linear_in_the_positions():
    positions = 2048
    x = wg.ones((1, 1, positions, 8)).requires_grad_()
    wg.reset_peak_memory_stats()
    before = wg.memory_stats()["allocated_bytes"]
    scaled_dot_product_attention(x, x, x, is_causal=True).sum().backward()
    assert np.isfinite(x.grad.numpy()).all()
    assert wg.memory_stats()["peak_allocated_bytes"] - before < 16 * x.size * 4 < positions**2


def test_dropout_keeps_the_expected_output():
    wg.random.seed(0)
    q, v = wg.zeros((200, 8)), wg.ones((200, 8))
    out = scaled_dot_product_attention(q, q, v, dropout_p=0.5).numpy()
    assert out.mean() == pytest.approx(1, abs=0.03)
    assert out.std() == pytest.approx(200**-0.5, rel=0.3)


def test_a_padding_mask_fits_more_scores_than_a_tensor_can_hold():
    x = wg.ones((8, 16, 4096, 4))
    # Nothing reads the result, so nothing runs.
    assert scaled_dot_product_attention(x, x, x, wg.ones((8, 1, 1, 4096), wg.bool)).shape == x.shape


@pytest.mark.parametrize(
    "shape", [(), (5,), (5, 1), (2, 1, 5), (3, 1, 1, 5), (2, 1, 1, 5, 5), (2, 3, 2, 1, 5)], ids=str
)
def test_a_mask_broadcasts_along_any_axes(shape):
    random = np.random.default_rng(0)
    (q, k, v), mask = random.normal(size=(3, 2, 3, 2, 5, 4)), random.normal(size=shape)
    weights = np.exp(q @ k.swapaxes(-1, -2) / 2 + mask)
    expected = weights @ v / weights.sum(-1, keepdims=True)
    np.testing.assert_allclose(scaled_dot_product_attention(q, k, v, mask).numpy(), expected, atol=1e-5)
