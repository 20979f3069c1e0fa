"""What the model configurations share: checks, and the mapping to and from config.json."""

from __future__ import annotations

import dataclasses
import math
import numbers
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, ClassVar, Self

from wgtensor._tensor import Tensor
from wgtensor.layout import Shape
from wgtensor.models._naming import Naming
from wgtensor.nn import functional as F

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
    "swish": F.silu,
}

# Settings in config.json that have no bearing on a language model's logits.
_BYSTANDERS = re.compile(
    r"""
      _.* | .*_version | .*_token_ids? | unsloth_.* | transformers\.js_config     # notes left by tools
    | model_type | architectures | (torch_)?dtype | tokenizer_class | is_llama_config | n_ctx | max_sequence_length
    | use_cache | return_dict.* | output_.* | gradient_checkpointing | pretraining_tp | reorder_and_upcast_attn
    | chunk_size_feed_forward | (attn|cache)_implementation                       # how transformers runs
    | summary_.* | id2label | label2id | num_labels | problem_type | finetuning_task | predict_special_tokens
    | task_specific_params | do_sample | temperature | top_[kp] | typical_p | (max|min)_length | .*_penalty
    | num_beams | num_beam_groups | num_return_sequences | early_stopping | no_repeat_ngram_size
    """,
    re.VERBOSE,
)


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def is_positive(value: Any) -> bool:
    return is_number(value) and value > 0


def is_token_list(value: object) -> bool:
    """Whether `value` is None, a token id or a list of them."""
    return value is None or all(map(is_integer, value if isinstance(value, list | tuple) else [value]))


def layer_shapes(name: str, outputs: int, inputs: int, has_bias: bool) -> dict[str, Shape]:
    return {f"{name}.weight": (outputs, inputs)} | ({f"{name}.bias": (outputs,)} if has_bias else {})


class ModelConfig:
    """The base of each family's frozen dataclass."""

    #: The family's name in config.json, and that of its class in transformers.
    model_type: ClassVar[str]
    architecture: ClassVar[str]
    #: Settings that the family's config.json may hold, and that do not bear on its logits.
    ignored_settings: ClassVar[Collection[str]] = ()
    _dropout_fields: ClassVar[tuple[str, ...]]
    #: Settings that must be on if they are given. Any other that is no field must be off.
    _always_on: ClassVar[tuple[str, ...]] = ("is_causal",)

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """The configuration that the contents of a config.json describe. What is not implemented is refused."""
        settings = cls._translated(settings)
        if (model_type := settings.get("model_type", cls.model_type)) != cls.model_type:
            raise ValueError(f"model_type is {model_type!r}, but {cls.__name__} needs {cls.model_type!r}")
        known = cls._field_names()
        for name, value in settings.items():
            is_harmless = name in cls.ignored_settings or _BYSTANDERS.fullmatch(name)
            if name not in known and not is_harmless and not cls._does_anyway(name, value):
                raise ValueError(f"{cls.__name__}: the setting {name!r} = {value!r} is not implemented")
        return cls(**{name: value for name, value in settings.items() if name in known})

    def to_dict(self) -> dict[str, Any]:
        """The contents of config.json."""
        fields = {name: getattr(self, name) for name in self._field_names()}
        return {"architectures": [self.architecture], "model_type": self.model_type, **fields}

    @classmethod
    def _family(cls, settings: Mapping[str, Any]) -> Any:
        """The class that reads these settings."""
        return cls

    @classmethod
    def _translated(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """`settings` in the one spelling that the fields have."""
        return dict(settings)

    @classmethod
    def _does_anyway(cls, name: str, value: Any) -> bool:
        """Whether a setting that is no field asks for what the model does."""
        return bool(value) == (name in cls._always_on)

    @property
    def _naming(self) -> Naming:
        raise NotImplementedError

    def _shapes(self) -> tuple[dict[str, Shape], dict[str, Shape]]:
        """The parameters outside the blocks, and those of one block."""
        raise NotImplementedError

    def _all_shapes(self: Any) -> dict[str, Shape]:
        outer, block = self._shapes()
        prefixes = (f"{self._naming.blocks}.{layer}." for layer in range(self.num_hidden_layers))
        return outer | {prefix + name: shape for prefix in prefixes for name, shape in block.items()}

    def _rotation_limit(self) -> int | None:
        """The length past which a text must be computed afresh, because all its positions then turn otherwise."""
        return None

    def _rotates_alike(self, first: int, second: int) -> bool:
        """Whether texts of these two lengths give a token the same keys."""
        return True

    @classmethod
    def _field_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]

    def _require(self, names: str, holds: Callable[[Any], bool], wanted: str) -> None:
        for name in names.split():
            if not holds(value := getattr(self, name)):
                raise ValueError(f"{type(self).__name__}: {name} must be {wanted}, not {value!r}")

    def _require_one_of(self, name: str, choices: Collection[str]) -> None:
        self._require(name, lambda value: isinstance(value, str) and value in choices, f"one of {', '.join(choices)}")

    def _check(self, *, sizes: str, scales: str, flags: str) -> None:
        """Checks the fields named in each string, and those that every family has."""
        self._require(sizes, lambda value: is_integer(value) and value > 0, "a positive integer")
        self._require(scales, lambda value: is_number(value) and value >= 0, "a number of at least 0")
        self._require(flags, lambda value: isinstance(value, bool), "True or False")
        rates = " ".join(self._dropout_fields)
        self._require(rates, lambda value: is_number(value) and 0 <= value < 1, "at least 0 and less than 1")
        self._require("bos_token_id pad_token_id", lambda value: value is None or is_integer(value), "a token id")
        self._require("eos_token_id", is_token_list, "a token id or a list of them")
