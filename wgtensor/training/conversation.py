"""A chat with a model, which keeps its cache from one turn to the next."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from wgtensor.models import LanguageModel
from wgtensor.models._generation import Session
from wgtensor.training.data import ChatFormat
from wgtensor.training.data.layouts import Message
from wgtensor.training.data.tokenizers import Tokenizer
from wgtensor.training.sampling import check_prompt, stop_tokens, until

# Earlier turns are forgotten once they leave a reply less than this share of the context.
_LEAST_ROOM_SHARE = 4


class Conversation:
    def __init__(self, model: LanguageModel, tokenizer: Tokenizer, chat_format: ChatFormat, system: str | None) -> None:
        self._model, self._tokenizer, self._format = model, tokenizer, chat_format
        self._system = [] if system is None else [{"role": "system", "content": system}]
        self._stops = stop_tokens(model, tokenizer)
        if chat_format.end_of_turn is not None:
            self._stops.add(chat_format.end_of_turn)
        self.session = Session(model)
        self.turns: list[Message] = []
        #: What the user should know about the last reply.
        self.notes: list[str] = []

    def reply(self, text: str, most_tokens: int, **sampling: Any) -> Iterator[str]:
        """The answer, as it comes. If it is left unfinished, the model remembers as much as was given."""
        self.notes = []
        turns, ids = self._fitted([*self.turns, {"role": "user", "content": text}], most_tokens)
        check_prompt(ids, self._model)
        count = min(most_tokens, self._model.config.context_length - len(ids))
        answer, length = {"role": "assistant", "content": ""}, 0
        self.turns = [*turns, answer]

        def tokens() -> Iterator[int]:
            nonlocal length
            for token in until(self._stops, self.session.stream(ids, count, **sampling)):
                length += 1
                yield token

        for piece in self._tokenizer.decode_stream(tokens()):
            answer["content"] += piece
            yield piece
        if length == count:
            cause = "raise -g for more" if count == most_tokens else "the model's context is full"
            self.notes.append(f"the reply was cut off after {count} tokens; {cause}")

    def _fitted(self, turns: list[Message], most_tokens: int) -> tuple[list[Message], list[int]]:
        """The latest of `turns` that leave room for a reply, and their prompt."""
        context = self._model.config.context_length
        room = min(most_tokens, context // _LEAST_ROOM_SHARE)
        for first in range(0, len(turns), 2):
            if len(ids := self._format.prompt(self._system + turns[first:])) + room <= context:
                break
        if len(ids) >= context:
            raise ValueError(f"this message makes a prompt of {len(ids)} tokens, but the model takes {context} in all")
        if first:
            self.notes.append(f"the model's context of {context} tokens is full, so it forgot the earliest turns")
        return turns[first:], ids
