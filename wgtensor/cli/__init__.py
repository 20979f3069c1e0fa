"""The `wgtensor` command: argument parsing and printing."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

from wgtensor import SoftwareAdapterWarning, __version__, distributed
from wgtensor.cli import chat, check, eval, export, generate, info, tokenize, train
from wgtensor.cli.arguments import Parser
from wgtensor.cli.terminal import BROKEN_PIPE_STATUS, discard, prepare_streams, tell
from wgtensor.errors import DeviceError
from wgtensor.training.stopping import handling

_USER_ERRORS = (ValueError, OSError, ImportError, MemoryError, IndexError, ArithmeticError, DeviceError)
_EXAMPLES = """\
examples:
  wgtensor info
  wgtensor train
  wgtensor train --model openai-community/gpt2 --data book.txt -b 4 -t 512 --out runs/book
  wgtensor generate --model runs/book "Chapter 1"

Each command has its own --help."""


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="wgtensor", description="Train and run language models on WebGPU.", epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"wgtensor {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (info, check, tokenize, train, eval, generate, chat, export):
        command.add_parser(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    prepare_streams()
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except BrokenPipeError:
        discard(sys.stdout)
        status = BROKEN_PIPE_STATUS
    except KeyboardInterrupt:
        tell("\nwgtensor: interrupted")
        status = 128 + signal.SIGINT
    except _USER_ERRORS as error:
        if os.environ.get("WGTENSOR_DEBUG"):
            raise
        tell(f"wgtensor: error: {_describe(error)}")
        status = 1
    else:
        return status
    # The other ranks would wait for this one for ever.
    if distributed.size() > 1:
        distributed.abort(status)
    return status


def _run(argv: Sequence[str]) -> int:
    parser = _parser()
    try:
        arguments = parser.parse_args(argv or ["--help"])
    except SystemExit as request:
        return int(request.code or 0)
    with warnings.catch_warnings(), handling(("SIGTERM",), _terminate):
        # Each command says this in its own words.
        warnings.simplefilter("ignore", SoftwareAdapterWarning)
        return arguments.run(arguments) or 0


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    """Unwinding removes temporary files, which the default action would leave."""
    sys.exit(128 + number)


def _describe(error: Exception) -> str:
    text = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror and error.filename:
        text = f"{error.filename}: {error.strerror}"
    return "\n".join([text, *getattr(error, "__notes__", ())])
