"""What the commands' parsers share."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from wgtensor.cli.terminal import harmless
from wgtensor.models._storing import WEIGHT_KINDS
from wgtensor.training.settings import COUNT, FRACTION, POSITIVE_COUNT, PRECISIONS, SEED

Commands: TypeAlias = "argparse._SubParsersAction[Any]"
Flags: TypeAlias = argparse._ActionsContainer


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares it.
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {harmless(message)}\nSee {self.prog} --help.\n")


def number(kind: type, wanted: str, accepts: Callable[[Any], bool]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if accepts(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")

    return parse


count, positive_count, seed, fraction = (number(*rule) for rule in (COUNT, POSITIVE_COUNT, SEED, FRACTION))
amount = number(float, "a finite number, 0 or more", lambda value: 0 <= value < math.inf)


def name(text: str) -> str:
    """An unset shell variable must not come to mean the current folder."""
    if not text:
        raise argparse.ArgumentTypeError("must not be empty")
    return text


PATHS: dict[str, Any] = {"nargs": "+", "action": "extend", "type": name, "metavar": "PATH"}


def add_tokenizer_flag(flags: Flags, default: str, *aliases: str) -> None:
    kinds = '"bytes", a tokenizer file, or a folder or hub model that has one'
    flags.add_argument("--tokenizer", *aliases, type=name, metavar="NAME", help=f"{kinds} (default: {default})")


def add_device_flag(flags: Flags) -> None:
    text = "an adapter's number or part of its name, from wgtensor info (default: the best)"
    flags.add_argument("--device", type=name, metavar="ADAPTER", help=text)


def add_weights_flag(flags: Flags) -> None:
    text = "how frozen weights are held on the device: in 32, 16, 8 or 4 bits (default: float32)"
    flags.add_argument("--weights", choices=WEIGHT_KINDS, help=text)


def add_precision_flag(flags: Flags) -> None:
    text = "mixed runs matrix products in float16, on tensor cores where it can (default: f32)"
    flags.add_argument("--precision", choices=PRECISIONS, help=text)
