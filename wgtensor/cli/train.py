"""`wgtensor train`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from wgtensor import distributed
from wgtensor.cli import arguments as values
from wgtensor.cli.arguments import PATHS, Commands, Flags
from wgtensor.cli.data_flags import add_data_flags
from wgtensor.cli.terminal import BROKEN_PIPE_STATUS
from wgtensor.cli.watching import PrintingReporter
from wgtensor.training.defaults import TINY_DEFAULTS
from wgtensor.training.launching import launch
from wgtensor.training.reporting import Reporter
from wgtensor.training.request import Request
from wgtensor.training.settings import RULES, SCHEDULES, Settings

_DESCRIPTION = """\
Train or fine-tune a language model with AdamW. On text, the short flags and the defaults are llm.c's.
On chats and other examples, the batch, rate and schedule are chosen to suit the data, and printed.
With no data, train the demo, a small byte-level GPT, on Python's own documentation."""
_EXAMPLES = """\
examples:
  the demo, which needs no download:
    wgtensor train
  the same model on your own text:
    wgtensor train --model demo --data notes/ --out runs/notes
  fine-tune GPT-2, then carry on after an interruption:
    wgtensor train --model openai-community/gpt2 --data book.txt -b 4 -t 512 --out runs/book
    wgtensor train --out runs/book --resume
  tune a model on chats, with LoRA; add --weights nf4 for a model that is too large for the device:
    wgtensor train --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora 16 --epochs 2 --out runs/mine
  GPT-2 124M from random weights, on llm.c's token shards and four GPUs:
    mpiexec -n 4 wgtensor train --model d12 -i "web/*train*.bin" -j "web/*val*.bin" -b 16 --accumulate 8 \\
        -l 6e-4 --warmup 700 --schedule cosine --clip 1 --weight-decay 0.1 --out runs/web"""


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
    parser.set_defaults(run=run, out=None, resume=False, overwrite=False, show_example=False, device=None)


def _add(flags: Flags, names: str, metavar: str, text: str) -> None:
    """A flag for the setting of the same name, which takes that setting's rule and shows its defaults."""
    action = flags.add_argument(*names.split(), metavar=metavar, help=text)
    rule = RULES[action.dest]
    action.type = values.name if rule.kind is str else values.number(*rule)
    usual, tiny = getattr(Settings, action.dest), TINY_DEFAULTS.get(action.dest)
    defaults = ([f"default: {usual}"] if usual else []) + ([f"tiny: {tiny}"] if tiny else [])
    if defaults:
        action.help = f"{text} ({'; '.join(defaults)})"


def _add_model_flags(flags: Flags) -> None:
    kinds = (
        "a hub name, a model or adapter folder or an llm.c file; or, with random weights, tiny or demo (which "
        "read bytes) or d12, d24, d36 or d48 (GPT-2 124M to 1558M) (default: tiny, but demo with no data, and GPT-2 "
        "for token files that are not bytes)"
    )
    _add(flags, "-e --model", "NAME", kinds)
    flags.add_argument("--from-scratch", action="store_true", help="take only the model's shape, with random weights")
    _add(flags, "--layers", "N", "blocks of a built-in model")
    _add(flags, "--heads", "N", "its attention heads")
    _add(flags, "--width", "N", "its channels")
    _add(flags, "--dropout", "P", "dropout probability")
    _add(flags, "--lora", "RANK", "train only low-rank updates, and save them as a PEFT adapter too")
    _add(flags, "--lora-alpha", "X", "scale the updates by X / RANK (default: RANK)")
    layers = "the layers to adapt, such as q_proj v_proj (default: every linear layer but the head)"
    flags.add_argument("--lora-targets", **{**PATHS, "metavar": "NAME"}, help=layers)
    values.add_weights_flag(flags)
    values.add_tokenizer_flag(flags, "the model's")


def _add_data_flags(flags: Flags) -> None:
    source, held_out = flags.add_mutually_exclusive_group(), flags.add_mutually_exclusive_group()
    source.add_argument("--data", **PATHS, help="chats, tables, text or token files: files, folders or globs")
    source.add_argument("-i", "--train-tokens", **PATHS, help="training token files, llm.c's or nanoGPT's")
    held_out.add_argument("--val-data", **PATHS, help="validation data, of the same kind (default: split from --data)")
    held_out.add_argument("-j", "--val-tokens", **PATHS, help="validation token files")
    add_data_flags(flags)
    flags.add_argument("--show-example", action="store_true", help="print an example with its trained tokens marked")
    _add(flags, "--data-seed", "N", "for the order of batches")


def _add_step_flags(flags: Flags) -> None:
    _add(flags, "-b --batch-size", "B", "sequences that each device takes at once")
    _add(flags, "-t --seq-len", "T", "tokens in each sequence")
    _add(flags, "--accumulate", "N", "batches whose gradients make one step")
    _add(flags, "--epochs", "X", "passes over the data (default: 1, unless --steps is given)")
    _add(flags, "-x --steps", "N", "the step to stop at; with --epochs, the run ends at the earlier")
    _add(flags, "-l --learning-rate", "X", "the peak learning rate")
    _add(flags, "-u --warmup", "N", "steps over which the rate rises to its peak")
    flags.add_argument("-k", "--schedule", choices=SCHEDULES, help="after warm-up (default: constant)")
    _add(flags, "-q --final-lr-fraction", "X", "the share of the peak at which cosine ends, if not 0")
    _add(flags, "-c --weight-decay", "X", "AdamW's decay, on every parameter")
    _add(flags, "--clip", "NORM", "scale gradients down to this norm; 0 is off")
    flags.add_argument("--recompute", action="store_true", help="recompute activations: less memory, more time")
    values.add_precision_flag(flags)
    _add(flags, "--seed", "N", "for random weights, dropout and samples")
    values.add_device_flag(flags)


def _add_output_flags(flags: Flags) -> None:
    flags.add_argument("--out", type=values.name, metavar="DIR", help="for the model, checkpoint and metrics")
    start = flags.add_mutually_exclusive_group()
    start.add_argument("--resume", action="store_true", help="continue the run in --out, with its settings")
    start.add_argument("--overwrite", action="store_true", help="replace the run in --out, and the log file")
    _add(flags, "-n --checkpoint-every", "N", "steps, if not every 5 minutes; 0 saves only on stopping")
    _add(flags, "-v --val-every", "N", "steps between validations; 0 is off")
    _add(flags, "-m --val-batches", "N", "the most batches to validate on; 0 is off")
    flags.add_argument("--keep-best", action="store_true", help="save the weights with the lowest validation loss")
    _add(flags, "-s --sample-every", "N", "steps between samples; 0 is off")
    _add(flags, "-g --sample-tokens", "N", "the length of a sample")
    _add(flags, "-o --log-file", "FILE", "also write the losses here, in llm.c's format")
    board = "also log for TensorBoard, to this folder or else to tensorboard/ in --out"
    flags.add_argument("--tensorboard", nargs="?", const=True, type=values.name, metavar="DIR", help=board)
    merging = "with --lora, whether to save a whole model with the updates merged in, beside the adapter (default: yes)"
    flags.add_argument("--merge", action=argparse.BooleanOptionalAction, help=merging)
    flags.add_argument("--save-llmc", action="store_true", help="also save the model as an llm.c file")


def run(arguments: argparse.Namespace) -> int:
    given: dict[str, Any] = {name: value for name, value in vars(arguments).items() if name in RULES}
    if "lora_targets" in given:
        given["lora_targets"] = " ".join(given["lora_targets"]).replace(",", " ").split()
    out = None if arguments.out is None else Path(arguments.out).expanduser()
    request = Request(given, out, arguments.resume, arguments.overwrite, arguments.show_example)
    distributed.init(arguments.device)
    reporter = PrintingReporter() if distributed.rank() == 0 else Reporter()
    result, stop_signal = launch(request, reporter)
    if stop_signal and result.steps != result.settings.steps:
        return 128 + stop_signal
    return BROKEN_PIPE_STATUS if reporter.is_gone else 0
