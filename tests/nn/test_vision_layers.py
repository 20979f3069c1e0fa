"""The layers of U-Nets and other image models beside PyTorch's, and the kernels that they take."""

from contextlib import nullcontext

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.nn.peer import assert_close, assert_same_function, needs_recent_torch, normal, torch, twins
from tests.nn.test_image_layers import IMAGES, SIGNALS, assert_same_state, case
from tests.support import counting, gpu_kernels
from wgtensor import nn
from wgtensor.kernels import convolution
from wgtensor.stream import stream

VOLUMES = normal(2, 4, 5, 4, 6)
# Each activation bends at some of these.
STEPS = np.arange(-7, 7, 0.5, "f4").reshape(2, 2, 7)
PLAIN_ACTIVATIONS = ("ReLU6", "Hardswish", "Hardsigmoid", "Mish", "SELU", "LogSigmoid")


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "x", "args", "kwargs"),
    [
        case("ConvTranspose1d", SIGNALS[0], 4, 6, 3, 1, 1, 2, 2, False, 3),
        case("ConvTranspose2d", IMAGES, 4, 3, (4, 2), (2, 3), (1, 0), (1, 2)),
        case("ConvTranspose3d", VOLUMES, 4, 2, 2, 2),
        case("Conv3d", VOLUMES, 4, 6, (3, 2, 1), (2, 1, 3), (1, 0, 2), (1, 2, 1), 2),
        case("Conv3d", VOLUMES[0], 4, 2, 2, padding="same", padding_mode="replicate"),
        case("MaxPool3d", np.round(VOLUMES), 3, 2, 1, return_indices=True, ceil_mode=True),
        case("AvgPool3d", VOLUMES, 2, divisor_override=3),
        case("AdaptiveAvgPool3d", VOLUMES[0], (2, None, 4)),
        case("AdaptiveMaxPool2d", np.round(IMAGES), (3, 4), True),
        case("GroupNorm", IMAGES, 2, 4),
        pytest.param(*case("GroupNorm", SIGNALS[..., 0], 1, 4, 0.1, bias=False).values, marks=needs_recent_torch),
        case("Upsample", IMAGES, scale_factor=2),
        case("Upsample", IMAGES, scale_factor=(2.1, 0.7)),
        case("Upsample", VOLUMES, (10, 3, 7), mode="nearest-exact"),
        case("Upsample", SIGNALS, scale_factor=1.7, mode="linear", recompute_scale_factor=True),
        case("Upsample", SIGNALS[..., :2], 2500, mode="linear"),
        case("Upsample", IMAGES, (9, 4), mode="bilinear", align_corners=True),
        case("Upsample", IMAGES, scale_factor=(1.1, 1.7), mode="bicubic"),
        case("Upsample", VOLUMES, scale_factor=1.5, mode="trilinear"),
        case("Upsample", IMAGES, scale_factor=0.6, mode="area"),
        case("PixelShuffle", IMAGES, 2),
        case("PixelUnshuffle", VOLUMES, 2),
        case("Unfold", IMAGES, (2, 3), 2, 1, (3, 1)),
        case("Fold", SIGNALS[..., :8], (3, 5), 2),
        case("Unflatten", IMAGES, -1, (-1, 2)),
        case("ZeroPad2d", IMAGES, (1, -2, 0, 3)),
        case("ConstantPad1d", SIGNALS, 2, 1.5),
        case("ReflectionPad1d", SIGNALS, (8, -6)),
        case("ReplicationPad3d", VOLUMES, 1),
        case("CircularPad2d", IMAGES, (2, -1, 1, 1)),
        case("PReLU", STEPS, 2),
        case("GLU", STEPS, 1),
        case("Hardtanh", STEPS, -2, 0.5),
        *(case(name, STEPS) for name in PLAIN_ACTIVATIONS),
    ],
)
def test_layers(name, x, args, kwargs):
    assert_same_function(*twins(name, *args, **kwargs), x)


def assert_same_functional(name, *arrays, **settings):
    ours, theirs = nn.Module(), torch.nn.Module()
    ours.forward, theirs.forward = getattr(F, name), getattr(torch.nn.functional, name)
    assert_same_function(ours, theirs, *arrays, **settings)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", pytest.param("lanczos", marks=needs_recent_torch)])
def test_antialiasing(mode):
    assert_same_functional("interpolate", IMAGES, size=(11, 3), mode=mode, antialias=True)


def test_nearest_keeps_integers():
    labels = np.arange(12).reshape(1, 1, 3, 4) + 2**30
    resized = F.interpolate(labels, (6, 3))
    np.testing.assert_array_equal(resized.numpy(), labels.repeat(2, 2)[..., :3])


@pytest.mark.parametrize(
    ("mode", "padding_mode", "align_corners"),
    [
        ("bilinear", "zeros", False),
        pytest.param("bilinear", "reflection", True, marks=pytest.mark.slow),
        pytest.param("bicubic", "reflection", False, marks=pytest.mark.slow),
        pytest.param("nearest", "border", True, marks=pytest.mark.slow),
    ],
)
def test_grid_sample_on_pixels_edges_and_halves(mode, padding_mode, align_corners):
    grid = np.round(8 * normal(2, 6, 5, 2)) / 8
    settings = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    assert_same_functional("grid_sample", normal(2, 3, 5, 8), grid, **settings)


def test_affine_grid_and_cosines():
    assert_same_functional("affine_grid", normal(2, 3, 4), size=(2, 1, 3, 1, 4), align_corners=False)
    assert_same_function(*twins("CosineSimilarity", -1), normal(3, 1), normal(3, 4))


def test_channel_dropout_drops_whole_channels_while_training():
    layer, x = nn.Dropout2d(0.5), wg.ones((8, 8, 2, 3))
    out = layer(x).numpy()
    assert set(out.ravel()) == {0, 2} and (out == out[..., :1, :1]).all()
    assert layer.eval()(x) is x


@pytest.mark.parametrize(
    ("name", "x", "args", "kwargs"),
    [
        case("InstanceNorm1d", SIGNALS[0], 4),
        case("InstanceNorm2d", IMAGES, 4, momentum=0.3, affine=True, track_running_stats=True),
        case("BatchNorm3d", VOLUMES, 4),
    ],
)
def test_norms_train_and_evaluate(name, x, args, kwargs):
    ours, theirs = twins(name, *args, **kwargs)
    for step, training in enumerate([True, True, False]):
        assert_same_function(ours.train(training), theirs.train(training), x * (step + 1) + step)
        assert_same_state(ours, theirs)


def test_instance_norm_updates_its_statistics_once_a_call():
    ours, theirs = twins("InstanceNorm2d", 4, affine=True, track_running_stats=True)
    captured = wg.capture(lambda x: wg.checkpoint(ours, x).sum().backward())
    for step in range(4):
        captured(wg.tensor(IMAGES + step))
        theirs(torch.tensor(IMAGES + step))
        assert_same_state(ours, theirs)


@pytest.mark.parametrize("kernels", [nullcontext, pytest.param(gpu_kernels, marks=pytest.mark.slow)])
@pytest.mark.parametrize("area", [(96, 128), (5003,)])
def test_long_groups_are_accurate_with_a_large_mean_and_an_outlier(kernels, area):
    x = normal(1, 4, *area) + np.linspace(1000, 1003, area[-1], dtype="f4")
    x.flat[0] = 0
    ours, theirs = twins("GroupNorm", 2, 4)
    mine, other = wg.tensor(x, requires_grad=True), torch.tensor(x.astype("f8"), requires_grad=True)
    with kernels():
        out, expected = ours(mine), theirs.double()(other)
        out.backward(normal(*x.shape, seed=1))
        expected.backward(torch.tensor(normal(*x.shape, seed=1)))
        for a, b in [(out, expected), (mine.grad, other.grad), (ours.weight.grad, theirs.weight.grad)]:
            assert_close(a, b)


def kernel_counts(function, x):
    x = wg.tensor(x, requires_grad=True)
    with counting() as forward:
        out = function(x)
    gradient = wg.tensor(normal(*out.shape))
    with counting() as backward:
        out.backward(gradient)
    return forward.kernels, backward.kernels


def test_doubling_and_group_norm_take_few_kernels():
    with gpu_kernels():
        assert kernel_counts(nn.Upsample(scale_factor=2), normal(2, 4, 8, 8)) == (1, 1)
        assert kernel_counts(nn.Sequential(nn.GroupNorm(2, 4), nn.SiLU()), normal(2, 4, 8, 8)) == (2, 5)


@pytest.mark.parametrize("kernels", [nullcontext, pytest.param(gpu_kernels, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("name", "x", "args", "kwargs"),
    [
        case("Conv3d", VOLUMES, 4, 10, (3, 2, 3), (2, 1, 1), (1, 0, 2), (1, 2, 1), 2),
        case("ConvTranspose2d", IMAGES, 4, 5, 4, 2, 1),
    ],
)
def test_tiled_convolutions(name, x, args, kwargs, kernels, monkeypatch):
    monkeypatch.setattr(convolution, "_TILED_FROM", 0)
    monkeypatch.setattr(convolution, "_TILED_FROM_CHANNEL_PAIRS", 0)
    with kernels():
        assert_same_function(*twins(name, *args, **kwargs), x)


def test_autocast_narrows_convolutions_and_widens_group_norm():
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    ours, theirs = twins("ConvTranspose2d", 4, 4, 2, 2)
    with wg.autocast():
        out = ours(IMAGES)
        kept = [layer(out).dtype for layer in (nn.InstanceNorm2d(4, affine=True), nn.PReLU(), nn.Upsample(3))]
        assert (out.dtype, nn.GroupNorm(2, 4)(out).dtype, kept) == (wg.float16, wg.float32, [wg.float16] * 3)
    assert_close(out, theirs(torch.tensor(IMAGES)), 2e-3)


def test_transposed_convolutions_start_print_and_take_a_size_as_pytorchs():
    arguments = (64, 8, 3, 2, 1, 1, 2, False)
    layer = nn.ConvTranspose2d(*arguments)
    assert repr(layer) == repr(torch.nn.ConvTranspose2d(*arguments))
    assert 0.95 / 6 < abs(layer.weight).max().item() <= 1 / 6
    ours, theirs = twins("ConvTranspose2d", 4, 2, 3, 2, 1)
    assert_same_function(ours, theirs, IMAGES, output_size=(2, 2, 14, 19))
    with pytest.raises(ValueError, match=r"ConvTranspose2d: output_size must be from \(13, 19\) to \(14, 20\)"):
        ours(IMAGES, (15, 19))
