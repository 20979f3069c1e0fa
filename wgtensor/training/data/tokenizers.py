"""Text to tokens and back: bytes, Hugging Face's tokenizer.json, and llm.c's file that only decodes."""

from __future__ import annotations

import codecs
import json
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wgtensor.errors import missing_extra
from wgtensor.models._hub import GENERATION_CONFIG, TEMPLATES, companion_files
from wgtensor.training.data.corpus import Piece
from wgtensor.training.data.special_tokens import SpecialTokens, listed_ends
from wgtensor.training.data.templates import DEFAULT, SETTINGS_FILE, TEMPLATE_FILE, templates_in
from wgtensor.training.data.token_files import HEADER_BYTES, TOKENIZER_MAGIC

HUB_FILE = "tokenizer.json"
LLMC_FILE = "gpt2_tokenizer.bin"
_REPLACEMENT = "\ufffd"


class Tokenizer(ABC):
    """Turns text into a model's tokens, and back."""

    def __init__(self, name: str, vocab_size: int, special: SpecialTokens) -> None:
        self.name, self.vocab_size, self.special = name, vocab_size, special
        #: The spellings of the tokens that are found in a text before it is split into words.
        self.added: dict[str, int] = {}
        #: Those of them that steer the model and are not text.
        self.controls: dict[str, int] = {}
        self._templates: dict[str, str] | None = None
        self._end_of_turn: int | None = None

    @property
    def end_of_text(self) -> int | None:
        return self.special.end

    @property
    def document_start(self) -> list[int]:
        """A model with no start token sees each document behind the end of the one before."""
        return self.special.start or ([] if self.end_of_text is None else [self.end_of_text])

    @property
    def templates(self) -> dict[str, str]:
        """The sources of the chat templates, by name."""
        return self._templates or self._own_templates()

    def adopt(self, templates: Mapping[str, str], end_of_turn: int | None) -> None:
        """Makes `files` hold the templates that a model is trained with, and stop it where they end an answer."""
        self._templates = dict(templates) if templates != self._own_templates() else None
        self._end_of_turn = end_of_turn

    def encode_prompt(self, text: str) -> list[int]:
        """The tokens of `text`, behind the model's start token if it has one."""
        return self.special.start + self.encode(text)[0]

    @abstractmethod
    def encode(self, text: str, as_letters: bool = False) -> tuple[list[int], np.ndarray]:
        """The tokens, and the characters from which and up to which each reaches, (N, 2).

        With `as_letters`, a special token that the text spells is only its letters.
        """

    def encode_aliased(self, text: str, aliases: Mapping[str, int]) -> tuple[list[int], np.ndarray]:
        """As `encode`, but the tokens among the values of `aliases` go by their aliases alone."""
        return self.encode(text)

    @abstractmethod
    def encode_pieces(self, pieces: list[Piece], as_letters: bool) -> Sequence[Sequence[int]]:
        """The tokens of each piece, with no start or end token added."""

    @abstractmethod
    def decode_stream(self, tokens: Iterable[int], prompt: Sequence[int] = ()) -> Iterator[str]:
        """The text that follows `prompt`, each character as soon as all of its bytes have come."""

    def files(self) -> dict[str, bytes]:
        """What a model folder needs for this tokenizer, by relative path."""
        files = self._own_files()
        if self._templates is not None:
            files = {name: data for name, data in files.items() if not name.startswith(TEMPLATES)}
            for name, source in self._templates.items():
                files[TEMPLATE_FILE if name == DEFAULT else f"{TEMPLATES}/{Path(name).name}.jinja"] = source.encode()
        generation = json.loads(files.get(GENERATION_CONFIG, "{}"))
        ends = listed_ends(generation)
        # An end token that only config.json names would be lost, as a run writes that file last.
        is_unnamed = not ends and self.special.end != self.special.usual_end
        if is_unnamed or self._end_of_turn not in (None, *ends):
            ends = [
                each for each in (*ends, self.special.end, *self.special.stops, self._end_of_turn) if each is not None
            ]
            files[GENERATION_CONFIG] = json.dumps(generation | {"eos_token_id": list(dict.fromkeys(ends))}).encode()
        return files

    def fingerprint(self) -> list[object]:
        """All that decides which tokens a text gives."""
        vocabulary = zlib.crc32(self._own_files().get(HUB_FILE, b""))
        return [vocabulary, self.special.start, self.special.end, sorted(self.controls)]

    def _own_templates(self) -> dict[str, str]:
        return {}

    @abstractmethod
    def _own_files(self) -> dict[str, bytes]: ...


class _TableTokenizer(Tokenizer):
    """Each token stands for fixed bytes."""

    def __init__(self, name: str, table: list[bytes], end_of_text: int | None) -> None:
        super().__init__(name, len(table), SpecialTokens({}, [], end_of_text, [], end_of_text))
        self._table = table

    def decode_stream(self, tokens: Iterable[int], prompt: Sequence[int] = ()) -> Iterator[str]:
        # A model's vocabulary may be padded past the tokenizer's.
        known = (self._table[token] for token in tokens if token < self.vocab_size)
        return codecs.iterdecode(known, "utf-8", "replace")


class ByteTokenizer(_TableTokenizer):
    """UTF-8 bytes as tokens, with no special ones."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__("bytes", [bytes([value]) for value in range(256)], None)
        self._folder = folder

    def encode(self, text: str, as_letters: bool = False) -> tuple[list[int], np.ndarray]:
        data = np.frombuffer(text.encode(), np.uint8)
        ends = np.cumsum(data >> 6 != 0b10)
        return data.tolist(), np.stack([ends - 1, ends], axis=1)

    def encode_pieces(self, pieces: list[Piece], as_letters: bool) -> Sequence[Sequence[int]]:
        return [memoryview(piece.text.encode()) for piece in pieces]

    def _own_templates(self) -> dict[str, str]:
        return templates_in(self._folder) if self._folder else {}

    def _own_files(self) -> dict[str, bytes]:
        """The same tokenizer as byte-level BPE with no merges, which transformers loads."""
        # Byte-level BPE spells each byte that is not a visible Latin-1 character with a letter from U+0100 on.
        hidden = [value for value in range(256) if not chr(value).isprintable() or value == ord(" ")]
        vocabulary = {chr(256 + hidden.index(value) if value in hidden else value): value for value in range(256)}
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        model = {"type": "BPE", "vocab": vocabulary, "merges": []}
        tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": byte_level, "decoder": byte_level}
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
        return (companion_files(self._folder) if self._folder else {}) | {
            HUB_FILE: json.dumps(tokenizer | {"model": model}).encode(),
            SETTINGS_FILE: json.dumps(settings).encode(),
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

    def encode(self, text: str, as_letters: bool = False) -> tuple[list[int], np.ndarray]:
        raise self._refusal()

    def encode_pieces(self, pieces: list[Piece], as_letters: bool) -> Sequence[Sequence[int]]:
        raise self._refusal()

    def _own_files(self) -> dict[str, bytes]:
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
        self._path = path
        try:
            self._native: Any = tokenizers.Tokenizer.from_buffer(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path}: truncated, or not a tokenizer.json: {error}") from None
        self._native.no_truncation()
        self._native.no_padding()
        vocab_size = max(self._native.get_vocab().values(), default=0) + 1
        super().__init__(name, vocab_size, SpecialTokens.of(self._native, path.parent))
        named = {each for each in self.special.named.values() if self._native.token_to_id(each) is not None}
        known = {each.content for each in self._native.get_added_tokens_decoder().values()}
        self._native.add_special_tokens(sorted(named - known))
        for token, each in self._native.get_added_tokens_decoder().items():
            self.added[each.content] = token
            if each.special or each.content in named or token in self.special.stops:
                self.controls[each.content] = token
        self._aliased: tuple[Mapping[str, int], Any, dict[int, int]] | None = None

    def encode(self, text: str, as_letters: bool = False) -> tuple[list[int], np.ndarray]:
        self._native.encode_special_tokens = as_letters
        return _with_offsets(self._native, text)

    def encode_aliased(self, text: str, aliases: Mapping[str, int]) -> tuple[list[int], np.ndarray]:
        if self._aliased is None or self._aliased[0] is not aliases:
            self._aliased = aliases, *self._with_aliases(aliases)
        _, native, tokens = self._aliased
        ids, offsets = _with_offsets(native, text)
        unknown = self.controls.get(self.special.named.get("unk_token", ""))
        if forged := set(ids).intersection(aliases.values()) - {unknown}:
            raise ValueError(f"this tokenizer cannot spell {native.id_to_token(min(forged))} in letters")
        return [tokens.get(each, each) for each in ids], offsets

    def _with_aliases(self, aliases: Mapping[str, int]) -> tuple[Any, dict[int, int]]:
        """A copy, in which each alias takes the spaces beside it as its token does, and the aliases' true tokens."""
        native = type(self._native).from_str(self._native.to_str())
        originals = native.get_added_tokens_decoder()
        for alias, token in aliases.items():
            each = originals[token]
            habits = {name: getattr(each, name) for name in ("single_word", "lstrip", "rstrip", "normalized")}
            native.add_special_tokens([each.content])
            native.add_tokens([type(each)(alias, special=False, **habits)])
        native.encode_special_tokens = True
        return native, {native.token_to_id(alias): token for alias, token in aliases.items()}

    def encode_pieces(self, pieces: list[Piece], as_letters: bool) -> Sequence[Sequence[int]]:
        self._native.encode_special_tokens = as_letters
        # Some tokenizers add a space to the start of a text, so a continuation is encoded behind a word.
        encoded = self._encode([text if is_start else "a" + text for text, is_start in pieces])
        for index, (text, is_start) in enumerate(pieces):
            if not is_start:
                is_apart = encoded[index][: len(self._lead)] == self._lead
                encoded[index] = encoded[index][len(self._lead) :] if is_apart else self._encode([text])[0]
        return encoded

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

    def _own_templates(self) -> dict[str, str]:
        return templates_in(self._path.parent)

    def _own_files(self) -> dict[str, bytes]:
        return companion_files(self._path.parent) | {HUB_FILE: self._path.read_bytes()}


def _with_offsets(native: Any, text: str) -> tuple[list[int], np.ndarray]:
    encoded = native.encode(text, add_special_tokens=False)
    return encoded.ids, np.array(encoded.offsets, np.int64).reshape(-1, 2)
