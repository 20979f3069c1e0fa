"""Counting values in bins. Edges are rounded as NumPy's are, so that a value on one falls into the same bin."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.dtypes import float32, int32
from wgtensor.graph.nodes import Variable
from wgtensor.kernels.core import ArrayLike, as_asked, as_float, as_tensor, filled
from wgtensor.ops.arrays.creation import arange
from wgtensor.ops.arrays.manipulation import concat, ravel, stack
from wgtensor.ops.arrays.searching import comparable, searchsorted
from wgtensor.ops.arrays.selection import accumulate
from wgtensor.ops.math.logic import where
from wgtensor.ops.op import public_op, wide
from wgtensor.ops.raw import evaluate, require
from wgtensor.ops.reducing.statistics import percentile

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]

_RULES = ("auto", "fd", "rice", "scott", "sqrt", "sturges")


class _Values(NamedTuple):
    """What is to be counted."""

    tensor: Tensor
    #: Whether it was rounded to float32 on the way here. Edges on the host are then rounded likewise.
    is_rounded: bool

    @classmethod
    def of(cls, given: ArrayLike, op: str) -> _Values:
        x = comparable(given, op)
        if x.dtype is dtypes.complex64:
            raise dtypes.not_for_complex(op)
        x = wide(x) if dtypes.is_float(x.dtype) else x.astype(int32) if x.dtype is dtypes.bool_ else x
        return cls(x, x.dtype is float32 and getattr(given, "dtype", np.float64) == np.float64)

    def passed(self, edges: Any, op: str, or_met: bool) -> Tensor:
        """How many of the rising `edges` lie below each value, or also at it."""
        x = self.tensor
        if isinstance(edges, Variable) or self.is_rounded:
            return searchsorted(as_tensor(edges, op), x, "right" if or_met else "left")
        # The nearest value of the tensor's type on the proper side of each edge decides as the exact edge would.
        if x.dtype is float32:
            near = dtypes.host_array(edges, float32, op)
            is_wrong = near < edges if or_met else near > edges
            near = np.where(is_wrong, np.nextafter(near, np.float32(np.inf if or_met else -np.inf)), near)
            return searchsorted(near, x, "right" if or_met else "left")
        least, limits = np.ceil(edges) if or_met else np.floor(edges) + 1, np.iinfo(x.dtype)
        return searchsorted(np.maximum(least[least <= limits.max], limits.min).astype(x.dtype), x, "right")

    def bins(self, edges: Any, op: str) -> Tensor:
        """The bin of each value, or -1. The last bin includes its upper edge."""
        reached, is_beyond = self.passed(edges[:-1], op, True), self.passed(edges[-1:], op, False)
        return evaluate(op, "select(reached - 1, -1, beyond != 0)", int32, reached=reached, beyond=is_beyond)


def _given_edges(bins: ArrayLike, op: str) -> Any:
    """A tensor with no history, or an array in float64."""
    edges: Any = comparable(bins, op) if isinstance(bins, Variable) else np.asarray(bins)
    if edges.dtype.kind == "c":
        raise dtypes.not_for_complex(op)
    if edges.ndim != 1:
        raise ValueError(f"{op}: the edges of bins must have one dimension, not shape {edges.shape}")
    return edges if isinstance(edges, Variable) else edges.astype(np.float64)


@public_op
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Tensor:
    """The index `i` of each value's bin, so that `bins[i - 1] <= x < bins[i]`. The edges may also fall.

    With `right`, a bin includes its upper edge instead of its lower one.

    >>> wg.digitize([0.5, 1.0, 7.0], [0, 1, 2]).tolist()
    [1, 2, 3]
    """
    op = "digitize"
    values, edges = _Values.of(x, op), _given_edges(bins, op)
    rises, falls = (edges[1:] >= edges[:-1]).all(), (edges[1:] <= edges[:-1]).all()
    require(rises | falls, op, "bins must rise throughout, or fall throughout")
    rising = edges[:: 1 if rises else -1] if isinstance(edges, np.ndarray) else where(rises, edges, edges[::-1])
    passed = values.passed(rising, op, not right)
    return where(rises, passed, len(edges) - passed)


def _count_by_rule(op: str, x: Tensor, rule: str, low: Any, high: Any, has_range: bool) -> int:
    if rule not in _RULES:
        raise ValueError(f"{op}: bins must be a count, edges or one of {', '.join(_RULES)}, not {rule!r}")
    x = x[(x >= low) & (x <= high)] if has_range else x
    if not x.size:
        return 1
    spread, size = np.ptp(stack([x.min(), x.max()]).numpy().astype(np.result_type(x.dtype, 1.0))), np.float64(x.size)
    widths = {"sqrt": spread / np.sqrt(size), "sturges": spread / (np.log2(size) + 1)}
    widths["rice"] = spread / (2 * x.size ** (1 / 3))
    if rule == "scott":
        widths[rule] = (24 * math.sqrt(math.pi) / size) ** (1 / 3) * x.std().item()
    elif rule in ("fd", "auto"):
        widths["fd"] = 2 * np.ptp(percentile(x, [25, 75]).numpy().astype(np.float64)) * size ** (-1 / 3)
        widths["auto"] = min(max(widths["fd"], widths["sqrt"] / 2), widths["sturges"])
    width = widths[rule]
    return math.ceil((high - low) / (width if x.dtype is float32 else max(width, 1))) if width else 1


def _edges(op: str, values: _Values, bins: Any, bounds: Any, rounds: bool = True) -> Any:
    """On the host if no data decides them, or if NumPy would make them in float64."""
    if np.ndim(bins):
        edges = _given_edges(bins, op)
        require(len(edges) > 0, op, "bins needs at least one edge")
        require(edges[1:] >= edges[:-1], op, "the edges in bins must not fall")
        return edges
    x = values.tensor
    low: Any
    high: Any
    if bounds is not None:
        low, high = map(float, bounds)
    elif not x.size:
        low, high = 0.0, 1.0
    elif x.dtype is not float32:
        low, high = map(float, stack([x.min(), x.max()]).tolist())
    else:
        low, high = stack([x.min(), x.max()]).numpy() if isinstance(bins, str) else (x.min(), x.max())
    require((low <= high) & (abs(low) < math.inf) & (abs(high) < math.inf), op, "the range must be finite, and rise")
    margin = (low == high) * 0.5 if isinstance(low, Variable) else 0.5 if low == high else 0.0
    low, high = low - margin, high + margin
    if isinstance(bins, str):
        bins = _count_by_rule(op, x, bins, low, high, bounds is not None)
    if (count := layout.as_integer(bins, op, "bins")) < 1:
        raise ValueError(f"{op}: bins must be 1 or more, not {count}")
    layout.dense((count + 1,))
    if isinstance(low, Variable):
        edges = concat([arange(count, dtype=float32) * ((high - low) / count) + low, high[None]])
    else:
        edges = np.linspace(low, high, count + 1, dtype=float32 if rounds and x.dtype is float32 else None)
    require(edges[1:] > edges[:-1], op, "the range is too narrow for so many bins")
    return edges


def _totals(op: str, bins: Tensor, count: int, weights: ArrayLike) -> Tensor:
    terms = filled((), 1, int32) if weights is None else as_tensor(weights, op)
    if weights is not None and terms.shape != bins.shape:
        raise ValueError(f"{op}: weights have shape {terms.shape}, but the values have {bins.shape}")
    terms = wide(terms) if dtypes.has_gradients(terms.dtype) else terms.astype(int32)
    # Counts cannot wrap around, so they need no check.
    zeros = as_asked(filled((count,), 0, terms.dtype), int32 if weights is None else None)
    return accumulate(op, zeros, ravel(bins), terms if weights is None else ravel(terms), 0)


def _widths(edges: Any, op: str) -> Tensor:
    return as_float(edges[1:] - edges[:-1], op)


def _returned(edges: Any, bins: Any, op: str) -> Tensor:
    return as_tensor(bins if np.ndim(bins) else edges, op)


@public_op
def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None) -> Tensor:
    """The edges that `histogram` would use."""
    op = "histogram_bin_edges"
    if isinstance(bins, str) and weights is not None:
        raise TypeError(f"{op}: the rule {bins!r} cannot choose bins for weighted values")
    return _returned(_edges(op, _Values.of(a, op), bins, range), bins, op)


@public_op
def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[Tensor, Tensor]:
    """`(counts, edges)` of all the values. Each bin includes its lower edge, and the last also its upper one.

    Args:
        bins: A number of equal bins, their edges, or a rule: "auto", "fd", "rice", "scott", "sqrt" or "sturges".
        range: `(low, high)` for equal bins. By default, the smallest and the largest value.
        density: Divide by the total and by the widths, so that the area is 1.
        weights: What each value counts for. Gradients reach these.

    >>> wg.histogram([0.0, 1.0, 1.5, 2.0], bins=2)[0].tolist()
    [1, 3]
    """
    op = "histogram"
    if isinstance(bins, str) and weights is not None:
        raise TypeError(f"{op}: the rule {bins!r} cannot choose bins for weighted values")
    values = _Values.of(a, op)
    edges = _edges(op, values, bins, range)
    totals = _totals(op, values.bins(edges, op), len(edges) - 1, weights)
    return totals / _widths(edges, op) / totals.sum() if density else totals, _returned(edges, bins, op)


def _joint(op: str, columns: list[_Values], bins: Any, bounds: Any, density: Any, weights: ArrayLike) -> Any:
    rank = len(columns)
    bins, bounds = bins if layout.is_sequence(bins) else [bins] * rank, [None] * rank if bounds is None else bounds
    if len(bins) != rank or len(bounds) != rank:
        raise ValueError(f"{op}: bins and range need an entry for each of the {rank} dimensions")
    if not rank or any(each.tensor.shape != (columns[0].tensor.size,) for each in columns):
        raise ValueError(f"{op}: needs vectors of one length, not shapes {[each.tensor.shape for each in columns]}")
    edges = [_edges(op, *each, rounds=False) for each in zip(columns, bins, bounds, strict=True)]
    grid = layout.dense(tuple(len(each) - 1 for each in edges))
    cells = filled((), 0, int32)
    for values, own, size in zip(columns, edges, grid.shape, strict=True):
        code = "select(outer * size + inner, -1, outer < 0 || inner < 0)"
        cells = evaluate(op, code, int32, outer=cells, size=size, inner=values.bins(own, op))
    out = totals = as_float(_totals(op, cells, grid.size, weights), op).reshape(grid.shape)
    for axis, own in enumerate(edges if density else ()):
        out = out / _widths(own, op).reshape(-1, *[1] * (rank - 1 - axis))
    return out / totals.sum() if density else out, [_returned(*each, op) for each in zip(edges, bins, strict=True)]


@public_op
def histogramdd(
    sample: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[Tensor, list[Tensor]]:
    """As `histogram`, for a matrix with a point in each row, or a list with a vector for each coordinate.

    `bins` and `range` may have an entry for each coordinate. The counts are floats.
    """
    op = "histogramdd"
    if getattr(sample, "ndim", None) == 2:
        sample = list(sample.T)
    elif not len(sample) or not np.ndim(sample[0]):
        sample = [sample]
    return _joint(op, [_Values.of(each, op) for each in sample], bins, range, density, weights)


@public_op
def histogram2d(
    x: ArrayLike, y: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`(counts, x_edges, y_edges)`: `histogramdd` of two coordinates. One vector of edges serves both."""
    op = "histogram2d"
    bins = [bins, bins] if layout.is_sequence(bins) and len(bins) > 2 else bins
    counts, edges = _joint(op, [_Values.of(x, op), _Values.of(y, op)], bins, range, density, weights)
    return counts, edges[0], edges[1]
