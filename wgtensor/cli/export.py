"""`wgtensor export`."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

import wgtensor as wg
from wgtensor.cli import arguments as values
from wgtensor.cli.arguments import Commands, add_device_flag
from wgtensor.cli.terminal import show
from wgtensor.export._byte_model import DEFAULT_SEQ_LEN, export_byte_model

_EXAMPLES = """\
examples:
  wgtensor train --out runs/demo
  wgtensor export runs/demo --out site
  wgtensor export runs/demo --out site -b 16 -l 3e-4"""


def add_parser(commands: Commands) -> None:
    summary = "turn a byte-level model into a web page that generates text and trains"
    parser = commands.add_parser("export", help=summary, description=summary, epilog=_EXAMPLES)
    add = parser.add_argument
    add("model", type=values.name, metavar="RUN_DIR", help="the --out folder of wgtensor train, or a model folder")
    add("--out", type=values.name, required=True, metavar="DIR", help="a new or empty folder, or an earlier export")
    add_device_flag(parser)
    add = parser.add_argument_group("training in the page").add_argument
    add("-b", "--batch-size", type=values.positive_count, metavar="N", help="sequences in a step (default: 8)")
    length = f"bytes in a sequence (default: {DEFAULT_SEQ_LEN}, or the model's context if that is less)"
    add("-t", "--seq-len", type=values.positive_count, metavar="N", help=length)
    add("-l", "--learning-rate", type=values.amount, metavar="X", help="of AdamW (default: 0.001)")
    parser.set_defaults(run=run, batch_size=8, learning_rate=1e-3)


def run(arguments: argparse.Namespace) -> None:
    if arguments.device is not None:
        wg.set_device(arguments.device)
    model, out = Path(arguments.model).expanduser(), Path(arguments.out).expanduser()
    export_byte_model(model, out, arguments.batch_size, arguments.seq_len, arguments.learning_rate)
    show(f"Wrote the page to {out}. Serve it with")
    show(f"  python -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(out))}")
    show("and open http://127.0.0.1:8000 in a browser that has WebGPU.")
