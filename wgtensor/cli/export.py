"""`wgtensor export`."""

from __future__ import annotations

import argparse
from pathlib import Path

import wgtensor as wg
from wgtensor.cli import arguments as values
from wgtensor.cli.arguments import Commands, add_device_flag
from wgtensor.cli.terminal import progress, show, tell
from wgtensor.errors import format_bytes, shell_word
from wgtensor.export._byte_model import DEFAULT_SEQ_LEN, export_byte_model
from wgtensor.export._gguf.writing import QUANTIZATIONS, export_gguf

_EXAMPLES = """\
examples:
  a file for llama.cpp:
    wgtensor export runs/mine --format gguf --out mine.gguf
    wgtensor export runs/mine/adapter --format gguf --quantize Q4_0 --out small.gguf
  a web page that generates text with a byte-level model, and trains it:
    wgtensor train --out runs/demo
    wgtensor export runs/demo --out site -b 16 -l 3e-4"""


def add_parser(commands: Commands) -> None:
    summary = "turn a model into a GGUF file for llama.cpp, or a byte-level one into a web page"
    parser = commands.add_parser("export", help=summary, description=summary, epilog=_EXAMPLES)
    add = parser.add_argument
    models = "the --out folder of wgtensor train, or a model folder; for GGUF, also an adapter or a hub name"
    add("model", type=values.name, metavar="RUN_DIR", help=models)
    add("--format", choices=("web", "gguf"), help="what to write (default: web)")
    places = "the GGUF file; or for the page, a new or empty folder or an earlier export"
    add("--out", type=values.name, required=True, metavar="PATH", help=places)
    add_device_flag(parser)
    add = parser.add_argument_group("GGUF").add_argument
    add("--quantize", type=str.upper, choices=QUANTIZATIONS, help="16, 8.5 or 4.5 bits a weight (default: F16)")
    add("--overwrite", action="store_true", help="replace the file if it exists")
    add = parser.add_argument_group("training in the page").add_argument
    add("-b", "--batch-size", type=values.positive_count, metavar="N", help="sequences in a step (default: 8)")
    length = f"bytes in a sequence (default: {DEFAULT_SEQ_LEN}, or the model's context if that is less)"
    add("-t", "--seq-len", type=values.positive_count, metavar="N", help=length)
    add("-l", "--learning-rate", type=values.amount, metavar="X", help="of AdamW (default: 0.001)")
    parser.set_defaults(run=run, format="web", batch_size=8, learning_rate=1e-3)


def run(arguments: argparse.Namespace) -> None:
    if arguments.device is not None:
        wg.set_device(arguments.device)
    out = Path(arguments.out).expanduser()
    if arguments.format == "gguf":
        quantization = arguments.quantize or QUANTIZATIONS[0]
        if note := export_gguf(arguments.model, out, quantization, arguments.overwrite, progress):
            tell(note)
        show(f"Wrote {out} ({quantization}, {format_bytes(out.stat().st_size)}). Run it with")
        show(f"  llama-cli -m {shell_word(out)}")
        return
    if arguments.quantize or out.suffix == ".gguf":
        raise ValueError("this would write a web page; for a GGUF file, add --format gguf")
    export_byte_model(
        Path(arguments.model).expanduser(), out, arguments.batch_size, arguments.seq_len, arguments.learning_rate
    )
    show(f"Wrote the page to {out}. Serve it with")
    show(f"  python -m http.server --bind 127.0.0.1 --directory {shell_word(out)}")
    show("and open http://127.0.0.1:8000 in a browser that has WebGPU.")
