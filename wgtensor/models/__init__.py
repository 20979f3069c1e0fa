"""Language models, their files, generation and LoRA."""

from wgtensor._released import publish
from wgtensor.models._adapters import load_adapter, save_adapter
from wgtensor.models._base import LanguageModel
from wgtensor.models._decoder import Decoder, Llama
from wgtensor.models._decoder_config import DecoderConfig
from wgtensor.models._families import LlamaConfig, register_family
from wgtensor.models._gpt2 import GPT2, GPT2Config
from wgtensor.models._loading import from_config, from_pretrained
from wgtensor.models._lora import LoRALinear, add_lora, merge_lora

__all__ = [
    "GPT2",
    "Decoder",
    "DecoderConfig",
    "GPT2Config",
    "LanguageModel",
    "Llama",
    "LlamaConfig",
    "LoRALinear",
    "add_lora",
    "from_config",
    "from_pretrained",
    "load_adapter",
    "merge_lora",
    "register_family",
    "save_adapter",
]
publish(__name__)
