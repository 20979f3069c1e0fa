"""Losses other than cross-entropy. They compute in float32, and under autocast they also return it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType, float32
from wgtensor.errors import warn
from wgtensor.graph.modes import autocast_mode
from wgtensor.kernels.core import (
    ArrayLike,
    allocate,
    as_float,
    as_tensor,
    dense,
    download,
    filled,
)
from wgtensor.ops.batching import Level
from wgtensor.ops.formula import Formula, piecewise
from wgtensor.ops.math.elementwise import CLIP, divide, maximum
from wgtensor.ops.math.exponentials import exp, log, log1p, logaddexp, sigmoid
from wgtensor.ops.neural.cross_entropy import check_labels, checked_targets, target_fault
from wgtensor.ops.op import Op, Result, public_op
from wgtensor.ops.raw import evaluate, gate
from wgtensor.ops.views import broadcast_to
from wgtensor.stream import kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_SQUARED = Formula(
    "mse_loss", "(a - b) * (a - b)", (lambda g, a, b: 2.0 * (a - b) * g, lambda g, a, b: 2.0 * (b - a) * g)
)
_ABSOLUTE = Formula(
    "l1_loss", "float_abs(a - b)", (piecewise("float_sign(a - b) * g"), piecewise("float_sign(b - a) * g"))
)
_HUBER = Formula(
    "huber_loss",
    "select(c * (abs(a - b) - 0.5 * c), 0.5 * (a - b) * (a - b), abs(a - b) < c)",
    (lambda g, a, b, c: CLIP(a - b, -c, c) * g, lambda g, a, b, c: CLIP(b - a, -c, c) * g, None),
)
_SURPRISE = Formula("log_loss", "-float_log(a + b)", (lambda g, a, b: divide(-g, a + b), None))
# As in PyTorch, the logarithms stop at -100 so that a confident mistake stays finite.
_BINARY = Formula(
    "binary_cross_entropy",
    "(b - 1.0) * float_max(float_log1p(-a), -100.0) - b * float_max(float_log(a), -100.0)",
    (
        lambda g, a, b: g * (a - b) / maximum(a * (1.0 - a), 1e-12),
        lambda g, a: g * (maximum(log1p(-a), -100.0) - maximum(log(a), -100.0)),
    ),
)
_BINARY_LOGITS = Formula(
    "binary_cross_entropy_with_logits",
    "c * b * float_logaddexp(-a, 0.0) + (1.0 - b) * float_logaddexp(a, 0.0)",
    (
        lambda g, a, b, c: g * ((1.0 - b) * sigmoid(a) - c * b * sigmoid(-a)),
        lambda g, a, c: g * (c * logaddexp(-a, 0.0) - logaddexp(a, 0.0)),
        lambda g, a, b: g * b * logaddexp(-a, 0.0),
    ),
)
_DIVERGENCES = {
    False: Formula(
        "kl_div",
        "select(b * (float_log(b) - a), 0.0, magnitude_bits(b) == 0u)",
        (lambda g, b: -g * b, lambda g, a, b: g * (log(b) + 1.0 - a)),
    ),
    True: Formula(
        "kl_div",
        "select(float_exp(b) * (b - a), 0.0, is_inf(b) && sign_bit(b))",
        (lambda g, b: -g * exp(b), lambda g, a, b: g * exp(b) * (b - a + 1.0)),
    ),
}


def _reduced(name: str, losses: Tensor, reduction: str, dtype: DType, count: Tensor | None = None) -> Tensor:
    if reduction == "mean":
        losses = losses.mean() if count is None else losses.sum() / count
    elif reduction == "sum":
        losses = losses.sum()
    elif reduction != "none":
        raise ValueError(f'{name}: reduction must be "mean", "sum" or "none", not {reduction!r}')
    return losses.astype(float32 if autocast_mode.get() else dtype, copy=False)


def _pair(name: str, input: ArrayLike, target: ArrayLike, broadcasts: bool = True) -> tuple[Tensor, Tensor, DType]:
    """Both in float32, and the type of the result."""
    x, y = as_float(input, name), as_float(target, name)
    if x.shape != y.shape:
        message = f"{name}: the input has shape {x.shape}, but the target has {y.shape}"
        if not broadcasts:
            raise ValueError(message)
        shape = layout.broadcast_shapes((x.shape, y.shape), name)
        warn(f"{message}; they broadcast to {shape}, which is rarely meant")
    return x.astype(float32, copy=False), y.astype(float32, copy=False), dtypes.promote(x.dtype, y.dtype)


def _spread(name: str, weight: ArrayLike, like: Tensor) -> Tensor:
    factors = as_float(weight, name)
    layout.broadcast(factors._layout, like.shape, name)
    return factors


@public_op
def mse_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean") -> Tensor:
    """The squared error. As for every loss, `reduction` is "mean", "sum" or "none".

    >>> F.mse_loss(wg.tensor([1.0, 3.0]), [0.0, 0.0]).item()
    5.0
    """
    x, y, dtype = _pair("mse_loss", input, target)
    return _reduced("mse_loss", _SQUARED(x, y), reduction, dtype)


@public_op
def l1_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean") -> Tensor:
    """The absolute error."""
    x, y, dtype = _pair("l1_loss", input, target)
    return _reduced("l1_loss", _ABSOLUTE(x, y), reduction, dtype)


@public_op
def huber_loss(input: ArrayLike, target: ArrayLike, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to an error of `delta`, and a straight line beyond it."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    x, y, dtype = _pair("huber_loss", input, target)
    return _reduced("huber_loss", _HUBER(x, y, float(delta)), reduction, dtype)


@public_op
def smooth_l1_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """`huber_loss` with `delta=beta`, divided by `beta`."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta must not be negative, but is {beta}")
    x, y, dtype = _pair("smooth_l1_loss", input, target)
    losses = _HUBER(x, y, float(beta)) * (1 / beta) if beta else _ABSOLUTE(x, y)
    return _reduced("smooth_l1_loss", losses, reduction, dtype)


@public_op
def binary_cross_entropy(
    input: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy of probabilities against targets from 0 to 1. A probability outside that range gives NaN."""
    name = "binary_cross_entropy"
    x, y, dtype = _pair(name, input, target, broadcasts=False)
    losses = _BINARY(x, y)
    return _reduced(name, losses if weight is None else losses * _spread(name, weight, x), reduction, dtype)


@public_op
def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    reduction: str = "mean",
    pos_weight: ArrayLike | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, exact for large logits. `pos_weight` scales the positive term."""
    name = "binary_cross_entropy_with_logits"
    x, y, dtype = _pair(name, input, target, broadcasts=False)
    losses = _BINARY_LOGITS(x, y, 1.0 if pos_weight is None else _spread(name, pos_weight, x))
    return _reduced(name, losses if weight is None else losses * _spread(name, weight, x), reduction, dtype)


@public_op
def kl_div(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities `input`.

    The reduction "batchmean", the sum divided by the length of the first axis, gives the divergence itself.
    """
    x, y, dtype = _pair("kl_div", input, target)
    losses = _DIVERGENCES[bool(log_target)](x, y)
    if reduction == "batchmean":
        return _reduced("kl_div", losses, "mean", dtype, filled((), x.shape[0] if x.ndim else 1, float32))
    return _reduced("kl_div", losses, reduction, dtype)


def _is_class(labels: Tensor, shape: layout.Shape, axis: int, ignored: int | None) -> Tensor:
    """A mask of `shape` that is true where the position on `axis` is the label."""
    position = layout.strided(shape, tuple(int(each == axis) for each in range(len(shape))), 0)
    column = labels.reshape((*shape[:axis], 1, *shape[axis + 1 :]))
    skipped = -1 if ignored is None else ignored
    code = "i32(label) == position && position != skipped"
    return evaluate("is_class", code, dtypes.bool_, label=column, position=position, skipped=skipped)


class _Pick(Op):
    """Each label's score in float32, from the classes on `axis`."""

    __slots__ = ("axis", "ignored", "name", "shape")
    composes = True

    def __init__(self, name: str, axis: int, ignored: int | None) -> None:
        self.name, self.axis, self.ignored = name, axis, ignored

    def forward(self, scores: Tensor, labels: Tensor) -> Result:
        shape = self.shape = scores.shape
        out = allocate(labels.shape, float32)
        params = {"count": out.size, "classes": shape[self.axis], "inner": math.prod(shape[self.axis + 1 :])}
        params |= {"ignores": int(self.ignored is not None), "ignored": self.ignored or 0}
        stream.launch(
            kernel("loss/pick.wgsl", self.name),
            layout.ceil_div(out.size, 256),
            reads={"scores": scores, "labels": dense(labels)},
            writes={"out": out},
            params={**params, "scores": scores._layout},
            fault=target_fault(self.name),
        )
        return out, (labels,)

    def backward(self, gradient: Tensor, /, labels: Tensor) -> tuple[Tensor, None]:
        column = gradient.reshape((*self.shape[: self.axis], 1, *self.shape[self.axis + 1 :]))
        mask = _is_class(labels, self.shape, self.axis, self.ignored)
        return gate(f"{self.name}_backward", "select(0.0, g, mask != 0u)", column, mask=mask), None

    def batch(self, level: Level, /, scores: Tensor, labels: Tensor) -> Tensor:
        return level.hide(self.changed(axis=self.axis + 1)(level.show(scores), level.show(labels)))


def _labels(name: str, target: ArrayLike, scores: Tensor, axis: int, ignored: int | None = None) -> Tensor:
    if not scores.ndim or not scores.shape[axis]:
        raise ValueError(f"{name}: an input of shape {scores.shape} has no classes")
    labels = checked_targets(name, target, scores.shape[axis], 0 if ignored is None else ignored)
    check_labels(name, labels, (*scores.shape[:axis], *scores.shape[axis + 1 :]))
    return labels


@public_op
def nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability in `input` of each class in `target`. Shapes are as for `cross_entropy`."""
    name, scores = "nll_loss", as_float(input, "nll_loss")
    axis = min(1, scores.ndim - 1)
    labels = _labels(name, target, scores, axis, ignore_index)
    classes, ignored = scores.shape[axis], int(ignore_index)
    factors = filled((classes,), 1, float32) if weight is None else as_float(weight, name)
    if factors.shape != (classes,):
        raise ValueError(f"{name}: the weight has shape {factors.shape}, but there are {classes} classes")
    shares = _Pick(name, labels.ndim, ignored)(broadcast_to(factors, (*labels.shape, classes)), labels)
    losses = (0 - _Pick(name, axis, ignored)(scores, labels)) * shares
    return _reduced(name, losses, reduction, scores.dtype, shares.sum() if reduction == "mean" else None)


@public_op
def log_loss(probs: ArrayLike, targets: ArrayLike, eps: float = 1e-15, *, reduction: str = "mean") -> Tensor:
    """`-log(p + eps)`, where `p` is the probability of each target. The classes are on the last axis of `probs`.

    >>> round(F.log_loss(wg.tensor([[0.5, 0.5], [1.0, 0.0]]), [1, 0], reduction="sum").item(), 4)
    0.6931
    """
    if not eps >= 0:
        raise ValueError(f"log_loss: eps must not be negative, but is {eps}")
    scores = as_float(probs, "log_loss")
    labels = _labels("log_loss", targets, scores, scores.ndim - 1)
    picked = _Pick("log_loss", scores.ndim - 1, None)(scores, labels)
    return _reduced("log_loss", _SURPRISE(picked, float(eps)), reduction, scores.dtype)


@public_op
def one_hot(tensor: ArrayLike, num_classes: int = -1) -> Tensor:
    """An int32 row for each label, with a 1 at that label. Without `num_classes` it reads the largest one back.

    >>> F.one_hot([2, 0], 3).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    labels = as_tensor(tensor, "one_hot")
    check_labels("one_hot", labels, labels.shape)
    if num_classes == -1 and labels.size:
        num_classes = max(int(download(labels.max())), 0) + 1
    if num_classes < 1:
        raise ValueError(f"one_hot: num_classes must be positive, not {num_classes}")
    shape = layout.as_shape((*labels.shape, num_classes), "one_hot")
    # Picking from a table of ones checks the labels' range.
    ones = _Pick("one_hot", labels.ndim, None)(broadcast_to(filled((), 1, float32), shape), labels)
    mask = _is_class(labels, shape, labels.ndim, None)
    return evaluate("one_hot", "i32(mask) * i32(one)", dtypes.int32, mask=mask, one=ones.reshape((*labels.shape, 1)))
