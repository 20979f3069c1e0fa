"""Training steps at real widths, with one layer of each kind, for planning and compiling."""

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import models, nn, optim
from wgtensor.models._sampler import Sampler
from wgtensor.stream import stream

GPT2 = {"model_type": "gpt2", "n_layer": 1, "n_embd": 768, "n_head": 12, "vocab_size": 50257, "n_positions": 1024}
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}


def language_model(settings):
    model, ids = models.from_config(settings), wg.tensor(np.zeros((2, 512), np.int32))
    return model, lambda: model.loss(ids, ids)


def adapted_model():
    """LoRA on NF4 weights. It also runs on one token, as decoding does."""
    model, ids = models.from_config(LLAMA, weights="nf4"), wg.tensor(np.zeros((2, 512), np.int32))
    models.add_lora(model, 16)
    with wg.no_grad():
        logits = model(ids[:1, :1])
    stream.flush()
    del logits
    return model, lambda: model.loss(ids, ids)


def decoding_model():
    """LoRA on bfloat16 weights, after a token that is decoded and sampled without it."""
    model, ids = models.from_config(LLAMA, weights="bfloat16"), wg.tensor(np.zeros((2, 512), np.int32))
    token = Sampler(0.8, 50, 0.9)(model._next_logits(ids[:1, :1], model._new_cache(1, 256), wg.tensor(0)))
    stream.flush()
    del token
    models.add_lora(model, 16)
    return model, lambda: model.loss(ids, ids)


def image_model():
    """ResNet-18's stem, its first block that changes size, and its head."""

    def normed(*sizes):
        return nn.Conv2d(*sizes, bias=False), nn.BatchNorm2d(sizes[1])

    stem = nn.Sequential(*normed(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    block = nn.Sequential(*normed(64, 128, 3, 2, 1), nn.ReLU(), *normed(128, 128, 3, 1, 1))
    shortcut, head = nn.Sequential(*normed(64, 128, 1, 2)), nn.Linear(128, 1000)

    def loss():
        x = stem(wg.zeros((32, 3, 224, 224)))
        return F.cross_entropy(head(F.relu(block(x) + shortcut(x)).mean((2, 3))), wg.zeros(32, dtype=wg.int32))

    return nn.ModuleList([stem, block, shortcut, head]), loss


MODELS = {
    "gpt2": lambda: language_model(GPT2),
    "llama": lambda: language_model(LLAMA),
    "lora": adapted_model,
    "decoding": decoding_model,
    "resnet": image_model,
}


def plan_step(model, loss_of, is_mixed):
    optimizer, scaler = optim.AdamW(model.parameters()), optim.GradScaler(enabled=is_mixed)
    with wg.autocast(enabled=is_mixed):
        loss = loss_of()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    stream.flush()
