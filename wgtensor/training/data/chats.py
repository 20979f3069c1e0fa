"""A chat's tokens, through the model's template, with its answers marked."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from wgtensor.training.data.layouts import Message, check_characters, function_of, messages_of
from wgtensor.training.data.templates import ANSWER_BRACKETS, DEFAULT, Template, templates_named
from wgtensor.training.data.tokenizers import Tokenizer

Span = tuple[int, int]
# These are printable, so that a template's `tojson` or `string` leaves them as they are.
_DISGUISE, _MARK = "\u241b", "\u241e"
_MARKS = re.compile(f"{_MARK}([0-9]+){_MARK}")
_TAGGED = re.compile("{}(.*?){}".format(*ANSWER_BRACKETS), re.DOTALL)
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")


class Example(NamedTuple):
    """A sequence of tokens, and for each whether the model learns to predict it."""

    ids: np.ndarray
    trained: np.ndarray


def marked(ids: Sequence[int], offsets: np.ndarray, spans: Iterable[Span]) -> Example:
    """The example that trains on each token with a character in one of `spans`."""
    trained = np.zeros(len(ids), bool)
    for start, end in spans:
        trained |= (offsets[:, 1] > start) & (offsets[:, 0] < end)
    return Example(np.array(ids, np.int32), trained)


def _any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)")


def _shared(first: str, second: str) -> int:
    """How many characters the two begin with alike."""
    differences = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


class ChatFormat:
    """Turns chats into a model's tokens, the same as those of transformers' `apply_chat_template`.

    A special token that a message spells stays letters, so no content can forge a turn.

    Args:
        template: A Jinja file, or a folder or hub model that has a template. The default is the tokenizer's own.

    Attributes:
        end_of_turn: The token with which the template ends an answer, or None if it has none.
    """

    def __init__(self, tokenizer: Tokenizer, template: str | None = None) -> None:
        self._tokenizer, origin = tokenizer, template or tokenizer.name
        self._sources = templates_named(template, tokenizer.templates) if template else tokenizer.templates
        if DEFAULT not in self._sources:
            named = f"one of {', '.join(self._sources)}, or " if self._sources else ""
            raise ValueError(
                f"{origin}: it has no {'default ' if named else ''}chat template, so chats cannot become tokens. Use "
                f"an instruction-tuned model, or add --chat-template with {named}a Jinja file or a model that has one"
            )
        used = [name for name in (DEFAULT, "tool_use") if name in self._sources]
        self._templates = {name: Template(self._sources[name], origin, tokenizer.special.named) for name in used}
        self._counts: Counter[str] = Counter()

        controls = tokenizer.controls | self._turn_markers()
        self._controls = _any_of(controls)
        disguises = {each: _DISGUISE + each[1:] for each in controls}
        self._aliases = {disguises[each]: token for each, token in controls.items()}
        self._swaps = disguises | {disguise: each for each, disguise in disguises.items()}
        self._swappable = _any_of(self._swaps)

        closer = self._controls.search(self._around("assistant", prompts=False)[1])
        self.end_of_turn = controls[closer[0]] if closer else None
        stops = {self.end_of_turn, *tokenizer.special.stops}
        self._enders = _any_of(each for each, token in controls.items() if token in stops)

    def _adopt(self) -> None:
        """Has the tokenizer's files carry this template, and stop a model where the template ends an answer."""
        self._tokenizer.adopt(self._sources, self.end_of_turn)

    def _around(self, role: str, prompts: bool) -> tuple[str, str]:
        """What the template puts before and after the content of a short chat's last message, which has `role`."""
        last = {"role": role, "content": _MARK}
        messages = [last] if role == "user" else [{"role": "user", "content": "Hi"}, last]
        with suppress(ValueError):
            before, _, after = self._templates[DEFAULT].render(messages, None, prompts=prompts).rpartition(_MARK)
            return before, after if before else ""
        return "", ""

    def _turn_markers(self) -> dict[str, int]:
        """The added tokens on each side of a user's words. Some tokenizers do not call them special."""
        added = self._tokenizer.added
        before, after = map(_any_of(filter(str.strip, added)).findall, self._around("user", prompts=True))
        return {each: added[each] for each in before[-1:] + after[:1]}

    def prompt(self, messages: Sequence[Message], tools: Sequence[Any] | None = None) -> list[int]:
        """The tokens after which the model gives the next answer."""
        render, chat = self._prepared(messages, tools)
        return self._tokens(render(chat, prompts=True))[0]

    def encode(self, messages: Sequence[Message], tools: Sequence[Any] | None = None) -> Example:
        """The whole chat. It trains on each answer whose "weight" is not 0, up to the token that ends its turn."""
        render, chat = self._prepared(messages, tools)
        bracketed = render(chat, prompts=False, brackets=True)
        text = _TAGGED.sub(r"\1", bracketed)
        answers = [index for index, each in enumerate(chat) if each["role"] == "assistant"]
        tagged = self._tagged(bracketed, text)
        spans = zip(answers, tagged, strict=True) if len(tagged) == len(answers) else self._found(render, chat, text)
        wanted = [span for index, span in spans if self._is_trained(chat[index], text[slice(*span)])]
        return marked(*self._tokens(text), wanted)

    def _prepared(
        self, messages: Sequence[Message], tools: Sequence[Any] | None
    ) -> tuple[Callable[..., str], list[Message]]:
        """A function that renders chats with these tools, and the messages as this template needs them."""
        chat = self._disguised(messages_of(list(messages), "messages"))
        for message in chat:
            if reasoning := [message[name] for name in _REASONING_FIELDS if name in message]:
                message.setdefault("thinking", reasoning[0])
                message["reasoning_content"] = reasoning[0]
        template = self._templates.get(DEFAULT if tools is None else "tool_use", self._templates[DEFAULT])
        safe_tools = self._disguised(tools)

        def render(chat: list[Message], **options: bool) -> str:
            return template.render(chat, safe_tools, **options)

        if any(each.get("tool_calls") for each in chat):
            _adapt_tool_calls(chat, render)
        return render, chat

    def _disguised(self, value: Any) -> Any:
        """A copy in JSON's types, in which no string spells a control token."""
        if isinstance(value, str):
            if any(each in value for each in ANSWER_BRACKETS):
                raise ValueError("it holds U+FDD0 or U+FDD1, which Unicode keeps out of text")
            text, count = self._controls.subn(lambda found: self._swaps[found[0]], value)
            self._counts["disguised"] += count
            return text
        if isinstance(value, Mapping):
            return {self._disguised(key): self._disguised(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._disguised(each) for each in value]
        return value if value is None or isinstance(value, int | float) else self._disguised(str(value))

    def _tokens(self, text: str) -> tuple[list[int], np.ndarray]:
        check_characters(text)
        if _DISGUISE not in text:
            return self._tokenizer.encode(text)
        # The content gets its letters back, and the template's own tokens take the disguises as their aliases.
        swapped = self._swappable.sub(lambda found: self._swaps[found[0]], text)
        return self._tokenizer.encode_aliased(swapped, self._aliases)

    def _is_trained(self, message: Message, answer: str) -> bool:
        if any(function_of(each).get("name", "") not in answer for each in message.get("tool_calls", ())):
            self._counts["dropped calls"] += 1
        elif message.get("tool_calls"):
            return message.get("weight") != 0
        has_words = any(str(message.get(name, "")).strip() for name in ("content", "reasoning_content"))
        return has_words and message.get("weight") != 0

    def _tagged(self, bracketed: str, text: str) -> list[Span]:
        """The spans of a template that says where its answers are. Some leave the end of the turn just outside."""
        spans = []
        for count, found in enumerate(_TAGGED.finditer(bracketed)):
            start = found.start() - 2 * count
            end = start + len(found[1])
            if (ender := self._enders.search(text, start)) and not text[end : ender.start()].strip():
                end = max(end, ender.end())
            spans.append((start, end))
        return spans

    def _found(self, render: Callable[..., str], chat: list[Message], text: str) -> list[tuple[int, Span]]:
        """Each answer's span in `text`. It begins where the prompt for it ends.

        A template may rewrite earlier turns as a chat grows, so prompt and text are compared only from the end of the
        message before the answer. A mark put there shows that place in both.
        """
        probe = [_with_mark(each, index) for index, each in enumerate(chat)]
        unmarked, places = _without_marks(render(probe, prompts=False))
        if unmarked != text:
            probe, places = chat, {}
        self._counts["dropped messages"] += sum(
            each is not chat[index] and index not in places for index, each in enumerate(probe)
        )
        spans: list[tuple[int, Span]] = []
        end, is_asked = 0, False
        for index, message in enumerate(chat):
            is_asked = is_asked or message["role"] != "assistant"
            if message["role"] != "assistant" or not is_asked:
                continue
            prompt, in_prompt = _without_marks(render(probe[:index], prompts=True))
            anchor = max(in_prompt.keys() & places.keys(), default=-1)
            at, lead = places.get(anchor, 0), prompt[in_prompt.get(anchor, 0) :]
            is_anchored = anchor == index - 1
            if chat[index - 1]["role"] == "assistant" and spans and self._enders.search(lead):
                at, lead, is_anchored = end, self._enders.split(lead)[-1], True
            start = at + _shared(lead, text[at : at + len(lead)])
            limit = min((place for each, place in places.items() if each > index), default=len(text))
            if ender := self._enders.search(text, start, limit):
                end = ender.end()
            else:
                turn = _without_marks(render(probe[: index + 1], prompts=False))[0]
                end = start + _shared(turn[in_prompt.get(anchor, 0) + start - places.get(anchor, 0) :], text[start:])
            if not (is_anchored or start == at + len(lead)) or not _shows(message, text[start:end]):
                raise ValueError(
                    f"message {index + 1} cannot be found in what the chat template makes of this chat. Put "
                    "{% generation %} and {% endgeneration %} round the template's answers"
                )
            spans.append((index, (start, end)))
        return spans


def _adapt_tool_calls(chat: list[Message], render: Callable[..., str]) -> None:
    """OpenAI writes arguments as JSON in a string and leaves out content, which only some templates can take."""
    functions = [function_of(call) for each in chat for call in each.get("tool_calls", ())]
    in_strings = [each for each in functions if isinstance(each.get("arguments"), str)]
    given = [each["arguments"] for each in in_strings]
    for fills_content in (False, True):
        for message in chat if fills_content else ():
            message.setdefault("content", "")
        for parses in (False, True):
            for function, arguments in zip(in_strings, given, strict=True):
                function["arguments"] = _parsed_arguments(arguments) if parses else arguments
            with suppress(ValueError):
                text = render(chat, prompts=False)
                if parses or not any(json.dumps(each, ensure_ascii=False) in text for each in given):
                    return


def _parsed_arguments(arguments: str) -> Any:
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        raise ValueError(f"a tool call's arguments are not JSON: {arguments[:40]}") from None


def _with_mark(message: Message, index: int) -> Message:
    content = message.get("content")
    if message["role"] == "assistant" or not isinstance(content, str) or not (words := content.rstrip()):
        return message
    # Before any last spaces, which the template may trim.
    return message | {"content": f"{words}{_MARK}{index}{_MARK}{content[len(words) :]}"}


def _without_marks(text: str) -> tuple[str, dict[int, int]]:
    """The text, and the place in it at which each marked message ends."""
    plain, *rest = _MARKS.split(text)
    places = {}
    for index, following in zip(rest[::2], rest[1::2], strict=True):
        places[int(index)] = len(plain)
        plain += following
    return plain, places


def _shows(message: Message, answer: str) -> bool:
    """Whether `answer` has the last word of the message. A template may drop its reasoning, or words beside a call."""
    content = "" if message.get("tool_calls") else str(message.get("content", ""))
    return all(word in answer for word in re.findall(r"\w+", content.rpartition("</think>")[2][-40:])[-1:])
