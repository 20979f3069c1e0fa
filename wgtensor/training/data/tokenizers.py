"""Text to tokens and back: bytes, Hugging Face's tokenizer.json, and llm.c's file that only decodes."""

from __future__ import annotations

import codecs
import json
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wgtensor.errors import missing_extra
from wgtensor.models._hub import COMPANIONS
from wgtensor.training.data.corpus import Piece
from wgtensor.training.data.token_files import HEADER_BYTES, TOKENIZER_MAGIC

HUB_FILE = "tokenizer.json"
HUB_SETTINGS_FILE = "tokenizer_config.json"
LLMC_FILE = "gpt2_tokenizer.bin"
_END_OF_TEXT_NAMES = ("<|endoftext|>", "<|end_of_text|>", "</s>")
_REPLACEMENT = "\ufffd"


class Tokenizer(ABC):
    name: str
    vocab_size: int
    #: The token that goes before each document, and so starts a sample that has no prompt.
    end_of_text: int | None

    @abstractmethod
    def encode_prompt(self, text: str) -> list[int]: ...

    @abstractmethod
    def encode_corpus(self, groups: Iterable[list[Piece]]) -> Iterator[np.ndarray]:
        """One array of tokens for each group of pieces."""

    @abstractmethod
    def decode_stream(self, tokens: Iterable[int], prompt: Sequence[int] = ()) -> Iterator[str]:
        """The text that follows `prompt`, each character as soon as all of its bytes have come."""

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """What a model folder needs for this tokenizer."""


class _TableTokenizer(Tokenizer):
    """Each token stands for fixed bytes."""

    def __init__(self, name: str, table: list[bytes], end_of_text: int | None) -> None:
        self.name, self.vocab_size, self.end_of_text, self._table = name, len(table), end_of_text, table

    def decode_stream(self, tokens: Iterable[int], prompt: Sequence[int] = ()) -> Iterator[str]:
        # A model's vocabulary may be padded past the tokenizer's.
        known = (self._table[token] for token in tokens if token < self.vocab_size)
        return codecs.iterdecode(known, "utf-8", "replace")


class ByteTokenizer(_TableTokenizer):
    """UTF-8 bytes as tokens, with no special ones."""

    def __init__(self) -> None:
        super().__init__("bytes", [bytes([value]) for value in range(256)], None)

    def encode_prompt(self, text: str) -> list[int]:
        return list(text.encode())

    def encode_corpus(self, groups: Iterable[list[Piece]]) -> Iterator[np.ndarray]:
        is_mid_line = False
        for group in groups:
            parts = []
            for text, starts_document in group:
                parts.append("\n" + text if starts_document and is_mid_line else text)
                is_mid_line = bool(text) and not text.endswith("\n")
            yield np.frombuffer("".join(parts).encode(), np.uint8)

    def files(self) -> dict[str, bytes]:
        """The same tokenizer as byte-level BPE with no merges, which transformers loads."""
        # Byte-level BPE spells each byte that is not a visible Latin-1 character with a letter from U+0100 on.
        hidden = [value for value in range(256) if not chr(value).isprintable() or value == ord(" ")]
        vocabulary = {chr(256 + hidden.index(value) if value in hidden else value): value for value in range(256)}
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        model = {"type": "BPE", "vocab": vocabulary, "merges": []}
        tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": byte_level, "decoder": byte_level}
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
        return {
            HUB_FILE: json.dumps(tokenizer | {"model": model}).encode(),
            HUB_SETTINGS_FILE: json.dumps(settings).encode(),
        }


class LlmcTokenizer(_TableTokenizer):
    def __init__(self, path: Path) -> None:
        self._data = data = path.read_bytes()
        magic, version, count, end_of_text = struct.unpack_from("<4i", data.ljust(16, b"\0"))
        if magic != TOKENIZER_MAGIC:
            raise ValueError(f"{path}: this is neither a tokenizer.json nor an llm.c tokenizer file")
        if version != 2:
            raise ValueError(f"{path}: tokenizer file version {version} is unknown; expected 2")
        table: list[bytes] = []
        start = HEADER_BYTES
        while start < len(data) and (end := start + 1 + data[start]) <= len(data):
            table.append(data[start + 1 : end])
            start = end
        if len(table) != count or start != len(data):
            cause = "truncated" if len(table) < count else "wrong size"
            raise ValueError(f"{path}: {cause}: the header claims {count} tokens, but the file holds {len(table)}")
        if not 0 <= end_of_text < count:
            raise ValueError(f"{path}: the end-of-text token {end_of_text} is outside its {count} tokens")
        super().__init__(str(path), table, end_of_text)

    def encode_prompt(self, text: str) -> list[int]:
        raise self._refusal()

    def encode_corpus(self, groups: Iterable[list[Piece]]) -> Iterator[np.ndarray]:
        raise self._refusal()

    def files(self) -> dict[str, bytes]:
        return {LLMC_FILE: self._data}

    def _refusal(self) -> ValueError:
        return ValueError(
            f"{self.name}: llm.c's tokenizer file only decodes. To encode text, add --tokenizer openai-community/gpt2"
        )


class HubTokenizer(Tokenizer):
    def __init__(self, path: Path, name: str) -> None:
        try:
            import tokenizers
        except ImportError:
            raise missing_extra(f"The tokenizer of {name}", "hub") from None
        self.name, self._path = name, path
        try:
            self._native: Any = tokenizers.Tokenizer.from_buffer(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path}: truncated, or not a tokenizer.json: {error}") from None
        self._native.no_truncation()
        self._native.no_padding()
        self.vocab_size = max(self._native.get_vocab().values(), default=0) + 1
        self.end_of_text = self._find_end_of_text()

    def _find_end_of_text(self) -> int | None:
        names = list(_END_OF_TEXT_NAMES)
        with suppress(OSError, ValueError, LookupError, TypeError):
            token = json.loads(self._path.with_name(HUB_SETTINGS_FILE).read_bytes())["eos_token"]
            names.append(str(token["content"] if isinstance(token, dict) else token))
        return next((token for name in names if (token := self._native.token_to_id(name)) is not None), None)

    def encode_prompt(self, text: str) -> list[int]:
        self._native.encode_special_tokens = False
        return self._native.encode(text).ids

    def encode_corpus(self, groups: Iterable[list[Piece]]) -> Iterator[np.ndarray]:
        marker = [] if self.end_of_text is None else [self.end_of_text]
        for group in groups:
            # As in llm.c, a corpus that spells out a special token holds just those letters.
            self._native.encode_special_tokens = True
            # Some tokenizers add a space to the start of a text, so a continuation is encoded behind a word.
            encoded = self._encode([text if is_start else "a" + text for text, is_start in group])
            tokens: list[int] = []
            for (text, is_start), ids in zip(group, encoded, strict=True):
                if is_start:
                    tokens += marker + ids
                elif ids[: len(self._lead)] == self._lead:
                    tokens += ids[len(self._lead) :]
                else:
                    tokens += self._encode([text])[0]
            yield np.array(tokens, np.uint32)

    @cached_property
    def _lead(self) -> list[int]:
        return self._encode(["a"])[0]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return [each.ids for each in self._native.encode_batch_fast(texts, add_special_tokens=False)]

    def decode_stream(self, tokens: Iterable[int], prompt: Sequence[int] = ()) -> Iterator[str]:
        # Tokens are decoded behind the last ones shown, because those decide whether a space comes first.
        shown, waiting = list(prompt), []
        for token in tokens:
            waiting.append(token)
            if not (text := self._decode_behind(shown, waiting)).endswith(_REPLACEMENT) and text:
                yield text
                shown, waiting = waiting, []
        if waiting:
            yield self._decode_behind(shown, waiting)

    def _decode_behind(self, shown: list[int], new: list[int]) -> str:
        before, after = self._native.decode_batch([shown, shown + new], skip_special_tokens=False)
        return after[len(before) :]

    def files(self) -> dict[str, bytes]:
        return companions(self._path.parent) | {HUB_FILE: self._path.read_bytes()}


def companions(folder: Path) -> dict[str, bytes]:
    """The files that travel with the model in `folder`."""
    return {name: (folder / name).read_bytes() for name in COMPANIONS if (folder / name).is_file()}
