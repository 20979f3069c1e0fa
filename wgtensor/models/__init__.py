"""GPT-2 and Llama language models, their files, generation and LoRA."""

from wgtensor._released import publish
from wgtensor.models._base import LanguageModel
from wgtensor.models._gpt2 import GPT2, GPT2Config
from wgtensor.models._llama import Llama, LlamaConfig
from wgtensor.models._loading import from_config, from_pretrained
from wgtensor.models._lora import LoRALinear, add_lora, merge_lora

__all__ = [
    "GPT2",
    "GPT2Config",
    "LanguageModel",
    "Llama",
    "LlamaConfig",
    "LoRALinear",
    "add_lora",
    "from_config",
    "from_pretrained",
    "merge_lora",
]
publish(__name__)
