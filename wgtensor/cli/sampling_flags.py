"""What `generate` and `chat` share."""

from __future__ import annotations

import argparse
import secrets
from typing import Any

import wgtensor as wg
from wgtensor.cli import arguments as values
from wgtensor.cli.info import speed_note
from wgtensor.cli.terminal import tell
from wgtensor.models import LanguageModel, from_pretrained

_share = values.number(float, "above 0 and at most 1", lambda value: 0 < value <= 1)


def add_sampling_flags(parser: argparse.ArgumentParser, most_tokens: int, usual_temperature: str) -> None:
    add = parser.add_argument
    values.add_tokenizer_flag(parser, "the model's")
    limit = f"stop after this many (default: {most_tokens})"
    add("-g", "--max-new-tokens", type=values.count, default=most_tokens, metavar="N", help=limit)
    randomness = parser.add_mutually_exclusive_group().add_argument
    temperature = f"lower is more predictable (default: {usual_temperature})"
    randomness("--temperature", type=values.amount, metavar="X", help=temperature)
    randomness("--greedy", dest="temperature", action="store_const", const=0.0, help="always take the likeliest token")
    add("--top-k", type=values.count, metavar="K", help="choose among the K likeliest tokens")
    add("--top-p", type=_share, metavar="P", help="choose among the likeliest tokens that add up to probability P")
    add("--seed", type=values.seed, metavar="N", help="for the same text each time (default: a random one)")
    values.add_weights_flag(parser)
    values.add_precision_flag(parser)
    values.add_device_flag(parser)


def load_model(arguments: argparse.Namespace) -> LanguageModel:
    if arguments.device is not None:
        wg.set_device(arguments.device)
    model = from_pretrained(arguments.model, weights=arguments.weights or "float32")
    if note := speed_note():
        tell(note)
    return model


def sampling_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of `generate_stream` that the flags give."""
    given = {name: getattr(arguments, name) for name in ("temperature", "top_k", "top_p", "seed")}
    return {"seed": secrets.randbits(32)} | {name: value for name, value in given.items() if value is not None}
