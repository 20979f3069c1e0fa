"""Finds the tokenizer that a flag names, or that belongs to a model."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from wgtensor.models._hub import companion_folder, is_adapter
from wgtensor.training.data.tokenizers import (
    HUB_FILE,
    LLMC_FILE,
    ByteTokenizer,
    HubTokenizer,
    LlmcTokenizer,
    Tokenizer,
)

GPT2_NAME = "openai-community/gpt2"
GPT2_VOCAB_SIZE = 50257
_PADDED_GPT2_VOCAB_SIZE = 50304
_UNREADABLE_FILES = ("vocab.json", "tokenizer.model")


def load_tokenizer(name: str) -> Tokenizer:
    """The name is "bytes", a tokenizer.json, an llm.c tokenizer file, or a folder or hub model that has one."""
    if name == "bytes":
        return ByteTokenizer()
    path = Path(name).expanduser()
    if path.is_file():
        return _from_json(path, name) if path.suffix == ".json" else LlmcTokenizer(path)
    is_model = not path.is_dir() or is_adapter(path)
    folder = folder_of(name) if is_model else path
    if (folder / HUB_FILE).exists():
        return _from_json(folder / HUB_FILE, name)
    if (folder / LLMC_FILE).exists():
        return LlmcTokenizer(folder / LLMC_FILE)
    raise FileNotFoundError(f"{name}: there is no {HUB_FILE} here")


def folder_of(model: str) -> Path:
    """Where a model's or an adapter's tokenizer would be."""
    return companion_folder(model)


def encoder_for(model: str, folder: Path | None, vocab_size: int) -> Tokenizer:
    """The model's own tokenizer, or else the usual one for a vocabulary of that size."""
    if folder is not None and (folder / HUB_FILE).exists():
        return _from_json(folder / HUB_FILE, model)
    if _has_unreadable_tokenizer(folder):
        raise ValueError(
            f"{model}: its tokenizer is in an older format. Load it with transformers' AutoTokenizer and call "
            f"save_pretrained, which writes the {HUB_FILE} needed here"
        )
    if vocab_size == 256:
        return ByteTokenizer()
    if _is_gpt2s(vocab_size):
        return load_tokenizer(GPT2_NAME)
    raise ValueError(f"{model}: it has no {HUB_FILE}, so text cannot be encoded; name one with --tokenizer")


def decoder_for(model: str, folder: Path | None, vocab_size: int) -> Tokenizer | None:
    """A tokenizer for showing samples, if one is at hand with no download and no missing extra."""
    with suppress(ImportError):
        if vocab_size == 256 or (folder is not None and (folder / HUB_FILE).exists()):
            return encoder_for(model, folder, vocab_size)
    if folder is not None and (folder / LLMC_FILE).exists():
        return LlmcTokenizer(folder / LLMC_FILE)
    if not _is_gpt2s(vocab_size) or _has_unreadable_tokenizer(folder):
        return None
    if Path(LLMC_FILE).exists():
        return LlmcTokenizer(Path(LLMC_FILE))
    with suppress(ImportError):
        from huggingface_hub import try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(GPT2_NAME, HUB_FILE), str):
            return HubTokenizer(Path(cached), GPT2_NAME)
    return None


def _from_json(path: Path, name: str) -> Tokenizer:
    """A byte-level model's folder is recognised, so that it needs no extra."""
    is_bytes = path.read_bytes() == ByteTokenizer().files()[HUB_FILE]
    return ByteTokenizer(path.parent) if is_bytes else HubTokenizer(path, name)


def _is_gpt2s(vocab_size: int) -> bool:
    return vocab_size in (GPT2_VOCAB_SIZE, _PADDED_GPT2_VOCAB_SIZE)


def _has_unreadable_tokenizer(folder: Path | None) -> bool:
    return folder is not None and any((folder / name).exists() for name in _UNREADABLE_FILES)
