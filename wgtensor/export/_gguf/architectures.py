"""Tells llama.cpp what a model is, and refuses one that it would compute in another way."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgtensor.models._rotary import ORIGINAL, _amplitude, _share_kept

_SILU, _TANH_GELU = ("silu", "swish"), ("gelu_new", "gelu_pytorch_tanh")
_YARN_DEFAULTS = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
_LAYERS_TO_ONE_UNROTATED = 4


@dataclass(frozen=True)
class Architecture:
    """What llama.cpp takes for granted about a family, since the file cannot say otherwise."""

    name: str
    activations: tuple[str, ...] = _SILU
    scalings: tuple[str, ...] = ("linear", "dynamic", "yarn")
    #: Whether it rotates neighbouring values of a head, where transformers rotates the two halves.
    rotates_neighbours: bool = False
    has_optional_biases: bool = False
    has_any_head_size: bool = True
    #: The last of every so many layers sees the whole text, and the others a window. With 1, none has a window.
    window_period: int = 1
    #: With this many layers, it scales the scores by the width over the heads and not by the head's size.
    layers_of_largest: int | None = None


ARCHITECTURES = {
    "gpt2": Architecture("gpt2", _TANH_GELU),
    **dict.fromkeys(
        ("llama", "mistral"),
        Architecture(
            "llama", scalings=("linear", "dynamic", "yarn", "llama3"), rotates_neighbours=True, has_optional_biases=True
        ),
    ),
    "qwen2": Architecture("qwen2", has_any_head_size=False),
    "qwen3": Architecture("qwen3"),
    "gemma2": Architecture("gemma2", _TANH_GELU, ("linear",), window_period=2, layers_of_largest=46),
    "gemma3_text": Architecture("gemma3", _TANH_GELU, ("linear",), window_period=6, layers_of_largest=62),
    "phi3": Architecture("phi3", scalings=("longrope",), has_any_head_size=False),
    "smollm3": Architecture("smollm3", rotates_neighbours=True),
}


def obstacles(config: Any) -> Iterator[str]:
    """Each reason for which llama.cpp cannot run this model."""
    if (architecture := ARCHITECTURES.get(config.model_type)) is None:
        yield f"its family, {config.model_type}, is not among those that llama.cpp is known to run the same way"
        return
    name, layers = architecture.name, range(config.num_hidden_layers)
    activation = config.activation_function if name == "gpt2" else config.hidden_act
    if activation not in architecture.activations:
        yield f"llama.cpp's {name} has the activation {architecture.activations[0]}, not {activation}"
    if name == "gpt2":
        return
    if (config.attention_bias or config.mlp_bias) and not architecture.has_optional_biases:
        yield f"llama.cpp's {name} has no attention_bias or mlp_bias"
    if not architecture.has_any_head_size and config.head_dim * config.num_attention_heads != config.hidden_size:
        yield f"llama.cpp's {name} needs a head_dim of hidden_size / num_attention_heads"
    if name == "gemma2" and not config.tie_word_embeddings:
        yield "llama.cpp's gemma2 always ties the head to the embedding"
    if name == "gemma2" and None in (config.attn_logit_softcapping, config.final_logit_softcapping):
        yield "llama.cpp's gemma2 always caps scores and logits"
    if (period := architecture.window_period) > 1 and (
        config.sliding_window is None
        or any((config.window_of(n) is None) != (n % period == period - 1) for n in layers)
    ):
        yield f"llama.cpp's {name} has a window on all but the last of every {period} layers"
    if name == "smollm3" and any(config.rotates(n) != bool((n + 1) % _LAYERS_TO_ONE_UNROTATED) for n in layers):
        yield f"llama.cpp's smollm3 rotates in all but the last of every {_LAYERS_TO_ONE_UNROTATED} layers"
    if (scaling := config.rope_scaling) and scaling["rope_type"] not in architecture.scalings:
        yield f"llama.cpp's {name} has no rope_type {scaling['rope_type']}"
    elif scaling and scaling["rope_type"] == "yarn":
        usual = _YARN_DEFAULTS | {key: scaling[key] for key in ("rope_type", "factor", ORIGINAL) if key in scaling}
        if unusual := [key for key, value in scaling.items() if usual.get(key) != value]:
            yield f"llama.cpp does not read yarn's {unusual[0]}"


def context_of(config: Any) -> tuple[int, str | None]:
    """The length up to which llama.cpp computes what the model does, and why, if that is short of its context."""
    architecture, context = ARCHITECTURES[config.model_type], config.context_length
    if architecture.name == "gpt2":
        return context, None
    limits = {}
    if architecture.window_period == 1 and any(map(config.window_of, range(config.num_hidden_layers))):
        limits["sliding window"] = config.sliding_window
    if config.rope_scaling and config.rope_scaling["rope_type"] == "dynamic":
        limits["dynamic rope scaling"] = config.max_position_embeddings
    length, lack = min(((length, lack) for lack, length in limits.items()), default=(context, ""))
    if length >= context:
        return context, None
    return length, f"llama.cpp's {architecture.name} has no {lack}, so the file's context is {length:,} tokens"


def query_factor(config: Any) -> float:
    """What the queries must be multiplied by for llama.cpp's scale of the scores to give the model's."""
    if (layers := ARCHITECTURES[config.model_type].layers_of_largest) is None:
        return 1.0
    is_largest = config.num_hidden_layers == layers
    assumed = config.hidden_size // config.num_attention_heads if is_largest else config.head_dim
    return math.sqrt(assumed / (config.query_pre_attn_scalar or config.head_dim))


def describe_model(writer: Any, config: Any) -> dict[str, np.ndarray]:
    """Adds the settings to `writer`, and returns the tables that llama.cpp keeps among the tensors."""
    architecture = ARCHITECTURES[config.model_type]
    writer.add_context_length(context_of(config)[0])
    writer.add_vocab_size(config.vocab_size)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    if architecture.name == "gpt2":
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
        return {}
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_rope_dimension_count(config.rotary_dim)
    if architecture.window_period > 1:
        writer.add_sliding_window(config.sliding_window)
    for add, value in (
        (writer.add_rope_freq_base_swa, config.rope_local_base_freq),
        (writer.add_attn_logit_softcapping, config.attn_logit_softcapping),
        (writer.add_final_logit_softcapping, config.final_logit_softcapping),
    ):
        if value is not None:
            add(value)
    return _describe_scaling(writer, config) if config.rope_scaling else {}


def _describe_scaling(writer: Any, config: Any) -> dict[str, np.ndarray]:
    import gguf

    scaling, positions = config.rope_scaling, config.max_position_embeddings
    kind, original = scaling["rope_type"], int(scaling.get(ORIGINAL, positions))
    factor = scaling.get("factor", positions / original)
    if kind == "llama3":
        frequencies = config.rope_theta ** -(np.arange(0, config.rotary_dim, 2) / config.rotary_dim)
        kept = _share_kept(scaling, frequencies, config.rope_theta)
        return {"rope_freqs.weight": 1 / (kept + (1 - kept) / factor)}
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(original)
    if kind == "longrope":
        writer.add_rope_scaling_attn_factors(_amplitude(scaling, factor))
        return {f"rope_factors_{reach}.weight": np.array(scaling[f"{reach}_factor"]) for reach in ("long", "short")}
    if kind != "dynamic":
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(factor)
    return {}
