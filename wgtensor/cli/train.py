"""`wgtensor train`."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from wgtensor import distributed
from wgtensor.cli import arguments as values
from wgtensor.cli.arguments import Commands, Flags
from wgtensor.cli.terminal import BROKEN_PIPE_STATUS
from wgtensor.cli.watching import PrintingReporter
from wgtensor.training.launching import train
from wgtensor.training.reporting import Reporter
from wgtensor.training.settings import TINY_DEFAULTS, Settings

_DESCRIPTION = """\
Train or fine-tune a language model with AdamW. The short flags and the defaults are llm.c's.
With no arguments, train a tiny byte-level GPT on Python's own documentation."""
_EXAMPLES = """\
examples:
  the demo, which needs no download:
    wgtensor train
  the same tiny model on your own text:
    wgtensor train --data notes/ --out runs/notes
  fine-tune GPT-2, then carry on after an interruption:
    wgtensor train --model openai-community/gpt2 --data book.txt -b 4 -t 512 --out runs/book
    wgtensor train --out runs/book --resume
  fine-tune a Llama model with LoRA, in mixed precision:
    wgtensor train --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora 8 --precision mixed
  GPT-2 124M from random weights, on llm.c's token shards and four GPUs:
    mpiexec -n 4 wgtensor train --model d12 -i "web/*train*.bin" -j "web/*val*.bin" -b 16 --accumulate 8 \\
        -l 6e-4 --warmup 700 --schedule cosine --clip 1 --weight-decay 0.1 --out runs/web"""
_probability = values.number(float, "at least 0 and below 1", lambda value: 0 <= value < 1)
# Larger values overflow the float32 in which the optimiser works.
_factor = values.number(float, "a number from 0 to 3e38", lambda value: 0 <= value <= 3e38)


def add_parser(commands: Commands) -> None:
    # Flags that are not given stay absent, so that --resume can tell them from defaults.
    parser = commands.add_parser(
        "train",
        help="train or fine-tune a language model",
        usage="%(prog)s [--model NAME] [--data PATH] [--out DIR] [options]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        argument_default=argparse.SUPPRESS,
    )
    _add_model_flags(parser.add_argument_group("model"))
    _add_data_flags(parser.add_argument_group("data"))
    _add_step_flags(parser.add_argument_group("steps"))
    _add_output_flags(parser.add_argument_group("output"))
    parser.set_defaults(run=run, out=None, resume=False, overwrite=False, device=None)


def _add(flags: Flags, names: str, kind: Any, metavar: str, text: str) -> None:
    """A flag for the setting of the same name, whose defaults its help shows."""
    action = flags.add_argument(*names.split(), type=kind, metavar=metavar, help=text)
    usual, tiny = getattr(Settings, action.dest), TINY_DEFAULTS.get(action.dest)
    defaults = ([f"default: {usual}"] if usual else []) + ([f"tiny: {tiny}"] if tiny else [])
    if defaults:
        action.help = f"{text} ({'; '.join(defaults)})"


def _add_model_flags(flags: Flags) -> None:
    kinds = (
        "a GPT-2 or Llama model: a hub name, a folder or an llm.c file; or, with random weights, tiny (reads bytes) "
        "or d12, d24, d36 or d48 (GPT-2 124M to 1558M) (default: tiny, but GPT-2 for token files that are not bytes)"
    )
    flags.add_argument("-e", "--model", type=values.name, metavar="NAME", help=kinds)
    flags.add_argument("--from-scratch", action="store_true", help="take only the model's shape, with random weights")
    _add(flags, "--layers", values.positive_count, "N", "blocks of a tiny or dN model")
    _add(flags, "--heads", values.positive_count, "N", "its attention heads")
    _add(flags, "--width", values.positive_count, "N", "its channels")
    _add(flags, "--dropout", _probability, "P", "dropout probability")
    _add(flags, "--lora", values.positive_count, "RANK", "train only low-rank updates; the saved model has them merged")
    values.add_tokenizer_flag(flags, "the model's")


def _add_data_flags(flags: Flags) -> None:
    paths: dict[str, Any] = {"nargs": "+", "action": "extend", "type": values.name, "metavar": "PATH"}
    source = flags.add_mutually_exclusive_group()
    source.add_argument("--data", **paths, help="text, JSON Lines or token files: files, folders or globs")
    source.add_argument("-i", "--train-tokens", **paths, help="training token files, llm.c's or nanoGPT's")
    flags.add_argument("-j", "--val-tokens", **paths, help="validation token files (default: split from --data)")
    flags.add_argument("--encoding", metavar="NAME", help="of the text, such as cp1252")
    flags.add_argument("--text-field", metavar="NAME", help="the field or column that holds plain text")
    _add(flags, "--data-seed", values.seed, "N", "for the order of batches")


def _add_step_flags(flags: Flags) -> None:
    _add(flags, "-b --batch-size", values.positive_count, "B", "sequences that each device takes at once")
    _add(flags, "-t --seq-len", values.positive_count, "T", "tokens in each sequence")
    _add(flags, "--accumulate", values.positive_count, "N", "batches whose gradients make one step")
    _add(flags, "-x --steps", values.positive_count, "N", "the step to stop at, if not the end of one epoch")
    _add(flags, "-l --learning-rate", _factor, "X", "the peak learning rate")
    _add(flags, "-u --warmup", values.count, "N", "steps over which the rate rises to its peak")
    flags.add_argument("-k", "--schedule", choices=("constant", "cosine"), help="after warm-up (default: constant)")
    _add(flags, "-q --final-lr-fraction", values.fraction, "X", "the share of the peak at which cosine ends, if not 0")
    _add(flags, "-c --weight-decay", _factor, "X", "AdamW's decay, on every parameter")
    _add(flags, "--clip", _factor, "NORM", "scale gradients down to this norm; 0 is off")
    flags.add_argument("--recompute", action="store_true", help="recompute activations: less memory, more time")
    values.add_precision_flag(flags)
    _add(flags, "--seed", values.seed, "N", "for random weights, dropout and samples")
    values.add_device_flag(flags)


def _add_output_flags(flags: Flags) -> None:
    flags.add_argument("--out", type=values.name, metavar="DIR", help="for the model, checkpoint and metrics")
    start = flags.add_mutually_exclusive_group()
    start.add_argument("--resume", action="store_true", help="continue the run in --out, with its settings")
    start.add_argument("--overwrite", action="store_true", help="replace the run in --out, and the log file")
    _add(flags, "-n --checkpoint-every", values.count, "N", "steps, if not every 5 minutes; 0 saves only on stopping")
    _add(flags, "-v --val-every", values.count, "N", "steps between validations; 0 is off")
    _add(flags, "-m --val-batches", values.count, "N", "the most batches to validate on; 0 is off")
    _add(flags, "-s --sample-every", values.count, "N", "steps between samples; 0 is off")
    _add(flags, "-g --sample-tokens", values.count, "N", "the length of a sample")
    _add(flags, "-o --log-file", values.name, "FILE", "also write the losses here, in llm.c's format")
    flags.add_argument("--save-llmc", action="store_true", help="also save the model as an llm.c file")


def run(arguments: argparse.Namespace) -> int:
    given = {
        each.name: getattr(arguments, each.name) for each in dataclasses.fields(Settings) if each.name in arguments
    }
    if arguments.out is None and (arguments.resume or "checkpoint_every" in given or "save_llmc" in given):
        raise ValueError("--resume, --checkpoint-every and --save-llmc need the run's folder; add --out DIR")
    out = None if arguments.out is None else Path(arguments.out).expanduser()
    distributed.init(arguments.device)
    reporter = PrintingReporter() if distributed.rank() == 0 else Reporter()
    stop_signal = train(given, out, reporter, resume=arguments.resume, overwrite=arguments.overwrite)
    return 128 + stop_signal if stop_signal else BROKEN_PIPE_STATUS if reporter.is_gone else 0
