"""Tensors under `vmap`: each stands for one example, and holds all of them along hidden leading axes.

Only the tensor that holds them has storage and history. So the graph never knows of batching, and the gradient of
a batched call runs on the same kernels as any other.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar

from wgtensor import layout
from wgtensor.graph.nodes import Variable
from wgtensor.graph.observing import intercepting

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_next_depth = itertools.count().__next__
_by_depth = attrgetter("depth")


class Unbatchable(RuntimeError):
    """Something needed the memory of a tensor that stands for many. A public op answers this with a loop."""


class Batched:
    """What ops know of a batched tensor. `_tensor` has the class that is also a `Tensor`."""

    __slots__ = ()

    _batched_type: ClassVar[Any]
    #: Every example, with a leading axis for each of `_levels`, which are in the order of their depth.
    _examples: Tensor
    _levels: tuple[Level, ...]

    def __init_subclass__(cls) -> None:
        Batched._batched_type = cls


def _batched(examples: Tensor, levels: tuple[Level, ...]) -> Tensor:
    if not levels:
        return examples
    out, whole, hidden = object.__new__(Batched._batched_type), examples._layout, len(levels)
    out._examples, out._levels, out.dtype = examples, levels, examples.dtype
    out._layout = layout.strided(whole.shape[hidden:], whole.strides[hidden:], whole.offset)
    out._node = out._base = out._base_node = out._grad = None
    return out


def levels_of(x: object) -> tuple[Level, ...]:
    return x._levels if isinstance(x, Batched) else ()


def all_examples(x: Any) -> Any:
    """The ordinary tensor behind `x`, which is `x` itself unless it is batched."""
    return x._examples if isinstance(x, Batched) else x


def on_all_examples(function: Callable[[Any], Tensor], x: Any) -> Tensor:
    """`function(x)`, for a function that treats each element alike and keeps the shape."""
    return _batched(function(x._examples), x._levels) if isinstance(x, Batched) else function(x)


def _moved(x: Tensor, source: int, place: int) -> Tensor:
    if source == place:
        return x
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(place, source)
    return x.permute(order)


class Level:
    """One call of `vmap`."""

    __slots__ = ("depth", "randomness", "size")

    def __init__(self, size: int, randomness: str = "error") -> None:
        self.size, self.randomness, self.depth = size, randomness, _next_depth()

    def holds(self, x: object) -> bool:
        return isinstance(x, Batched) and self in x._levels

    def hide(self, x: Tensor, axis: int = 0) -> Tensor:
        """`x`, whose `axis` counts this level's examples, as one example."""
        levels = tuple(sorted((*levels_of(x), self), key=_by_depth))
        return _batched(_moved(all_examples(x), len(levels) - 1 + axis, levels.index(self)), levels)

    def show(self, x: Tensor, rank: int = 0) -> Tensor:
        """`x` with this level's examples along a first axis, and then at least `rank` axes.

        A tensor that is the same for every example is broadcast.
        """
        if self.holds(x):
            levels = levels_of(x)
            others = tuple(each for each in levels if each is not self)
            x = _batched(_moved(all_examples(x), levels.index(self), len(others)), others)
        else:
            x = x.expand(self.size, *x.shape)
        return x if x.ndim > rank else x.reshape(self.size, *[1] * (rank + 1 - x.ndim), *x.shape[1:])

    def aligned(self, x: Any, rank: int) -> Any:
        """An operand of an op that broadcasts examples of `rank` axes: shown if it is batched, else as it is."""
        return self.show(x, rank) if self.holds(x) else x


#: The calls of `vmap` that this thread is inside, from the outermost.
open_levels: ContextVar[tuple[Level, ...]] = ContextVar("open_levels", default=())


def inside(levels: Iterable[Level]) -> AbstractContextManager[None]:
    return only_inside(tuple(sorted({*open_levels.get(), *levels}, key=_by_depth)))


def only_inside(levels: tuple[Level, ...]) -> AbstractContextManager[None]:
    """For running again, perhaps much later, a function that first ran inside `levels`."""
    return nullcontext() if levels == open_levels.get() else intercepting(open_levels, levels)


def innermost(operands: Iterable[object]) -> Level | None:
    """The level whose batching rule comes first, or None if no operand is batched."""
    found = None
    for each in operands:
        if isinstance(each, Batched) and (found is None or each._levels[-1].depth > found.depth):
            found = each._levels[-1]
    if found is not None and found not in open_levels.get():
        raise RuntimeError("vmap: a batched tensor was used after its call of vmap ended; return it instead")
    return found


def show_all(x: Tensor, levels: Sequence[Level]) -> Tensor:
    for level in reversed(levels):
        x = level.show(x)
    return x


def hide_all(x: Tensor, levels: Sequence[Level]) -> Tensor:
    for level in levels:
        x = level.hide(x)
    return x


def batched_at(x: Any, levels: Sequence[Level]) -> Any:
    """`x`, repeated for the examples of each level that does not hold it yet. That takes no memory."""
    for level in levels if isinstance(x, Variable) else ():
        if not level.holds(x):
            x = level.hide(level.show(x))
    return x


def writable_like(x: Tensor, model: object) -> Tensor:
    """A new tensor `x`, with a copy for each example of `model`, so that examples can be written to it."""
    return batched_at(x, model._levels).copy() if isinstance(model, Batched) else x
