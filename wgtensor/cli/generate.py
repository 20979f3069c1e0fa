"""`wgtensor generate`."""

from __future__ import annotations

import argparse

import wgtensor as wg
from wgtensor.cli import arguments as values
from wgtensor.cli.arguments import Commands
from wgtensor.cli.sampling_flags import add_sampling_flags, load_model, sampling_of
from wgtensor.cli.terminal import show, tell
from wgtensor.training.data.tokenizer_lookup import GPT2_NAME
from wgtensor.training.sampling import sample_text, tokenizer_for_sampling

_EXAMPLES = """\
examples:
  wgtensor generate --model openai-community/gpt2 "The meaning of life is"
  wgtensor generate --model runs/book "Chapter 1" -g 200 --temperature 0.8 --top-p 0.95 --seed 1
  wgtensor generate --model HuggingFaceTB/SmolLM2-135M-Instruct "Gravity is" --greedy"""


def add_parser(commands: Commands) -> None:
    summary = "continue a prompt, printing the text as it comes"
    parser = commands.add_parser("generate", help=summary, description=summary, epilog=_EXAMPLES)
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("text", nargs="?", metavar="PROMPT", help="the text to continue (default: a new document)")
    prompt.add_argument("--prompt", metavar="TEXT", help="the same, as a flag")
    kinds = f"a model's or adapter's folder or hub name, or an llm.c file (default: {GPT2_NAME})"
    parser.add_argument("--model", type=values.name, metavar="NAME", help=kinds)
    add_sampling_flags(parser, 64, "1")
    parser.set_defaults(run=run, model=GPT2_NAME)


def run(arguments: argparse.Namespace) -> None:
    prompt = arguments.prompt or arguments.text or ""
    tokenizer = tokenizer_for_sampling(arguments.model, arguments.tokenizer, has_prompt=bool(prompt))
    model = load_model(arguments)
    if tokenizer is None:
        tell(f"{arguments.model} has no tokenizer, so these are token numbers; name one with --tokenizer")
    with wg.autocast(arguments.precision == "mixed"):
        sampling = sampling_of(arguments)
        pieces = sample_text(model, tokenizer, prompt, arguments.max_new_tokens, stops_at_end=True, **sampling)
        show(prompt, end="")
        for piece in pieces:
            show(piece, end="")
    show("")
