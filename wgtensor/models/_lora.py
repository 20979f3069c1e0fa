"""Low-rank adaptation: fine-tuning a small update to each linear layer while its weights stay frozen."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import wgtensor as wg
from wgtensor import nn
from wgtensor._tensor import Tensor
from wgtensor.graph.modes import autocast_mode
from wgtensor.graph.nodes import needs_grad
from wgtensor.models._config import is_integer, is_number, is_positive
from wgtensor.models._fused import AdaptedLinear
from wgtensor.models._storing import is_quantised, put
from wgtensor.nn import functional as F
from wgtensor.ops.precision import product_dtype
from wgtensor.ops.products.matmul import wide_linear


class LoRALinear(nn.Module):
    """A linear layer with `base`'s parameters, whose matrix acts as `weight + alpha / rank * lora_b @ lora_a`.

    `lora_b` starts at zero, so at first it computes what `base` does. `alpha` defaults to `rank`. `dropout` acts
    on the update's input, in training mode while gradients are recorded.
    """

    dropout = 0.0

    def __init__(self, base: nn.Linear, rank: int, alpha: float | None = None, dropout: float = 0.0) -> None:
        super().__init__()
        if not is_integer(rank) or rank < 1:
            raise ValueError(f"LoRA: rank must be a positive integer, not {rank!r}")
        if alpha is not None and not is_positive(alpha):
            raise ValueError(f"LoRA: alpha must be a positive number, not {alpha!r}")
        if not (is_number(dropout) and 0 <= dropout < 1):
            raise ValueError(f"LoRA: dropout must be at least 0 and less than 1, not {dropout!r}")
        outputs, inputs = base.weight.shape
        self.weight, self.bias = base.weight, base.bias
        self.scale, self.dropout = 1.0 if alpha is None else float(alpha / rank), float(dropout)
        self.lora_a = nn.Parameter(wg.zeros((rank, inputs)))
        self.lora_b = nn.Parameter(wg.zeros((outputs, rank)))
        nn.init.uniform_(self.lora_a, -1 / math.sqrt(inputs), 1 / math.sqrt(inputs))

    def forward(self, x: Tensor) -> Tensor:
        return self._output(x, is_wide=False)

    def _output(self, x: Tensor, is_wide: bool) -> Tensor:
        """With `is_wide`, as for `wide_linear`."""
        x, weight, bias = wg.asarray(x), self.weight, self.bias
        x = x.astype(product_dtype(x), copy=False)
        is_frozen = isinstance(weight, Tensor) and not needs_grad(weight) and not needs_grad(bias)
        fits = x.size and x.dtype is wg.float16 and x.shape[-1:] == weight.shape[1:]
        if autocast_mode.get() and is_frozen and fits and not self._drops():
            op = AdaptedLinear(self.scale, wg.float32 if is_wide else wg.float16)
            return op(x, self.lora_a, self.lora_b, weight, bias)
        update = self._update(x)
        out = (wide_linear if is_wide else F.linear)(x, weight, bias)
        return out + update.astype(out.dtype, copy=False)

    def _drops(self) -> bool:
        return bool(self.dropout) and self.training and wg.is_grad_enabled()

    def _update(self, x: Tensor) -> Tensor:
        if self._drops():
            x = F.dropout(x, self.dropout)
        return F.linear(F.linear(x, self.lora_a) * self.scale, self.lora_b)

    def merged_weight(self) -> Tensor:
        """The matrix of a plain linear layer that computes the same."""
        return updated(self.weight[:], self.lora_a, self.lora_b, self.scale).astype(self.weight.dtype, copy=False)


def updated(weight: Tensor, a: Tensor, b: Tensor, scale: float) -> Tensor:
    with wg.no_grad(), wg.autocast(False):
        return weight + scale * (b @ a)


def checked_targets(targets: Collection[str] | None, available: Iterable[str]) -> set[str]:
    names = set(available)
    wanted = names if targets is None else {targets} if isinstance(targets, str) else set(targets)
    if not wanted or wanted - names:
        raise ValueError(f"add_lora: cannot adapt {sorted(wanted)}; the model's linear layers are {sorted(names)}")
    return wanted


def install(model: nn.Module, adapted: Iterable[tuple[nn.Module, str, LoRALinear]]) -> None:
    """Puts each layer in its parent, and leaves only the updates to train."""
    for parent, name, layer in adapted:
        setattr(parent, name, layer.train(parent.training))
    for name, parameter in model.named_parameters():
        parameter.requires_grad, parameter.grad = is_update(name), None


def is_update(parameter_name: str) -> bool:
    return parameter_name.rpartition(".")[2] in ("lora_a", "lora_b")


def plain_layer(layer: LoRALinear, weight: Any) -> nn.Linear:
    """A linear layer with that weight and `layer`'s bias."""
    with nn.init.skipped():
        plain = nn.Linear(0, 0)
    (plain.out_features, plain.in_features), plain.bias = weight.shape, layer.bias
    put(plain, "weight", weight)
    return plain.train(layer.training)


def _layers(model: nn.Module) -> Iterator[tuple[nn.Module, str, Any]]:
    """(parent, name, layer) for every module inside `model`."""
    for parent in model.modules():
        for name, layer in parent.named_children():
            yield parent, name, layer


def add_lora(
    model: nn.Module,
    rank: int,
    *,
    alpha: float | None = None,
    targets: Collection[str] | None = None,
    dropout: float = 0.0,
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
    wanted = checked_targets(targets, (name for _, name, _ in places))
    chosen = [place for place in places if place[1] in wanted]
    install(model, [(parent, name, LoRALinear(layer, rank, alpha, dropout)) for parent, name, layer in chosen])


def merge_lora(model: nn.Module) -> None:
    """Adds each LoRA update to its weight, restores the plain layers, and unfreezes the whole model.

    A layer whose weight is shared, as with an embedding, gets one of its own. Quantised weights cannot take an
    update; `save_pretrained` merges into the originals instead.
    """
    places = [(parent, name, layer) for parent, name, layer in _layers(model) if isinstance(layer, LoRALinear)]
    if not places:
        raise ValueError("merge_lora: the model has no LoRA layers")
    tensors = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    for name, tensor in tensors:
        if is_quantised(tensor):
            raise ValueError(f"merge_lora: {name} is quantised; save_pretrained merges into the original weights")
    uses = Counter(tensor._storage for _, tensor in tensors)
    for parent, name, layer in places:
        weight = layer.weight
        if isinstance(weight, Tensor) and uses[weight._storage] == 1:
            with wg.no_grad():
                weight[...] = layer.merged_weight()
        else:
            weight = nn.Parameter(layer.merged_weight())
        setattr(parent, name, plain_layer(layer, weight))
    model.requires_grad_(True)
