"""LoRA on small frozen weights, and decoding, at the shapes of real models. Their weights are random."""

from __future__ import annotations

import importlib.util
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import wgtensor as wg
from benchmarks.gpt2 import our_step, peer_step, token_batches
from benchmarks.harness import (
    DEVICE,
    HAS_CUDA,
    Row,
    check,
    is_small,
    peer_seconds,
    release_memory,
    seconds,
    to_peer,
    torch,
)
from wgtensor import models

HAS_PEFT = torch is not None and importlib.util.find_spec("peft") is not None
GIB = 2**30
_LLAMA = {
    "model_type": "llama",
    "vocab_size": 128256,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "rope_theta": 5e5,
}
SHAPES = {
    "Llama 3.2 1B": _LLAMA
    | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True},
    "Llama 3.1 8B": _LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
}
_TINY = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}


def random_model(name: str, weights: str) -> Any:
    release_memory()
    wg.random.seed(0)
    return models.from_config(SHAPES[name] | (_TINY if is_small() else {}), weights)


class LoRARun:
    """A captured LoRA step in mixed precision, on a batch of 2, that has run twice."""

    def __init__(self, name: str, weights: str, rank: int, positions: int, recompute: bool) -> None:
        self.model, positions = random_model(name, weights), 32 if is_small() else positions
        self.name = f"{name}'s shape, {weights}, rank {rank}, B=2 T={positions}" + ", recomputing" * recompute
        models.add_lora(self.model, rank)
        self.model.gradient_checkpointing = recompute
        (self.pair,) = token_batches(1, 2, positions, self.model.config.vocab_size)
        captured, batch = wg.capture(our_step(self.model, mixed=True)), [wg.tensor(each) for each in self.pair]
        self.step: Callable[[], Any] = lambda: captured(*batch)
        self.first_loss = self.step().item()
        if not np.isfinite(self.step().item()):
            raise AssertionError(f"{self.name}: the loss is not finite")

    def milliseconds(self) -> float:
        return 1e3 * seconds(self.step, warm_calls=1)

    def memory_row(self, at_most: float, note: str = "") -> Row:
        """The peak is since before the model was made."""
        peak = wg.memory_stats()["peak_reserved_bytes"] / GIB
        return Row(f"Peak reserved by LoRA on {self.name}{note}", "GiB", peak, at_most=at_most, is_absolute=True)


def lora_memory() -> Iterator[Row]:
    yield LoRARun("Llama 3.2 1B", "bfloat16", 16, 1024, recompute=True).memory_row(3.5)
    yield LoRARun("Llama 3.1 8B", "nf4", 8, 2048, recompute=True).memory_row(7.4)
    release_memory()
    wg.set_memory_budget(int(7.4 * GIB))
    try:
        run = LoRARun("Llama 3.1 8B", "nf4", 8, 2048, recompute=True)
        yield Row(f"LoRA step on {run.name}, under a budget of 7.4 GiB", "ms", run.milliseconds())
    finally:
        wg.set_memory_budget(None)


def lora_nf4() -> Iterator[Row]:
    """The peer here is our own step on 16-bit weights."""
    for name, rank, positions in (("Llama 3.2 1B", 16, 1024), ("Llama 3.1 8B", 8, 2048)):
        times = [LoRARun(name, weights, rank, positions, True).milliseconds() for weights in ("nf4", "bfloat16")]
        yield Row(f"LoRA step on {name}'s shape, recomputing: nf4 beside bfloat16", "ms", *times, at_most=1.25)


def _in_transformers(model: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(DEVICE)


def lora_step() -> Iterator[Row]:
    run = LoRARun("Llama 3.2 1B", "bfloat16", 16, 1024, recompute=False)
    name, ours = f"LoRA step on {run.name}", run.milliseconds()
    yield Row(name, "ms", ours, at_most=55, is_absolute=True)
    if not HAS_PEFT:
        return
    import peft

    base = _in_transformers(random_model("Llama 3.2 1B", "bfloat16"))
    twin = peft.get_peft_model(base, peft.LoraConfig(r=16, lora_alpha=16, target_modules="all-linear"))
    for layer in base.model.layers if HAS_CUDA else ():
        layer.compile()

    def loss_of(ids: Any, targets: Any) -> Any:
        return torch.nn.functional.cross_entropy(twin(ids, use_cache=False).logits.flatten(0, 1), targets.flatten())

    step, batch = peer_step(twin, loss_of, mixed=True), [to_peer(each) for each in run.pair]
    check(name, run.first_loss, step(*batch).float(), 5e-3)
    yield Row("The same beside PEFT with compiled layers", "ms", ours, 1e3 * peer_seconds(lambda: step(*batch)), 1.0)


def _decoding_rows(name: str, weights: str, at_least: float) -> Iterator[Row]:
    model, prompt, count = random_model(name, weights), np.arange(1, 17), 8 if is_small() else 240
    for manner, sampling in (("greedy", {}), ("sampled", {"temperature": 0.8, "top_k": 50, "top_p": 0.9})):
        with wg.autocast():
            # The first token comes from the prompt's own pass, whose time is taken off.
            short, long = (seconds(partial(model.generate, prompt, n, **sampling)) for n in (1, count + 1))
        row = f"Decoding {name}'s shape, {weights}, batch 1, {manner}"
        yield Row(row, "tokens/s", count / (long - short), at_least=at_least, is_absolute=True)


def decoding() -> Iterator[Row]:
    yield from _decoding_rows("Llama 3.2 1B", "bfloat16", 750)
    yield from _decoding_rows("Llama 3.1 8B", "nf4", 200)
