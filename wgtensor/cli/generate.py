"""`wgtensor generate`."""

from __future__ import annotations

import argparse
import secrets

import wgtensor as wg
from wgtensor.cli import arguments as values
from wgtensor.cli.arguments import Commands, add_device_flag, add_precision_flag, add_tokenizer_flag
from wgtensor.cli.info import software_note
from wgtensor.cli.terminal import show, tell
from wgtensor.training.data.tokenizer_lookup import GPT2_NAME
from wgtensor.training.sampling import load_for_sampling, sample_text

_EXAMPLES = """\
examples:
  wgtensor generate --model openai-community/gpt2 "The meaning of life is"
  wgtensor generate --model runs/book "Chapter 1" -g 200 --temperature 0.8 --top-p 0.95 --seed 1
  wgtensor generate --model HuggingFaceTB/SmolLM2-135M-Instruct "Gravity is" --greedy"""
_share = values.number(float, "above 0 and at most 1", lambda value: 0 < value <= 1)


def add_parser(commands: Commands) -> None:
    summary = "continue a prompt, printing the text as it comes"
    parser = commands.add_parser("generate", help=summary, description=summary, epilog=_EXAMPLES)
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("text", nargs="?", metavar="PROMPT", help="the text to continue (default: a new document)")
    prompt.add_argument("--prompt", metavar="TEXT", help="the same, as a flag")
    add = parser.add_argument
    add("--model", type=values.name, metavar="NAME", help=f"a folder, hub name or llm.c file (default: {GPT2_NAME})")
    add_tokenizer_flag(parser, "the model's")
    add("-g", "--max-new-tokens", type=values.count, metavar="N", help="stop after this many (default: 64)")
    randomness = parser.add_mutually_exclusive_group().add_argument
    randomness("--temperature", type=values.amount, metavar="X", help="lower is more predictable (default: 1)")
    randomness("--greedy", dest="temperature", action="store_const", const=0.0, help="always take the likeliest token")
    add("--top-k", type=values.count, metavar="K", help="choose among the K likeliest tokens")
    add("--top-p", type=_share, metavar="P", help="choose among the likeliest tokens that add up to probability P")
    add("--seed", type=values.seed, metavar="N", help="for the same text each time (default: a random one)")
    add_precision_flag(parser)
    add_device_flag(parser)
    parser.set_defaults(run=run, model=GPT2_NAME, max_new_tokens=64)


def run(arguments: argparse.Namespace) -> None:
    prompt = arguments.prompt or arguments.text or ""
    if arguments.device is not None:
        wg.set_device(arguments.device)
    model, tokenizer = load_for_sampling(arguments.model, arguments.tokenizer, has_prompt=bool(prompt))
    if note := software_note():
        tell(note)
    if tokenizer is None:
        tell(f"{arguments.model} has no tokenizer, so these are token numbers; name one with --tokenizer")
    with wg.autocast(arguments.precision == "mixed"):
        pieces = sample_text(
            model,
            tokenizer,
            prompt,
            arguments.max_new_tokens,
            stops_at_end=True,
            temperature=1.0 if arguments.temperature is None else arguments.temperature,
            top_k=arguments.top_k or None,
            top_p=arguments.top_p,
            seed=secrets.randbits(32) if arguments.seed is None else arguments.seed,
        )
        show(prompt, end="")
        for piece in pieces:
            show(piece, end="")
    show("")
