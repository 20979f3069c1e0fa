"""The page for a byte-level language model. Its folder is also a model folder."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

import wgtensor as wg
from wgtensor import Tensor, nn, optim
from wgtensor.export._export import WEB, export
from wgtensor.export._folder import earlier_files
from wgtensor.export._recording import ExportError
from wgtensor.kernels import generator
from wgtensor.models import LanguageModel, from_pretrained
from wgtensor.models._generation import Sampler
from wgtensor.models._hub import CONFIG
from wgtensor.models._loading import read_config
from wgtensor.training.data.tokenizers import HUB_FILE, LLMC_FILE, ByteTokenizer
from wgtensor.training.run.folder import RunFolder

DEFAULT_SEQ_LEN = 64
_CLIP = 1.0
# Dividing by less could overflow.
_COLDEST = 1e-6


def export_byte_model(run: Path, out: Path, batch_size: int, seq_len: int | None, learning_rate: float) -> None:
    """The settings are those of training in the page."""
    _check_is_byte_level(run)
    context = read_config(run).max_position_embeddings
    seq_len = seq_len or min(context, DEFAULT_SEQ_LEN)
    if seq_len > context:
        raise ValueError(f"{run}: the sequence length -t {seq_len} is longer than the model's {context} positions")
    earlier_files(out)

    model = from_pretrained(run)
    if not nn.utils.all_finite(list(model.parameters())).item():
        raise ExportError(f"{run}: cannot be exported, because some of its weights are not finite")
    batch = wg.zeros((batch_size, seq_len), dtype=wg.int32)
    integer = wg.zeros((), dtype=wg.int32)
    config = json.dumps(model.config.to_dict(), indent=2, sort_keys=True) + "\n"
    export(
        {"train": training_step(model, learning_rate), "next_token": _decoding_step(model)},
        {"train": (batch, batch), "next_token": (integer, integer, wg.zeros(()), wg.zeros(4, dtype=wg.uint32))},
        out,
        tensors=_as_stored(model),
        files={
            "index.html": WEB / "byte-model.html",
            "byte-model.js": WEB / "byte-model.js",
            CONFIG: config.encode(),
            **ByteTokenizer().files(),
        },
        metadata={
            "name": run.resolve().name,
            "parameters": sum(each.size for each in model.parameters()),
            "context": context,
        },
    )


def _check_is_byte_level(run: Path) -> None:
    if not run.is_dir():
        raise FileNotFoundError(f"{run}: no such folder; give the --out folder of wgtensor train")
    if not (run / CONFIG).exists():
        is_unfinished = RunFolder(run).record.exists()
        advice = "finish the run with wgtensor train --resume" if is_unfinished else "give the --out folder of a run"
        raise FileNotFoundError(f"{run}: there is no model here (no {CONFIG}); {advice}")
    refusal = f"{run}: cannot be exported, because the page needs a byte-level model, and"
    if (vocab_size := read_config(run).vocab_size) != 256:
        raise ExportError(
            f"{refusal} this one has a vocabulary of {vocab_size:,} tokens, not 256. Train one with --model tiny, "
            "or add --format gguf for llama.cpp"
        )
    tokenizer = run / HUB_FILE
    is_other = tokenizer.exists() and tokenizer.read_bytes() != ByteTokenizer().files()[HUB_FILE]
    if is_other or (run / LLMC_FILE).exists():
        raise ExportError(f"{refusal} this one has a tokenizer of its own")


def training_step(model: LanguageModel, learning_rate: float) -> Callable[[Tensor, Tensor], Tensor]:
    """AdamW with no decay, on clipped gradients. A step whose gradient is not finite changes nothing."""
    optimizer = optim.AdamW(model.parameters(), learning_rate, weight_decay=0.0)

    def train(ids: Tensor, targets: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = model.loss(ids, targets)
        loss.backward()
        optimizer.step(skip=~wg.isfinite(nn.utils.clip_grad_norm_(model.parameters(), _CLIP)))
        return loss

    return train


def _decoding_step(model: LanguageModel) -> Callable[..., Tensor]:
    cache = model._new_cache(1, model.config.max_position_embeddings)

    def next_token(token: Tensor, position: Tensor, temperature: Tensor, random_state: Tensor) -> Tensor:
        logits = model._next_logits(token.reshape(1, 1), cache, position)
        with generator.restored(random_state):
            drawn = Sampler(1.0)(logits / wg.maximum(temperature, _COLDEST))
        return wg.where(temperature > 0, drawn, Sampler()(logits))

    return next_token


def _as_stored(model: LanguageModel) -> dict[str, Tensor]:
    """Views of the weights with the names and shapes of a model folder, so that the page saves that format."""
    naming = model._naming
    return {
        naming.stored_name(name): each.T if name.endswith(naming.transposed) else each
        for name, each in model.state_dict().items()
    }
