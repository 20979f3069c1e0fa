"""Text from a model, as it is generated."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from wgtensor.models import LanguageModel, from_pretrained
from wgtensor.models._loading import read_config
from wgtensor.training.data.tokenizer_lookup import decoder_for, encoder_for, folder_of, load_tokenizer
from wgtensor.training.data.tokenizers import Tokenizer


def load_for_sampling(
    name: str, tokenizer_name: str | None, has_prompt: bool
) -> tuple[LanguageModel, Tokenizer | None]:
    """The tokenizer is found first, because that fails sooner than the weights load."""
    vocab_size = read_config(name).vocab_size
    find = encoder_for if has_prompt else decoder_for
    tokenizer = load_tokenizer(tokenizer_name) if tokenizer_name else find(name, folder_of(name), vocab_size)
    return from_pretrained(name), tokenizer


def sample_text(
    model: LanguageModel, tokenizer: Tokenizer | None, prompt: str, count: int, *, stops_at_end: bool, **sampling: Any
) -> Iterator[str]:
    """What follows `prompt`, in whole characters. With no tokenizer, the tokens' numbers."""
    ids = _encoded(prompt, tokenizer) or _document_start(model, tokenizer)
    if max(ids) >= model.config.vocab_size:
        raise ValueError(
            f"the prompt has token {max(ids)}, outside the model's vocabulary of {model.config.vocab_size}; "
            "the tokenizer is not this model's"
        )
    ends = model.config.eos_token_id if stops_at_end else None
    ends = [] if ends is None else [ends] if isinstance(ends, int) else ends
    tokens = itertools.takewhile(
        lambda token: token not in ends, map(int, model.generate_stream(ids, count, **sampling))
    )
    return (f"{token} " for token in tokens) if tokenizer is None else tokenizer.decode_stream(tokens, ids)


def _encoded(prompt: str, tokenizer: Tokenizer | None) -> list[int]:
    try:
        prompt.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the prompt is not valid text at character {error.start}") from None
    return tokenizer.encode_prompt(prompt) if tokenizer and prompt else []


def _document_start(model: LanguageModel, tokenizer: Tokenizer | None) -> list[int]:
    marker = model.config.bos_token_id if tokenizer is None else tokenizer.end_of_text
    if marker is not None and 0 <= marker < model.config.vocab_size:
        return [marker]
    return _encoded("\n", tokenizer) or [0]
