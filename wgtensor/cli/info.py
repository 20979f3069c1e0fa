"""`wgtensor info`."""

from __future__ import annotations

import argparse
import platform
import textwrap
from collections.abc import Iterable

import numpy as np

import wgtensor as wg
from wgtensor.cli.arguments import Commands, add_device_flag
from wgtensor.cli.terminal import show
from wgtensor.errors import format_bytes
from wgtensor.runtime.adapters import Adapter, advice, choose_adapter, list_adapters
from wgtensor.runtime.systems import find_dxc
from wgtensor.stream import stream

_EXAMPLES = """\
examples:
  wgtensor info
  wgtensor info --device 1
  WGTENSOR_RUNTIME=wgpu wgtensor info"""
_LIMIT_WORDS = ("buffer", "compute")


def add_parser(commands: Commands) -> None:
    summary = "show the adapters, their features and limits, and what is in use"
    parser = commands.add_parser("info", help=summary, description=summary, epilog=_EXAMPLES)
    add_device_flag(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    chosen = show_summary(arguments.device)
    for adapter in list_adapters(chosen.runtime):
        _show_adapter(adapter, adapter == chosen)


def show_summary(wanted: str | None) -> Adapter:
    """Opens the adapter, and prints what a bug report should say of it."""
    chosen, reason = choose_adapter(wanted)
    caps = stream.open(wanted).caps
    budget = wg.memory_stats()["budget_bytes"]
    rows = {
        "system": f"{platform.platform()}, Python {platform.python_version()}, NumPy {np.__version__}",
        "adapter": f"{chosen.index}: {chosen}",
        "driver": chosen.driver or "the system's",
        "profile": f"{caps.profile.name}, {caps.cores} cores",
        "runtime": f"{chosen.runtime} ({reason})",
        "tensor cores": tensor_cores(),
        "float16": "yes" if caps.f16 else "no, so --precision mixed is not available",
        "subgroups": "yes" if caps.subgroups else "no",
        "largest tensor": format_bytes(caps.buffer_bytes),
        "memory budget": "all that the device has" if budget is None else format_bytes(budget),
    }
    if (chosen.backend, chosen.runtime) == ("D3D12", "wgpu"):
        rows["compiler"] = str(find_dxc() or "FXC")
    show(f"wgtensor {wg.__version__}")
    for label, value in rows.items():
        show(f"{label + ':':16}{value}")
    if note := speed_note():
        show(note)
    return chosen


def tensor_cores() -> str:
    if units := stream.caps.matrices:
        emulated = ", which this adapter emulates" if stream.caps.is_cpu else ""
        return f"used in mixed precision ({units.m}x{units.n}x{units.k} subgroup matrices{emulated})"
    if wg.current_device().runtime == "dawn":
        return "not used: the device has no subgroup matrices"
    return "not used: they need the Dawn runtime and an adapter with subgroup matrices"


def speed_note() -> str | None:
    """Why this adapter is slow, if it is, and what would help."""
    adapter = wg.current_device()
    notes = ["This is a software adapter: it runs on the CPU, far slower than a GPU."] * (adapter.kind == "software")
    return " ".join([*notes, f"{remedy}."] if (remedy := advice(adapter)) else notes) or None


def _show_adapter(adapter: Adapter, is_chosen: bool) -> None:
    show(f"\nadapter {adapter.index}: {adapter}{', in use' if is_chosen else ''}")
    show(f"  driver: {adapter.driver}")
    show("  features:\n" + _wrapped(sorted(adapter.features)))
    show("  limits:")
    for name, value in sorted(adapter.limits.items()):
        if any(word in name for word in _LIMIT_WORDS) and "vertex" not in name and "fragment" not in name:
            show(f"    {name:52}{value:>16,}")


def _wrapped(names: Iterable[str]) -> str:
    text = ", ".join(names) or "none"
    return textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
