"""`wgtensor eval`."""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import wgtensor as wg
from wgtensor import models
from wgtensor.cli import arguments as values
from wgtensor.cli import terminal
from wgtensor.cli.arguments import Commands
from wgtensor.cli.data_flags import add_data_flags
from wgtensor.cli.watching import PrintingReporter
from wgtensor.models._loading import read_config
from wgtensor.training import Batch, evaluate
from wgtensor.training.data import DataOptions, Split, find_data
from wgtensor.training.data.tokenizer_lookup import encoder_for, folder_of, load_tokenizer
from wgtensor.training.defaults import row_length
from wgtensor.training.planning import within_context

_DESCRIPTION = """\
Give a model's loss and perplexity on any data that train reads. In chats only the answers count.
Of a folder with splits, the validation split is scored."""
_EXAMPLES = """\
examples:
  wgtensor eval --model runs/mine --data held-out.jsonl
  wgtensor eval --model runs/mine/adapter --data chats/
  wgtensor eval --model HuggingFaceTB/SmolLM2-135M --weights nf4 --data book.txt -t 512"""


def add_parser(commands: Commands) -> None:
    summary = "give a model's loss and perplexity on some data"
    parser = commands.add_parser("eval", help=summary, description=_DESCRIPTION, epilog=_EXAMPLES)
    kinds = "a model or adapter folder, a hub name or an llm.c file"
    parser.add_argument("-e", "--model", required=True, type=values.name, metavar="NAME", help=kinds)
    parser.add_argument("--data", required=True, **values.PATHS, help="files, folders or globs, as in train")
    add_data_flags(parser)
    values.add_tokenizer_flag(parser, "the model's")
    values.add_weights_flag(parser)
    count = {"type": values.positive_count}
    parser.add_argument("-b", "--batch-size", **count, metavar="B", help="rows to take at once (default: 1)")
    lengths = "tokens in a row (default: 1024, or what fits the longest example)"
    parser.add_argument("-t", "--seq-len", **count, metavar="T", help=lengths)
    parser.add_argument("-m", "--val-batches", **count, metavar="N", help="the most batches to score (default: all)")
    values.add_precision_flag(parser)
    values.add_device_flag(parser)
    parser.set_defaults(run=run, batch_size=1, precision="f32", weights="float32")


def run(arguments: argparse.Namespace) -> None:
    if arguments.device is not None:
        wg.set_device(arguments.device)
    name, reporter = arguments.model, PrintingReporter()
    config = read_config(name)
    length = within_context({"seq_len": arguments.seq_len} if arguments.seq_len else {}, config, name).seq_len
    source = find_data(dataclasses.replace(DataOptions.of(arguments), hold_out=False))
    tokenizer = load_tokenizer(arguments.tokenizer) if arguments.tokenizer else None
    if tokenizer is None and source.kind != "tokens":
        tokenizer = encoder_for(name, folder_of(name), config.vocab_size)
    with tempfile.TemporaryDirectory(prefix="wgtensor-") as scratch:
        data = source.prepare(tokenizer, Path(scratch), reporter)
        data.check_vocabulary(config.vocab_size)
        if arguments.seq_len is None and data.kind == "examples":
            length = row_length(data, config.context_length)
        split = data.val or data.train
        scored = "the validation split" if data.val else "all of it"
        reporter.settings({"model": f"{name}, in {arguments.weights}", **data.describe(length), "scored": scored})
        model = models.from_pretrained(name, arguments.weights)
        counts: list[int] = []
        loss = evaluate(model, _batches(split, arguments, length, counts), precision=arguments.precision)
    # Beyond that, the exponential overflows.
    terminal.show(f"loss {loss:f}\nperplexity {math.exp(min(loss, 700)):.7g}\ntokens {sum(counts)}")


def _batches(split: Split, arguments: argparse.Namespace, length: int, counts: list[int]) -> Iterator[Batch]:
    """Adds each batch's scored tokens to `counts`."""
    batches = split.ordered(arguments.batch_size, length, whole=True)
    total = min(len(batches), arguments.val_batches or len(batches))
    with terminal.progress("scoring", total, "batch") as advance:
        for batch in itertools.islice(batches, total):
            yield batch
            counts.append(batch.trained)
            advance(1)
