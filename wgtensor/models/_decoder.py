"""One decoder for Llama and its relatives, driven by its settings. Parameters have transformers' names."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import wgtensor as wg
from wgtensor import nn
from wgtensor._tensor import Tensor
from wgtensor.models import _decoding, _stacking, _storing
from wgtensor.models._base import LanguageModel
from wgtensor.models._config import ACTIVATIONS, ModelConfig
from wgtensor.models._decoder_config import DecoderConfig
from wgtensor.models._families import LlamaConfig
from wgtensor.models._fused import Gated
from wgtensor.models._lora import LoRALinear
from wgtensor.models._places import LayerCache, Places, merge_heads, split_heads
from wgtensor.models._rotary import Rotary
from wgtensor.nn import functional as F
from wgtensor.ops.products.matmul import wide_linear

# The classes give their optional members defaults, which pickles of plain Llama layers rely on.


class OffsetNorm(nn.RMSNorm):
    """Scales by `offset + weight`, as Gemma does."""

    def __init__(self, width: int, eps: float, offset: float) -> None:
        super().__init__(width, eps)
        self.offset = offset

    def forward(self, x: Any) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, wg.add(self.weight, self.offset), self.eps)


def _norm(config: DecoderConfig, width: int) -> nn.RMSNorm:
    if config.norm_offset:
        return OffsetNorm(width, config.rms_norm_eps, config.norm_offset)
    return nn.RMSNorm(width, eps=config.rms_norm_eps)


def _add_projections(module: nn.Module, config: DecoderConfig, part: str) -> None:
    for name, (outputs, inputs, has_bias) in config._projections(part).items():
        module.add_module(name, _storing.linear(inputs, outputs, has_bias))


def _normed(norm: Any, x: Tensor, cache: LayerCache | None) -> Tensor:
    out = norm(x)
    if cache is not None and _decoding.is_unchanged(norm, nn.RMSNorm, OffsetNorm):
        _decoding.note_norm(out, x, norm)
    return out


def _for_residual(layer: Any, x: Tensor) -> Tensor:
    """`layer(x)`, but never rounded to float16, which the largest values in trained models outgrow.

    A layer that a program has changed, with a hook for instance, is called as it is.
    """
    if not _decoding.is_unchanged(layer, nn.Linear, LoRALinear):
        return layer(x)
    if type(layer) is nn.Linear:
        return wide_linear(x, layer.weight, layer.bias)
    return layer._output(x, is_wide=True)


class Attention(nn.Module):
    window: int | None = None

    def __init__(self, config: Any, index: int) -> None:
        super().__init__()
        self.config, self.window = config, config.window_of(index)
        _add_projections(self, config, "self_attn")
        if config.qk_norm:
            self.q_norm, self.k_norm = _norm(config, config.head_dim), _norm(config, config.head_dim)

    def forward(
        self,
        x: Tensor,
        cos: Tensor | None,
        sin: Tensor | None,
        cache: LayerCache | None,
        segments: Tensor | None = None,
    ) -> Tensor:
        config = self.config
        q, k, v = self._project(x)
        if config.qk_norm:
            q, k = self.q_norm(q.reshape(-1, config.head_dim)), self.k_norm(k.reshape(-1, config.head_dim))
        q, k, v = (split_heads(each.reshape(*x.shape[:2], -1), config.head_dim) for each in (q, k, v))
        scale = (config.query_pre_attn_scalar or config.head_dim) ** -0.5
        options: dict[str, Any] = {"scale": scale, "window": self.window, "softcap": config.attn_logit_softcapping}
        if cache is not None:
            heads = cache.attend(q, k, v, rotation=None if cos is None else (cos, sin), **options)
        else:
            if cos is not None:
                q, k = F.rotary_embedding(q, cos, sin), F.rotary_embedding(k, cos, sin)
            rate = config.attention_dropout if self.training else 0.0
            heads = F.scaled_dot_product_attention(
                q, k, v, dropout_p=rate, is_causal=True, enable_gqa=True, segments=segments, **options
            )
        return _for_residual(self.o_proj, merge_heads(heads))

    def _project(self, x: Tensor) -> list[Tensor]:
        config = self.config
        if not config.fused_projections:
            return _stacking.project((self.q_proj, self.k_proj, self.v_proj), x)
        queries, keys = config.num_attention_heads * config.head_dim, config.num_key_value_heads * config.head_dim
        return wg.split(self.qkv_proj(_stacking.as_operand(x)), [queries, queries + keys], axis=-1)


class MLP(nn.Module):
    is_fused = False

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.activation, self.is_fused = ACTIVATIONS[config.hidden_act], config.fused_projections
        _add_projections(self, config, "mlp")

    def forward(self, x: Tensor) -> Tensor:
        if (
            not self.is_fused
            and (hidden := _decoding.gated(x, self.activation, self.gate_proj, self.up_proj)) is not None
        ):
            return _for_residual(self.down_proj, hidden)
        x = _stacking.as_operand(x)
        gate, up = wg.split(self.gate_up_proj(x), 2, axis=-1) if self.is_fused else (self.gate_proj(x), self.up_proj(x))
        return _for_residual(self.down_proj, Gated(self.activation)(gate, up))


class Block(nn.Module):
    def __init__(self, config: DecoderConfig, index: int) -> None:
        super().__init__()
        self.input_layernorm = _norm(config, config.hidden_size)
        self.self_attn = Attention(config, index)
        self.post_attention_layernorm = _norm(config, config.hidden_size)
        self.mlp = MLP(config)
        if config.output_norms:
            self.pre_feedforward_layernorm = _norm(config, config.hidden_size)
            self.post_feedforward_layernorm = _norm(config, config.hidden_size)

    def forward(
        self,
        x: Tensor,
        cos: Tensor | None,
        sin: Tensor | None,
        cache: LayerCache | None = None,
        segments: Tensor | None = None,
    ) -> Tensor:
        config = self.self_attn.config
        rate = config.resid_pdrop if cache is None and self.training else 0.0
        attended = self.self_attn(_normed(self.input_layernorm, x, cache), cos, sin, cache, segments)
        if config.output_norms:
            x = x + F.dropout(self.post_attention_layernorm(attended), rate)
            hidden = self.mlp(_normed(self.pre_feedforward_layernorm, x, cache))
            return x + F.dropout(self.post_feedforward_layernorm(hidden), rate)
        x = x + F.dropout(attended, rate)
        return x + F.dropout(self.mlp(_normed(self.post_attention_layernorm, x, cache)), rate)


class Decoder(LanguageModel):
    """The model of every family but GPT-2. `from_pretrained` and `from_config` make one.

    >>> from wgtensor.models import from_config
    >>> sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    >>> from_config(dict(model_type="qwen3", vocab_size=50, num_key_value_heads=1, **sizes))([[1, 2, 3]]).shape
    (1, 3, 50)
    """

    _config_class: ClassVar[type[ModelConfig]] = DecoderConfig
    _residual_projections = ("o_proj.weight", "down_proj.weight")
    # Pickles find the layers' classes here.
    Attention, MLP, Block, OffsetNorm, Rotary = Attention, MLP, Block, OffsetNorm, Rotary

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__(config)
        with nn.init.skipped():
            self.embed_tokens = _storing.embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
            self.layers = nn.ModuleList([Block(config, index) for index in range(config.num_hidden_layers)])
            self.norm = _norm(config, config.hidden_size)
            if not config.tie_word_embeddings:
                self.lm_head = _storing.linear(config.hidden_size, config.vocab_size, bias=False)
        self._initialize(norm_weight=1 - config.norm_offset)
        self._add_rotations()

    def _add_rotations(self) -> None:
        config, positions = self.config, self.config.max_position_embeddings
        self.rotary = Rotary(config.rotary_dim, config.rope_theta, config.rope_scaling, positions)
        if config.rope_local_base_freq:
            self.local_rotary = Rotary(config.rotary_dim, config.rope_local_base_freq, None, positions)

    def _features(self, ids: Tensor, places: Places) -> Tensor:
        config = self.config
        rotation = local_rotation = self.rotary(places, ids.shape[1])
        if config.rope_local_base_freq:
            local_rotation = self.local_rotary(places, ids.shape[1])
        x = self.embed_tokens(ids).astype(wg.float32, copy=False)
        if config.scale_embeddings:
            x = x * math.sqrt(config.hidden_size)
        for index, block in enumerate(self.layers):
            tables = local_rotation if config.window_of(index) else rotation
            x = self._run_block(block, index, places, x, *(tables if config.rotates(index) else (None, None)))
        return self.norm(x)

    def _logit_cap(self) -> float | None:
        return self.config.final_logit_softcapping


class Llama(Decoder):
    """Llama with random weights. `Llama.from_pretrained` loads trained ones, such as SmolLM2's.

    >>> from wgtensor.models import Llama, LlamaConfig
    >>> sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    >>> Llama(LlamaConfig(vocab_size=50, **sizes))([[1, 2, 3]]).shape
    (1, 3, 50)
    """

    _config_class = LlamaConfig

    # The tables for every position, for code that calls the blocks itself.
    rotary_cos = property(lambda self: self.rotary(Places(), self.config.max_position_embeddings)[0])
    rotary_sin = property(lambda self: self.rotary(Places(), self.config.max_position_embeddings)[1])

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older pickles hold those tables in place of `rotary`."""
        super().__setstate__(state)
        if "rotary" not in state:
            for name in ("rotary_cos", "rotary_sin"):
                del vars(self)[name], self._buffers[name]
            self._add_rotations()
