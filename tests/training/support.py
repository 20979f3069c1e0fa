"""Files for tests of the trainer, written without its own code."""

import json

import numpy as np
import pytest

TEXT = "".join(f"Scene {n}:\nThe café's ☕ is {'very ' * (n % 4)}hot, 你好 🙂.\n\n" for n in range(60)) + "The end.\n"


def write_tokens(path, tokens, *, magic=20240520, version=1, count=None, dtype="<u2"):
    header = np.zeros(256, "<i4")
    header[:3] = magic, version, len(tokens) if count is None else count
    path.write_bytes(header.tobytes() + np.asarray(tokens, dtype).tobytes())
    return path


def read_tokens(folder, dtype="<u2"):
    """Validation, then training."""
    return [np.fromfile(folder / name, dtype, offset=1024).tolist() for name in ("val.bin", "train.bin")]


def write_llmc_tokenizer(path, table, end_of_text):
    header = np.zeros(256, "<i4")
    header[:4] = 20240328, 2, len(table), end_of_text
    path.write_bytes(header.tobytes() + b"".join(bytes([len(each)]) + each for each in table))
    return path


def write_bpe(folder, style="gpt2"):
    """A small tokenizer.json that splits words as GPT-2 does, or marks their starts as SentencePiece does."""
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    if style == "gpt2":
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        options = {"vocab_size": 280, "initial_alphabet": tokenizers.pre_tokenizers.ByteLevel.alphabet()}
    else:
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            tokenizers.pre_tokenizers.Metaspace(),
            tokenizers.decoders.Metaspace(),
        )
        options = {"vocab_size": 70}
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["<|endoftext|>"], show_progress=False, **options)
    tokenizer.train_from_iterator([TEXT], trainer)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def read_metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def losses(folder):
    return [row["train_loss"] for row in read_metrics(folder)]
