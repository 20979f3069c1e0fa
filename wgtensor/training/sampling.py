"""Text from a model, as it is generated."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from wgtensor.models import LanguageModel
from wgtensor.models._loading import read_config
from wgtensor.training.data.tokenizer_lookup import decoder_for, encoder_for, folder_of, load_tokenizer
from wgtensor.training.data.tokenizers import Tokenizer


def tokenizer_for_sampling(model: str, name: str | None, has_prompt: bool) -> Tokenizer | None:
    """Find this before the weights are loaded, because it fails sooner."""
    vocab_size, find = read_config(model).vocab_size, encoder_for if has_prompt else decoder_for
    return load_tokenizer(name) if name else find(model, folder_of(model), vocab_size)


def sample_text(
    model: LanguageModel, tokenizer: Tokenizer | None, prompt: str, count: int, *, stops_at_end: bool, **sampling: Any
) -> Iterator[str]:
    """What follows `prompt`, in whole characters. With no tokenizer, the tokens' numbers."""
    ids = _encoded(prompt, tokenizer) or _document_start(model, tokenizer)
    check_prompt(ids, model)
    stops = stop_tokens(model, tokenizer) if stops_at_end else ()
    tokens = until(stops, map(int, model.generate_stream(ids, count, **sampling)))
    return (f"{token} " for token in tokens) if tokenizer is None else tokenizer.decode_stream(tokens, ids)


def stop_tokens(model: LanguageModel, tokenizer: Tokenizer | None) -> set[int]:
    """The model's, and the one that training put at the end of each document."""
    ends = [*tokenizer.special.stops, tokenizer.end_of_text] if tokenizer else []
    return {*model.stop_tokens, *(each for each in ends if each is not None)}


def until(stops: Collection[int], tokens: Iterable[int]) -> Iterator[int]:
    return itertools.takewhile(lambda token: token not in stops, tokens)


def check_prompt(ids: list[int], model: LanguageModel) -> None:
    if max(ids, default=0) >= model.config.vocab_size:
        raise ValueError(
            f"the prompt has token {max(ids)}, outside the model's vocabulary of {model.config.vocab_size}; "
            "the tokenizer is not this model's"
        )


def _encoded(prompt: str, tokenizer: Tokenizer | None) -> list[int]:
    try:
        prompt.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the prompt is not valid text at character {error.start}") from None
    return tokenizer.encode_prompt(prompt) if tokenizer and prompt else []


def _document_start(model: LanguageModel, tokenizer: Tokenizer | None) -> list[int]:
    start = [model.config.bos_token_id] if tokenizer is None else tokenizer.document_start
    if start and all(each is not None and 0 <= each < model.config.vocab_size for each in start):
        return start
    return _encoded("\n", tokenizer) or [0]
