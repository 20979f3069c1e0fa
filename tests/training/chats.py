"""A tiny chat model and chats for it."""

import json

import pytest

import wgtensor as wg
from tests.training.support import write_bpe
from wgtensor import models

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
#: Their answers differ much in length, so a mean of means is far from the mean over tokens.
CHATS = [
    [{"role": "user", "content": f"{n}?"}, {"role": "assistant", "content": "very " * (n * n % 7) + "hot"}]
    for n in range(9)
]


def write_chat_model(folder):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = write_bpe(folder)
    tokenizer.add_special_tokens([tokenizers.AddedToken(name, special=True) for name in ("<|im_start|>", "<|im_end|>")])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "eos_token": "<|im_end|>", "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = {"bos_token_id": None, "eos_token_id": tokenizer.token_to_id("<|im_end|>")}
    wg.random.seed(1)
    config = models.LlamaConfig(vocab_size=tokenizer.get_vocab_size(), initializer_range=0.3, **shape, **ends)
    models.Llama(config).save_pretrained(folder)
    return folder


def write_chats(path, chats=CHATS):
    path.write_text("".join(json.dumps({"messages": each}) + "\n" for each in chats))
    return path
