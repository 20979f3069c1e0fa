"""The settings that drive the decoder. Each family is a subclass, in `_families`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, SupportsIndex

from wgtensor.layout import Shape
from wgtensor.models._config import ACTIVATIONS, ModelConfig, is_integer, is_number, is_positive, layer_shapes
from wgtensor.models._naming import HEAD, Naming
from wgtensor.models._rotary import ORIGINAL, checked_scaling

WINDOWED, WHOLE = "sliding_attention", "full_attention"
FAMILIES: dict[str, type[DecoderConfig]] = {}
#: Models that also see, and the family of the text model inside each.
WITH_VISION = {"gemma3": "gemma3_text"}


class Traits(ModelConfig):
    """The ways in which a decoder can differ from Llama. A family fixes each, or makes it a setting."""

    attention_bias: bool = False
    qkv_bias: bool = False
    mlp_bias: bool = False
    fused_projections: bool = False
    qk_norm: bool = False
    output_norms: bool = False
    norm_offset: float = 0.0
    scale_embeddings: bool = False
    sliding_window: int | None = None
    layer_types: list[str] | None = None
    query_pre_attn_scalar: float | None = None
    attn_logit_softcapping: float | None = None
    final_logit_softcapping: float | None = None
    partial_rotary_factor: float = 1.0
    rope_local_base_freq: float | None = None
    resid_pdrop: float = 0.0


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(Traits):
    """The settings that all families but GPT-2 have, under Hugging Face's names. See `register_family`."""

    #: Parts of parameters' names, each with what the family's files have in its place.
    weight_names: ClassVar[Mapping[str, str]] = {}
    #: What the files put before every name but the head's.
    weight_prefix: ClassVar[str] = "model."
    _dropout_fields: ClassVar[tuple[str, ...]] = ("attention_dropout",)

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
    #: A `rope_type` of "linear", "dynamic", "llama3", "yarn" or "longrope", with that type's settings.
    rope_scaling: dict[str, Any] | None = None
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
            scales="rms_norm_eps initializer_range norm_offset resid_pdrop",
            flags="attention_bias qkv_bias mlp_bias fused_projections qk_norm output_norms scale_embeddings "
            "tie_word_embeddings",
        )
        heads, vocabulary = self.num_attention_heads, self.vocab_size
        if self.num_key_value_heads is None:
            self._settle("num_key_value_heads", heads)
        if self.head_dim is None:
            self._require("hidden_size", lambda n: n % heads == 0, f"a multiple of num_attention_heads ({heads})")
            self._settle("head_dim", self.hidden_size // heads)
        self._check(sizes="num_key_value_heads head_dim", scales="", flags="")
        self._require("num_key_value_heads", lambda n: heads % n == 0, f"a divisor of num_attention_heads ({heads})")
        self._require("pad_token_id", lambda n: n is None or -vocabulary <= n < vocabulary, "within the vocabulary")
        self._require_one_of("hidden_act", ACTIVATIONS)
        self._require(
            "query_pre_attn_scalar attn_logit_softcapping final_logit_softcapping rope_local_base_freq",
            lambda value: value is None or is_positive(value),
            "a positive number or None",
        )
        self._check_windows()
        self._check_rotation()

    def _settle(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _require_for_each_layer(self, name: str, choices: tuple[Any, ...]) -> None:
        def holds(values: Any) -> bool:
            is_list = isinstance(values, list | tuple) and len(values) >= self.num_hidden_layers
            return values is None or (is_list and all(each in choices for each in values))

        self._require(name, holds, f"a list with {' or '.join(map(repr, choices))} for each layer")

    def _check_windows(self) -> None:
        self._require("sliding_window", lambda n: n is None or (is_integer(n) and n > 0), "a positive integer or None")
        self._require_for_each_layer("layer_types", (WINDOWED, WHOLE))
        if self.layer_types is not None:
            self._settle("layer_types", list(self.layer_types[: self.num_hidden_layers]))
            if WINDOWED in self.layer_types and self.sliding_window is None:
                raise ValueError(f"{type(self).__name__}: layer_types has {WINDOWED!r}, but sliding_window is off")

    def _check_rotation(self) -> None:
        self._require("rope_theta", is_positive, "a positive number")
        self._require("partial_rotary_factor", lambda part: is_number(part) and 0 < part <= 1, "above 0 and at most 1")
        self._require("rotary_dim", lambda n: n and n % 2 == 0, "even (it is head_dim × partial_rotary_factor)")
        self._require("rope_scaling", lambda scaling: scaling is None or isinstance(scaling, dict), "a dict or None")
        try:
            scaling = checked_scaling(self.rope_scaling or {}, self.rotary_dim, self.max_position_embeddings)
        except ValueError as error:
            raise ValueError(f"{type(self).__name__}: {error}") from None
        self._settle("rope_scaling", scaling)

    @property
    def rotary_dim(self) -> int:
        """How many of a head's values are rotated."""
        return int((self.head_dim or 0) * self.partial_rotary_factor)

    @property
    def context_length(self) -> int:
        """The longest text that the model takes. Yarn and dynamic scaling reach past `max_position_embeddings`."""
        scaling, positions = self.rope_scaling, self.max_position_embeddings
        if scaling is None or scaling["rope_type"] not in ("yarn", "dynamic"):
            return positions
        return max(positions, int(scaling.get(ORIGINAL, positions) * scaling.get("factor", 1)))

    def has_window(self, layer: int) -> bool:
        """Whether a layer attends within `sliding_window`, unless `layer_types` says otherwise."""
        return True

    def rotates(self, layer: int) -> bool:
        """Whether a layer's queries and keys are rotated by their positions."""
        return True

    def window_of(self, layer: int) -> int | None:
        """How many positions a query of that layer sees, its own included; None for all."""
        is_windowed = self.has_window(layer) if self.layer_types is None else self.layer_types[layer] == WINDOWED
        return self.sliding_window if is_windowed else None

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """The configuration in a config.json of transformers 4 or 5. What is not implemented is refused."""
        if cls is DecoderConfig:
            return cls._family(settings).from_dict(settings)
        return super().from_dict(settings)

    def to_dict(self) -> dict[str, Any]:
        """The contents of config.json."""
        # For transformers, the mere presence of layer_types turns a Mistral into another family.
        return {name: value for name, value in super().to_dict().items() if (name, value) != ("layer_types", None)}

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # Most built-in families' classes are not public, so a pickle must not name them.
        if type(self).__module__.startswith("wgtensor.models._"):
            return DecoderConfig.from_dict, (self.to_dict(),)
        return super().__reduce_ex__(protocol)

    @classmethod
    def _family(cls, settings: Mapping[str, Any]) -> Any:
        if cls is not DecoderConfig:
            return cls
        model_type = settings.get("model_type")
        if not isinstance(model_type, str) or WITH_VISION.get(model_type, model_type) not in FAMILIES:
            raise ValueError(f"model_type is {model_type!r}; the supported ones are gpt2, {', '.join(FAMILIES)}")
        return FAMILIES[WITH_VISION.get(model_type, model_type)]

    @classmethod
    def _translated(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Takes apart the `rope_parameters` of transformers 5."""
        settings = dict(settings)
        parameters = settings.pop("rope_parameters", None)
        if not isinstance(parameters, dict | None):
            raise ValueError(f"{cls.__name__}: rope_parameters must be a dict, not {parameters!r}")
        scaling = settings.get("rope_scaling") or parameters
        if isinstance(scaling, dict):
            settings["rope_scaling"] = scaling = dict(scaling)
            for name in ("rope_theta", "partial_rotary_factor"):
                if name in scaling and (value := scaling.pop(name)) != settings.setdefault(name, value):
                    raise ValueError(f"{cls.__name__}: {name} differs from the one in rope_parameters")
                if parameters and name in parameters:
                    settings.setdefault(name, parameters[name])
        return settings

    @classmethod
    def _does_anyway(cls, name: str, value: Any) -> bool:
        if name in Traits.__annotations__:
            return value is None or (value or None) == (getattr(cls, name) or None)
        return super()._does_anyway(name, value)

    @property
    def _naming(self) -> Naming:
        return Naming(self.weight_prefix, "embed_tokens.weight", "layers", renamed=tuple(self.weight_names.items()))

    def _projections(self, part: str) -> dict[str, tuple[int, int, bool]]:
        """The outputs, the inputs and whether there is a bias, for each linear layer of "self_attn" or "mlp"."""
        config: Any = self
        width, inner = self.hidden_size, self.intermediate_size
        if part == "mlp":
            fused, outputs, has_bias = "gate_up_proj", {"gate_proj": inner, "up_proj": inner}, self.mlp_bias
            last = {"down_proj": (width, inner, self.mlp_bias)}
        else:
            queries, keys = config.num_attention_heads * config.head_dim, config.num_key_value_heads * config.head_dim
            fused, outputs = "qkv_proj", {"q_proj": queries, "k_proj": keys, "v_proj": keys}
            has_bias, last = self.attention_bias or self.qkv_bias, {"o_proj": (width, queries, self.attention_bias)}
        if self.fused_projections:
            outputs = {fused: sum(outputs.values())}
        return {name: (size, width, has_bias) for name, size in outputs.items()} | last

    def _shapes(self) -> tuple[dict[str, Shape], dict[str, Shape]]:
        table, vector = (self.vocab_size, self.hidden_size), (self.hidden_size,)
        outer: dict[str, Shape] = {"embed_tokens.weight": table, "norm.weight": vector}
        if not self.tie_word_embeddings:
            outer[HEAD] = table
        norms = ["input", "post_attention", *(["pre_feedforward", "post_feedforward"] if self.output_norms else [])]
        block: dict[str, Shape] = {f"{name}_layernorm.weight": vector for name in norms}
        if self.qk_norm:
            block |= {f"self_attn.{name}_norm.weight": (self.head_dim or 0,) for name in "qk"}
        for part in ("self_attn", "mlp"):
            for name, sizes in self._projections(part).items():
                block |= layer_shapes(f"{part}.{name}", *sizes)
        return outer, block

    def _rotation_limit(self) -> int | None:
        scaling = self.rope_scaling
        return int(scaling[ORIGINAL]) if scaling and scaling["rope_type"] == "longrope" else None

    def _rotates_alike(self, first: int, second: int) -> bool:
        if self.rope_scaling and self.rope_scaling["rope_type"] == "dynamic":
            return max(first, second) <= self.max_position_embeddings
        limit = self._rotation_limit()
        return limit is None or (first > limit) == (second > limit)
