"""The families that the decoder serves. Each states how it differs from Llama, with transformers' defaults."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar, dataclass_transform

from wgtensor.models._config import ACTIVATIONS, is_integer
from wgtensor.models._decoder_config import FAMILIES, WHOLE, WINDOWED, WITH_VISION, DecoderConfig
from wgtensor.models._rotary import ORIGINAL

Family = TypeVar("Family", bound=type[DecoderConfig])


@dataclass_transform(kw_only_default=True, frozen_default=True)
def register_family(family: Family) -> Family:
    """Makes `from_pretrained` and `from_config` serve the `model_type` of a subclass of `DecoderConfig`.

    An attribute with an annotation is a setting of the family's config.json, with its default. One without fixes
    a trait of the decoder. The manual's page on language models lists the traits.

    >>> from wgtensor.models import DecoderConfig, from_config, register_family
    >>> @register_family
    ... class ShortSightedConfig(DecoderConfig):
    ...     model_type, architecture = "short_sighted", "ShortSightedForCausalLM"
    ...     qk_norm = True
    ...     sliding_window: int | None = 128
    ...     weight_names = {"self_attn": "attention"}
    >>> ShortSightedConfig.from_dict({"sliding_window": 64}).window_of(0)
    64
    """
    if not (isinstance(family, type) and issubclass(family, DecoderConfig)):
        raise TypeError(f"register_family: needs a subclass of DecoderConfig, not {family!r}")
    owner, model_type = f"register_family: {family.__name__}", vars(family).get("model_type")
    if not isinstance(model_type, str) or not isinstance(getattr(family, "architecture", None), str):
        raise TypeError(f"{owner} must set model_type and architecture, as its config.json spells them")
    if model_type in ("gpt2", *WITH_VISION) or FAMILIES.get(model_type, family).__module__ != family.__module__:
        raise ValueError(f"{owner}: the model_type {model_type!r} is taken")
    annotated = inspect.get_annotations(family)
    inherited = {field.name for field in dataclasses.fields(family)}
    for name, value in vars(family).items():
        if name.startswith("_") or name in annotated or hasattr(value, "__get__"):
            continue
        if name in inherited:
            raise TypeError(f"{owner}.{name} is a setting, so its new default needs an annotation")
        if name not in ("model_type", "architecture") and not any(hasattr(base, name) for base in family.__bases__):
            raise TypeError(f"{owner}.{name} is not a trait of the decoder")
    if "__dataclass_fields__" not in vars(family):
        dataclasses.dataclass(frozen=True, kw_only=True)(family)
    FAMILIES[model_type] = family
    return family


@register_family
class LlamaConfig(DecoderConfig):
    """Llama's settings, under Hugging Face's names and with its defaults, which give a model of 7B parameters."""

    model_type, architecture = "llama", "LlamaForCausalLM"

    attention_bias: bool = False
    mlp_bias: bool = False


@register_family
class MistralConfig(DecoderConfig):
    model_type, architecture = "mistral", "MistralForCausalLM"

    intermediate_size: int = 14336
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 131072
    sliding_window: int | None = 4096
    layer_types: list[str] | None = None


@register_family
class Qwen2Config(DecoderConfig):
    model_type, architecture = "qwen2", "Qwen2ForCausalLM"
    ignored_settings = ("attention_bias",)
    qkv_bias = True

    vocab_size: int = 151936
    intermediate_size: int = 22016
    num_key_value_heads: int | None = 32
    max_position_embeddings: int = 32768
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    use_sliding_window: bool = False
    sliding_window: int | None = 4096
    max_window_layers: int = 28
    layer_types: list[str] | None = None

    def __post_init__(self) -> None:
        self._check(sizes="", scales="max_window_layers", flags="use_sliding_window")
        if not self.use_sliding_window:
            self._settle("sliding_window", None)
        super().__post_init__()

    def has_window(self, layer: int) -> bool:
        return layer >= self.max_window_layers


@register_family
class Qwen3Config(Qwen2Config):
    model_type, architecture = "qwen3", "Qwen3ForCausalLM"
    qkv_bias, qk_norm = False, True

    head_dim: int | None = 128
    attention_bias: bool = False


@register_family
class Gemma2Config(DecoderConfig):
    model_type, architecture = "gemma2", "Gemma2ForCausalLM"
    ignored_settings = ("sliding_window_size",)
    scale_embeddings, output_norms, norm_offset = True, True, 1.0

    vocab_size: int = 256000
    hidden_size: int = 2304
    intermediate_size: int = 9216
    num_hidden_layers: int = 26
    num_attention_heads: int = 8
    num_key_value_heads: int | None = 4
    head_dim: int | None = 256
    #: As in transformers, it overrules `hidden_act`.
    hidden_activation: str = "gelu_pytorch_tanh"
    max_position_embeddings: int = 8192
    tie_word_embeddings: bool = True
    bos_token_id: int | None = 2
    eos_token_id: int | list[int] | None = 1
    pad_token_id: int | None = 0
    attention_bias: bool = False
    query_pre_attn_scalar: float | None = 256
    sliding_window: int | None = 4096
    layer_types: list[str] | None = None
    attn_logit_softcapping: float | None = 50.0
    final_logit_softcapping: float | None = 30.0

    def __post_init__(self) -> None:
        self._require_one_of("hidden_activation", ACTIVATIONS)
        self._settle("hidden_act", self.hidden_activation)
        super().__post_init__()

    def has_window(self, layer: int) -> bool:
        return layer % 2 == 0


@register_family
class Gemma3Config(Gemma2Config):
    model_type, architecture = "gemma3_text", "Gemma3ForCausalLM"
    qk_norm = True

    vocab_size: int = 262208
    max_position_embeddings: int = 131072
    rope_theta: float = 1e6
    rope_local_base_freq: float | None = 1e4
    sliding_window_pattern: int = 6
    attn_logit_softcapping: float | None = None
    final_logit_softcapping: float | None = None

    def __post_init__(self) -> None:
        self._check(sizes="sliding_window_pattern", scales="", flags="")
        # transformers reads the cap and never applies it, so a file that has one could mean either.
        self._require("attn_logit_softcapping", lambda cap: cap is None, "None for Gemma 3")
        super().__post_init__()

    def has_window(self, layer: int) -> bool:
        return (layer + 1) % self.sliding_window_pattern != 0

    @classmethod
    def _translated(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        settings = dict(settings)
        if settings.get("model_type") in WITH_VISION:
            if not isinstance(text := settings.get("text_config", {}), dict):
                raise ValueError(f"{cls.__name__}: text_config must be a dict, not {text!r}")
            shared = ("bos_token_id", "eos_token_id", "pad_token_id", "tie_word_embeddings")
            settings = text | {name: settings[name] for name in shared if settings.get(name) is not None}
        parameters = settings.get("rope_parameters")
        if isinstance(parameters, dict) and parameters.keys() <= {WINDOWED, WHOLE}:
            local, settings["rope_parameters"] = parameters.get(WINDOWED) or {}, parameters.get(WHOLE)
            if not isinstance(local, dict) or local.get("rope_type", local.get("type", "default")) != "default":
                raise ValueError(f"{cls.__name__}: rope_parameters of {local!r} for {WINDOWED} are not implemented")
            if "rope_theta" in local:
                settings["rope_local_base_freq"] = local["rope_theta"]
        return super()._translated(settings)


@register_family
class Phi3Config(DecoderConfig):
    model_type, architecture = "phi3", "Phi3ForCausalLM"
    ignored_settings = ("auto_map", "embd_pdrop", "full_attn_mod", "interpolate_factor")
    _dropout_fields: ClassVar[tuple[str, ...]] = ("attention_dropout", "resid_pdrop")
    fused_projections = True

    vocab_size: int = 32064
    hidden_size: int = 3072
    intermediate_size: int = 8192
    max_position_embeddings: int = 4096
    original_max_position_embeddings: int = 4096
    rms_norm_eps: float = 1e-5
    eos_token_id: int | list[int] | None = 32000
    pad_token_id: int | None = 32000
    partial_rotary_factor: float = 1.0
    sliding_window: int | None = None
    resid_pdrop: float = 0.0

    def __post_init__(self) -> None:
        self._require(ORIGINAL, lambda length: is_integer(length) and length > 1, "an integer above 1")
        scaling = self.rope_scaling
        # The first Phi-3 models had two other names for LongRoPE.
        if isinstance(scaling, dict) and scaling.get("rope_type", scaling.get("type")) in ("longrope", "su", "yarn"):
            self._settle("rope_scaling", scaling | {"rope_type": "longrope", ORIGINAL: getattr(self, ORIGINAL)})
        super().__post_init__()


@register_family
class SmolLM3Config(DecoderConfig):
    model_type, architecture = "smollm3", "SmolLM3ForCausalLM"
    ignored_settings = ("max_window_layers",)

    vocab_size: int = 128256
    hidden_size: int = 2048
    num_hidden_layers: int = 36
    num_attention_heads: int = 16
    num_key_value_heads: int | None = 4
    max_position_embeddings: int = 32768
    rope_theta: float = 2e6
    tie_word_embeddings: bool = True
    bos_token_id: int | None = 128000
    eos_token_id: int | list[int] | None = 128001
    pad_token_id: int | None = 128004
    attention_bias: bool = False
    mlp_bias: bool = False
    use_sliding_window: bool = False
    sliding_window: int | None = None
    layer_types: list[str] | None = None
    #: Despite its name, 1 marks a layer that does rotate.
    no_rope_layers: list[int] | None = None
    no_rope_layer_interval: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(sizes="no_rope_layer_interval", scales="", flags="use_sliding_window")
        self._require_for_each_layer("no_rope_layers", (0, 1))

    def rotates(self, layer: int) -> bool:
        if self.no_rope_layers is None:
            return (layer + 1) % self.no_rope_layer_interval != 0
        return bool(self.no_rope_layers[layer])

    def has_window(self, layer: int) -> bool:
        return self.use_sliding_window and not self.rotates(layer)
