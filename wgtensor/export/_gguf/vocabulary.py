"""Restates a tokenizer.json as one of the two kinds of tokenizer that llama.cpp has for these models."""

from __future__ import annotations

import json
import re
from typing import Any

from wgtensor.export._recording import ExportError
from wgtensor.training.data import ChatFormat
from wgtensor.training.data.templates import DEFAULT
from wgtensor.training.data.tokenizers import HUB_FILE, Tokenizer

# The file only names the rule that splits text into words. Each rule shows in how it splits this sample.
_SAMPLE = "aB's  1234 (c):\n\nd"
_SPLITTERS = {
    "aB|'s| | 1234| (|c|):|\n|\n|d": "gpt-2",
    "aB|'s|  |1|2|3|4| (|c|):|\n|\n|d": "smollm",
    "aB|'s| | |123|4| (|c|):\n\n|d": "llama-bpe",
    "aB|'s| | |1|2|3|4| (|c|):\n\n|d": "qwen2",
    "a|B|'s| | |1|2|3|4| (|c|):\n\n|d": "tekken",
    "a|B's| | |123|4| (|c|):\n\n|d": "gpt-4o",
}
_SPACE = "\u2581"
_BYTE = re.compile("<0x[0-9A-F]{2}>")
# llama.cpp lets special tokens take the spaces after them only in a model that is named for Phi-3 and has these.
_PHI_TOKENS = {"<unk>", "<s>", "</s>", "<|endoftext|>"}


def describe_tokenizer(writer: Any, tokenizer: Tokenizer, vocab_size: int, stops: tuple[int, ...], name: str) -> None:
    """Adds the vocabulary, the special tokens and the chat templates to `writer`, and the model's `name`."""
    import gguf

    if (source := tokenizer.files().get(HUB_FILE)) is None:
        raise ExportError(f"it has no {HUB_FILE}")
    contents = json.loads(source)
    model, added = contents["model"], contents.get("added_tokens", [])
    if model.get("type", "BPE") != "BPE":
        raise ExportError(f"its tokenizer is {model['type']}, and only BPE can be written")
    ids = model["vocab"] | tokenizer.added
    merges = [each.split(" ") if isinstance(each, str) else each for each in model["merges"]]
    spellings = {token: spelling for spelling, token in ids.items()}
    tokens = [spellings.get(token, f"[PAD{token}]") for token in range(vocab_size)]
    is_sentencepiece = bool(model.get("byte_fallback")) and "<0x0A>" in ids

    def kind_of(token: int, spelling: str) -> Any:
        if token not in spellings:
            return gguf.TokenType.UNUSED
        if is_sentencepiece and (spelling == model.get("unk_token") or _BYTE.fullmatch(spelling)):
            return gguf.TokenType.BYTE if _BYTE.fullmatch(spelling) else gguf.TokenType.UNKNOWN
        if spelling in tokenizer.added:
            return gguf.TokenType.CONTROL if spelling in tokenizer.controls else gguf.TokenType.USER_DEFINED
        return gguf.TokenType.NORMAL

    kinds = [kind_of(*each) for each in enumerate(tokens)]
    if is_sentencepiece:
        # llama.cpp joins the pair whose result scores highest, which is the one that is merged first here.
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(ranks.get(each, len(merges))) for each in tokens])
        writer.add_add_space_prefix(spellings[tokenizer.encode("a")[0][0]].startswith(_SPACE))
        for token, kind in enumerate(kinds):
            if kind == gguf.TokenType.USER_DEFINED:
                tokens[token] = tokens[token].replace(_SPACE, " ")
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_splitter(source, contents) if merges else "gpt-2")
        # It wants at least one merge. One whose result is no token changes nothing.
        writer.add_token_merges([" ".join(pair) for pair in merges] or ["a a"])
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    takes_spaces = any(each.get("rstrip") for each in added) and ids.keys() >= _PHI_TOKENS
    writer.add_name(f"{name} (Phi3)" if takes_spaces else re.sub("(?i)(phi)-?3", r"\1 3", name))
    _describe_special_tokens(
        writer, tokenizer, {each: token for each, token in ids.items() if token < vocab_size}, stops
    )
    if tokenizer.templates:
        writer.add_chat_template([{"name": name, "template": each} for name, each in tokenizer.templates.items()])


def _splitter(source: bytes, contents: dict[str, Any]) -> str:
    import tokenizers

    words = ""
    if "ByteLevel" in json.dumps(contents["pre_tokenizer"]):
        spans = tokenizers.Tokenizer.from_buffer(source).pre_tokenizer.pre_tokenize_str(_SAMPLE)
        words = "|".join(tokenizers.decoders.ByteLevel().decode([word]) for word, _ in spans)
    if words not in _SPLITTERS:
        raise ExportError("its tokenizer splits text into words by a rule that llama.cpp is not known to have")
    # Llama 3's rule also takes a word that is a token as it is, where the other name merges it like any other.
    is_merged = _SPLITTERS[words] == "llama-bpe" and not contents["model"].get("ignore_merges")
    return "smaug-bpe" if is_merged else _SPLITTERS[words]


def _describe_special_tokens(writer: Any, tokenizer: Tokenizer, ids: dict[str, int], stops: tuple[int, ...]) -> None:
    special = tokenizer.special
    if len(special.start) > 1:
        raise ExportError("its tokenizer starts a text with several tokens, and llama.cpp adds at most one")
    named = {name: ids.get(spelling) for name, spelling in special.named.items()}
    end_of_turn = ChatFormat(tokenizer).end_of_turn if DEFAULT in tokenizer.templates else None
    known = set(ids.values())
    ends = dict.fromkeys(each for each in (special.end, end_of_turn, *special.stops, *stops) if each in known)
    start = next(iter(special.start), named.get("bos_token"))
    writer.add_add_bos_token(bool(special.start))
    writer.add_add_eos_token(False)
    for add, token in (
        (writer.add_bos_token_id, special.end if start is None else start),
        (writer.add_unk_token_id, named.get("unk_token")),
        (writer.add_pad_token_id, named.get("pad_token")),
        *zip((writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id), ends, strict=False),
    ):
        if token in known:
            add(token)
