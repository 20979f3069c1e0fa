"""GPT-2. Parameters have transformers' names, but every matrix is (out, in), as in `nn.Linear`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from wgtensor import nn
from wgtensor._serialization import PathLike
from wgtensor._tensor import Tensor
from wgtensor.models import _llmc
from wgtensor.models._base import LanguageModel
from wgtensor.models._cache import KeyValueCache, LayerCache, merge_heads, rows_at, split_heads
from wgtensor.models._config import ACTIVATIONS, ModelConfig, is_integer
from wgtensor.models._lora import merged_weights
from wgtensor.models._weights import Naming
from wgtensor.nn import functional as F


@dataclass(frozen=True, kw_only=True)
class GPT2Config(ModelConfig):
    """GPT-2's settings, under Hugging Face's names. The defaults give the 124M model, without dropout."""

    model_type: ClassVar[str] = "gpt2"
    _architecture: ClassVar[str] = "GPT2LMHeadModel"
    _dropout_fields: ClassVar[tuple[str, ...]] = ("embd_pdrop", "attn_pdrop", "resid_pdrop")
    _fixed: ClassVar[Mapping[str, Any]] = {"scale_attn_weights": True}

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    #: The width of the MLP; None for 4 × `n_embd`.
    n_inner: int | None = None
    activation_function: str = "gelu_new"
    embd_pdrop: float = 0.0
    attn_pdrop: float = 0.0
    resid_pdrop: float = 0.0
    layer_norm_epsilon: float = 1e-5
    initializer_range: float = 0.02
    tie_word_embeddings: bool = True
    bos_token_id: int | None = 50256
    eos_token_id: int | list[int] | None = 50256
    pad_token_id: int | None = None

    def __post_init__(self) -> None:
        self._check(
            sizes="vocab_size n_positions n_embd n_layer n_head",
            scales="layer_norm_epsilon initializer_range",
            flags="tie_word_embeddings",
        )
        self._require("n_embd", lambda width: width % self.n_head == 0, f"a multiple of n_head ({self.n_head})")
        self._require("n_inner", lambda n: n is None or (is_integer(n) and n > 0), "a positive integer or None")
        self._require_one_of("activation_function", ACTIVATIONS)

    # The names that other families use.
    max_position_embeddings = property(lambda self: self.n_positions)
    hidden_size = property(lambda self: self.n_embd)
    intermediate_size = property(lambda self: self.n_inner or 4 * self.n_embd)
    num_hidden_layers = property(lambda self: self.n_layer)
    num_attention_heads = num_key_value_heads = property(lambda self: self.n_head)
    head_dim = property(lambda self: self.n_embd // self.n_head)


class Attention(nn.Module):
    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.config = config
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd)

    def forward(self, x: Tensor, cache: LayerCache | None) -> Tensor:
        qkv, heads = self.c_attn(x), self.config.n_head
        if cache is None:
            rate = self.config.attn_pdrop if self.training else 0.0
            return self.c_proj(F.packed_self_attention(qkv, heads, is_causal=True, dropout_p=rate))
        qkv = split_heads(qkv, self.config.head_dim)
        return self.c_proj(merge_heads(cache.attend(qkv[:, :heads], qkv[:, heads:-heads], qkv[:, -heads:])))


class MLP(nn.Module):
    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[config.activation_function]
        self.c_fc = nn.Linear(config.n_embd, config.intermediate_size)
        self.c_proj = nn.Linear(config.intermediate_size, config.n_embd)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(self.activation(self.c_fc(x)))


class Block(nn.Module):
    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.config = config
        self.ln_1 = nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon)
        self.mlp = MLP(config)

    def forward(self, x: Tensor, cache: LayerCache | None = None) -> Tensor:
        rate = self.config.resid_pdrop if cache is None and self.training else 0.0
        x = x + F.dropout(self.attn(self.ln_1(x), cache), rate)
        return x + F.dropout(self.mlp(self.ln_2(x)), rate)


class GPT2(LanguageModel):
    """GPT-2 with random weights. `GPT2.from_pretrained` loads trained ones.

    >>> from wgtensor.models import GPT2, GPT2Config
    >>> model = GPT2(GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=2))
    >>> model([[1, 2, 3]]).shape
    (1, 3, 50)
    >>> model.loss([[1, 2, 3]], [[2, 3, 4]]).backward()
    """

    _config_class = GPT2Config
    _naming = Naming("transformer.", "wte.weight", transposed=("c_attn.weight", "c_fc.weight", "c_proj.weight"))

    def __init__(self, config: GPT2Config) -> None:
        super().__init__(config)
        with nn.init.skipped():
            self.wte = nn.Embedding(config.vocab_size, config.n_embd)
            self.wpe = nn.Embedding(config.n_positions, config.n_embd)
            self.h = nn.ModuleList([Block(config) for _ in range(config.n_layer)])
            self.ln_f = nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon)
            if not config.tie_word_embeddings:
                self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False)
        self._initialize(residual_projections=("c_proj.weight",))

    def _features(self, ids: Tensor, cache: KeyValueCache | None) -> Tensor:
        x = self.wte(ids) + rows_at(self.wpe.weight, ids.shape[1], cache)
        x = F.dropout(x, self.config.embd_pdrop if cache is None and self.training else 0.0)
        return self.ln_f(self._run_blocks(self.h, x, cache))

    def _head(self) -> Tensor:
        return (self.wte if self.config.tie_word_embeddings else self.lm_head).weight

    def save_llmc(self, path: PathLike, *, bfloat16: bool = False) -> None:
        """Writes llm.c's model file, in float32 or bfloat16. LoRA updates are merged into what is written."""
        config = self.config
        for needed, holds in (
            ("n_inner of 4 × n_embd", config.intermediate_size == 4 * config.n_embd),
            ("the tanh GELU", config.activation_function in ("gelu_new", "gelu_pytorch_tanh")),
            ("layer_norm_epsilon of 1e-5", config.layer_norm_epsilon == 1e-5),
            ("tie_word_embeddings", config.tie_word_embeddings),
        ):
            if not holds:
                raise ValueError(f"GPT2.save_llmc: llm.c's format only holds models with {needed}")
        _llmc.write(path, config.to_dict(), merged_weights(self), bfloat16)
