"""The loss of a pretrained model on a text that it has not seen, for each kind of weight.

Run `python -m benchmarks.weights_quality TEXT_FILE`. With bitsandbytes and transformers installed, it adds their loss
on weights that bitsandbytes rounded to NF4.
"""

from __future__ import annotations

import argparse
import importlib.util
from pathlib import Path

import numpy as np

import wgtensor as wg
from wgtensor import models
from wgtensor.models._hub import TOKENIZER, companion_folder
from wgtensor.models._storing import WEIGHT_KINDS


def token_rows(name: str, text: str, rows: int, length: int) -> np.ndarray:
    from tokenizers import Tokenizer

    ids = Tokenizer.from_file(str(companion_folder(name) / TOKENIZER)).encode(text).ids
    if len(ids) < rows * (length + 1):
        raise ValueError(f"the text has {len(ids)} tokens, too few for {rows} rows of {length}")
    return np.reshape(ids[: rows * (length + 1)], (rows, length + 1))


def our_loss(name: str, weights: str, tokens: np.ndarray) -> float:
    model = models.from_pretrained(name, weights)
    with wg.no_grad():
        return float(np.mean([model.loss(row[:-1], row[1:]).item() for row in tokens]))


def bitsandbytes_loss(name: str, tokens: np.ndarray) -> float:
    """With the blocks' linear layers rounded as for QLoRA, and the arithmetic in float32."""
    import torch
    import transformers
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        for layer in model.base_model.modules():
            if isinstance(layer, torch.nn.Linear):
                codes, state = quantize_4bit(layer.weight, blocksize=64, compress_statistics=True, quant_type="nf4")
                layer.weight.copy_(dequantize_4bit(codes, state))
        return float(np.mean([model(row[None], labels=row[None]).loss for row in torch.tensor(tokens)]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.weights_quality", description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--rows", type=int, default=4)
    parser.add_argument("--length", type=int, default=256)
    arguments = parser.parse_args()
    tokens = token_rows(arguments.model, arguments.text.read_text(encoding="utf-8"), arguments.rows, arguments.length)
    print("| Weights | Loss |\n|---|---|")
    for weights in WEIGHT_KINDS:
        print(f"| {weights} | {our_loss(arguments.model, weights, tokens):.4f} |", flush=True)
    if all(map(importlib.util.find_spec, ("bitsandbytes", "transformers"))):
        print(f"| NF4 by bitsandbytes | {bitsandbytes_loss(arguments.model, tokens):.4f} |")


if __name__ == "__main__":
    main()
