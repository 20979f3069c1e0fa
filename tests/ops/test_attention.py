"""Each family of attention kernels, at sizes that span several blocks."""

import numpy as np
import pytest

import wgtensor as wg
from tests.ops.records.attention import attention
from tests.support import gpu_kernels
from wgtensor import wgsl
from wgtensor.kernels.flash_plans import plan_for
from wgtensor.ops.neural.attention import scaled_dot_product_attention
from wgtensor.runtime.capabilities import MatrixUnits
from wgtensor.runtime.profiles import PROFILES
from wgtensor.stream import stream

STAGES = ("forward", "queries", "keys")


def reference(q, k, v, g, allowed, softcap):
    """The output and the three gradients in float64, for heads that share keys in pairs."""
    q, k, v, g = (each.astype(np.float64) for each in (q, k, v, g))
    k, v, derivative = np.repeat(k, 2, 1), np.repeat(v, 2, 1), q.shape[-1] ** -0.5
    scores = q @ k.mT * derivative
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
        derivative = derivative * (1 - (scores / softcap) ** 2)
    weights = np.exp(scores) * allowed
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    out = weights @ v
    to_products = weights * (g @ v.mT - (g * out).sum(-1, keepdims=True)) * derivative
    dk, dv = to_products.mT @ q, weights.mT @ g
    return out, to_products @ k, dk[:, ::2] + dk[:, 1::2], dv[:, ::2] + dv[:, 1::2]


def check(dtype, size, tolerance, extra=""):
    """`extra` may name "mask" and "packed". The other options are parameters, so these calls share shaders."""
    random = np.random.default_rng(0)
    cases = [
        (131, 131, True, None),
        (70, 150, False, None),
        (97, 33, True, None),
        (150, 150, True, 75),
        (97, 33, True, 2),
    ]
    for queries, keys, causal, window in cases:
        keys = queries if "packed" in extra else keys
        q, g = random.normal(size=(2, 2, 2, queries, size)).astype(dtype)
        k, v = random.normal(size=(2, 2, 1, keys, size)).astype(dtype)
        options = {"is_causal": causal, "window": window, "enable_gqa": True}
        allowed = np.tri(queries, keys, 0 if causal else keys) > np.tri(queries, keys, -(window or queries))
        if "mask" in extra:
            options["attn_mask"] = mask = random.random((2, 1, queries, keys)) < 0.7
            mask[:, :, 3] = False
            allowed = allowed & mask
        if "packed" in extra:
            segments = np.stack([np.searchsorted(ends, np.arange(keys)) for ends in ([0, 1, 40, 63, 64], [keys - 9])])
            options |= {"segments": segments, "softcap": 2.0}
            allowed = allowed & (segments[:, None, :, None] == segments[:, None, None, :])
        inputs = [wg.tensor(each, requires_grad=True) for each in (q, k, v)]
        out = scaled_dot_product_attention(*inputs, **options)
        out.backward(g)
        expected = reference(q, k, v, g, allowed, options.get("softcap"))
        for found, wanted in zip((out, *(each.grad for each in inputs)), expected, strict=True):
            np.testing.assert_allclose(found.numpy(), wanted, rtol=tolerance, atol=tolerance)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def families(dtype, size):
    return {plan_for(stream.caps, stage, dtype, size).family for stage in STAGES}


@pytest.mark.parametrize(
    ("profile", "workgroup_bytes", "size", "extra"),
    [
        ("unknown", 16384, 24, "mask, packed"),
        slow("apple", 32768, 256, ""),
        slow("nvidia", 32768, 32, ""),
        *(slow(name, 32768, size, "") for name in PROFILES if name not in ("nvidia", "software") for size in (64, 128)),
    ],
)
def test_tiled_kernels(profile, workgroup_bytes, size, extra):
    with gpu_kernels(profile=PROFILES[profile], workgroup_bytes=min(workgroup_bytes, stream.caps.workgroup_bytes)):
        if size == 256 and stream.caps.workgroup_bytes < workgroup_bytes:
            pytest.skip("heads this wide do not fit in 16 KiB of workgroup memory")
        assert families(wg.float32, size) == {"tiled"}
        check("float32", size, 2e-5, extra)


@pytest.mark.parametrize(("dtype", "extra", "tolerance"), [("float32", "packed", 2e-5), ("float16", "mask", 3e-3)])
def test_serial_kernels(dtype, extra, tolerance):
    with stream.limited(is_cpu=True, matrices=None):
        check(dtype, 16, tolerance, extra)


@pytest.mark.parametrize(
    ("profile", "size", "extra"),
    [("amd-rdna", 16, ""), ("nvidia", 48, "mask, packed"), *(slow("nvidia", size, "") for size in (64, 128, 256))],
)
def test_kernels_on_subgroup_matrices(profile, size, extra):
    if stream.caps.matrices is None or (size > 64 and stream.caps.is_cpu):
        pytest.skip("this adapter or runtime has no subgroup matrices, or only emulates them")
    with stream.limited(profile=PROFILES[profile]):
        assert families(wg.float16, size) == {"matrices"}
        check("float16", size, 4e-3, extra)


def test_scores_that_keep_rising_past_the_range_of_float16():
    random = np.random.default_rng(0)
    q, (k, v) = np.zeros((1, 2, 150, 16), "f2"), random.normal(size=(2, 1, 1, 150, 16)).astype("f2")
    q[..., 0], k[..., 0] = np.linspace(-1, 8, 150), np.arange(150)
    q[..., 1], k[..., 1] = 1000, 100
    out = scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    expected = attention(*(each.astype("f8") for each in (q, k, v)), is_causal=True)
    np.testing.assert_allclose(out.numpy(), expected, atol=4e-3)


@pytest.mark.parametrize(
    "units", [MatrixUnits(16, 8, 16, 32), MatrixUnits(8, 16, 16, 16), MatrixUnits(8, 8, 8, 32, operand="f32")], ids=str
)
def test_other_fragments_give_way_to_tiles(units):
    with gpu_kernels(profile=PROFILES["nvidia"], matrices=units):
        assert families(wg.float16, 64) == {"tiled"}


@pytest.mark.parametrize("options", [{"window": 20}, {"segments": np.arange(768) // 128}], ids=["window", "segments"])
def test_hidden_blocks_are_never_read(options):
    # Even a weight of 0 would spread these NaNs.
    x = np.ones((1, 1, 768, 8), "f4")
    x[:, :, :20] = x[:, :, -20:] = np.nan
    x = wg.tensor(x, requires_grad=True)
    out = scaled_dot_product_attention(x, x, x, **options)
    out.backward(np.ones(out.shape, "f4"))
    assert np.isfinite(out.numpy()[:, :, 256:512]).all()
    assert np.isfinite(x.grad.numpy()[:, :, 256:512]).all()


def test_decreasing_segments_are_refused():
    x = wg.ones((2, 1, 3, 8))
    with pytest.raises(ValueError, match="must not decrease, but do at position 2 of row 1"):
        scaled_dot_product_attention(x, x, x, segments=[[0, 0, 1], [0, 1, 0]]).numpy()


def test_a_new_length_or_window_needs_no_new_shader(monkeypatch):
    def run(positions, window):
        x = wg.ones((2, 2, positions, 8)).requires_grad_()
        out = scaled_dot_product_attention(x, x, x, window=window)
        out.backward(out.detach())
        wg.synchronize()

    run(20, None)
    templates, render = [], wgsl.render
    monkeypatch.setattr(
        wgsl, "render", lambda name, /, **constants: templates.append(name) or render(name, **constants)
    )
    for positions, window in ((1, None), (33, 7), (256, 1000)):
        run(positions, window)
    assert not [name for name in templates if name.startswith("attention/")]


@pytest.mark.parametrize("options", [{}, {"window": 99, "softcap": 5.0, "segments": np.arange(2048) // 700}])
def test_memory_is_linear_in_the_positions(options):
    positions = 2048
    x = wg.ones((1, 1, positions, 8)).requires_grad_()
    wg.reset_peak_memory_stats()
    before = wg.memory_stats()["allocated_bytes"]
    scaled_dot_product_attention(x, x, x, is_causal=True, **options).sum().backward()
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
