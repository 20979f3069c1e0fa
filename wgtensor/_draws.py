"""PyTorch's spellings of random draws, which all come from the generator of `wgtensor.random`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from wgtensor import dtypes, random
from wgtensor._tensor import Tensor
from wgtensor._tensor.methods import one_or_several
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.ops.arrays.sorting import topk
from wgtensor.ops.datatypes import check_device
from wgtensor.ops.pytorch.functions import scatter

__all__ = ["manual_seed", "multinomial", "rand", "rand_like", "randint", "randn", "randn_like", "randperm"]

manual_seed = random.seed


def _finished(op: str, drawn: Tensor, device: Any, requires_grad: bool) -> Tensor:
    check_device(device, op)
    return drawn.requires_grad_() if requires_grad else drawn


def rand(*sizes: Any, size: Any = None, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """Uniform numbers from 0 up to 1, with the sizes as one argument or several."""
    shape = one_or_several(sizes) if size is None else size
    return _finished("rand", random.random(shape, dtype=dtype), device, requires_grad)


def randn(*sizes: Any, size: Any = None, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """Standard normal numbers, with the sizes as one argument or several."""
    shape = one_or_several(sizes) if size is None else size
    return _finished("randn", random.standard_normal(shape, dtype=dtype), device, requires_grad)


def rand_like(x: ArrayLike, /, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """As `rand`, in the shape and type of `x`."""
    x = as_tensor(x, "rand_like")
    return rand(x.shape, dtype=x.dtype if dtype is None else dtype, device=device, requires_grad=requires_grad)


def randn_like(x: ArrayLike, /, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """As `randn`, in the shape and type of `x`."""
    x = as_tensor(x, "randn_like")
    return randn(x.shape, dtype=x.dtype if dtype is None else dtype, device=device, requires_grad=requires_grad)


def randint(
    low: Any = 0, high: Any = None, size: Sequence[int] | None = None, *, dtype: Any = None, device: Any = None
) -> Tensor:
    """Uniform integers, as `randint(high, size)` or `randint(low, high, size)`. `high` is never drawn."""
    if size is None:
        high, size = None, high
    if not isinstance(size, Sequence):
        raise TypeError(f"randint: size must be a tuple of sizes, not {size!r}")
    is_float = dtype is not None and dtypes.is_float(dtypes.canonical(dtype, "randint"))
    drawn = random.randint(low, high, size, None if is_float else dtype)
    return _finished("randint", drawn.to(dtype=dtype), device, False)


def randperm(n: int, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The integers below `n` in random order."""
    return _finished("randperm", random.permutation(n).to(dtype=dtype), device, False)


def multinomial(weights: ArrayLike, /, num_samples: int, replacement: bool = False) -> Tensor:
    """`num_samples` indices for each row, drawn in proportion to its weights.

    A row with a negative weight, or of only zeros, raises ValueError by the next readback.
    """
    logits = as_float(weights, "multinomial").detach().float().log()
    if not logits.ndim or num_samples < 1 or (num_samples > logits.shape[-1] and not replacement):
        raise ValueError(f"multinomial: cannot draw {num_samples} samples from weights of shape {logits.shape}")
    first = random.categorical(logits, num_samples=num_samples if replacement else 1)
    if replacement or num_samples == 1:
        return first
    return topk(scatter(random.gumbel(size=logits.shape) + logits, -1, first, math.inf), num_samples).indices
