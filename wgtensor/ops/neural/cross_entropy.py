"""Cross-entropy from logits, alone and fused with the linear layer that makes them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.dtypes import float16, float32
from wgtensor.graph.history import History, Kept
from wgtensor.graph.modes import autocast_mode, switched
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import (
    ArrayLike,
    allocate,
    as_float,
    as_tensor,
    compute,
    dense,
    filled,
    overwrite,
    with_layout,
)
from wgtensor.kernels.product import product, transposed
from wgtensor.kernels.reducer import reduce
from wgtensor.kernels.rows import MAX_ROW_WIDTH, row_launch
from wgtensor.layout import ceil_div, round_up
from wgtensor.ops.arrays.manipulation import concat
from wgtensor.ops.batching import Level
from wgtensor.ops.keywords import also_named
from wgtensor.ops.math.logic import where
from wgtensor.ops.neural.softmax import log_softmax, softmax
from wgtensor.ops.op import Op, Result, public_op, wide
from wgtensor.ops.precision import operand, product_dtype, weight_operand
from wgtensor.ops.products.matmul import as_matrix, linear
from wgtensor.ops.raw import evaluate, gate
from wgtensor.ops.row_blocks import RowBlocks, placed_blocks
from wgtensor.ops.views import permute_dims
from wgtensor.stream import Fault, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

#: The most that `linear_cross_entropy` holds of the logits at once.
MAX_LOGITS_BYTES = 224 << 20
# Lifts small probabilities out of float16's subnormal range, until the gradient is scaled in float32.
_HALF_BOOST = 4096.0


@public_op
@also_named(input="logits", target="targets")
def cross_entropy(
    logits: ArrayLike,
    targets: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-probability that `logits` give to the classes in `targets`.

    As in PyTorch, `logits` is (C,), (N, C) or (N, C, ...), with the classes on axis 1, and `targets` has its
    other axes; or else `targets` holds probabilities in the same shape. `weight` scales each class.

    >>> round(F.cross_entropy(wg.tensor([[0.0, -200.0]]), [1]).item())
    200
    """
    name = "cross_entropy"
    logits = as_float(logits, name)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'{name}: reduction must be "mean", "sum" or "none", not {reduction!r}')
    if not 0.0 <= label_smoothing <= 1.0:
        raise ValueError(f"{name}: label_smoothing must be between 0 and 1, not {label_smoothing}")
    axis = min(1, logits.ndim - 1)
    if not logits.ndim or not logits.shape[axis]:
        raise ValueError(f"{name}: logits of shape {logits.shape} have no classes")
    order = [*(each for each in range(logits.ndim) if each != axis), axis]
    classes, dtype = logits.shape[axis], float32 if autocast_mode.get() else logits.dtype
    weight = None if weight is None else as_float(weight, name)
    if weight is not None and weight.shape != (classes,):
        raise ValueError(f"{name}: the weight has shape {weight.shape}, but there are {classes} classes")
    targets = checked_targets(name, targets, classes, ignore_index)
    is_soft = dtypes.is_float(targets.dtype) and targets.shape == logits.shape
    if logits.ndim > 2:
        logits, targets = permute_dims(logits, order), permute_dims(targets, order) if is_soft else targets

    count: Tensor | float
    if is_soft:
        shares = targets * (1 - label_smoothing) + label_smoothing / classes
        losses, count = _expected_surprise(logits, shares, weight), float(math.prod(logits.shape[:-1]))
    else:
        check_labels(name, targets, logits.shape[:-1], "; for (B, T, classes) logits, reshape to (B * T, classes)")
        losses, counted = _LabelLosses(int(ignore_index))(logits, targets), _counted(targets, ignore_index)
        shares = counted
        if weight is not None:
            shares = (
                counted * weight[evaluate(name, "clamp(i32(t), 0, last)", dtypes.int32, t=targets, last=classes - 1)]
            )
            losses = losses * shares
        if label_smoothing:
            # Selected, not multiplied by zero: an ignored row may hold infinities, and the count may be zero.
            spread = where(counted > 0, _expected_surprise(logits, filled((), 1 / classes, float32), weight), 0.0)
            losses = losses * (1 - label_smoothing) + spread * label_smoothing
        count = shares.sum()
    if reduction != "none":
        losses = losses.sum() / count if reduction == "mean" else losses.sum()
    return losses.astype(dtype, copy=False)


def checked_targets(name: str, target: ArrayLike, classes: int, ignore_index: int) -> Tensor:
    """Targets from the host are checked at once. The kernel checks the rest."""
    dtypes.scalar_bits(operator.index(ignore_index), dtypes.int32, name)
    if isinstance(target, np.ndarray | int | list | tuple):
        is_untyped = isinstance(target, list | tuple) and not target
        target = dtypes.host_array(target, dtypes.int32 if is_untyped else None, name)
        if target.dtype.kind in "iu":
            bad = target[((target < 0) | (target >= classes)) & (target != ignore_index)]
            if bad.size:
                raise IndexError(target_fault(name).message.format(value=bad[0], limit=classes))
    return as_tensor(target, name)


def check_labels(name: str, targets: Tensor, shape: layout.Shape, advice: str = "") -> None:
    if targets.dtype.kind not in "iu":
        raise TypeError(f"{name}: class targets must be integers, not {targets.dtype}")
    if targets.shape != shape:
        advice = advice if len(shape) > 1 else ""
        raise ValueError(f"{name}: the targets must have shape {shape}, not {targets.shape}{advice}")


def target_fault(name: str) -> Fault:
    return Fault(IndexError, f"{name}: target {{value}} is out of range for {{limit}} classes")


def _counted(targets: Tensor, ignore_index: int) -> Tensor:
    return evaluate("cross_entropy", "select(1.0, 0.0, i32(t) == skip)", float32, t=targets, skip=int(ignore_index))


def _expected_surprise(logits: Tensor, shares: Tensor, weight: Tensor | None) -> Tensor:
    surprise = -log_softmax(logits.astype(float32, copy=False))
    return (surprise * (shares if weight is None else shares * weight)).sum(-1)


class _LabelLosses(Op):
    """The loss of each row of logits."""

    __slots__ = ("ignore_index",)
    name = "cross_entropy"

    def __init__(self, ignore_index: int) -> None:
        self.ignore_index = ignore_index

    def forward(self, logits: Tensor, targets: Tensor) -> Result:
        name, classes = self.name, logits.shape[-1]
        if classes > 4 * MAX_ROW_WIDTH:
            raise ValueError(f"{name}: {classes:,} classes are more than the limit of {4 * MAX_ROW_WIDTH:,}")
        source, labels = dense(logits), dense(targets)
        losses, statistics = allocate(targets.shape, float32), allocate((targets.size, 2), float32)
        launch = row_launch(
            stream.caps, name, name, targets.size, classes, ("logits",), with_gradient=False, in_place=False
        )
        stream.launch(
            launch.kernel,
            launch.groups,
            reads={"logits": source, "targets": labels},
            writes={"losses": losses, "statistics": statistics},
            params=launch.params | {"classes": classes, "ignore_index": self.ignore_index},
            fault=target_fault(name),
        )
        return losses, (source, labels, statistics)

    def backward(self, gradient: Tensor, /, logits: Tensor, labels: Tensor, statistics: Tensor) -> tuple[Tensor, None]:
        column = layout.dense((*labels.shape, 1))
        pairs = tuple(2 * stride for stride in column.strides)
        to_logits = compute(
            "cross_entropy_backward",
            "select(g * (exp(opaque(x - peak) - log_sum) - f32(i32(label) == place)), 0.0, i32(label) == skip)",
            logits.dtype,
            logits.shape,
            x=logits,
            g=gradient.reshape(column.shape),
            label=with_layout(labels, column),
            peak=with_layout(statistics, layout.strided(column.shape, pairs, 0)),
            log_sum=with_layout(statistics, layout.strided(column.shape, pairs, 1)),
            place=layout.dense(logits.shape[-1:]),
            skip=self.ignore_index,
        )
        return to_logits, None

    def composed_backward(
        self, history: History, gradient: Tensor, /, logits: Tensor, labels: Tensor, _: Tensor
    ) -> tuple[Tensor, None]:
        label, column = "cross_entropy_backward", labels[..., None]
        is_target = compute(label, "i32(t) == place", float32, t=column, place=layout.dense(logits.shape[-1:]))

        def counted(x: Tensor) -> Tensor:
            return gate(label, "select(g, 0.0, i32(t) == skip)", x, float32, t=column, skip=self.ignore_index)

        return counted(gradient[..., None]) * (softmax(counted(history.input(0, logits))) - is_target), None

    def batch(self, level: Level, /, logits: Tensor, targets: Tensor) -> Tensor:
        return level.hide(self(level.show(logits), level.show(targets)))


@public_op
def linear_cross_entropy(
    input: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    softcap: float | None = None,
) -> Tensor:
    """The cross-entropy of the logits `input @ weight.T`, which are never held whole.

    `input` is (..., features), `weight` (classes, features) and `target` (...). It works through the rows in
    chunks, and finds the gradients while each chunk's logits are at hand. `reduction` is "mean" or "sum". With
    `softcap`, each logit z first becomes `softcap * tanh(z / softcap)`.

    >>> round(F.linear_cross_entropy(wg.ones((5, 3)), wg.zeros((2, 3)), [0, 1, 0, 1, 1]).item(), 4)
    0.6931
    """
    name = "linear_cross_entropy"
    x, weight = as_float(input, name), weight if isinstance(weight, RowBlocks) else as_float(weight, name)
    if weight.ndim != 2 or not x.ndim or x.shape[-1] != weight.shape[1] or not weight.shape[0]:
        raise ValueError(f"{name}: an input of shape {x.shape} does not fit a weight of shape {weight.shape}")
    if reduction not in ("mean", "sum"):
        raise ValueError(f'{name}: reduction must be "mean" or "sum", not {reduction!r}')
    if softcap is not None and not 0 < softcap < math.inf:
        raise ValueError(f"{name}: softcap must be a positive number or None, not {softcap!r}")
    classes = weight.shape[0]
    targets = checked_targets(name, target, classes, ignore_index)
    check_labels(name, targets, x.shape[:-1])
    op = _LinearCrossEntropy(int(ignore_index), reduction, None if softcap is None else float(softcap))
    inputs = x, *(block for _, block in placed_blocks(weight)), targets
    return op(*inputs) if x.size and classes <= 4 * MAX_ROW_WIDTH else op.from_logits(*inputs)


class _LinearCrossEntropy(Op):
    """Its inputs are the features, each block of the weight's rows, and the targets."""

    __slots__ = ("_boost", "_inputs", "_kinds", "ignore_index", "reduction", "softcap")
    name = "linear_cross_entropy"

    def __init__(self, ignore_index: int, reduction: str, softcap: float | None) -> None:
        self.ignore_index, self.reduction, self.softcap = ignore_index, reduction, softcap

    def from_logits(self, *inputs: Tensor) -> Tensor:
        x, *blocks, targets = inputs
        parts = [linear(x, block).reshape(targets.size, len(block)) for block in blocks]
        logits = concat(parts, axis=1) if len(parts) > 1 else parts[0]
        if self.softcap is not None:
            logits = (wide(logits) / self.softcap).tanh() * self.softcap
        return cross_entropy(logits, targets.reshape(-1), ignore_index=self.ignore_index, reduction=self.reduction)

    def forward(self, *inputs: Tensor) -> Result:
        x, *blocks, targets = inputs
        dtype, count = product_dtype(x, blocks[0]), filled((), 1, float32)
        if self.reduction == "mean":
            count = reduce(_counted(targets, self.ignore_index), "sum", tuple(range(targets.ndim))).reshape(())
        self._boost = _HALF_BOOST if dtype is float16 else 1.0
        rows, matrices = operand(x, dtype), [weight_operand(block, dtype) for block in blocks]
        chunks = _Chunks(self, as_matrix(rows), matrices, needs_grad(x), any(map(needs_grad, blocks)), self._boost)
        with switched(autocast_mode, False):
            total = chunks.run(with_layout(dense(targets), layout.dense((targets.size,))))
        self._kinds = [(each.shape, each.dtype) for each in (x, *blocks)]
        self._inputs = [Kept(each) for each in (rows, *matrices, targets)]
        code, kind = "select(quiet_nan(), total / count, count > 0.0)", float32 if autocast_mode.get() else dtype
        loss = compute(self.name, code, kind, total=total, count=count)
        return loss, (count, chunks.row_gradients, *chunks.block_gradients)

    def backward(self, gradient: Tensor, /, count: Tensor, *sums: Tensor | None) -> list[Tensor | None]:
        label = f"{self.name}_backward"
        scale = compute(label, "g / (max(count, 1.0) * boost)", float32, g=gradient, count=count, boost=self._boost)
        results = [
            None if each is None else compute(label, "sums * scale", kind, sums=each.reshape(shape), scale=scale)
            for each, (shape, kind) in zip(sums, self._kinds, strict=True)
        ]
        return [*results, None]

    def composed_backward(self, history: History, gradient: Tensor, /, *_: Any) -> Sequence[Any]:
        *floats, targets = (each.get(self.name) for each in self._inputs)
        return history.through(lambda *given: self.from_logits(*map(wide, given), targets), gradient, *floats)

    def batch(self, level: Level, /, *inputs: Tensor) -> Tensor:
        return self.from_logits(*inputs)


class _Chunks:
    """The summed loss of `rows` times a weight's `blocks`, and `boost` times its gradients where they are wanted."""

    def __init__(
        self,
        op: _LinearCrossEntropy,
        rows: Tensor,
        blocks: list[Tensor],
        for_rows: bool,
        for_weight: bool,
        boost: float,
    ) -> None:
        self._op, self._rows, self._blocks = op, rows.detach(), [block.detach() for block in blocks]
        self._for_weight, self._boost = for_weight, boost
        edges = list(itertools.accumulate(map(len, blocks), initial=0))
        self._columns, self._classes = list(itertools.starmap(slice, itertools.pairwise(edges))), edges[-1]
        # Padded rows let every kernel use vector loads, whatever the number of classes.
        self._padded = round_up(self._classes, 8)
        self.row_gradients = allocate(rows.shape, float32) if for_rows else None
        self.block_gradients: list[Tensor | None] = [None] * len(blocks)

    def run(self, targets: Tensor) -> Tensor:
        most = max(min(MAX_LOGITS_BYTES, stream.caps.binding_bytes) // (4 * self._padded), 1)
        most -= most % 128 if most > 128 else 0
        step = min(round_up(ceil_div(targets.size, ceil_div(targets.size, most)), 128), most)
        pieces = (slice(start, start + step) for start in range(0, targets.size, step))
        sums = (reduce(self._run_one(piece, dense(targets[piece])), "sum", (0,)) for piece in pieces)
        return functools.reduce(operator.add, sums).reshape(())

    def _logits(self, rows: Tensor) -> Tensor:
        def block_logits(block: Tensor, width: int) -> Tensor:
            logits = product(rows, transposed(block), float32, (len(rows), width))
            if self._op.softcap is None:
                return logits
            return compute("softcap", "cap * float_tanh(z / cap)", float32, z=logits, cap=self._op.softcap)

        if len(self._blocks) == 1:
            return block_logits(self._blocks[0], self._padded)
        logits = allocate((len(rows), self._padded), float32)
        for columns, block in zip(self._columns, self._blocks, strict=True):
            overwrite(logits[:, columns], block_logits(block, len(block)))
        return logits

    def _run_one(self, piece: slice, targets: Tensor) -> Tensor:
        op, rows, count = self._op, self._rows[piece], targets.size
        slopes = logits = self._logits(rows)
        with_gradient = self._for_weight or self.row_gradients is not None
        in_place = with_gradient and rows.dtype is not float16
        writes = {"losses": allocate((count,), float32)}
        if not with_gradient:
            writes["statistics"] = allocate((count, 2), float32)
        elif not in_place:
            slopes = writes["slopes"] = allocate(logits.shape, float16)
        variant = {"with_gradient": with_gradient, "in_place": in_place, "is_capped": op.softcap is not None}
        launch = row_launch(stream.caps, "cross_entropy", op.name, count, self._padded, ("logits", "slopes"), **variant)
        params = {"classes": self._classes, "ignore_index": op.ignore_index, "boost": self._boost}
        stream.launch(
            launch.kernel,
            launch.groups,
            reads={"targets": targets} | ({} if in_place else {"logits": logits}),
            updates={"logits": logits} if in_place else {},
            writes=writes,
            params=launch.params | params | {"softcap": op.softcap or 0.0},
            fault=target_fault(op.name),
        )
        if with_gradient:
            self._add_gradients(piece, [slopes[:, columns] for columns in self._columns])
        return writes["losses"]

    def _add_gradients(self, piece: slice, slopes: list[Tensor]) -> None:
        """`slopes` are the gradients of each block's logits."""
        if self.row_gradients is not None:
            terms = (product(each, block, float32) for each, block in zip(slopes, self._blocks, strict=True))
            overwrite(self.row_gradients[piece], functools.reduce(operator.add, terms))
        for number, each in enumerate(slopes if self._for_weight else ()):
            term, total = product(transposed(each), self._rows[piece], float32), self.block_gradients[number]
            self.block_gradients[number] = term if total is None else operator.iadd(total, term)
