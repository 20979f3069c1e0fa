"""GPT-2 in lean PyTorch, with SDPA and the fused GELU, under the parameter names of `wgtensor.models.GPT2`."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import nn

from wgtensor.models import GPT2


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict({"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)})
        self.mlp = nn.ModuleDict({"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)})

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.attn["c_attn"](self.ln_1(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attn["c_proj"](mixed.transpose(1, 2).flatten(2))
        return x + self.mlp["c_proj"](F.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh"))


class TorchGPT2(nn.Module):
    """A twin of `model`, with its weights. Calling it gives the loss."""

    def __init__(self, model: GPT2, device: str) -> None:
        super().__init__()
        config = model.config
        with torch.device("meta"):
            self.wte = nn.Embedding(config.vocab_size, config.n_embd)
            self.wpe = nn.Embedding(config.n_positions, config.n_embd)
            self.h = nn.Sequential(*(Block(config.n_embd, config.n_head) for _ in range(config.n_layer)))
            self.ln_f = nn.LayerNorm(config.n_embd)
        weights = {name: torch.from_numpy(each.numpy()).to(device) for name, each in model.state_dict().items()}
        self.load_state_dict(weights, assign=True)

    def forward(self, ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        features = self.ln_f(self.h(self.wte(ids) + self.wpe.weight[: ids.shape[1]]))
        return F.cross_entropy(F.linear(features, self.wte.weight).flatten(0, 1), targets.flatten())
