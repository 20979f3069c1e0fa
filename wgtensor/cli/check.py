"""`wgtensor check`."""

from __future__ import annotations

import argparse
import warnings

from wgtensor.cli import info
from wgtensor.cli.arguments import Commands, add_device_flag
from wgtensor.cli.terminal import show
from wgtensor.full_check import report

_EXAMPLES = """\
examples:
  wgtensor check
  wgtensor check --device 1

The exit status is 1 if anything is wrong. Paste the whole report into a bug report."""
_LABEL_WIDTH = 34


def add_parser(commands: Commands) -> None:
    summary = "test every kind of kernel on this adapter against NumPy, and time it"
    parser = commands.add_parser("check", help=summary, description=summary, epilog=_EXAMPLES)
    add_device_flag(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    info.show_summary(arguments.device)
    faults = 0
    sections = {"tuned kernels": report.tuned_kernels, "all kernels": report.all_kernels, "rates": report.rates}
    with warnings.catch_warnings():
        # The report says it.
        warnings.filterwarnings("ignore", "the tuned kernels")
        for heading, findings in sections.items():
            show(f"\n{heading}")
            for subject, text, is_fault in findings():
                faults += is_fault
                text = text.replace("\n", "\n" + " " * _LABEL_WIDTH)
                show(f"  {subject:{_LABEL_WIDTH - 2}}{'FAILED: ' * is_fault}{text}")
    show(f"\n{faults} of the checks failed." if faults else "\nAll checks passed.")
    return 1 if faults else 0
