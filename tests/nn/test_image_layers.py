"""Convolution, pooling and batch norm layers beside PyTorch's."""

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.nn.peer import assert_close, assert_same_function, normal, torch, twins
from wgtensor import nn

SIGNALS, IMAGES = normal(3, 4, 11), normal(2, 4, 7, 10)
# Many windows of these hold their maximum twice.
TIED = np.round(IMAGES)
LONG = np.round(normal(1, 2, 70000))


def case(name, x, *args, **kwargs):
    return pytest.param(name, x, args, kwargs, id=name)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "x", "args", "kwargs"),
    [
        case("Conv1d", SIGNALS, 4, 6, 3, 2, 1, 2, 2),
        case("Conv1d", SIGNALS[0], 4, 3, 4, padding="same", bias=False),
        case("Conv1d", SIGNALS, 4, 3, 2, padding="same", padding_mode="circular"),
        case("Conv2d", IMAGES, 4, 6, (2, 3), (3, 2), (2, 0), (2, 1)),
        case("Conv2d", IMAGES, 4, 8, 3, 2, 1, groups=4),
        case("Conv2d", IMAGES, 4, 2, 3, padding=(1, 2), padding_mode="reflect"),
        case("Conv2d", IMAGES[0], 4, 2, 3, padding=1, padding_mode="replicate"),
        case("MaxPool1d", SIGNALS, 3, 2, 1, 2, return_indices=True),
        case("MaxPool1d", LONG, 68000, 1000, 30000, return_indices=True),
        case("MaxPool1d", LONG[..., :3000], 1500, 1),
        case("MaxPool2d", TIED, 3, 2, 1, return_indices=True, ceil_mode=True),
        case("MaxPool2d", TIED[0], (2, 3), dilation=(3, 1)),
        case("AvgPool1d", SIGNALS, 4, 3, 2, ceil_mode=True),
        case("AvgPool1d", LONG, 68000, 1000),
        case("AvgPool2d", IMAGES, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        case("AvgPool2d", IMAGES, (2, 3), ceil_mode=True, divisor_override=5),
        case("AdaptiveAvgPool1d", SIGNALS, 4),
        case("AdaptiveAvgPool1d", SIGNALS[..., :2], 2501),
        case("AdaptiveAvgPool2d", IMAGES, 1),
        case("AdaptiveAvgPool2d", IMAGES, (None, 13)),
    ],
)
def test_layers(name, x, args, kwargs):
    assert_same_function(*twins(name, *args, **kwargs), x)


def test_max_pool_finds_nans_and_infinities_where_pytorch_does():
    x = np.random.default_rng(0).choice(np.array([np.nan, -np.inf, -np.inf, -np.inf, np.inf], "f4"), (8, 7, 7))
    expected = torch.nn.functional.max_pool2d(torch.tensor(x), 2, 1, 1, return_indices=True)
    for ours, theirs in zip(F.max_pool2d(x, 2, 1, 1, return_indices=True), expected, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


def assert_same_state(ours, theirs):
    for a, b in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
        assert_close(a, b)


@pytest.mark.parametrize(
    ("name", "x", "args", "kwargs"),
    [
        case("BatchNorm1d", SIGNALS, 4, momentum=None),
        case("BatchNorm1d", SIGNALS[..., 0], 4, 0.1, 0.3, affine=False),
        case("BatchNorm2d", IMAGES, 4),
        case("BatchNorm2d", IMAGES, 4, track_running_stats=False),
    ],
)
def test_batch_norm_trains_and_evaluates(name, x, args, kwargs):
    ours, theirs = twins(name, *args, **kwargs)
    for step, training in enumerate([True, True, False]):
        assert_same_function(ours.train(training), theirs.train(training), x * (step + 1) + step)
        assert_same_state(ours, theirs)
    ours.reset_parameters()
    theirs.reset_parameters()
    assert_same_state(ours, theirs)


def test_batch_norm_updates_its_statistics_on_each_replay():
    ours, theirs = twins("BatchNorm2d", 4)
    captured = wg.capture(lambda x: ours(x).detach())
    for step, momentum in enumerate([0.1, 0.1, 0.1, None, None, None]):
        ours.momentum = theirs.momentum = momentum
        assert_close(captured(wg.tensor(IMAGES + step)), theirs(torch.tensor(IMAGES + step)))
        assert_same_state(ours, theirs)


def test_recomputing_batch_norm_updates_its_statistics_once():
    ours, theirs = twins("BatchNorm2d", 4)
    wg.checkpoint(ours, wg.tensor(IMAGES)).sum().backward()
    theirs(torch.tensor(IMAGES))
    assert_same_state(ours, theirs)


def test_batch_norm_is_accurate_with_a_large_mean():
    x, layer = normal(16, 2, 32, 32) + np.float32(10000), nn.BatchNorm2d(2, momentum=1.0)
    layer(x)
    wide = x.astype("f8")
    np.testing.assert_allclose(layer.running_mean.numpy(), wide.mean((0, 2, 3)), rtol=1e-7)
    np.testing.assert_allclose(layer.running_var.numpy(), wide.var((0, 2, 3), ddof=1), rtol=1e-5)


def test_a_refused_batch_leaves_the_statistics_alone():
    layer = nn.BatchNorm1d(3)
    for shape, message in [((1, 3), "more than one value"), ((2, 4), "BatchNorm1d: .* the second of size 3")]:
        with pytest.raises(ValueError, match=message):
            layer(wg.ones(shape))
    assert layer.num_batches_tracked.item() == 0 and not layer.running_mean.any()


def test_convolution_layers_start_and_print_as_pytorchs():
    arguments = (8, 64, 3, 2, 1, 1, 2, False)
    layer = nn.Conv2d(*arguments)
    assert repr(layer) == repr(torch.nn.Conv2d(*arguments))
    assert 0.95 / 6 < abs(layer.weight).max().item() <= 1 / 6
    for settings in ({"groups": 3}, {"padding_mode": "mirror"}, {"padding": "same", "stride": 2}):
        with pytest.raises(ValueError, match="Conv2d: "):
            nn.Conv2d(4, 4, 3, **settings)
