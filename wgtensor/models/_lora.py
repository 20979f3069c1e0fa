"""Low-rank adaptation: fine-tuning a small update to each linear layer while its weights stay frozen."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import Any

import wgtensor as wg
from wgtensor import nn
from wgtensor._serialization import Deferred
from wgtensor._tensor import Tensor
from wgtensor.models._config import is_integer, is_number
from wgtensor.nn import functional as F


class LoRALinear(nn.Module):
    """A linear layer with `base`'s parameters, whose matrix acts as `weight + alpha / rank * lora_b @ lora_a`.

    `lora_b` starts at zero, so at first it computes what `base` does. `alpha` defaults to `rank`.
    """

    def __init__(self, base: nn.Linear, rank: int, alpha: float | None = None) -> None:
        super().__init__()
        if not is_integer(rank) or rank < 1:
            raise ValueError(f"LoRA: rank must be a positive integer, not {rank!r}")
        if alpha is not None and not (is_number(alpha) and alpha > 0):
            raise ValueError(f"LoRA: alpha must be a positive number, not {alpha!r}")
        outputs, inputs = base.weight.shape
        self.weight, self.bias = base.weight, base.bias
        self.scale = 1.0 if alpha is None else float(alpha / rank)
        self.lora_a = nn.Parameter(wg.zeros((rank, inputs), base.weight.dtype))
        self.lora_b = nn.Parameter(wg.zeros((outputs, rank), base.weight.dtype))
        nn.init.uniform_(self.lora_a, -1 / math.sqrt(inputs), 1 / math.sqrt(inputs))

    def forward(self, x: Tensor) -> Tensor:
        update = F.linear(F.linear(x, self.lora_a) * self.scale, self.lora_b)
        return F.linear(x, self.weight, self.bias) + update

    def merged_weight(self) -> Tensor:
        """The matrix of a plain linear layer that computes the same."""
        with wg.no_grad(), wg.autocast(False):
            return self.weight + self.scale * (self.lora_b @ self.lora_a)


def _layers(model: nn.Module) -> Iterator[tuple[nn.Module, str, Any]]:
    """(parent, name, layer) for every module inside `model`."""
    for parent in model.modules():
        for name, layer in parent.named_children():
            yield parent, name, layer


def add_lora(
    model: nn.Module, rank: int, *, alpha: float | None = None, targets: Collection[str] | None = None
) -> None:
    """Freezes `model`, and turns its `nn.Linear` layers into `LoRALinear`s, whose updates are all that trains.

    Args:
        targets: The attribute names of the layers to adapt, such as `["q_proj", "v_proj"]`. The default is
            all of them. A language model's `lm_head` is never adapted.

    >>> from wgtensor.models import add_lora
    >>> model = nn.Sequential(nn.Linear(16, 8))
    >>> add_lora(model, rank=2)
    >>> [p.shape for p in model.parameters() if p.requires_grad]
    [(2, 16), (8, 2)]
    """
    if any(isinstance(layer, LoRALinear) for layer in model.modules()):
        raise ValueError("add_lora: the model already has LoRA layers; merge_lora them first")
    places = [place for place in _layers(model) if type(place[2]) is nn.Linear and place[1] != "lm_head"]
    available = {name for _, name, _ in places}
    wanted = available if targets is None else {targets} if isinstance(targets, str) else set(targets)
    if not wanted or wanted - available:
        raise ValueError(f"add_lora: cannot adapt {sorted(wanted)}; the model's linear layers are {sorted(available)}")
    adapted = [(parent, name, LoRALinear(layer, rank, alpha)) for parent, name, layer in places if name in wanted]
    for parameter in model.parameters():
        parameter.requires_grad, parameter.grad = False, None
    for parent, name, layer in adapted:
        setattr(parent, name, layer.train(parent.training))


def merge_lora(model: nn.Module) -> None:
    """Adds each LoRA update to its weight, restores the plain layers, and unfreezes the whole model."""
    places = [(parent, name, layer) for parent, name, layer in _layers(model) if isinstance(layer, LoRALinear)]
    if not places:
        raise ValueError("merge_lora: the model has no LoRA layers")
    for parent, name, layer in places:
        with wg.no_grad():
            layer.weight[...] = layer.merged_weight()
        with nn.init.skipped():
            plain = nn.Linear(layer.weight.shape[1], layer.weight.shape[0])
        plain.weight, plain.bias = layer.weight, layer.bias
        setattr(parent, name, plain.train(parent.training))
    model.requires_grad_(True)


def merged_weights(model: nn.Module) -> dict[str, Deferred]:
    """The parameters that `model` would have after `merge_lora`. The model does not change."""
    weights = {name: Deferred(each.shape, each.dtype, each.detach) for name, each in model.named_parameters()}
    for name, layer in model.named_modules():
        if isinstance(layer, LoRALinear):
            weights[f"{name}.weight"] = Deferred(layer.weight.shape, layer.weight.dtype, layer.merged_weight)
            del weights[f"{name}.lora_a"], weights[f"{name}.lora_b"]
    return weights
