"""The demo's model: a byte-level GPT-2 that is sized for the adapter, and set up to learn in few steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import wgtensor as wg
from wgtensor import models
from wgtensor.training.data.tokenizers import Tokenizer
from wgtensor.training.sampling import sample_text

_SHARED = {"heads": 4, "warmup": 100, "schedule": "cosine", "clip": 1.0, "sample_tokens": 400}
#: About two minutes on two cores. With so little arithmetic to spend, many small steps learn the most.
_ON_SOFTWARE = {"layers": 2, "width": 64, "batch_size": 8, "seq_len": 32, "steps": 800, "learning_rate": 4e-3}
_ON_SOFTWARE |= {"val_every": 200, "val_batches": 8, "sample_every": 800}
#: The text is short, so a larger model or a longer run would only learn it by heart.
_ON_A_GPU = {"layers": 4, "width": 128, "batch_size": 16, "seq_len": 128, "steps": 3000, "learning_rate": 3e-3}
_ON_A_GPU |= {"weight_decay": 0.1, "val_every": 500, "val_batches": 8, "sample_every": 3000}

_OPENING, _LINE_TOKENS = "The ", 80
# So small a model spells better when it takes fewer chances.
_TEMPERATURE = 0.5

# Larger embeddings stay legible among what the blocks add to them.
_EMBEDDING_GAIN = 3.0
_MOST_WAVES = 4
#: What each wave adds to the score of the position that a head looks at.
_SCORE = 4.0


def demo_defaults() -> dict[str, Any]:
    return _SHARED | (_ON_SOFTWARE if wg.current_device().kind == "software" else _ON_A_GPU)


def look_back(model: models.GPT2) -> None:
    """Starts head h of the first block at the byte h + 1 places back, which random weights take long to find.

    The first channels hold the position as waves. A key copies them, and a query turns them back by its distance.
    """
    config = model.config
    width, size = config.n_embd, config.head_dim
    if not (waves := min(_MOST_WAVES, size // 2, width // 4)):
        return
    used = 2 * waves
    rates = 0.8 * math.pi * np.geomspace(1, 1.25 / config.n_positions, waves)
    angles = np.outer(np.arange(config.n_positions), rates)
    # The position is a fifth of an embedding's squared length, which the block's norm then makes `width`.
    amplitude = _EMBEDDING_GAIN * config.initializer_range * math.sqrt((width - used) / (4 * waves))
    gain = math.sqrt(_SCORE * math.sqrt(size) * 5 * waves / width)
    with wg.no_grad():
        model.wte.weight[...] *= _EMBEDDING_GAIN * (np.arange(width) >= used)
        model.wpe.weight[...] = np.pad(
            amplitude * np.hstack([np.cos(angles), np.sin(angles)]), [(0, 0), (0, width - used)]
        )
        queries, keys, _ = model.h[0].attn.c_attn.weight.reshape(3, config.n_head, size, width)
        keys[:, :used] = gain * np.eye(used, width)
        for head in range(config.n_head):
            cos, sin = (np.diag(wave(rates * (head + 1))) for wave in (np.cos, np.sin))
            queries[head, :used] = gain * np.block([[cos, sin], [-sin, cos]]) @ np.eye(used, width)


def sample_lines(model: models.LanguageModel, tokenizer: Tokenizer | None, count: int, seed: int) -> Iterator[str]:
    """Lines that each start a sentence. One long sample would get stuck in the documentation's tables."""
    for start in range(0, count, _LINE_TOKENS):
        length = min(_LINE_TOKENS, count - start)
        line = sample_text(
            model, tokenizer, _OPENING, length, stops_at_end=False, seed=seed ^ start, temperature=_TEMPERATURE
        )
        yield "\n" * (start > 0) + _OPENING
        yield from itertools.takewhile(lambda piece: "\n" not in piece, line)
