"""Frozen layers that read the same input keep their weights in one tensor, so that one product serves them all."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import wgtensor as wg
from wgtensor import dtypes, layout, nn
from wgtensor._tensor import Tensor
from wgtensor.graph.nodes import wrap
from wgtensor.kernels.core import with_layout
from wgtensor.models import _decoding
from wgtensor.models._lora import LoRALinear
from wgtensor.nn import functional as F
from wgtensor.ops.precision import product_dtype
from wgtensor.stream import stream


def stack(layers: Sequence[Any]) -> None:
    """Makes the layers' 16-bit weights, and their biases, views of one tensor. Quantised ones keep their own scales."""
    weights = [layer.weight for layer in layers]
    if not all(isinstance(each, Tensor) and dtypes.is_half(each.dtype) for each in weights):
        return
    if len({each.dtype for each in weights}) > 1 or sum(each.nbytes for each in weights) > stream.caps.binding_bytes:
        return
    for name in ("weight",) if layers[0].bias is None else ("weight", "bias"):
        parts = [getattr(layer, name).detach() for layer in layers]
        for layer, view in zip(layers, _pieces(wg.concat(parts), weights, axis=0), strict=True):
            # The constructor would copy a view.
            setattr(layer, name, wrap(view._storage, view._layout, nn.Parameter))


def _pieces(x: Tensor, weights: Sequence[Tensor], axis: int) -> list[Tensor]:
    return wg.split(x, list(itertools.accumulate(each.shape[0] for each in weights[:-1])), axis)


def _joined(parts: Sequence[Any]) -> Tensor | None:
    """The tensor that `parts` are the consecutive rows of, if they still are."""
    first, offset = parts[0], 0
    for part in parts:
        if not isinstance(part, Tensor) or part._storage is not first._storage:
            return None
        if part._layout != layout.strided(part.shape, layout.dense(part.shape).strides, offset):
            return None
        offset += part.size
    return with_layout(first, layout.dense((sum(part.shape[0] for part in parts), *first.shape[1:])))


def project(layers: Sequence[Any], x: Tensor) -> list[Tensor]:
    """Each layer's output for `x`."""
    are_plain = all(_decoding.is_unchanged(layer, nn.Linear, LoRALinear) for layer in layers)
    if are_plain and not wg.is_grad_enabled():
        weights, biases = [layer.weight for layer in layers], [layer.bias for layer in layers]
        weight, bias = _joined(weights), _joined(biases)
        if weight is not None and (bias is not None or all(each is None for each in biases)):
            joined = _decoding.linear(x, weight, bias) if LoRALinear not in map(type, layers) else None
            x = as_operand(x)
            outputs = _pieces(F.linear(x, weight, bias) if joined is None else joined, weights, axis=-1)
            return [
                out + layer._update(x) if isinstance(layer, LoRALinear) else out
                for layer, out in zip(layers, outputs, strict=True)
            ]
    x = as_operand(x)
    return [layer(x) for layer in layers]


def as_operand(x: Tensor) -> Tensor:
    """Under `autocast`, one float16 copy then serves all the products that read `x`."""
    return x.astype(product_dtype(x), copy=False)
