"""GPT-2. Parameters have transformers' names, but every matrix is (out, in), as in `nn.Linear`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import wgtensor as wg
from wgtensor import nn
from wgtensor._serialization import PathLike
from wgtensor._tensor import Tensor
from wgtensor.layout import Shape
from wgtensor.models import _llmc, _storing
from wgtensor.models._base import LanguageModel
from wgtensor.models._config import ACTIVATIONS, ModelConfig, is_integer, layer_shapes
from wgtensor.models._naming import HEAD, Naming
from wgtensor.models._places import LayerCache, Places, merge_heads, split_heads
from wgtensor.models._saving import merged_weights
from wgtensor.nn import functional as F


@dataclass(frozen=True, kw_only=True)
class GPT2Config(ModelConfig):
    """GPT-2's settings, under Hugging Face's names. The defaults give the 124M model, without dropout."""

    model_type: ClassVar[str] = "gpt2"
    architecture: ClassVar[str] = "GPT2LMHeadModel"
    _dropout_fields: ClassVar[tuple[str, ...]] = ("embd_pdrop", "attn_pdrop", "resid_pdrop")
    _always_on: ClassVar[tuple[str, ...]] = ("is_causal", "scale_attn_weights")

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
    max_position_embeddings = context_length = property(lambda self: self.n_positions)
    hidden_size = property(lambda self: self.n_embd)
    intermediate_size = property(lambda self: self.n_inner or 4 * self.n_embd)
    num_hidden_layers = property(lambda self: self.n_layer)
    num_attention_heads = num_key_value_heads = property(lambda self: self.n_head)
    head_dim = property(lambda self: self.n_embd // self.n_head)

    @property
    def _naming(self) -> Naming:
        transposed = ("c_attn.weight", "c_fc.weight", "c_proj.weight")
        return Naming("transformer.", "wte.weight", "h", transposed=transposed)

    def _shapes(self) -> tuple[dict[str, Shape], dict[str, Shape]]:
        width, inner = self.n_embd, self.intermediate_size
        outer: dict[str, Shape] = {"wte.weight": (self.vocab_size, width), "wpe.weight": (self.n_positions, width)}
        outer |= dict.fromkeys(("ln_f.weight", "ln_f.bias"), (width,))
        if not self.tie_word_embeddings:
            outer[HEAD] = (self.vocab_size, width)
        block: dict[str, Shape] = dict.fromkeys(("ln_1.weight", "ln_1.bias", "ln_2.weight", "ln_2.bias"), (width,))
        block |= layer_shapes("attn.c_attn", 3 * width, width, True) | layer_shapes("attn.c_proj", width, width, True)
        block |= layer_shapes("mlp.c_fc", inner, width, True) | layer_shapes("mlp.c_proj", width, inner, True)
        return outer, block


class Attention(nn.Module):
    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.config = config
        self.c_attn = _storing.linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = _storing.linear(config.n_embd, config.n_embd)

    def forward(self, x: Tensor, cache: LayerCache | None, segments: Tensor | None = None) -> Tensor:
        qkv, heads = self.c_attn(x), self.config.n_head
        if cache is None:
            rate = self.config.attn_pdrop if self.training else 0.0
            return self.c_proj(F.packed_self_attention(qkv, heads, is_causal=True, dropout_p=rate, segments=segments))
        qkv = split_heads(qkv, self.config.head_dim)
        return self.c_proj(merge_heads(cache.attend(qkv[:, :heads], qkv[:, heads:-heads], qkv[:, -heads:])))


class MLP(nn.Module):
    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[config.activation_function]
        self.c_fc = _storing.linear(config.n_embd, config.intermediate_size)
        self.c_proj = _storing.linear(config.intermediate_size, config.n_embd)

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

    def forward(self, x: Tensor, cache: LayerCache | None = None, segments: Tensor | None = None) -> Tensor:
        rate = self.config.resid_pdrop if cache is None and self.training else 0.0
        x = x + F.dropout(self.attn(self.ln_1(x), cache, segments), rate)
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
    _residual_projections = ("c_proj.weight",)
    # Pickles find the layers' classes here.
    Attention, MLP, Block = Attention, MLP, Block

    def __init__(self, config: GPT2Config) -> None:
        super().__init__(config)
        with nn.init.skipped():
            self.wte = _storing.embedding(config.vocab_size, config.n_embd)
            self.wpe = _storing.embedding(config.n_positions, config.n_embd)
            self.h = nn.ModuleList([Block(config) for _ in range(config.n_layer)])
            self.ln_f = nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon)
            if not config.tie_word_embeddings:
                self.lm_head = _storing.linear(config.n_embd, config.vocab_size, bias=False)
        self._initialize()

    def _features(self, ids: Tensor, places: Places) -> Tensor:
        x = self.wte(ids).astype(wg.float32, copy=False) + places.rows_of(self.wpe.weight, ids.shape[1])
        x = F.dropout(x, self.config.embd_pdrop if places.cache is None and self.training else 0.0)
        for index, block in enumerate(self.h):
            x = self._run_block(block, index, places, x)
        return self.ln_f(x)

    def save_llmc(self, path: PathLike, *, bfloat16: bool = False) -> None:
        """Writes llm.c's model file, in float32 or bfloat16. LoRA updates are merged into what is written."""
        config = self.config
        for needed, holds in (
            ("n_inner of 4 × n_embd", config.intermediate_size == 4 * config.n_embd),
            ("the tanh GELU", config.activation_function in ("gelu_new", "gelu_pytorch_tanh")),
            ("layer_norm_epsilon of 1e-5", config.layer_norm_epsilon == 1e-5),
            ("tie_word_embeddings", self._head() is self.wte.weight),
        ):
            if not holds:
                raise ValueError(f"GPT2.save_llmc: llm.c's format only holds models with {needed}")
        _llmc.write(path, config.to_dict(), merged_weights(self), bfloat16)
