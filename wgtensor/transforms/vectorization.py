"""`vmap`. `ops.batching` has the tensors that it passes, and each op has its own batching rule."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from wgtensor import layout
from wgtensor.graph.nodes import Variable
from wgtensor.graph.trees import leaves_of, matched, with_leaves
from wgtensor.kernels import generator
from wgtensor.kernels.core import as_tensor
from wgtensor.ops.arrays.manipulation import concat, moveaxis, narrow
from wgtensor.ops.batching import Level, inside
from wgtensor.transforms.differentiation import ARRAYS

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def _mapped_axes(args: tuple[Any, ...], in_dims: Any) -> tuple[list[Any], dict[int, int], int]:
    """The leaves of `args`, the axis of each that is mapped, by its place, and the number of examples."""
    leaves, axes = leaves_of(args, ARRAYS), {}
    for place, axis in enumerate(matched(args, in_dims, "vmap: in_dims", ARRAYS)):
        if axis is None:
            continue
        if not isinstance(leaves[place], ARRAYS):
            raise ValueError(f"vmap: a {type(leaves[place]).__name__} cannot be mapped over; give it None in in_dims")
        leaves[place] = as_tensor(leaves[place], "vmap")
        axes[place] = layout.normalize_axis(axis, leaves[place].ndim, "vmap: in_dims")
    sizes = sorted({leaves[place].shape[axis] for place, axis in axes.items()})
    if len(sizes) != 1:
        raise ValueError(
            f"vmap: the mapped axes must have one size, not {sizes}" if sizes else "vmap: nothing is mapped"
        )
    return leaves, axes, sizes[0]


def _revealed(level: Level, leaf: Any, axis: int | None) -> Any:
    if axis is None and level.holds(leaf):
        raise ValueError("vmap: out_dims is None for a result that differs from example to example")
    if axis is None or leaf is None:
        return leaf
    if not isinstance(leaf, Variable):
        raise ValueError(f"vmap: the function must return tensors, not {type(leaf).__name__}")
    shown: Tensor = level.show(as_tensor(leaf, "vmap"))
    axis = layout.normalize_axis(axis, shown.ndim, "vmap: out_dims")
    return moveaxis(shown, 0, axis) if axis else shown


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that applies `func` to each example along an axis of its arguments, all in one go.

    Args:
        in_dims: The axis of the examples, or None for an argument that they share: one for all positional
            arguments, or nested as those are. Named arguments are shared.
        out_dims: Where the examples go in each result.
        randomness: Whether examples draw "different" random numbers, or the "same", or drawing is an "error".
        chunk_size: The most examples to work on at once, to bound memory.

    >>> wg.func.vmap(wg.dot)(wg.ones((5, 3)), wg.ones((5, 3))).shape
    (5,)
    """
    if randomness not in ("error", "different", "same"):
        raise ValueError(f'vmap: randomness must be "error", "different" or "same", not {randomness!r}')
    if chunk_size is not None and layout.as_integer(chunk_size, "vmap", "chunk_size") < 1:
        raise ValueError(f"vmap: chunk_size must be positive or None, not {chunk_size}")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, axes, size = _mapped_axes(args, in_dims)
        step = chunk_size or max(size, 1)
        first_draw = generator.snapshot() if randomness == "same" and step < size else None
        chunks = []
        for start in range(0, max(size, 1), step):
            level, examples = Level(min(step, size - start), randomness), leaves.copy()
            for place, axis in axes.items():
                part = leaves[place] if step >= size else narrow(leaves[place], axis, start, start + level.size)
                examples[place] = level.hide(part, axis)
            with inside([level]), generator.restored(first_draw) if start and first_draw is not None else nullcontext():
                result = func(*with_leaves(args, examples, ARRAYS), **kwargs)
                is_wrapped = isinstance(result, Variable) and isinstance(out_dims, tuple)
                places = matched((result,) if is_wrapped else result, out_dims, "vmap: out_dims")
                chunks.append([_revealed(level, *pair) for pair in zip(leaves_of(result), places, strict=True)])
        columns = zip(zip(*chunks, strict=True), places, strict=True)
        joined = (
            parts[0] if len(parts) == 1 or axis is None or parts[0] is None else concat(parts, axis)
            for parts, axis in columns
        )
        return with_leaves(result, joined)

    return mapped
