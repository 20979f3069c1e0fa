"""Stable sorting. NaN counts as the largest value, and -0 equals 0."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from wgtensor import dtypes, layout
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.kernels.sorter import smallest_places, sort_keys, sort_pairs
from wgtensor.ops.arrays.manipulation import swapaxes
from wgtensor.ops.arrays.selection import elements_along, gather
from wgtensor.ops.batching import Level
from wgtensor.ops.op import Op, Result, public_op
from wgtensor.ops.views import reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["argpartition", "argsort", "lexsort", "partition", "sort", "topk"]


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def _with_axis(op: str, x: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    x = as_tensor(x, op)
    return (reshape(x, x.size), 0) if axis is None else (x, layout.normalize_axis(axis, x.ndim, op))


class _Order(Op):
    """The indices that sort a tensor along an axis, or the first `count` of them. They may be laid out transposed."""

    __slots__ = ("axis", "count", "descending")
    name = "argsort"

    def __init__(self, axis: int, descending: bool, count: int | None = None) -> None:
        self.axis, self.descending, self.count = axis, bool(descending), count

    def forward(self, x: Tensor) -> Result:
        keys = sort_keys(swapaxes(x.detach(), self.axis, -1), self.descending)
        if self.count is None:
            order = sort_pairs(keys, bits=1 if x.dtype is dtypes.bool_ else 32)[1]
        else:
            order = smallest_places(keys, self.count)
        return swapaxes(order, self.axis, -1).detach(), ()

    def batch(self, level: Level, /, x: Tensor) -> Tensor:
        return level.hide(_Order(self.axis + 1, self.descending, self.count)(level.show(x)))


def _in_order(op: str, x: Tensor, order: Tensor, axis: int) -> Tensor:
    return gather(op, x, elements_along(x.shape, order, axis, op), tuple(range(x.ndim)), is_unique=True)


def check_kind(op: str, kind: str | None) -> None:
    """PyTorch has `descending` in this place, which must not be passed over."""
    if not isinstance(kind, str | None):
        raise TypeError(f"{op}: kind must be the name of a method, not {kind!r}; give descending by name")


@public_op
def argsort(
    x: ArrayLike, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The int32 indices that sort `x` along `axis`. Equal elements keep their order, whatever `kind` and `stable` say.

    >>> wg.argsort(wg.tensor([2, 1, 2]), descending=True).tolist()
    [0, 2, 1]
    """
    check_kind("argsort", kind)
    x = as_tensor(x, "argsort")
    x, axis = _with_axis("argsort", x if x.ndim else reshape(x, 1), axis)
    return _Order(axis, descending)(x).contiguous()


@public_op
def sort(
    x: ArrayLike, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """A copy sorted along `axis`, always stably. NaNs go last, or first if `descending`.

    >>> wg.sort(wg.tensor([3.0, float("nan"), -1.0])).tolist()
    [-1.0, 3.0, nan]
    """
    check_kind("sort", kind)
    x, axis = _with_axis("sort", x, axis)
    return _in_order("sort", x, _Order(axis, descending)(x), axis)


@public_op
def topk(x: ArrayLike, /, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> TopK:
    """The `k` largest, or smallest, elements along `axis`, as `(values, indices)`.

    They always come sorted, from the most extreme. Of equal elements the earlier comes first.

    >>> values, indices = wg.topk(wg.tensor([1.0, 5.0, 3.0]), 2)
    >>> values.tolist(), indices.tolist()
    ([5.0, 3.0], [1, 2])
    """
    x, axis = _with_axis("topk", x, axis)
    (k,) = layout.as_integers((k,), "topk", "k")
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"topk: k is {k}, but axis {axis} has size {x.shape[axis]}")
    order = _Order(axis, largest, k)(x).contiguous()
    return TopK(_in_order("topk", x, order, axis), order)


def _check_kth(op: str, x: Tensor, kth: Any, axis: int, kind: str) -> None:
    if kind != "introselect":
        raise ValueError(f"{op}: kind must be 'introselect', not {kind!r}")
    size = x.shape[axis]
    for each in layout.as_integers(kth, op, "kth"):
        if x.size and not -size <= each < size:
            raise ValueError(f"{op}: kth is {each}, but axis {axis} has size {size}")


@public_op
def partition(x: ArrayLike, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """A copy with each `kth` element in its sorted place, no larger one before it and no smaller one after.

    It costs as much as `sort`.
    """
    x, axis = _with_axis("partition", x, axis)
    _check_kth("partition", x, kth, axis, kind)
    return sort(x, axis)


@public_op
def argpartition(x: ArrayLike, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """The indices that `partition` takes."""
    x, axis = _with_axis("argpartition", x, axis)
    _check_kth("argpartition", x, kth, axis, kind)
    return argsort(x, axis)


@public_op
def lexsort(keys: Any, axis: int = -1) -> Tensor:
    """The indices that sort by the last of `keys`, and break ties by the earlier ones in turn.

    >>> wg.lexsort([[2, 1, 0], [5, 5, 4]]).tolist()
    [2, 1, 0]
    """
    op = "lexsort"
    columns = [as_tensor(each, op) for each in keys]
    if len(shapes := {each.shape for each in columns}) != 1:
        raise ValueError(f"{op}: needs one or more keys of one shape, not shapes {sorted(shapes)}")
    axis = layout.normalize_axis(axis, columns[0].ndim, op)
    order = argsort(columns[0], axis)
    for each in columns[1:]:
        order = _in_order(op, order, argsort(_in_order(op, each.detach(), order, axis), axis), axis)
    return order
