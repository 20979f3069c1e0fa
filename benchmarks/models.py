"""Other models: GPT-2 generation and a Llama step beside transformers, and a ResNet-18 step."""

from __future__ import annotations

import importlib.util
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from benchmarks.gpt2 import SIZES, TINY, our_step, peer_step, token_batches
from benchmarks.harness import DEVICE, Row, check, is_small, normal, peer_seconds, seconds, to_peer, torch
from benchmarks.overheads import classifier_step
from wgtensor import optim
from wgtensor.models import GPT2, Llama, LlamaConfig

HAS_TRANSFORMERS = torch is not None and importlib.util.find_spec("transformers") is not None
# The shape of SmolLM2-135M.
SMOL = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
TINY_LLAMA = {"vocab_size": 512, "hidden_size": 72, "intermediate_size": 128, "num_hidden_layers": 2}


def _in_transformers(model: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return transformers.AutoModelForCausalLM.from_pretrained(folder).to(DEVICE)


def generation() -> Iterator[Row]:
    if not HAS_TRANSFORMERS:
        return
    wg.random.seed(0)
    model, count = GPT2(TINY if is_small() else SIZES["124M"]), 64
    twin, prompt = _in_transformers(model), np.arange(1, 17)[None]

    def peer() -> Any:
        return twin.generate(to_peer(prompt), max_new_tokens=count, min_new_tokens=count, do_sample=False)

    check("generation", model.generate(prompt, count), peer(), 0)
    ours = seconds(lambda: model.generate(prompt, count))
    yield Row("GPT-2 124M greedy generation, batch 1", "tokens/s", count / ours, count / peer_seconds(peer), at_least=3)


def llama() -> Iterator[Row]:
    if not HAS_TRANSFORMERS:
        return
    shape, positions = (TINY_LLAMA, 32) if is_small() else (SMOL, 512)
    model = Llama(LlamaConfig(**shape, num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True))
    twin = _in_transformers(model)

    def peer_loss(ids: Any, targets: Any) -> Any:
        return torch.nn.functional.cross_entropy(twin(ids, use_cache=False).logits.flatten(0, 1), targets.flatten())

    step, peer = wg.capture(our_step(model)), peer_step(twin, peer_loss)
    for pair in token_batches(3, 4, positions, shape["vocab_size"]):
        batch, peer_batch = [wg.tensor(each) for each in pair], [to_peer(each) for each in pair]
        check("Llama", step(*batch), peer(*peer_batch), 1e-4)
    times = seconds(lambda: step(*batch)), peer_seconds(lambda: peer(*peer_batch))
    yield Row(f"SmolLM2-135M step, B=4 T={positions}, captured", "ms", 1e3 * times[0], 1e3 * times[1], at_most=1.25)


def resnet() -> Iterator[Row]:
    if torch is None:
        return
    from benchmarks.resnet import ResNet18, TorchResNet18

    batch, side = (2, 32) if is_small() else (64, 224)
    model, twin = ResNet18(), TorchResNet18().to(DEVICE)
    twin.load_state_dict({name: to_peer(each.numpy()) for name, each in model.state_dict().items()})
    step = wg.capture(classifier_step(model, optim.SGD(model.parameters(), 1e-3, 0.9), F.cross_entropy))
    peer = classifier_step(twin, torch.optim.SGD(twin.parameters(), 1e-3, 0.9), torch.nn.functional.cross_entropy)
    (images, peer_images), labels = normal(batch, 3, side, side), np.arange(batch)
    our_labels, peer_labels = wg.tensor(labels), to_peer(labels)
    for _ in range(2):
        check("ResNet-18", step(images, our_labels), peer(peer_images, peer_labels), 2e-3)
    times = seconds(lambda: step(images, our_labels)), peer_seconds(lambda: peer(peer_images, peer_labels))
    yield Row(
        f"ResNet-18 step, batch {batch}, {side}×{side}, captured", "ms", 1e3 * times[0], 1e3 * times[1], at_most=2
    )
