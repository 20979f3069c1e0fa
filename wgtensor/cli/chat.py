"""`wgtensor chat`."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import wgtensor as wg
from wgtensor.cli import arguments as values
from wgtensor.cli.arguments import Commands
from wgtensor.cli.data_flags import add_template_flag
from wgtensor.cli.sampling_flags import add_sampling_flags, load_model, sampling_of
from wgtensor.cli.terminal import show, tell
from wgtensor.models._hub import GENERATION_CONFIG
from wgtensor.training.conversation import Conversation
from wgtensor.training.data import ChatFormat
from wgtensor.training.data.special_tokens import settings_in
from wgtensor.training.data.text import BYTE_ORDER_MARK
from wgtensor.training.data.tokenizer_lookup import folder_of
from wgtensor.training.sampling import tokenizer_for_sampling

_DESCRIPTION = (
    "Talk to an instruction-tuned model. In a pipe, each line is a message, and only the replies are printed."
)
_EXAMPLES = """\
examples:
  wgtensor chat --model runs/mine
  wgtensor chat --model HuggingFaceTB/SmolLM2-135M-Instruct --system "Answer in one sentence."
  echo "What is a kettle?" | wgtensor chat --model runs/mine/adapter --weights nf4"""
_HELP = "Ctrl-C ends a reply, /clear forgets the chat, and Ctrl-D or /exit quits. A line that ends in \\ goes on."


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("chat", help="talk to a model", description=_DESCRIPTION, epilog=_EXAMPLES)
    add = parser.add_argument
    add("--model", type=values.name, required=True, metavar="NAME", help="a model's or adapter's folder or hub name")
    add("--system", "--system-prompt", metavar="TEXT", help="the system prompt (default: the template's, if any)")
    add_template_flag(parser)
    add_sampling_flags(parser, 1024, "as the model's generation_config.json says, else greedy")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    tokenizer = tokenizer_for_sampling(arguments.model, arguments.tokenizer, has_prompt=True)
    assert tokenizer is not None
    chat_format = ChatFormat(tokenizer, arguments.chat_template)
    conversation = Conversation(load_model(arguments), tokenizer, chat_format, arguments.system)
    sampling = _advised_sampling(arguments) | sampling_of(arguments)
    is_typed = sys.stdin is not None and sys.stdin.isatty()
    with wg.autocast(arguments.precision == "mixed"):
        for text in _typed_messages(conversation) if is_typed else _piped_messages():
            try:
                _answer(conversation, text, arguments.max_new_tokens, sampling)
            except ValueError as error:
                if not is_typed:
                    raise
                tell(str(error))
            sampling["seed"] += 1


def _advised_sampling(arguments: argparse.Namespace) -> dict[str, Any]:
    """As in transformers, a model is sampled only if its settings or the user ask for that."""
    settings = settings_in(folder_of(arguments.model) / GENERATION_CONFIG)
    if settings.get("do_sample"):
        return {name: settings.get(name) for name in ("temperature", "top_k", "top_p")}
    return {} if arguments.top_k or arguments.top_p else {"temperature": 0.0}


def _answer(conversation: Conversation, text: str, most_tokens: int, sampling: dict[str, Any]) -> None:
    try:
        for piece in conversation.reply(text, most_tokens, **sampling):
            show(piece, end="")
    except KeyboardInterrupt:
        conversation.notes.append("the reply was interrupted")
    show("")
    for note in conversation.notes:
        tell(f"({note})")


def _piped_messages() -> Iterator[str]:
    lines = (line.lstrip(BYTE_ORDER_MARK).rstrip("\r\n") for line in sys.stdin or ())
    return filter(str.strip, lines)


def _typed_messages(conversation: Conversation) -> Iterator[str]:
    with suppress(ImportError):
        # Once this is imported, `input` has line editing and a history.
        importlib.import_module("readline")
    tell(_HELP)
    while True:
        try:
            text = input("\n> ")
            while text.endswith("\\"):
                text = text[:-1] + "\n" + input("  ")
        except KeyboardInterrupt:
            tell(f"\n{_HELP}")
            continue
        except EOFError:
            show("")
            return
        if text.strip() == "/exit":
            return
        if text.strip() == "/clear":
            conversation.turns.clear()
        elif text.strip():
            yield text
