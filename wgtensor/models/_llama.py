"""Llama: RMS norms, rotary positions, grouped queries and a gated MLP. Parameters have transformers' names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

import wgtensor as wg
from wgtensor import nn
from wgtensor._tensor import Tensor
from wgtensor.models._base import LanguageModel
from wgtensor.models._cache import KeyValueCache, LayerCache, merge_heads, rows_at, split_heads
from wgtensor.models._config import ACTIVATIONS, ModelConfig, is_number
from wgtensor.models._weights import Naming
from wgtensor.nn import functional as F
from wgtensor.ops.neural.rotary import rotary_embedding

_SCALING_SETTINGS = {
    "default": set(),
    "linear": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"},
}


@dataclass(frozen=True, kw_only=True)
class LlamaConfig(ModelConfig):
    """Llama's settings, under Hugging Face's names and with its defaults, which give a model of 7B parameters."""

    model_type: ClassVar[str] = "llama"
    _architecture: ClassVar[str] = "LlamaForCausalLM"
    _dropout_fields: ClassVar[tuple[str, ...]] = ("attention_dropout",)
    _fixed: ClassVar[Mapping[str, Any]] = {"partial_rotary_factor": 1.0}

    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    #: None for as many as `num_attention_heads`.
    num_key_value_heads: int | None = None
    #: None for `hidden_size // num_attention_heads`.
    head_dim: int | None = None
    hidden_act: str = "silu"
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    #: A `rope_type` of "linear" or "llama3", with that type's settings.
    rope_scaling: dict[str, Any] | None = None
    attention_bias: bool = False
    mlp_bias: bool = False
    attention_dropout: float = 0.0
    initializer_range: float = 0.02
    tie_word_embeddings: bool = False
    bos_token_id: int | None = 1
    eos_token_id: int | list[int] | None = 2
    #: As in transformers, looking this token up gives its embedding no gradient.
    pad_token_id: int | None = None

    def __post_init__(self) -> None:
        self._check(
            sizes="vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads "
            "max_position_embeddings",
            scales="rms_norm_eps initializer_range",
            flags="attention_bias mlp_bias tie_word_embeddings",
        )
        heads, vocabulary = self.num_attention_heads, self.vocab_size
        if self.num_key_value_heads is None:
            object.__setattr__(self, "num_key_value_heads", heads)
        if self.head_dim is None:
            self._require("hidden_size", lambda n: n % heads == 0, f"a multiple of num_attention_heads ({heads})")
            object.__setattr__(self, "head_dim", self.hidden_size // heads)
        self._check(sizes="num_key_value_heads head_dim", scales="", flags="")
        self._require("num_key_value_heads", lambda n: heads % n == 0, f"a divisor of num_attention_heads ({heads})")
        self._require("head_dim", lambda n: n % 2 == 0, "even")
        self._require("pad_token_id", lambda n: n is None or -vocabulary <= n < vocabulary, "within the vocabulary")
        self._require("rope_theta", lambda theta: is_number(theta) and theta > 0, "a positive number")
        self._require_one_of("hidden_act", ACTIVATIONS)
        self._require("rope_scaling", lambda scaling: scaling is None or isinstance(scaling, dict), "a dict or None")
        object.__setattr__(self, "rope_scaling", _checked_scaling(self.rope_scaling or {}))

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """The configuration in a config.json of transformers 4 or 5. What is not implemented is refused."""
        settings = dict(settings)
        if (parameters := settings.pop("rope_parameters", None)) is not None:
            if not isinstance(parameters, dict):
                raise ValueError(f"LlamaConfig: rope_parameters must be a dict, not {parameters!r}")
            settings["rope_scaling"] = settings.get("rope_scaling") or parameters
            settings.setdefault("rope_theta", parameters.get("rope_theta", cls.rope_theta))
        if isinstance(scaling := settings.get("rope_scaling"), dict) and "rope_theta" in scaling:
            settings["rope_scaling"] = {name: value for name, value in scaling.items() if name != "rope_theta"}
            if settings.setdefault("rope_theta", scaling["rope_theta"]) != scaling["rope_theta"]:
                raise ValueError("LlamaConfig: rope_theta differs from the one in rope_parameters")
        return super().from_dict(settings)


def _checked_scaling(given: Mapping[str, Any]) -> dict[str, Any] | None:
    kind = given.get("rope_type", given.get("type", "default"))
    if not isinstance(kind, str) or kind not in _SCALING_SETTINGS:
        raise ValueError(f"LlamaConfig: rope_type {kind!r} is not implemented, only {', '.join(_SCALING_SETTINGS)}")
    values = {name: value for name, value in given.items() if name not in ("rope_type", "type")}
    if values.get("partial_rotary_factor") == 1:
        del values["partial_rotary_factor"]
    if values.keys() != _SCALING_SETTINGS[kind] or not all(is_number(x) and x > 0 for x in values.values()):
        wanted = ", ".join(sorted(_SCALING_SETTINGS[kind])) or "nothing"
        raise ValueError(f"LlamaConfig: rope_type {kind!r} takes positive numbers for {wanted}, not {values}")
    if kind == "llama3" and values["high_freq_factor"] <= values["low_freq_factor"]:
        raise ValueError("LlamaConfig: high_freq_factor must be greater than low_freq_factor")
    return None if kind == "default" else {"rope_type": kind, **values}


def _rotary_angles(config: Any) -> np.ndarray:
    """The angle for each position and pair. It is rounded to float32 as it was when the models were trained."""
    exponents = np.arange(0, config.head_dim, 2, dtype=np.float32) / np.float32(config.head_dim)
    frequencies = 1 / (config.rope_theta ** exponents.astype(np.float64)).astype(np.float32)
    if scaling := config.rope_scaling:
        kept: Any = 0.0
        if scaling["rope_type"] == "llama3":
            # Pairs that turn often within the original context keep their speed, and slow ones are stretched.
            turns = scaling["original_max_position_embeddings"] * frequencies / (2 * np.pi)
            kept = np.interp(turns, (scaling["low_freq_factor"], scaling["high_freq_factor"]), (0, 1))
        frequencies = frequencies * (kept + (1 - kept) / scaling["factor"])
    return np.outer(np.arange(config.max_position_embeddings, dtype=np.float32), frequencies.astype(np.float32))


class Attention(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        queries, keys = config.num_attention_heads * config.head_dim, config.num_key_value_heads * config.head_dim
        self.q_proj = nn.Linear(config.hidden_size, queries, bias=config.attention_bias)
        self.k_proj = nn.Linear(config.hidden_size, keys, bias=config.attention_bias)
        self.v_proj = nn.Linear(config.hidden_size, keys, bias=config.attention_bias)
        self.o_proj = nn.Linear(queries, config.hidden_size, bias=config.attention_bias)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: LayerCache | None) -> Tensor:
        q, k, v = (split_heads(layer(x), self.config.head_dim) for layer in (self.q_proj, self.k_proj, self.v_proj))
        q, k = rotary_embedding(q, cos, sin), rotary_embedding(k, cos, sin)
        if cache is not None:
            return self.o_proj(merge_heads(cache.attend(q, k, v)))
        rate = self.config.attention_dropout if self.training else 0.0
        heads = F.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True, enable_gqa=True)
        return self.o_proj(merge_heads(heads))


class MLP(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[config.hidden_act]
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=config.mlp_bias)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=config.mlp_bias)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=config.mlp_bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(self.activation(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, eps=config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, eps=config.rms_norm_eps)
        self.mlp = MLP(config)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: LayerCache | None = None) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), cos, sin, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(LanguageModel):
    """Llama with random weights. `Llama.from_pretrained` loads trained ones, such as SmolLM2's.

    >>> from wgtensor.models import Llama, LlamaConfig
    >>> sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    >>> Llama(LlamaConfig(vocab_size=50, **sizes))([[1, 2, 3]]).shape
    (1, 3, 50)
    """

    _config_class = LlamaConfig
    _naming = Naming("model.", "embed_tokens.weight")

    rotary_cos: Tensor
    rotary_sin: Tensor

    def __init__(self, config: LlamaConfig) -> None:
        super().__init__(config)
        with nn.init.skipped():
            self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=config.pad_token_id)
            self.layers = nn.ModuleList([Block(config) for _ in range(config.num_hidden_layers)])
            self.norm = nn.RMSNorm(config.hidden_size, eps=config.rms_norm_eps)
            if not config.tie_word_embeddings:
                self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self._initialize(residual_projections=("o_proj.weight", "down_proj.weight"))
        # Constants from the host are the same on every adapter, whatever its sine does at large angles.
        angles = _rotary_angles(config)
        self.register_buffer("rotary_cos", wg.tensor(np.cos(angles)), persistent=False)
        self.register_buffer("rotary_sin", wg.tensor(np.sin(angles)), persistent=False)

    def _features(self, ids: Tensor, cache: KeyValueCache | None) -> Tensor:
        cos, sin = (rows_at(table, ids.shape[1], cache) for table in (self.rotary_cos, self.rotary_sin))
        return self.norm(self._run_blocks(self.layers, self.embed_tokens(ids), cache, cos, sin))

    def _head(self) -> Tensor:
        return (self.embed_tokens if self.config.tie_word_embeddings else self.lm_head).weight
