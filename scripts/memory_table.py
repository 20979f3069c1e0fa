"""Rewrites the table in docs/command-line.md of which models fit which GPUs. It allocates nothing."""

from __future__ import annotations

import math
import re
from pathlib import Path

from wgtensor.models import LlamaConfig
from wgtensor.runtime.profiles import PROFILES
from wgtensor.stream import stream
from wgtensor.training import Settings
from wgtensor.training.memory import MemoryPlanner

PAGE = Path(__file__).resolve().parents[1] / "docs" / "command-line.md"
GIB = 2**30
CARDS = (4, 8, 12, 16, 24)
#: For the driver, the staging buffers and the screen.
SPARE = GIB // 2
_FIELDS = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
#: Those fields, and whether the head is tied.
SHAPES = {
    "SmolLM2 135M": (49152, 576, 1536, 30, 9, 3, True),
    "Qwen2.5 0.5B": (151936, 896, 4864, 24, 14, 2, True),
    "Llama 3.2 1B": (128256, 2048, 8192, 16, 32, 8, True),
    "Llama 3.2 3B": (128256, 3072, 8192, 28, 24, 8, True),
    "Llama 3.1 8B": (128256, 4096, 14336, 32, 32, 8, False),
    "Qwen2.5 14B": (152064, 5120, 13824, 48, 40, 8, False),
    "Qwen2.5 32B": (152064, 5120, 27648, 64, 40, 8, False),
}
#: From the most faithful to the smallest.
WAYS = {"full": {}} | {kind: {"lora": 16, "weights": kind} for kind in ("bfloat16", "int8", "nf4")}


def cells(shape: tuple[int, ...]) -> list[str]:
    config = LlamaConfig(**dict(zip([*_FIELDS.split(), "tie_word_embeddings"], shape, strict=True)))
    planner, most = MemoryPlanner(config, is_packed=True), CARDS[-1] * GIB
    common = {"batch_size": 1, "seq_len": 1024, "accumulate": 8, "recompute": True, "precision": "mixed", "clip": 1.0}
    peaks = {way: planner.peak(Settings(**common, **changes), most) for way, changes in WAYS.items()}
    fits = [next((way for way, peak in peaks.items() if peak + SPARE <= card * GIB), "no") for card in CARDS]
    return fits + [f"{peak / GIB:.1f}" if math.isfinite(peak) else "" for peak in peaks.values()]


def table() -> str:
    head = ["Shape of", *(f"{card} GB" for card in CARDS), *(f"GiB, {way}" for way in WAYS)]
    limits = {"binding_bytes": 2 * GIB - 256, "buffer_bytes": 4 * GIB, "workgroup_bytes": 32768}
    with stream.limited(profile=PROFILES["nvidia"], **limits):
        rows = [[name, *cells(shape)] for name, shape in SHAPES.items()]
    lines = [f"| {' | '.join(row)} |\n" for row in (head, *rows)]
    return "".join([lines[0], "|---" * len(head) + "|\n", *lines[1:]])


if __name__ == "__main__":
    new = table()
    PAGE.write_text(re.sub(r"(?m)^\| Shape of .*\n(\|.*\n)*", new, PAGE.read_text("utf-8")), "utf-8")
    print(new)
