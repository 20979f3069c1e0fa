"""Makes a document or a chat of a record, whichever of the usual layouts it has."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from wgtensor.training.data.text import BYTE_ORDER_MARK

Message = dict[str, Any]
TITLES = {
    "text": "plain text",
    "messages": "OpenAI messages",
    "sharegpt": "ShareGPT conversations",
    "alpaca": "Alpaca instructions",
    "completion": "prompt and completion",
}
# The fields by which each layout is known. The last one of each holds the answer.
_FIELDS: dict[str, list[tuple[str, ...]]] = {
    "messages": [("messages",)],
    "sharegpt": [("conversations",), ("conversation",)],
    "alpaca": [("instruction", "output"), ("instruction", "response")],
    "completion": [("prompt", "completion"), ("prompt", "response"), ("question", "answer")],
}
_ROLES = {each: each for each in ("system", "developer", "user", "assistant", "tool", "ipython")}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "model", "bot", "function_call"), "assistant")
_ROLES |= {"human": "user", "function": "tool", "function_response": "tool", "observation": "tool"}


@dataclass(frozen=True)
class Chat:
    #: As transformers takes them. An answer whose "weight" is 0 is not trained on.
    messages: list[Message]
    tools: list[Any] | None = None
    #: Whether this is just a prompt and its completion, which can also be joined with no template.
    is_pair: bool = False


def _plain(name: str) -> str:
    return name.strip().lower()


def layouts_of(names: Iterable[str], text_field: str) -> list[str]:
    """The layouts whose fields are all among `names`, the one that is preferred first."""
    present = set(map(_plain, names))
    found = [layout for layout, choices in _FIELDS.items() if any(map(present.issuperset, choices))]
    return ["text", *found] if _plain(text_field) in present else found


def _listed(names: Iterable[str]) -> str:
    return ", ".join(name[:40] for name in list(names)[:8]) or "none"


def _shown(value: object) -> str:
    return json.dumps(value, default=repr)[:40]


def check_characters(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{text[error.start]!a} is only half of a Unicode character") from None


def document_of(record: dict[str, Any], text_field: str) -> str:
    alike = (name for name in record if _plain(name) == _plain(text_field))
    name = text_field if text_field in record else next(alike, None)
    if name is None:
        raise ValueError(
            f'no "{text_field}" field (it has {_listed(record)}); choose one with --text-field. Chats need '
            "messages, or conversations, or instruction and output, or prompt and completion"
        )
    if not isinstance(text := record[name], str):
        raise ValueError(f'"{text_field}" must be a string, not {_shown(text)}')
    check_characters(text)
    return text.lstrip(BYTE_ORDER_MARK).replace("\r\n", "\n").replace("\r", "\n")


def chat_of(record: dict[str, Any], layout: str | None) -> tuple[str, Chat]:
    """The record's layout, which must be `layout` if that is given, and its chat."""
    fields = {_plain(name): value for name, value in record.items() if value is not None}
    wanted = [(each, names) for each in ([layout] if layout else _FIELDS) for names in _FIELDS[each]]
    if not (fitting := [each for each in wanted if fields.keys() >= set(each[1])]):
        needed = ", or ".join(" and ".join(_FIELDS[each][0]) for each in ([layout] if layout else _FIELDS))
        raise ValueError(f"an example needs {needed}, but this record has {_listed(fields)}")
    found, names = fitting[0]
    values = [fields[name] for name in names]
    is_pair = found == "completion" and not any(isinstance(each, list) for each in values)
    if len(names) == 1:
        messages = messages_of(values[0], names[0])
    elif found == "completion" and not is_pair:
        prompt, completion = map(_turns, values, names, ("user", "assistant"))
        messages = [each | {"weight": 0} if each["role"] == "assistant" else each for each in prompt] + completion
    else:
        question, answer = map(_string, values, names)
        if found == "alpaca":
            context = _string(fields.get("input") or fields.get("context", ""), "input")
            if not (question := "\n\n".join(filter(str.strip, (question, context)))):
                raise ValueError('"instruction" is empty')
        messages = _history(fields) + _exchange(question, answer)
    if (system := _string(fields.get("system", ""), "system")).strip() and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": system}, *messages]
    tools = _list(fields.get("tools") or [], "tools")
    tools += [{"type": "function", "function": each} for each in _list(fields.get("functions") or [], "functions")]
    return found, Chat(messages, tools or None, is_pair and len(messages) == 2)


def _string(value: object, name: str) -> str:
    # A table's cell would hold the same answer as a string.
    if isinstance(value, int | float) and value == value:
        return json.dumps(value)
    if not isinstance(value, str):
        raise ValueError(f'"{name}" must be a string, not {_shown(value)}')
    return value


def _parsed(value: Any) -> Any:
    """A table's cell holds a list as JSON or, from pandas, as Python."""
    for parse in (json.loads, ast.literal_eval) if isinstance(value, str) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(value)
    return value


def _list(value: object, name: str) -> list[Any]:
    if not isinstance(items := _parsed(value), list):
        raise ValueError(f'"{name}" must be a list, not {_shown(value)}')
    return list(items)


def _exchange(prompt: str, answer: str) -> list[Message]:
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]


def _history(fields: dict[str, Any]) -> list[Message]:
    messages = []
    for pair in _list(fields.get("history") or [], "history"):
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ValueError(f'"history" must list pairs of a prompt and an answer, not {_shown(pair)}')
        messages += _exchange(_string(pair[0], "history"), _string(pair[1], "history"))
    return messages


def _turns(value: object, name: str, role: str) -> list[Message]:
    return messages_of(value, name) if isinstance(value, list) else [{"role": role, "content": _string(value, name)}]


def messages_of(value: object, name: str) -> list[Message]:
    messages = []
    for number, each in enumerate(_list(value, name), 1):
        try:
            messages.append(_message(each))
        except ValueError as error:
            raise ValueError(f"message {number}: {error}") from None
    if not messages:
        raise ValueError(f'"{name}" is empty')
    return messages


def _message(given: object) -> Message:
    if not isinstance(given, dict):
        raise ValueError(f'must be an object such as {{"role": "user", "content": "..."}}, not {_shown(given)}')
    renamed = {"from": "role", "value": "content"}
    message = {renamed.get(key, str(key)): value for key, value in given.items() if value is not None}
    role = message.get("role")
    if not isinstance(role, str) or _plain(role) not in _ROLES:
        raise ValueError(f"its role must be system, user, assistant or tool, not {_shown(role)}")
    message["role"] = _ROLES[_plain(role)]
    if role == "function_call" or "function_call" in message:
        calls = _parsed(message.pop("content" if role == "function_call" else "function_call", None))
        calls = calls if isinstance(calls, list) else [calls]
        message["tool_calls"] = [{"type": "function", "function": each} for each in calls]
    if calls := _list(message.pop("tool_calls", None) or [], "tool_calls"):
        message["tool_calls"] = calls
        if not all(isinstance(function_of(each).get("name"), str) for each in calls):
            raise ValueError("each tool call must name its function")
    if "content" in message:
        message["content"] = _content(message["content"], message["role"])
    elif not calls:
        raise ValueError(f"it has no content (only {_listed(message)})")
    return message


def function_of(call: object) -> dict[str, Any]:
    """The part of a tool call that has the name and the arguments."""
    function = call.get("function", call) if isinstance(call, dict) else None
    return function if isinstance(function, dict) else {}


def _content(content: Any, role: str) -> Any:
    if isinstance(content, list) and all(isinstance(each, dict) and "type" in each for each in content):
        if others := [each["type"] for each in content if not isinstance(each.get("text"), str)]:
            raise ValueError(f"only text can be trained on, but it has a part of type {_shown(others[0])}")
        return "".join(each["text"] for each in content)
    if role in ("tool", "ipython") and isinstance(content, dict | list):
        return content
    return _string(content, "content")
