"""Lets the layers that read a decoded token's norm compute it on their way. The norm itself then never runs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import wgtensor as wg
from wgtensor import nn
from wgtensor._tensor import Tensor
from wgtensor.kernels.normed_product import NormedRow
from wgtensor.models._config import ACTIVATIONS
from wgtensor.ops.precision import product_dtype, weight_operand
from wgtensor.stream import Storage

_IN_WGSL = ((ACTIVATIONS["silu"], "float_silu"), (ACTIVATIONS["gelu_pytorch_tanh"], "float_tanh_gelu"))
#: For a norm's result: what it was made from, and the versions that writing to any of them would change.
_origins: weakref.WeakKeyDictionary[Storage, tuple[NormedRow, list[int]]] = weakref.WeakKeyDictionary()


def is_unchanged(layer: Any, *classes: type) -> bool:
    """Whether the layer is of one of these classes, with no hook, and with no program's function for `forward`."""
    if type(layer) not in classes or layer._module_hooks or "forward" in vars(layer):
        return False
    return getattr(type(layer).forward, "__globals__", {}).get("__name__", "").startswith("wgtensor.")


def _versions(out: Tensor, row: NormedRow) -> list[int]:
    return [each._storage.version for each in (out, row.x, row.gain)]


def note_norm(out: Tensor, x: Tensor, norm: Any) -> None:
    """Says that an RMS norm made `out` from `x`."""
    if norm.weight is not None and norm.eps is not None:
        row = NormedRow(x, norm.weight, float(getattr(norm, "offset", 0)), float(norm.eps))
        _origins[out._storage] = row, _versions(out, row)


def _fused(x: Tensor, weights: Sequence[Any], activation: str = "") -> Tensor | None:
    row, versions = _origins.get(x._storage, (None, None)) if type(x) is Tensor else (None, None)
    if row is None or versions != _versions(x, row) or x._layout != row.x._layout or wg.is_grad_enabled():
        return None
    if not all(isinstance(each, Tensor) for each in weights) or not row.fits(weights):
        return None
    return row.times([weight_operand(each, product_dtype(x, each)) for each in weights], activation)


def linear(x: Tensor, weight: Any, bias: Tensor | None) -> Tensor | None:
    """`F.linear(x, weight, bias)` if the norm that made `x` can join it, and otherwise None."""
    sums = _fused(x, [weight])
    return (
        None if sums is None else (sums if bias is None else sums + bias).astype(product_dtype(x, weight), copy=False)
    )


def gated(x: Tensor, activation: Callable[[Tensor], Tensor], gate: Any, up: Any) -> Tensor | None:
    """`activation(gate(x)) * up(x)` if one kernel can do that and the norm that made `x`, and otherwise None."""
    code = next((code for function, code in _IN_WGSL if function is activation), None)
    if code is None or not all(is_unchanged(each, nn.Linear) and each.bias is None for each in (gate, up)):
        return None
    out = _fused(x, [gate.weight, up.weight], code)
    return None if out is None else out.astype(product_dtype(x, up.weight), copy=False)
