"""Streams the chats of a corpus into a file of examples."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import numpy as np

from wgtensor.training.data.chats import ChatFormat, Example, marked
from wgtensor.training.data.corpus import Advance, Corpus, Tally, records_in
from wgtensor.training.data.layouts import Chat, chat_of, check_characters
from wgtensor.training.data.options import DataOptions
from wgtensor.training.data.packing import STORED, Examples, stored
from wgtensor.training.data.tokenizers import Tokenizer

NO_TEMPLATE = "none"
_TOKENS_FILE, _SIZES_FILE = "examples.i32", "sizes.i32"


class ExampleEncoder:
    """Chats go through the template. A prompt and its completion do too, unless there is none."""

    def __init__(self, tokenizer: Tokenizer, options: DataOptions, needs_template: bool) -> None:
        self._tokenizer, self._options = tokenizer, options
        self.format = None
        if options.chat_template == NO_TEMPLATE:
            if needs_template:
                raise ValueError(f"--chat-template {NO_TEMPLATE} suits only prompts and completions, not chats")
        elif needs_template or options.chat_template or tokenizer.templates:
            self.format = ChatFormat(tokenizer, options.chat_template)
            self.format._adopt()

    def fingerprint(self) -> list[object]:
        templates = sorted(self._tokenizer.templates.items()) if self.format else None
        return [templates, sorted(self._tokenizer.special.named.items()), self._options.train_on_everything]

    def encode(self, chat: Chat, tally: Tally) -> Example:
        if self.format is None:
            example = self._joined(chat, tally)
        else:
            self.format._counts.clear()
            example = self.format.encode(chat.messages, chat.tools)
            tally.counts += self.format._counts
        if self._options.train_on_everything:
            example.trained[:] = True
        # Nothing comes before the first token to predict it from.
        example.trained[:1] = False
        if not example.trained.any():
            is_call = self.format is not None and self.format._counts["dropped calls"]
            cause = "the chat template leaves out tool calls" if is_call else "it is missing, empty or not asked for"
            raise ValueError(f"there is no answer to train on: {cause}")
        return example

    def _joined(self, chat: Chat, tally: Tally) -> Example:
        if not chat.is_pair:
            raise ValueError("this is a chat, which needs a template; name one with --chat-template")
        tokenizer, (prompt, completion) = self._tokenizer, (each["content"] for each in chat.messages)
        check_characters(text := prompt + completion)
        ids, offsets = tokenizer.encode(text, self._options.special_tokens_as_text)
        tally.counts["spelled"] += sum(map(self._controls.__contains__, ids))
        start = tokenizer.special.start if prompt else tokenizer.document_start
        start = [] if ids[: len(start)] == start else start
        end = [] if tokenizer.end_of_text in (None, *ids[-1:]) else [tokenizer.end_of_text]
        trained = marked(ids, offsets, [(len(prompt), len(text))]).trained
        flags = [*(False for _ in start), *trained, *(True for _ in end)]
        return Example(np.array([*start, *ids, *end], np.int32), np.array(flags, bool) & bool(completion.strip()))

    @cached_property
    def _controls(self) -> set[int]:
        return set(self._tokenizer.controls.values())


def write_examples(corpus: Corpus, encoder: ExampleEncoder, folder: Path, advance: Advance) -> Tally:
    tally, largest = Tally(), 0
    with (folder / _TOKENS_FILE).open("wb") as tokens, (folder / _SIZES_FILE).open("wb") as sizes:
        for record in (each for path in corpus.files for each in records_in(path, corpus.options, advance)):
            with corpus.judging(record, tally):
                layout, chat = chat_of(record.fields, corpus.options.layout)
                example = encoder.encode(chat, tally)
                tokens.write(stored(example).tobytes())
                sizes.write(np.array(len(example.ids), STORED).tobytes())
                tally.counts.update({layout: 1, "trained": int(example.trained.sum())})
                largest = max(largest, int(example.ids.max()))
    if not tally.counts["trained"]:
        raise corpus.nothing_found(tally)
    tally.counts["largest token"] = largest
    return tally


def read_examples(folder: Path) -> Examples:
    sizes = np.fromfile(folder / _SIZES_FILE, STORED).astype(np.int64)
    return Examples(folder / _TOKENS_FILE, np.cumsum(sizes) - sizes, sizes)
