"""Measuring and clipping gradients with no readback, and parameters as one vector."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_tensor, compute, filled
from wgtensor.kernels.tensor_lists import any_not_finite, euclidean_norm, rescale
from wgtensor.nn.utils import rnn
from wgtensor.ops.arrays.manipulation import concat
from wgtensor.ops.batching import levels_of
from wgtensor.ops.raw import evaluate
from wgtensor.ops.writes import assign

__all__ = [
    "all_finite",
    "clip_grad_norm_",
    "clip_grad_value_",
    "get_total_norm",
    "parameters_to_vector",
    "rnn",
    "vector_to_parameters",
]


def _float_tensors(tensors: Tensor | Iterable[Tensor], op: str) -> list[Tensor]:
    found = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    for each in found:
        if not isinstance(each, Tensor) or not dtypes.is_float(each.dtype):
            kind = each.dtype if isinstance(each, Tensor) else type(each).__name__
            raise TypeError(f"{op}: needs float tensors, not {kind}")
    return found


def _gradients(parameters: Tensor | Iterable[Tensor], op: str) -> list[Tensor]:
    distinct = {id(each): each for each in _float_tensors(parameters, op)}
    return [gradient for each in distinct.values() if (gradient := each.grad) is not None]


def _limit(value: float, op: str, name: str) -> float:
    if not value >= 0:
        raise ValueError(f"{op}: {name} must not be negative, but is {value}")
    return float(value)


def all_finite(tensors: Tensor | Iterable[Tensor]) -> Tensor:
    """Whether no element is NaN or infinite, as a bool scalar on the device.

    `optimizer.step(skip=~all_finite(gradients))` keeps a bad batch away from the weights.
    """
    return compute("all_finite", "bad == 0u", dtypes.bool_, bad=any_not_finite(_float_tensors(tensors, "all_finite")))


def get_total_norm(
    tensors: Tensor | Iterable[Tensor], norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """The norm of all the tensors' elements together, as a float32 scalar on the device.

    It is NaN or infinite if any element is. `error_if_nonfinite` reads it back, and raises then.
    """
    found, order = [each for each in _float_tensors(tensors, "get_total_norm") if each.size], float(norm_type)
    if not order > 0:
        raise ValueError(f"get_total_norm: norm_type must be positive, not {norm_type}")
    if not found:
        return filled((), 0, dtypes.float32)
    norm = euclidean_norm(found) if order == 2 and not any(map(levels_of, found)) else _other_norm(found, order)
    if error_if_nonfinite and not math.isfinite(value := norm.item()):
        raise RuntimeError(f"get_total_norm: the norm is {value}, which is non-finite")
    return norm


def _other_norm(tensors: list[Tensor], order: float) -> Tensor:
    def over(combine: Callable[[Tensor], Tensor], code: str, **operands: Tensor | float) -> list[Tensor]:
        terms = (evaluate("norm", code, dtypes.float32, x=each, **operands) for each in tensors)
        return list(map(combine, terms))

    largest = functools.reduce(
        lambda a, b: evaluate("norm", "float_max(a, b)", dtypes.float32, a=a, b=b), over(Tensor.max, "float_abs(x)")
    )
    if order == math.inf:
        return largest
    # Relative to the largest element, no power overflows.
    powers = over(Tensor.sum, "float_pow(float_divide(float_abs(x), largest), order)", largest=largest, order=order)
    code = "select(largest, largest * float_pow(total, root), is_finite(largest) && largest > 0.0)"
    total = functools.reduce(operator.add, powers)
    return evaluate("norm", code, dtypes.float32, largest=largest, total=total, root=1 / order)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scales the gradients down until their total norm is at most `max_norm`, and returns the norm before.

    >>> w = nn.Parameter([0.0, 0.0])
    >>> w.grad = wg.tensor([3.0, 4.0])
    >>> round(nn.utils.clip_grad_norm_([w], 1.0).item(), 3), [round(each, 3) for each in w.grad.tolist()]
    (5.0, [0.6, 0.8])
    """
    limit, gradients = _limit(max_norm, "clip_grad_norm_", "max_norm"), _gradients(parameters, "clip_grad_norm_")
    norm = get_total_norm(gradients, norm_type, error_if_nonfinite)
    if limit < math.inf:
        code = "float_min(float_divide(limit, norm + 1e-6), 1.0)"
        rescale(gradients, compute("clip_factor", code, dtypes.float32, limit=limit, norm=norm))
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limits each element of each gradient to ±`clip_value`. NaN stays NaN."""
    limit = _limit(clip_value, "clip_grad_value_", "clip_value")
    for gradient in _gradients(parameters, "clip_grad_value_"):
        clipped = compute("clip", "float_min(float_max(g, -limit), limit)", gradient.dtype, g=gradient, limit=limit)
        assign(gradient.detach(), clipped, "clip_grad_value_")


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all the tensors, end to end. Gradients flow back to them."""
    return concat(_float_tensors(parameters, "parameters_to_vector"), None)


def vector_to_parameters(vec: ArrayLike, parameters: Iterable[Tensor]) -> None:
    """Copies the parts of a vector from `parameters_to_vector` into the tensors, outside the graph."""
    op = "vector_to_parameters"
    source, targets = as_tensor(vec, op).detach(), _float_tensors(parameters, op)
    if source.shape != (total := sum(each.size for each in targets),):
        raise ValueError(f"{op}: the parameters have {total} elements, but the vector has shape {source.shape}")
    start = 0
    for each in targets:
        assign(each.detach(), source[start : start + each.size].reshape(each.shape), op)
        start += each.size
