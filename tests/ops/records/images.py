"""Convolutions, pooling and batch norm."""

import itertools
import math

import numpy as np
from hypothesis import strategies as st

import wgtensor.nn.functional as F
from tests.ops.harness import Call, Record, arrays, give_large_calls, noise

floats = st.sampled_from(["float32", "float32", "float32", "float16"])
batches = st.sampled_from([(2,), (3,), (1,), ()])


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


def each_axis(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


def reference_convolution(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    rank = weight.ndim - 2
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    reach = (np.array(weight.shape[2:]) - 1) * dilation
    total = reach * (padding == "same") if isinstance(padding, str) else 2 * np.broadcast_to(padding, rank)
    batch = x.shape[: -rank - 1]
    x = np.pad(x, [(0, 0)] * (x.ndim - rank) + [(each // 2, each - each // 2) for each in total])
    area = (x.shape[-rank:] - reach - 1) // stride + 1
    out = np.zeros((*batch, groups, len(weight) // groups, math.prod(area)))
    for tap in np.ndindex(weight.shape[2:]):
        key = [slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in zip(tap, dilation, area, stride, strict=True)]
        pixels = x[..., *key].reshape(*batch, groups, weight.shape[1], math.prod(area))
        out += weight[..., *tap].reshape(groups, len(weight) // groups, weight.shape[1]) @ pixels
    return out.reshape(*batch, len(weight), *area) + (0 if bias is None else bias.reshape(-1, *[1] * rank))


@st.composite
def convolution_calls(draw, rank):
    dtype, groups = draw(floats), draw(st.integers(1, 3))
    taps, stride, dilation = (draw(each_axis(rank, 1, high)) for high in (3, 3, 2))
    padding = draw(each_axis(rank, 0, 3) | st.sampled_from(["valid", "same"]))
    inputs, outputs = draw(each_axis(2, 1, 4))
    x = draw(arrays((*draw(batches), groups * inputs, *draw(each_axis(rank, 5, 9))), dtype, -1, 1))
    weight = draw(arrays((groups * outputs, inputs, *taps), dtype, -1, 1))
    bias = draw(st.none() | arrays((groups * outputs,), dtype))
    return Call(x, weight, bias, 1 if padding == "same" else stride, padding, dilation, groups)


def sliding(length, taps, stride, padding, dilation, ceil_mode):
    """The indices in each window, without those that lie past the padding."""
    count = (math.ceil if ceil_mode else math.floor)((length + 2 * padding - dilation * (taps - 1) - 1) / stride) + 1
    starts = [start for start in range(-padding, count * stride - padding, stride) if start < length]
    return [np.arange(start, min(start + taps * dilation, length + padding), dilation) for start in starts]


def over_windows(x, windows, combine):
    """`combine` gets the values inside the input, and the number of places in the window."""
    rank = len(windows)
    results = []
    for window in itertools.product(*windows):
        inside = [each[(each >= 0) & (each < size)] for each, size in zip(window, x.shape[-rank:], strict=True)]
        values = x[..., *np.ix_(*inside)].reshape(*x.shape[:-rank], math.prod(map(len, inside)))
        results.append(combine(values, math.prod(map(len, window))))
    return np.stack(results, -1).reshape(*x.shape[:-rank], *map(len, windows))


def windows_of(x, taps, stride, padding, dilation, ceil_mode):
    axes = np.broadcast(x.shape[-len(taps) :], taps, stride or taps, padding, dilation)
    return [sliding(*axis, ceil_mode) for axis in axes]


def reference_max_pool(x, taps, stride=None, padding=0, dilation=1, ceil_mode=False):
    windows = windows_of(x, taps, stride, padding, dilation, ceil_mode)
    return over_windows(x, windows, lambda values, _: values.max(-1))


def reference_avg_pool(x, taps, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor=None):
    def mean(values, places):
        return values.sum(-1) / (divisor or (places if count_include_pad else values.shape[-1]))

    return over_windows(x, windows_of(x, taps, stride, padding, 1, ceil_mode), mean)


def reference_adaptive_pool(x, sizes):
    windows = [
        [np.arange(i * length // size, -(-(i + 1) * length // size)) for i in range(size)]
        for length, size in zip(x.shape[-len(sizes) :], sizes, strict=True)
    ]
    return over_windows(x, windows, lambda values, _: values.mean(-1))


@st.composite
def images(draw, rank):
    return draw(arrays((*draw(batches), draw(st.integers(1, 3)), *draw(each_axis(rank, 7, 10))), floats))


@st.composite
def pool_calls(draw, rank, *options):
    taps = draw(each_axis(rank, 1, 4))
    padding = tuple(draw(st.integers(0, each // 2)) for each in taps)
    return Call(draw(images(rank)), taps, draw(st.none() | each_axis(rank, 1, 3)), padding, *map(draw, options))


def reference_batch_norm(x, mean, variance, weight=None, bias=None, training=False):
    x = np.moveaxis(x, 1, -1)
    if training and x.size:
        mean, variance = x.mean(tuple(range(x.ndim - 1))), x.var(tuple(range(x.ndim - 1)))
    x = (x - mean) / np.sqrt(variance + 1e-5) * (1 if weight is None else weight) + (0 if bias is None else bias)
    return np.moveaxis(x, -1, 1)


@st.composite
def batch_norm_calls(draw):
    channels, dtype = draw(st.integers(1, 5)), draw(floats)
    x = draw(arrays((draw(st.integers(5, 7)), channels, *draw(st.sampled_from([(), (3,), (2, 6), (1, 1)]))), dtype))
    affine = [draw(st.none() | arrays((channels,), dtype)) for _ in range(2)]
    if draw(st.booleans()):
        return Call(x, None, None, *affine, training=True)
    return Call(x, draw(arrays((channels,), "f2")), draw(arrays((channels,), "f2", 0.5, 2)), *affine)


ODD = np.array([[1, np.nan, 2, 3, -np.inf, -np.inf, np.inf, 0]], "f4")
flags = st.booleans()

RECORDS = [
    Record(
        F.conv1d,
        reference_convolution,
        convolution_calls(1),
        specials=[Call(ODD, ones(1, 1, 2)), Call(ones(1, 70000), ones(1, 1, 70000))],
        errors=[(Call(ones(4), ones(1, 1, 2)), ValueError, r"conv1d: the input must be \(batch, channels, length\)")],
        atol=5e-6,
    ),
    Record(
        F.conv2d,
        reference_convolution,
        convolution_calls(2),
        specials=[
            Call(ones(0, 2, 4, 4), ones(3, 2, 3, 3), padding=1),
            Call(ones(1, 0, 4, 4), ones(3, 0, 3, 3), ones(3)),
            Call(ones(1, 2, 1, 1, dtype="i4"), ones(3, 2, 3, 3), padding=1),
        ],
        errors=[
            (Call(ones(1, 2, 4, 4), ones(3, 3, 1, 1)), ValueError, "conv2d: .* needs 3 input channels"),
            (Call(ones(1, 2, 4, 4), ones(3, 2, 1)), ValueError, "conv2d: the weight must have 4 axes"),
            (Call(ones(1, 2, 4, 4), ones(3, 1, 1, 1), groups=2), ValueError, "conv2d: groups=2"),
            (Call(ones(1, 1, 4, 4), ones(1, 1, 5, 1)), ValueError, r"conv2d: the kernel spans \(5, 1\)"),
            (Call(ones(1, 1, 4, 4), ones(1, 1, 1, 1), ones(2)), ValueError, "conv2d: a bias of shape"),
            (Call(ones(1, 1, 4, 4), ones(1, 1, 1, 1, dtype="i4")), TypeError, "conv2d: the weight and the bias"),
            (Call(ones(1, 1, 4, 4), ones(1, 1, 1, 1), stride=0), ValueError, "conv2d: stride must be at least 1"),
            (Call(ones(1, 1, 4, 4), ones(1, 1, 1, 1), stride=1.5), TypeError, "conv2d: stride must be an integer"),
            (Call(ones(1, 1, 4, 4), ones(1, 1, 1, 1), padding=(1, 1, 1)), ValueError, "one integer or 2"),
            (Call(ones(1, 1, 4, 4), ones(1, 1, 1, 1), padding="full"), ValueError, "conv2d: padding must be"),
            (Call(ones(1, 1, 4, 4), ones(1, 1, 1, 1), stride=2, padding="same"), ValueError, "needs a stride of 1"),
        ],
        atol=5e-6,
    ),
    Record(
        F.max_pool1d,
        reference_max_pool,
        pool_calls(1, each_axis(1, 1, 2), flags),
        specials=[Call(ODD, (2,)), Call(ones(0, 2, 4), (2,))],
        errors=[(Call(ones(1, 4), 5), ValueError, "max_pool1d: a window that spans 5 does not fit")],
    ),
    Record(
        F.max_pool2d,
        reference_max_pool,
        pool_calls(2, each_axis(2, 1, 2), flags),
        specials=[Call(ODD.reshape(1, 4, 2), (2, 1))],
        errors=[(Call(ones(1, 4, 4), 2, padding=2), ValueError, "max_pool2d: padding 2 is more than half")],
    ),
    Record(F.avg_pool1d, reference_avg_pool, pool_calls(1, flags, flags), specials=[Call(ODD, (2,))]),
    Record(
        F.avg_pool2d,
        reference_avg_pool,
        pool_calls(2, flags, flags, st.sampled_from([None, None, 3])),
        specials=[Call(np.full((1, 2, 2), 60000, "f2"), (2, 2))],
        errors=[(Call(ones(1, 4, 4), 2, divisor_override=0), ValueError, "avg_pool2d: divisor_override")],
    ),
    Record(F.adaptive_avg_pool1d, reference_adaptive_pool, st.builds(Call, images(1), each_axis(1, 1, 12))),
    Record(
        F.adaptive_avg_pool2d,
        reference_adaptive_pool,
        st.builds(Call, images(2), each_axis(2, 1, 12)),
        errors=[(Call(ones(1, 0, 4), 2), ValueError, "adaptive_avg_pool2d: .* no empty spatial axis")],
    ),
    Record(
        F.batch_norm,
        reference_batch_norm,
        batch_norm_calls(),
        learns=lambda call, place: "training" in call.tree[1] or place not in (1, 2),
        specials=[
            Call(np.array([[800], [-800], [0], [0]], "f2"), None, None, training=True),
            Call(np.full((3, 2, 5), 1e6 + 0.1, "f4"), None, None, training=True),
            Call(ODD.reshape(2, 4), None, None, training=True),
            Call(ones(0, 2, 3), ones(2), ones(2), training=True),
        ],
        errors=[
            (Call(ones(1, 3), None, None, training=True), ValueError, "batch_norm: .* more than one value"),
            (Call(ones(2, 3), None, None), ValueError, "batch_norm: give both"),
            (Call(ones(2, 3), ones(3), ones(2)), ValueError, "batch_norm: running_var has shape"),
            (Call(ones(2, 1), [0.0], [1.0], training=True), TypeError, "batch_norm: .* in place"),
        ],
        atol=5e-6,
    ),
]
give_large_calls(
    RECORDS,
    conv1d=Call(noise(3, 4, 100), noise(6, 2, 3), noise(6), (1,), (1,), (2,), 2),
    max_pool1d=Call(noise(3, 4, 200), (3,), (2,), (1,), (1,), True),
    max_pool2d=Call(noise(2, 3, 20, 21), (3, 2), None, (1, 0), (1, 2), False),
    avg_pool1d=Call(noise(3, 4, 200), (3,), (2,), (1,), False, True),
    avg_pool2d=Call(noise(2, 3, 20, 21), (2, 3), None, (0, 1), False, False, None),
    adaptive_avg_pool1d=Call(noise(3, 4, 200), (90,)),
    adaptive_avg_pool2d=Call(noise(2, 3, 20, 21), (12, 16)),
    batch_norm=Call(noise(6, 5, 7, 8), None, None, noise(5), noise(5), training=True),
)
