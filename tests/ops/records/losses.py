import numpy as np
from hypothesis import strategies as st

import wgtensor.nn.functional as F
from tests.ops.harness import Call, Record, arrays, shapes

REDUCTIONS = st.sampled_from(["mean", "sum", "none"])
THREE, LABELS = np.ones(3, "f4"), np.array([0, 2], "i4")
SCORES = np.full((2, 3), 0.25, "f4")


def floats(*values):
    return np.array(values, "f4")


def reduced(terms):
    def reference(*args, reduction="mean", **options):
        losses = terms(*args, **options)
        if reduction == "batchmean":
            return losses.sum() / len(losses)
        return {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction](losses)

    return reference


@st.composite
def pairs(draw, inputs=(-3, 3), targets=(-3, 3), weights=(), **options):
    shape = draw(shapes(min_dims=1, max_dims=2))
    extras = {name: draw(st.none() | arrays(shape[-1:], low=0.5)) for name in weights}
    extras |= {name: draw(each) for name, each in ({"reduction": REDUCTIONS} | options).items()}
    return Call(draw(arrays(shape, "float32", *inputs)), draw(arrays(shape, "float32", *targets)), **extras)


def huber(x, y, delta=1.0):
    return np.where(abs(x - y) < delta, 0.5 * (x - y) ** 2, delta * (abs(x - y) - 0.5 * delta))


def binary(p, y, weight=None):
    losses = -y * np.maximum(np.log(p), -100) - (1 - y) * np.maximum(np.log1p(-p), -100)
    return losses if weight is None else losses * weight


def binary_logits(x, y, weight=None, pos_weight=None):
    losses = (1 if pos_weight is None else pos_weight) * y * np.logaddexp(0, -x) + (1 - y) * np.logaddexp(0, x)
    return losses if weight is None else losses * weight


def divergence(x, y, log_target=False):
    return np.exp(y) * (y - x) if log_target else np.where(y == 0, 0, y * (np.log(y) - x))


@st.composite
def classified(draw, axis):
    scores = draw(arrays(shapes(min_dims=1, max_dims=3), low=0.05, high=1))
    axis = min(axis, scores.ndim - 1)
    classes, options = scores.shape[axis], {"reduction": draw(REDUCTIONS)}
    labels = draw(arrays(tuple(np.delete(scores.shape, axis)), "int32", 0, classes - 1))
    return Call(scores, labels, **options)


@st.composite
def weighted_and_ignored(draw):
    (scores, labels), options = draw(classified(1)).tree
    ignored = draw(st.sampled_from([-100, 99999]))
    labels.flat[1::3] = ignored
    weight = draw(st.none() | arrays((scores.shape[min(1, scores.ndim - 1)],), low=0.5))
    return Call(scores, labels, weight, ignore_index=ignored, **options)


def picked(scores, labels, axis):
    return np.take_along_axis(scores, np.expand_dims(labels, axis), axis).squeeze(axis)


def nll(scores, labels, weight=None, ignore_index=-100, reduction="mean"):
    counts = labels != ignore_index
    labels = np.where(counts, labels, 0)
    shares = counts * (1.0 if weight is None else weight[labels])
    losses = np.where(counts, -picked(scores, labels, min(1, scores.ndim - 1)) * shares, 0)
    return {"mean": losses.sum() / shares.sum(), "sum": losses.sum(), "none": losses}[reduction]


RECORDS = [
    Record(
        F.mse_loss,
        reduced(lambda x, y: (x - y) ** 2),
        pairs(),
        specials=[Call(floats(np.nan, np.inf, 1), THREE, reduction="none")],
        errors=[
            (Call(THREE, np.ones(2, "f4")), ValueError, "mse_loss"),
            (Call(THREE, THREE, reduction="avg"), ValueError, "mse_loss: reduction"),
        ],
    ),
    Record(F.l1_loss, reduced(lambda x, y: abs(x - y)), pairs()),
    Record(
        F.huber_loss,
        reduced(huber),
        pairs(delta=st.sampled_from([0.5, 2])),
        specials=[Call(floats(np.nan, -np.inf, 1e30), THREE, reduction="none")],
        errors=[(Call(THREE, THREE, delta=0), ValueError, "delta")],
    ),
    Record(
        F.smooth_l1_loss,
        reduced(lambda x, y, beta: huber(x, y, beta) / beta if beta else abs(x - y)),
        pairs(beta=st.sampled_from([0.5, 2, 0])),
        errors=[(Call(THREE, THREE, beta=-1), ValueError, "beta")],
    ),
    Record(
        F.binary_cross_entropy,
        reduced(binary),
        pairs((0.02, 0.98), (0, 1), ["weight"]),
        specials=[Call(floats(0, 0, 1, 1, 1.5, np.nan), floats(0, 1, 0, 1, 1, 1), reduction="none")],
        errors=[(Call(SCORES, THREE), ValueError, "shape"), (Call(THREE, THREE, SCORES), ValueError, "binary_cross")],
    ),
    Record(
        F.binary_cross_entropy_with_logits,
        reduced(binary_logits),
        pairs((-8, 8), (0, 1), ["weight", "pos_weight"]),
        specials=[Call(floats(-500, -500, 500, 500), floats(0, 1, 0, 1), reduction="none")],
    ),
    Record(
        F.kl_div,
        reduced(divergence),
        pairs((-4, -1), (0.4, 1), log_target=st.booleans(), reduction=REDUCTIONS | st.just("batchmean")),
        specials=[Call(floats(-np.inf, -1), floats(0, 1))],
    ),
    Record(
        F.nll_loss,
        nll,
        weighted_and_ignored(),
        specials=[Call(SCORES, np.full(2, -100, "i4")), Call(floats([-np.inf, -1], [-2, -np.inf]), LABELS * -50)],
        errors=[
            (Call(SCORES, LABELS + 1), IndexError, "target 3 is out of range for 3"),
            (Call(SCORES, LABELS, np.ones(2, "f4")), ValueError, "weight"),
        ],
    ),
    Record(
        F.log_loss,
        reduced(lambda probs, labels: -np.log(picked(probs, labels, -1) + 1e-15)),
        classified(-1),
        specials=[Call(floats([0, 1, 0], [0, 0, 1]), LABELS, reduction="none")],
        errors=[
            (Call(SCORES, LABELS - 1), IndexError, "log_loss: target -1"),
            (Call(SCORES, [0, 3]), IndexError, "log_loss: target 3"),
            (Call(SCORES, floats(0, 1)), TypeError, "integers"),
            (Call(SCORES, np.zeros(3, "i4")), ValueError, "shape"),
        ],
    ),
    Record(
        F.one_hot,
        lambda labels, classes=-1: np.eye(labels.max() + 1 if classes == -1 else classes, dtype=int)[labels],
        st.builds(Call, arrays(shapes(max_dims=2), "int32", 0, 4), st.integers(5, 7)),
        specials=[Call(LABELS), Call(np.zeros(0, "i4"), 3)],
        errors=[(Call(LABELS, 2), IndexError, "one_hot: target 2"), (Call(THREE, 2), TypeError, "integers")],
        differentiable=False,
    ),
]
