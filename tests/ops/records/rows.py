import numpy as np
from hypothesis import strategies as st

import wgtensor as wg
from tests.ops.harness import Call, Record, arrays, give_large_calls, noise, shapes
from wgtensor.ops.neural.cross_entropy import cross_entropy, linear_cross_entropy
from wgtensor.ops.neural.normalization import layer_norm, rms_norm

floats = st.sampled_from(["float32", "float32", "float32", "float16"])
INF = np.inf


def f32(values):
    return np.array(values, "f4")


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True, initial=-INF)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@st.composite
def softmax_calls(draw):
    x = draw(arrays(shapes(min_dims=1), floats))
    return Call(x, axis=draw(st.sampled_from([-1, -1, 0])))


SOFTMAX_SPECIALS = [
    Call(f32([[1000, 1000, -1000], [-INF, 0, 0], [-INF, -INF, -INF], [np.nan, 0, 0], [INF, 0, 0]])),
    Call(f32([-INF] * 4096 + [0, 0])),
    Call(np.zeros((0, 3), "f4")),
    Call(np.array([1, 2], "i4")),
]


def normalize(x, shape, weight, bias, eps, centred):
    axes = tuple(range(-len(shape), 0))
    x = x - x.mean(axes, keepdims=True) if centred else x
    x = x / np.sqrt((x * x).mean(axes, keepdims=True) + eps)
    return x * (1 if weight is None else weight) + (0 if bias is None else bias)


@st.composite
def norm_calls(draw, affine):
    x = draw(arrays(shapes(min_dims=1, min_side=3), floats))
    shape = x.shape[-draw(st.integers(1, x.ndim)) :]
    return Call(x, shape, *(draw(st.none() | arrays(shape, x.dtype)) for _ in range(affine)))


def reference_cross_entropy(logits, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    axis = min(1, logits.ndim - 1)
    surprise, classes = -np.moveaxis(log_softmax(logits, axis), axis, -1), logits.shape[axis]
    weight = np.ones(classes) if weight is None else weight
    if target.dtype.kind == "f":
        shares = np.moveaxis(target, axis, -1) * (1 - label_smoothing) + label_smoothing / classes
        losses = (surprise * shares * weight).sum(-1)
        count = losses.size
    else:
        kept = target != ignore_index
        labels = np.where(kept, target, 0)
        losses = np.take_along_axis(surprise, labels[..., None], -1)[..., 0] * weight[labels]
        if label_smoothing:
            losses = losses * (1 - label_smoothing) + (surprise * weight).mean(-1) * label_smoothing
        losses, count = np.where(kept, losses, 0), (weight[labels] * kept).sum()
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / count}[reduction]


@st.composite
def labels(draw, shape, classes):
    found = draw(arrays(shape, "int32", 0, classes - 1))
    if found.size > 1 and draw(st.booleans()):
        found.flat[-1] = -100
    return found


@st.composite
def cross_entropy_calls(draw):
    classes = draw(st.sampled_from([2, 5, 12, 257, 260]))
    rest = draw(st.sampled_from([(3,), (3,), (), (2, 2)]))
    shape = (*rest[:1], classes, *rest[1:])
    target = draw(st.one_of(labels(rest, classes), labels(rest, classes), arrays(shape, low=0, high=2 / classes)))
    return Call(
        draw(arrays(shape)),
        target,
        draw(st.none() | arrays((classes,), low=0.5)),
        reduction=draw(st.sampled_from(["mean", "sum", "none"])),
        label_smoothing=draw(st.sampled_from([0.0, 0.0, 0.25])),
    )


@st.composite
def linear_cross_entropy_calls(draw):
    classes, features = draw(st.sampled_from([3, 16, 131])), draw(st.sampled_from([3, 8]))
    rows = draw(st.sampled_from([(1,), (2, 3), (21,)]))
    options = draw(st.sampled_from([{}, {"reduction": "sum"}, {"softcap": 2.5}]))
    x, weight = draw(arrays((*rows, features))), draw(arrays((classes, features)))
    return Call(x, weight, draw(labels(rows, classes)), **options)


def reference_linear_cross_entropy(x, weight, target, reduction="mean", softcap=None):
    logits = (x @ weight.T).reshape(target.size, -1)
    logits = logits if softcap is None else softcap * np.tanh(logits / softcap)
    return reference_cross_entropy(logits, target.ravel(), reduction=reduction)


def ids(*values):
    return np.array(values, "i4")


RECORDS = [
    Record(
        wg.softmax,
        lambda x, axis=-1: np.exp(log_softmax(x * 1.0, axis)),
        softmax_calls(),
        SOFTMAX_SPECIALS,
        errors=[(Call(f32([1]), axis=2), ValueError, "softmax: axis 2")],
    ),
    Record(wg.log_softmax, lambda x, axis=-1: log_softmax(x * 1.0, axis), softmax_calls(), SOFTMAX_SPECIALS),
    Record(
        layer_norm,
        lambda x, shape, weight=None, bias=None: normalize(x, shape, weight, bias, 1e-5, centred=True),
        norm_calls(affine=2),
        specials=[
            Call(np.array([800, -800, 0, 0], "f2"), (4,)),
            Call(f32([[5, 5, 5], [np.nan, 1, 2], [INF, 1, 2], [16383, 16384, 16385]]), (3,)),
            Call(np.zeros((0, 3), "f4"), (3,)),
        ],
        errors=[
            (Call(f32([1, 2]), (3,)), ValueError, "layer_norm: an input of shape"),
            (Call(f32([1, 2]), (2,), f32([1])), ValueError, "layer_norm: the weight has shape"),
        ],
    ),
    Record(
        rms_norm,
        lambda x, shape, weight=None: normalize(x, shape, weight, None, 2.0**-23, centred=False),
        norm_calls(affine=1),
        specials=[Call(f32([[0, 0], [np.nan, 1]]), (2,))],
    ),
    Record(
        cross_entropy,
        reference_cross_entropy,
        cross_entropy_calls(),
        specials=[
            Call(
                f32([[-100, -101], [0, -200], [-INF, 0], [-INF, 0], [np.nan, 0]]), ids(1, 1, 1, 0, 1), reduction="none"
            ),
            Call(np.linspace(-110, -90, 50257, dtype="f4")[None], ids(7)),
            Call(f32([[1, 2]]), ids(-100)),
        ],
        errors=[
            (Call(f32([[1, 2]]), ids(2)), IndexError, "cross_entropy: target 2 is out of range for 2 classes"),
            (Call(f32([[1, 2]]), [-1]), IndexError, "cross_entropy: target -1"),
            (Call(f32([[1, 2]]), f32([1])), TypeError, "cross_entropy: class targets must be integers"),
            (Call(f32([[1, 2]]), ids(0, 1)), ValueError, r"cross_entropy: the targets must have shape \(1,\)"),
            (Call(f32([[1, 2]]), ids(0), reduction="all"), ValueError, "cross_entropy: reduction"),
        ],
    ),
    Record(
        linear_cross_entropy,
        reference_linear_cross_entropy,
        linear_cross_entropy_calls(),
        specials=[Call(f32([[1, 2]]), f32([[1, 2]]), ids(-100), reduction=each) for each in ("mean", "sum")],
        errors=[
            (Call(f32([[1]]), f32([[1]]), ids(1)), IndexError, "linear_cross_entropy: target 1"),
            (Call(f32([[1]]), f32([[1]]), ids(0), softcap=0), ValueError, "softcap must be"),
        ],
    ),
]
give_large_calls(RECORDS, rms_norm=Call(noise(9, 260), (260,), noise(260)))
