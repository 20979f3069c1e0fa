"""Sums of products, all lowered to `matmul`, so that they share its kernels and gradients."""

from __future__ import annotations

import functools
import itertools
import math
import re
import string
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from wgtensor import dtypes, layout
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.kernels.wraparound import may_wrap
from wgtensor.ops.arrays.manipulation import diagonal, moveaxis
from wgtensor.ops.batching import all_examples
from wgtensor.ops.complexes import conjugated
from wgtensor.ops.formula import promoted
from wgtensor.ops.op import public_op
from wgtensor.ops.reducing import reductions
from wgtensor.ops.views import astype, permute_dims, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["dot", "einsum", "inner", "kron", "outer", "tensordot", "vdot", "vecdot"]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _sum(x: Tensor, axes: layout.Axes) -> Tensor:
    """A contraction keeps its operands' type in NumPy, where `sum` would widen it."""
    return reductions.sum(x, axes, dtypes.int64 if may_wrap(all_examples(x)) else x.dtype)


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    tensor: Tensor
    labels: list[str]

    def arranged(self, labels: Sequence[str], shape: Sequence[int]) -> Tensor:
        return reshape(permute_dims(self.tensor, [self.labels.index(each) for each in labels]), shape)

    def summed_to(self, wanted: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        if not axes:
            return self
        total = _sum(self.tensor, axes)
        return _Term(total, [label for label in self.labels if label in wanted])


def _contract(first: _Term, second: _Term, wanted: Collection[str]) -> _Term:
    """Multiplies two terms, and sums over the labels that they share and that are not `wanted`."""
    sizes = dict(zip(first.labels + second.labels, first.tensor.shape + second.tensor.shape, strict=True))
    batch = [label for label in first.labels if label in second.labels and label in wanted]
    summed = [label for label in first.labels if label in second.labels and label not in wanted]
    rows = [label for label in first.labels if label not in second.labels]
    columns = [label for label in second.labels if label not in first.labels]
    lead = [sizes[label] for label in batch]
    m, k, n = (math.prod(sizes[label] for label in group) for group in (rows, summed, columns))
    left = first.arranged(batch + rows + summed, (*lead, m, k))
    right = second.arranged(batch + summed + columns, (*lead, k, n))
    labels = batch + rows + columns
    return _Term(reshape(left * right if k == 1 else left @ right, [sizes[label] for label in labels]), labels)


def _common_type(op: str, operands: Sequence[ArrayLike]) -> list[Tensor]:
    tensors = [as_tensor(each, op) for each in operands]
    dtype = functools.reduce(dtypes.promote, (each.dtype for each in tensors))
    return [promoted(each, dtype, op) for each in tensors]


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[ArrayLike]]:
    """NumPy's other notation: each operand is followed by a list of integers, and the output's list is last."""

    def letters(sublist: Sequence[Any]) -> str:
        if not isinstance(sublist, list | tuple) or any(x is not ... and x not in range(52) for x in sublist):
            raise ValueError(f"einsum: subscripts must be a string, or lists of integers below 52, not {sublist!r}")
        return "".join("..." if each is ... else _LETTERS[each] for each in sublist)

    output = "->" + letters(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(letters, arguments[1::2])) + output, arguments[:-1:2]


def _parse_term(text: str) -> tuple[str, str | None, str]:
    if (match := _TERM.fullmatch(text)) is None:
        raise ValueError(f"einsum: {text!r} is not letters with at most one '...'")
    return match[1], match[2], match[3]


def _parse(subscripts: str, shapes: Sequence[layout.Shape]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the output. The axes under "..." are numbered from the last."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    texts = given.split(",")
    if len(texts) != len(shapes):
        raise ValueError(f"einsum: {subscripts!r} names {len(texts)} operands, but {len(shapes)} were given")
    inputs: list[list[str]] = []
    longest: list[str] = []
    for text, shape in zip(texts, shapes, strict=True):
        before, dots, after = _parse_term(text)
        extra = len(shape) - len(before + after)
        if extra < 0 or (extra and not dots):
            raise ValueError(f"einsum: the subscripts {text!r} do not match shape {shape}")
        hidden = [f"...{place}" for place in range(-extra, 0)]
        longest = max(longest, hidden, key=len)
        inputs.append([*before, *hidden, *after])
    counts = Counter(filter(str.isalpha, given))
    if not arrow:
        return inputs, longest + sorted(letter for letter, count in counts.items() if count == 1)
    before, dots, after = _parse_term(result)
    if longest and not dots:
        raise ValueError(f"einsum: the output {result!r} needs '...' for the axes that the operands leave unnamed")
    for letter in before + after:
        if letter not in counts or result.count(letter) > 1:
            raise ValueError(f"einsum: {letter!r} must appear in an operand, and only once in the output")
    return inputs, [*before, *longest, *after]


def _without_repeats(tensor: Tensor, labels: list[str]) -> _Term:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, second, *_ = (axis for axis, each in enumerate(labels) if each == label)
            if tensor.shape[first] != tensor.shape[second]:
                sizes = f"{tensor.shape[first]} and {tensor.shape[second]}"
                raise ValueError(f"einsum: {label!r} has the sizes {sizes} in one operand")
            tensor = diagonal(tensor, 0, first, second)
            labels = [each for axis, each in enumerate(labels) if axis not in (first, second)] + [label]
    return _Term(tensor, labels)


def _label_sizes(terms: Sequence[_Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tensor, labels in terms:
        for label, size in zip(labels, tensor.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = label if label.isalpha() else "..."
                raise ValueError(f"einsum: {name!r} has size {sizes[label]} in one operand and {size} in another")
    return sizes


def _without_broadcast(term: _Term, sizes: dict[str, int]) -> _Term:
    """An axis of size 1 that is longer in another operand is a constant factor along it."""
    labels = [label for label, size in zip(term.labels, term.tensor.shape, strict=True) if size == sizes[label]]
    return _Term(reshape(term.tensor, [sizes[label] for label in labels]), labels)


def _wanted(terms: Sequence[_Term], output: Sequence[str], used: Collection[int]) -> set[str]:
    """The labels that the output, or a term other than those `used`, still needs."""
    return set(output).union(*(term.labels for index, term in enumerate(terms) if index not in used))


def _best_pair(terms: Sequence[_Term], output: Sequence[str], sizes: dict[str, int]) -> tuple[int, int]:
    """Greedily, the pair that shrinks the data most. Outer products come last."""

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        first, second = (terms[index] for index in pair)
        labels = {*first.labels, *second.labels}
        result = math.prod(sizes[label] for label in labels & _wanted(terms, output, pair))
        work = math.prod(sizes[label] for label in labels)
        return set(first.labels).isdisjoint(second.labels), result - first.tensor.size - second.tensor.size, work

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


@public_op
def einsum(subscripts: Any, /, *operands: ArrayLike, optimize: Any = True) -> Tensor:
    """Einstein summation, in either of NumPy's notations. It chooses an order itself, so `optimize` is ignored.

    >>> a = wg.tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> wg.einsum("ij,kj->ik", a, a).tolist(), wg.einsum("ii", a).item()
    ([[5.0, 11.0], [11.0, 25.0]], 5.0)
    """
    if not operands:
        raise ValueError("einsum: needs subscripts and at least one operand")
    given: Sequence[ArrayLike] = operands
    if not isinstance(subscripts, str):
        subscripts, given = _from_sublists((subscripts, *operands))
    tensors = _common_type("einsum", given)
    inputs, output = _parse(subscripts, [each.shape for each in tensors])
    terms = [_without_repeats(tensor, labels) for tensor, labels in zip(tensors, inputs, strict=True)]
    sizes = _label_sizes(terms)
    terms = [_without_broadcast(term, sizes) for term in terms]
    terms = [term.summed_to(_wanted(terms, output, (index,))) for index, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = pair = _best_pair(terms, output, sizes)
        terms[first] = _contract(terms[first], terms[second], _wanted(terms, output, pair))
        del terms[second]
    return terms[0].arranged(output, [sizes[label] for label in output])


def _tensordot(op: str, a: Tensor, b: Tensor, a_axes: Any, b_axes: Any) -> Tensor:
    a_axes, b_axes = layout.normalize_axes(a_axes, a.ndim, op), layout.normalize_axes(b_axes, b.ndim, op)
    if [a.shape[axis] for axis in a_axes] != [b.shape[axis] for axis in b_axes]:
        raise ValueError(f"{op}: axes {a_axes} of shape {a.shape} do not match axes {b_axes} of shape {b.shape}")
    partners = dict(zip(b_axes, a_axes, strict=True))
    first = _Term(a, [f"a{axis}" for axis in range(a.ndim)])
    second = _Term(b, [f"a{partners[axis]}" if axis in partners else f"b{axis}" for axis in range(b.ndim)])
    return _contract(first, second, ()).tensor


@public_op
def tensordot(x1: ArrayLike, x2: ArrayLike, /, axes: int | Sequence[Any] = 2) -> Tensor:
    """Sums products over the last `axes` axes of `x1` and the first of `x2`, or over two given lists of axes.

    >>> wg.tensordot(wg.ones((2, 3, 4)), wg.ones((3, 5)), axes=([1], [0])).shape
    (2, 4, 5)
    """
    a, b = _common_type("tensordot", (x1, x2))
    pair: list[Any]
    if layout.is_sequence(axes):
        pair = list(axes)  # type: ignore[arg-type]
    else:
        count = layout.as_integer(axes, "tensordot", "axes")
        pair = [range(-count, 0), range(count)] if count >= 0 else []
    if len(pair) != 2:
        raise ValueError(f"tensordot: axes must be a count or two lists of axes, not {axes!r}")
    return _tensordot("tensordot", a, b, *pair)


@public_op
def dot(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """Sums products over the last axis of `a` and the second to last, or only, axis of `b`."""
    a, b = _common_type("dot", (a, b))
    return _tensordot("dot", a, b, -1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else a * b


@public_op
def inner(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """Sums products over the last axes of both."""
    a, b = _common_type("inner", (a, b))
    return _tensordot("inner", a, b, -1, -1) if a.ndim and b.ndim else a * b


@public_op
def outer(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The matrix of each element of `a` times each element of `b`."""
    a, b = _common_type("outer", (a, b))
    return reshape(a, (a.size, 1)) * reshape(b, b.size)


@public_op
def kron(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The Kronecker product: a block of `b` for each element of `a`, scaled by that element."""
    a, b = _common_type("kron", (a, b))
    pairs = list(zip((1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape, strict=True))
    scales = reshape(a, [size for blocks, _ in pairs for size in (blocks, 1)])
    block = reshape(b, [size for _, within in pairs for size in (1, within)])
    return reshape(scales * block, [blocks * within for blocks, within in pairs])


def _vecdot(op: str, a: Tensor, b: Tensor, axis: int) -> Tensor:
    a, b = (moveaxis(each, layout.normalize_axis(axis, each.ndim, op), -1) for each in (a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"{op}: vectors of {a.shape[-1]} and {b.shape[-1]} elements cannot be multiplied")
    layout.broadcast_shapes((a.shape[:-1], b.shape[:-1]), op)
    a = conjugated(a)
    # The products fuse into the reduction. They are float32, since those of float16 may overflow.
    products = (astype(a, dtypes.float32) if dtypes.is_half(a.dtype) else a) * b
    return astype(_sum(products, -1), a.dtype, copy=False)


@public_op
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along `axis`, with `x1` conjugated. The other axes broadcast.

    >>> wg.vecdot(wg.tensor([[1, 2], [3, 4]]), wg.tensor([1, 1])).tolist()
    [3, 7]
    """
    a, b = _common_type("vecdot", (x1, x2))
    return _vecdot("vecdot", a, b, axis)


@public_op
def vdot(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The dot product of two tensors, flattened, with `a` conjugated."""
    a, b = _common_type("vdot", (a, b))
    return _vecdot("vdot", reshape(a, a.size), reshape(b, b.size), 0)
